//! What a workload can do on one host, and the checks on exclusion that come with it.
//!
//! Hosts that wait their turn never collide, so a lock that excluded nobody would go unnoticed.
//! The first host therefore *challenges* the second to try a lock that it holds, which must be
//! refused. And whoever holds lock 0 visits the [`Ledger`].

#[cfg(test)]
mod tests;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::ledger::Ledger;
use crate::meter::{Meter, Sample};
use crate::systems::{Access, FIRST_FRESH_NAME, Locker, Name};
use crate::workloads::Workload;

const CHALLENGE_EVERY: Duration = Duration::from_millis(100);

pub struct Host {
    pub index: usize,
    pub locker: Box<dyn Locker>,
    pub meter: Meter,
    /// A folder that the hosts share.
    pub folder: PathBuf,
    ledger: Ledger,
    /// Between the first two hosts.
    line: UnixStream,
    next_challenge: Option<Instant>,
    next_fresh: Name,
}

/// What hosts say on their line, each with a lock.
mod word {
    pub const YOUR_TURN: u64 = 0;
    pub const OVER: u64 = 1;
    pub const TRY: u64 = 2;
    pub const REFUSED: u64 = 3;
    pub const GRANTED: u64 = 4;
}

impl Host {
    pub fn new(
        index: usize,
        locker: Box<dyn Locker>,
        line: UnixStream,
        folder: PathBuf,
    ) -> Result<Host> {
        let (meter, ledger) = (Meter::start(Duration::ZERO), Ledger::open(&folder)?);
        let (next_challenge, next_fresh) = (None, FIRST_FRESH_NAME);
        Ok(Host { index, locker, meter, folder, ledger, line, next_challenge, next_fresh })
    }

    /// Comes before each round, on the first two hosts.
    pub fn prepare(&mut self, workload: &Workload) -> Result<()> {
        self.lead(|host| {
            host.locker.lock(0, workload.access())?;
            let verdict = host.challenge(0);
            host.locker.unlock().and(verdict)
        })
    }

    /// Runs one round.
    pub fn run(&mut self, workload: &Workload, length: Duration) -> Result<Sample> {
        // Challenges would be counted too.
        let costs_before = self.locker.costs().filter(|_| !workload.is_challenged);
        self.locker.take_overhead();
        self.meter = Meter::start(length);
        self.next_challenge =
            (workload.is_challenged && self.index == 0).then_some(self.meter.next_start);
        (workload.run)(self)?;
        let sample = self.meter.finish();
        let costs = costs_before.and_then(|before| Some(self.locker.costs()?.since(before)));
        Ok(Sample { costs, ..sample })
    }

    /// The first host does `work`, while the second answers its challenges.
    pub fn lead(&mut self, work: impl FnOnce(&mut Host) -> Result<()>) -> Result<()> {
        if self.index != 0 {
            return self.await_turn().map(drop);
        }
        work(self)?;
        self.say(word::OVER, 0)
    }

    /// So many names that this host has never used.
    pub fn fresh_names(&mut self, count: u64) -> std::ops::Range<Name> {
        self.next_fresh += count;
        self.next_fresh - count..self.next_fresh
    }

    /// Takes a lock and releases it: one operation.
    pub fn cycle(&mut self, name: Name, access: Access) -> Result<()> {
        self.cycle_if(name, access, |_| true)
    }

    /// The same. It counts if `counts` says so, given whether the lock changed hands.
    #[inline]
    pub fn cycle_if(&mut self, name: Name, access: Access, counts: fn(bool) -> bool) -> Result<()> {
        let started = self.meter.next_start;
        let token = self.locker.lock(name, access)?;
        let visit = if name == 0 { self.ledger.visit(self.index, access, token) } else { Ok(true) };
        let is_challenged = self.next_challenge.is_some_and(|due| due <= started);
        let verdict = if is_challenged { self.challenge(name).and(visit) } else { visit };
        self.locker.unlock()?;
        let (has_changed_hands, overhead) = (verdict?, self.locker.take_overhead());
        if is_challenged {
            self.meter.discount(started);
            self.next_challenge = Some(Instant::now() + CHALLENGE_EVERY);
        } else if counts(has_changed_hands) {
            self.meter.record(started, overhead);
        } else {
            self.meter.pass(overhead);
        }
        Ok(())
    }

    /// Has the second host try a lock that this one holds.
    pub fn challenge(&mut self, name: Name) -> Result<()> {
        self.say(word::TRY, name)?;
        ensure!(self.hear()?.0 == word::REFUSED, "EXCLUSION BROKEN: two hosts held lock {name}");
        Ok(())
    }

    /// Does, on the clock, whatever the system has put off.
    pub fn settle(&mut self) -> Result<()> {
        if self.locker.puts_off_work() {
            self.locker.leave()?;
            self.off_the_clock(|host| host.locker.join())?;
        }
        Ok(())
    }

    pub fn off_the_clock<T>(&mut self, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let outcome = work(self);
        self.locker.take_overhead();
        self.meter.discount(started);
        outcome
    }

    pub fn pass_turn(&mut self) -> Result<()> {
        self.say(word::YOUR_TURN, 0)
    }

    /// Answers challenges until its turn comes (true) or the round is over (false).
    pub fn await_turn(&mut self) -> Result<bool> {
        loop {
            match self.hear()? {
                (word @ (word::YOUR_TURN | word::OVER), _) => {
                    self.meter.next_start = Instant::now();
                    return Ok(word == word::YOUR_TURN);
                }
                (word::TRY, name) => {
                    let is_granted = self.locker.try_lock(name, Access::Exclusive)?.is_some();
                    self.locker.take_overhead();
                    self.say(if is_granted { word::GRANTED } else { word::REFUSED }, name)?;
                }
                (word, _) => bail!("the other host said {word} out of turn"),
            }
        }
    }

    fn say(&mut self, word: u64, name: Name) -> Result<()> {
        let bytes = [word, name].map(u64::to_le_bytes);
        self.line.write_all(bytes.as_flattened()).context("the other host is gone")
    }

    fn hear(&mut self) -> Result<(u64, Name)> {
        let mut bytes = [[0; 8]; 2];
        self.line.read_exact(bytes.as_flattened_mut()).context("the other host is gone")?;
        Ok(bytes.map(u64::from_le_bytes).into())
    }
}
