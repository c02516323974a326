//! What every drill starts from: three machines, each with a library host and a `hylock run`.
//! Each of those six holds a lock that is named after it.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hylock::Timings;

use crate::check::{Hold, check};
use crate::record::{Time, now};
use crate::rig::{PATIENCE, Plan, Rig};
use crate::wait;

pub const MACHINES: Range<usize> = 0..3;

/// The lock that library hosts take in turns.
const HOT: &str = "hot";

/// Well above what default timings need.
pub const LONGEST_TAKEOVER: Duration = Duration::from_secs(200);

pub struct Scene {
    pub rig: Rig,
    pub timings: Timings,
    pub is_short: bool,
}

impl Scene {
    pub fn new(hylock: &Path, records: &Path, short: Option<Timings>) -> Result<Scene> {
        let (timings, is_short) = (short.unwrap_or_default(), short.is_some());
        let machines = MACHINES.len();
        let plan = Plan { machines, slots: 64, timings, hylock, records, is_split: false };
        Ok(Scene { rig: Rig::new(&plan)?, timings, is_short })
    }

    /// `full` seconds, or `short` of them at short timings.
    pub fn span(&self, full: u64, short: u64) -> Duration {
        Duration::from_secs(if self.is_short { short } else { full })
    }

    /// Starts the six holders, and waits until each has a witness on both other machines.
    pub fn populate(&mut self) -> Result<()> {
        for machine in MACHINES {
            let [host, run] = self.locks_of(machine);
            self.rig.start(machine, "host", &["host"])?.tell(&format!("keep {host}"))?;
            self.rig.start(machine, "run", &["run", &run])?;
            // One machine at a time, since strangers that race for a slot may shut its door.
            self.grant(&host, 0)?;
            self.grant(&run, 0)?;
        }
        wait::sleep(self.timings.lease)?;
        wait::until("witnesses", PATIENCE, || {
            wait::sleep(self.timings.beat)?;
            let hosts = self.hosts(0)?;
            let witnessed = hosts.iter().filter(|host| host["witnesses"].get(1).is_some());
            Ok(witnessed.count() == 2 * MACHINES.len())
        })
    }

    /// As `hylock status` shows them on that machine.
    pub fn hosts(&self, machine: usize) -> Result<Vec<serde_json::Value>> {
        self.rig.status(machine)?["hosts"].as_array().cloned().context("status lists no hosts")
    }

    pub fn locks_of(&self, machine: usize) -> [String; 2] {
        ["host", "run"].map(|role| format!("{}-{role}", self.rig.machines[machine].name))
    }

    /// Has the library host of `heir` wait for the locks of `machine`.
    pub fn covet(&mut self, heir: usize, machine: usize) -> Result<()> {
        let locks = self.locks_of(machine);
        let host = self.rig.machines[heir].programs.iter_mut().rfind(|it| it.who.ends_with("host"));
        let host = host.context("the machine has no library host")?;
        locks.iter().try_for_each(|lock| host.tell(&format!("keep {lock}")))
    }

    /// Waits for a lock's grant of this number, counting from 0.
    pub fn grant(&mut self, lock: &str, number: usize) -> Result<Hold> {
        let what = format!("grant {number} of {lock}");
        wait::until(
            &what,
            LONGEST_TAKEOVER,
            || Ok(self.rig.read()?.holds_of(lock).len() > number),
        )?;
        Ok(self.rig.history.holds_of(lock)[number].clone())
    }

    /// When the last of these machines' locks passed to its heir.
    pub fn takeover(&mut self, machines: Range<usize>) -> Result<Time> {
        let locks: Vec<_> = machines.flat_map(|machine| self.locks_of(machine)).collect();
        locks.iter().try_fold(Time::ZERO, |last, lock| Ok(last.max(self.grant(lock, 1)?.from)))
    }

    /// Fails if `took` is over the target, which only a drill at default timings has.
    pub fn target(&self, what: &str, took: Duration, seconds: u64) -> Result<String> {
        let is_met = self.is_short || took <= Duration::from_secs(seconds);
        ensure!(is_met, "{what} after {took:.1?}, not within {seconds}s");
        Ok(format!("{what} after {took:.1?}"))
    }

    /// Silences the disk and the network of these machines, and no others' network.
    pub fn silence(&mut self, machines: Range<usize>) -> Result<()> {
        machines.clone().try_for_each(|it| self.rig.machines[it].disk.set_stalled(true))?;
        self.rig.cut(|from, to| machines.contains(&from) || machines.contains(&to))
    }

    /// The same, and then all their processes die at once. Returns when that began.
    pub fn vanish(&mut self, machines: Range<usize>) -> Result<Time> {
        let began = now();
        // Silencing takes several steps, through which they would otherwise go on beating.
        self.set_frozen(machines.clone(), true)?;
        self.silence(machines.clone())?;
        self.rig.machines[machines.clone()].iter().try_for_each(|machine| machine.group.kill())?;
        self.set_frozen(machines, false)?;
        Ok(began)
    }

    fn set_frozen(&self, machines: Range<usize>, is_so: bool) -> Result<()> {
        self.rig.machines[machines].iter().try_for_each(|it| it.group.set_frozen(is_so))
    }

    /// Sets the library hosts taking one lock in turns, and waits until each has had it.
    pub fn churn(&mut self) -> Result<()> {
        for machine in &mut self.rig.machines {
            machine.programs[0].tell(&format!("churn {HOT}"))?;
        }
        self.await_turns(now())
    }

    /// Waits until each library host has had the hot lock since `from`.
    pub fn await_turns(&mut self, from: Time) -> Result<()> {
        wait::until("every host to get the hot lock", PATIENCE, || {
            let holds = self.rig.read()?.holds_of(HOT);
            let mut takers: Vec<_> =
                holds.iter().filter(|it| it.from > from).map(|it| &it.who).collect();
            takers.sort();
            takers.dedup();
            Ok(takers.len() == MACHINES.len())
        })
    }

    /// Says how the hot lock changed hands, and fails if it stood still for a whole part of `span`.
    pub fn hand_offs(&mut self, span: Range<Time>) -> Result<String> {
        let holds = self.rig.read()?.holds_of(HOT);
        let moves = holds.windows(2).filter(|pair| pair[0].who != pair[1].who);
        let mut times: Vec<_> =
            moves.map(|pair| pair[1].from).filter(|at| span.contains(at)).collect();
        let count = times.len();
        let parts = if self.is_short { 2 } else { 10 };
        let part = (span.end - span.start) / parts;
        for index in 0..parts {
            let part = span.start + part * index..span.start + part * (index + 1);
            let has_moved = times.iter().any(|at| part.contains(at));
            ensure!(has_moved, "{count} hand-offs, but none in part {} of {parts}", index + 1);
        }
        times.insert(0, span.start);
        times.push(span.end);
        let gap = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
        Ok(format!("{count} hand-offs, at most {gap:.1?} apart"))
    }

    /// Lets any accusation run its course. Then these machines' holders must still be at work under
    /// their first grants, and their hosts must be live.
    pub fn undisturbed(&mut self, machines: Range<usize>) -> Result<String> {
        wait::sleep(self.timings.accusation() + self.timings.beat * 3)?;
        let (since, hosts) = (now(), self.hosts(machines.start)?);
        let names: Vec<_> = machines.flat_map(|machine| self.locks_of(machine)).collect();
        for name in &names {
            let is_working = wait::within(PATIENCE / 4, || {
                Ok(self.rig.read()?.holds_of(name).first().is_some_and(|hold| hold.to > since))
            })?;
            ensure!(is_working, "stopped: {}", self.rig.history.holds_of(name)[0]);
            let states = hosts.iter().filter(|it| it["name"] == **name).map(|it| &it["state"]);
            let states: Vec<_> = states.collect();
            ensure!(states == ["live"], "status shows {name} as {states:?}");
        }
        Ok(format!("0 of {} holders stopped", names.len()))
    }

    pub fn log(&self, who: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.rig.records.join(format!("{who}.log")))?)
    }

    /// Ends every process, and has the checker read the records.
    pub fn finish(&mut self) -> Result<()> {
        self.rig.machines.iter().try_for_each(|machine| machine.group.kill())?;
        self.rig.machines.clear();
        match check(self.rig.read()?).violations.first() {
            Some(violation) => bail!("{violation}"),
            None => Ok(()),
        }
    }
}
