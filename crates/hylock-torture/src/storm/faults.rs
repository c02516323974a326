//! The faults of a storm. They overlap freely, on one machine too.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Signal, pidfd_send_signal};

use crate::dice::Dice;
use crate::record::{Event, Time, now};
use crate::rig::Rig;

// Processes by name: those of `hylock run`, then those of a library host.
const NODE: &[&str] = &["hylock-node", "torture-host"];
const GUARD: &[&str] = &["hylock", "hylock-guard"];
const BOTH: &[&str] = &["hylock-node", "hylock", "torture-host", "hylock-guard"];
const COMMAND: &[&str] = &["torture-work"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kill(&'static [&'static str]),
    Stop(&'static [&'static str]),
    FreezeMachine,
    Partition,
    OneWay,
    Stall,
    StallAll,
    Eio,
    Isolate,
    /// Disk and network go silent, then every process dies. Its last writes land at the end.
    Vanish,
}

const KINDS: [(&str, Kind); 15] = [
    ("kill node", Kind::Kill(NODE)),
    ("kill guard", Kind::Kill(GUARD)),
    ("kill node and guard", Kind::Kill(BOTH)),
    ("kill command", Kind::Kill(COMMAND)),
    ("freeze node", Kind::Stop(NODE)),
    ("freeze guard", Kind::Stop(GUARD)),
    ("freeze node and guard", Kind::Stop(BOTH)),
    ("freeze machine", Kind::FreezeMachine),
    ("partition", Kind::Partition),
    ("one-way partition", Kind::OneWay),
    ("stall one disk", Kind::Stall),
    ("stall every disk", Kind::StallAll),
    ("EIO", Kind::Eio),
    ("lose disk and network", Kind::Isolate),
    ("vanish", Kind::Vanish),
];

struct Fault {
    kind: Kind,
    machine: usize,
    /// Which side of a partition each machine is on.
    sides: Vec<bool>,
    stopped: Vec<OwnedFd>,
    kill_at: Option<Time>,
    from: Time,
    until: Time,
}

impl Fault {
    fn stalls(&self, machine: usize) -> bool {
        let is_local = matches!(self.kind, Kind::Stall | Kind::Isolate | Kind::Vanish);
        self.kind == Kind::StallAll || (is_local && self.machine == machine)
    }

    fn cuts(&self, from: usize, to: usize) -> bool {
        match self.kind {
            Kind::Partition => self.sides[from] != self.sides[to],
            Kind::OneWay => self.sides[from] && !self.sides[to],
            Kind::Isolate | Kind::Vanish => self.machine == from || self.machine == to,
            _ => false,
        }
    }
}

/// The faults that are in force.
#[derive(Default)]
pub struct Faults {
    active: Vec<Fault>,
    /// Writes that were in flight at the end of a stall longer than a lease and its grace.
    pub late_writes: usize,
}

impl Faults {
    /// Begins a fault, unless the process that it is meant for is not running.
    pub fn add(&mut self, rig: &mut Rig, dice: &mut Dice) -> Result<()> {
        let (timings, count) = (rig.timings, rig.machines.len());
        let (name, kind) = dice.pick(&KINDS);
        let by_chance = (dice.below(count), dice.below(rig.machines[0].programs.len()));
        let (machine, program) =
            if dice.one_in(4) { None } else { a_holder(rig)? }.unwrap_or(by_chance);
        // Harmless; near the end of a lease; or near the end of ride-through.
        let (least, most) = dice.pick(&[
            (Duration::ZERO, timings.lease),
            (timings.lease - timings.beat, timings.accusation() + timings.lease),
            (timings.ride_through - timings.lease, timings.death() + timings.lease),
        ]);
        let from = now();
        let until = from + dice.between(least, most);
        let mut sides: Vec<bool> = (0..count).map(|_| dice.one_in(2)).collect();
        (sides[machine], sides[(machine + 1) % count]) = (true, false);

        let mut stopped = Vec::new();
        if let Kind::Kill(names) | Kind::Stop(names) = kind {
            // Few programs have a command at any moment, so the search goes on from the chosen.
            let programs = rig.machines.iter().flat_map(|it| &it.programs);
            let first = machine * rig.machines[machine].programs.len() + program;
            for program in programs.clone().cycle().skip(first).take(programs.count()) {
                stopped = program.group.find(names)?;
                if !stopped.is_empty() {
                    break;
                }
            }
            if stopped.is_empty() {
                return Ok(());
            }
        }
        rig.note(Event::Fault(name.into()));
        // Before a kill too, so that neither of two sees the other die.
        signal(&stopped, Signal::STOP);
        if let Kind::Kill(_) = kind {
            signal(&stopped, Signal::KILL);
            return Ok(());
        }
        let kill_at = (kind == Kind::Vanish).then(|| from + timings.beat * 2);
        let until = until.max(kill_at.unwrap_or_default());
        self.active.push(Fault { kind, machine, sides, stopped, kill_at, from, until });
        self.apply(rig)
    }

    /// Does what is due by `time`.
    pub fn advance(&mut self, rig: &mut Rig, time: Time) -> Result<()> {
        for fault in &mut self.active {
            if fault.kill_at.take_if(|at| *at <= time).is_some() {
                rig.machines[fault.machine].group.kill()?;
            }
        }
        while let Some(index) = self.active.iter().position(|fault| fault.until <= time) {
            let ended = self.active.remove(index);
            signal(&ended.stopped, Signal::CONT);
            for (index, machine) in rig.machines.iter().enumerate() {
                let resumes = ended.stalls(index) && !self.active.iter().any(|it| it.stalls(index));
                if resumes && now() - ended.from > rig.timings.accusation() {
                    self.late_writes += machine.disk.writes_in_flight()?;
                }
            }
            self.apply(rig)?;
        }
        Ok(())
    }

    fn apply(&self, rig: &mut Rig) -> Result<()> {
        for (index, machine) in rig.machines.iter_mut().enumerate() {
            let has = |kind| self.active.iter().any(|it| it.kind == kind && it.machine == index);
            machine.disk.set_stalled(self.active.iter().any(|it| it.stalls(index)))?;
            machine.disk.set_failing(has(Kind::Eio))?;
            machine.group.set_frozen(has(Kind::FreezeMachine))?;
        }
        rig.cut(|from, to| self.active.iter().any(|it| it.cuts(from, to)))
    }
}

/// The machine and the program that have held a lock longest, of those that hold one now.
fn a_holder(rig: &mut Rig) -> Result<Option<(usize, usize)>> {
    let lately = now() - Duration::from_millis(60);
    let recent = rig.read()?.holds.iter().rev().take(500);
    let working = recent.filter(|hold| hold.to > lately && hold.finished_at.is_none());
    let who = working.min_by_key(|hold| hold.from).map(|hold| hold.who.clone());
    Ok(rig.machines.iter().enumerate().find_map(|(index, machine)| {
        Some((index, machine.programs.iter().position(|it| Some(&it.who) == who.as_ref())?))
    }))
}

fn signal(processes: &[OwnedFd], signal: Signal) {
    for process in processes {
        // It may have exited.
        let _ = pidfd_send_signal(process, signal);
    }
}
