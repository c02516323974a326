//! Rounds of random faults, each followed by a calm in which everything must get going again.

mod faults;
mod summary;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hylock::Timings;

use self::faults::Faults;
pub use self::summary::judge;
use crate::dice::Dice;
use crate::holders::LOCKS;
use crate::record::{Event, Time, now};
use crate::rig::{PATIENCE, Plan, Program, Rig};
use crate::wait;

const ROUND: Duration = Duration::from_secs(25);
const THREADS_OF_A_HOST: usize = 2;

#[derive(clap::Args)]
pub struct Storm {
    /// How long to go on.
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Chooses the faults and the work.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Each has a library host and a loop of `hylock run`.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=12))]
    machines: u8,
    /// Give each machine its own lockspace, to see the checker fail.
    #[arg(long)]
    split: bool,
}

struct Run {
    rig: Rig,
    faults: Faults,
    /// Apart from the faults' dice, since restarts come at no fixed point among those.
    seeds: Dice,
}

impl Storm {
    pub fn run(&self, hylock: &Path, records: &Path) -> Result<()> {
        let timings = Timings {
            beat: Duration::from_millis(200),
            lease: Duration::from_millis(1500),
            grace: Duration::from_secs(1),
            ride_through: Duration::from_secs(5),
            ..Timings::default()
        };
        let (machines, is_split) = (self.machines.into(), self.split);
        let rig = Rig::new(&Plan { machines, slots: 64, timings, hylock, records, is_split })?;
        let mut dice = Dice::new(self.seed);
        let mut run = Run { rig, faults: Faults::default(), seeds: Dice::new(dice.seed()) };
        run.populate()?;

        let mut is_going = run.heal()?;
        let end = now() + Duration::from_secs(self.seconds.into());
        while is_going && now() < end {
            // Long enough for hosts that have just joined to become witnesses.
            run.pass(timings.lease + timings.beat * 3)?;
            let round_end = end.min(now() + ROUND);
            let longest_gap = dice.pick(&[1500, 3000, 6000]);
            while now() < round_end {
                run.faults.add(&mut run.rig, &mut dice)?;
                run.pass(dice.millis(0..longest_gap))?;
            }
            is_going = run.heal()?;
        }
        let Run { mut rig, faults, .. } = run;
        std::fs::write(records.join("dump.txt"), rig.dump()?)?;
        println!(
            "{:>7} of 64 slots free at the end",
            rig.status(0)?["space"]["free_slots"].to_string()
        );
        println!("{:>7} writes held to the end of a long stall", faults.late_writes);
        // The checker takes a hold with no end for a death, so it must be one.
        rig.machines.clear();
        judge(rig.read()?)
    }
}

impl Run {
    fn populate(&mut self) -> Result<()> {
        for machine in 0..self.rig.machines.len() {
            let host = self.rig.start(machine, "host", &["host"])?;
            set_to_work(host, &mut self.seeds);
            self.rig.start(machine, "runs", &["runs", &self.seeds.seed().to_string()])?;
        }
        Ok(())
    }

    fn tend(&mut self) -> Result<()> {
        self.faults.advance(&mut self.rig, now())?;
        for program in self.rig.machines.iter_mut().flat_map(|it| &mut it.programs) {
            if program.revive()? {
                set_to_work(program, &mut self.seeds);
            }
        }
        Ok(())
    }

    fn pass(&mut self, span: Duration) -> Result<()> {
        wait::within(span, || self.tend().map(|()| false)).map(drop)
    }

    /// Ends every fault, and says whether everything got going.
    fn heal(&mut self) -> Result<bool> {
        self.faults.advance(&mut self.rig, Time::MAX)?;
        let programs = self.rig.machines.iter().flat_map(|it| &it.programs);
        let programs = programs.map(|program| program.who.clone()).collect();
        self.rig.note(Event::Healed { programs, locks: LOCKS.map(String::from).into() });
        wait::within(PATIENCE, || {
            self.pass(Duration::from_millis(500))?;
            let history = self.rig.read()?;
            Ok(history.calms.last().is_some_and(|calm| history.recovery(calm).is_ok()))
        })
    }
}

fn set_to_work(program: &mut Program, seeds: &mut Dice) {
    for _ in 0..THREADS_OF_A_HOST {
        // A loop of runs ignores orders, and a host that has exited already is revived again.
        let _ = program.tell(&format!("mix {}", seeds.seed()));
    }
}
