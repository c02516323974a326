//! What a workload can do on one host, and the checks on exclusion that come with it.
//!
//! Hosts that wait their turn never collide, so a lock that excluded nobody would go unnoticed.
//! Every so often, therefore, a holder has the other host try its lock, which must be refused.
//! And where a system gives fencing tokens, each must be above the one before, on either host.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::meter::{Meter, Sample};
use crate::systems::{Locker, Name};
use crate::workloads::Workload;

const CHALLENGE_EVERY: Duration = Duration::from_millis(100);

pub struct Host {
    pub index: usize,
    locker: Box<dyn Locker>,
    line: UnixStream,
    meter: Meter,
    next_challenge: Instant,
    /// The latest grant's lock and token.
    latest: (Name, u64),
    last_fresh: Name,
}

/// What hosts say on their line, each with a lock and a token.
mod word {
    pub const YOUR_TURN: u64 = 0;
    pub const OVER: u64 = 1;
    pub const TRY: u64 = 2;
    pub const REFUSED: u64 = 3;
    pub const GRANTED: u64 = 4;
}

impl Host {
    pub fn new(index: usize, locker: Box<dyn Locker>, line: UnixStream) -> Host {
        let (meter, next_challenge) = (Meter::start(Duration::ZERO), Instant::now());
        Host { index, locker, line, meter, next_challenge, latest: (0, 0), last_fresh: 0 }
    }

    /// Runs one round. The first host decides when it is over.
    pub fn run(&mut self, workload: &Workload, length: Duration) -> Result<Sample> {
        self.meter = Meter::start(length);
        self.next_challenge = Instant::now();
        (workload.run)(self)?;
        if self.index == 0 {
            self.say(word::OVER, self.latest)?;
        }
        Ok(std::mem::replace(&mut self.meter, Meter::start(Duration::ZERO)).finish())
    }

    pub fn is_over(&self) -> bool {
        self.meter.is_over()
    }

    /// A name that this host has never used, and is not 0.
    pub fn fresh_name(&mut self) -> Name {
        self.last_fresh += 1;
        self.last_fresh
    }

    /// Takes a lock and releases it: one operation.
    pub fn cycle(&mut self, name: Name) -> Result<()> {
        let started = Instant::now();
        if let Some(token) = self.locker.lock(name)? {
            let (last_name, last_token) = std::mem::replace(&mut self.latest, (name, token));
            let has_risen = name != last_name || token > last_token;
            ensure!(
                has_risen,
                "EXCLUSION BROKEN: lock {name} had token {last_token}, then {token}"
            );
        }
        if started < self.next_challenge {
            self.locker.unlock()?;
            self.meter.record(started, self.locker.take_overhead());
            return Ok(());
        }
        self.say(word::TRY, (name, 0))?;
        ensure!(self.hear()?.0 == word::REFUSED, "EXCLUSION BROKEN: two hosts held lock {name}");
        self.locker.unlock()?;
        // This operation is not counted, nor is its time.
        self.locker.take_overhead();
        self.meter.discount(started);
        self.next_challenge = Instant::now() + CHALLENGE_EVERY;
        Ok(())
    }

    /// Does, on the clock, whatever the system has put off.
    pub fn settle(&mut self) -> Result<()> {
        self.locker.settle()
    }

    pub fn pass_turn(&mut self) -> Result<()> {
        self.say(word::YOUR_TURN, self.latest)
    }

    /// Tries the locks that the other host asks it to, until its turn comes (true) or the round
    /// is over (false).
    pub fn await_turn(&mut self) -> Result<bool> {
        loop {
            match self.hear()? {
                (word @ (word::YOUR_TURN | word::OVER), latest) => {
                    self.latest = latest;
                    return Ok(word == word::YOUR_TURN);
                }
                (word::TRY, (name, _)) => {
                    let is_granted = self.locker.try_lock(name)?;
                    self.locker.take_overhead();
                    self.say(if is_granted { word::GRANTED } else { word::REFUSED }, (name, 0))?;
                }
                (word, _) => bail!("the other host said {word} out of turn"),
            }
        }
    }

    fn say(&mut self, word: u64, (name, token): (Name, u64)) -> Result<()> {
        let bytes = [word, name, token].map(u64::to_le_bytes);
        self.line.write_all(bytes.as_flattened()).context("the other host is gone")
    }

    fn hear(&mut self) -> Result<(u64, (Name, u64))> {
        let mut bytes = [[0; 8]; 3];
        self.line.read_exact(bytes.as_flattened_mut()).context("the other host is gone")?;
        let [word, name, token] = bytes.map(u64::from_le_bytes);
        Ok((word, (name, token)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::workloads;

    #[derive(Clone, Copy, PartialEq)]
    enum Flaw {
        None,
        GrantsToAll,
        CountsTokensAlone,
    }

    #[derive(Default)]
    struct Server {
        held: Option<Name>,
        /// The host and the lock of every grant.
        grants: Vec<(usize, Name)>,
    }

    struct Toy(usize, Flaw, Arc<Mutex<Server>>);

    impl Locker for Toy {
        fn lock(&mut self, name: Name) -> Result<Option<u64>> {
            let mut server = self.2.lock().unwrap();
            server.held = Some(name);
            server.grants.push((self.0, name));
            Ok(Some(match self.1 {
                Flaw::CountsTokensAlone => server.grants.iter().filter(|it| it.0 == self.0).count(),
                _ => server.grants.len(),
            } as u64))
        }

        fn try_lock(&mut self, name: Name) -> Result<bool> {
            Ok(self.1 == Flaw::GrantsToAll || self.2.lock().unwrap().held != Some(name))
        }

        fn unlock(&mut self) -> Result<()> {
            self.2.lock().unwrap().held = None;
            Ok(())
        }
    }

    /// Returns the count of operations, or both hosts' errors; and the grants.
    fn run(workload: &str, flaw: Flaw) -> (Result<u64, String>, Vec<(usize, Name)>) {
        let workload = workloads::ALL.iter().find(|it| it.name == workload).unwrap();
        let server = Arc::new(Mutex::new(Server::default()));
        let (first, second) = UnixStream::pair().unwrap();
        let threads = [(0, first), (1, second)].map(|(index, line)| {
            let toy = Toy(index, flaw, server.clone());
            let length = Duration::from_millis(5);
            std::thread::spawn(move || Host::new(index, Box::new(toy), line).run(workload, length))
        });
        let outcome = match threads.map(|thread| thread.join().unwrap()) {
            [Ok(first), Ok(second)] => Ok(first.merge(second).count()),
            results => Err(format!("{:?}", results.map(|it| it.err().map(|it| it.to_string())))),
        };
        (outcome, std::mem::take(&mut server.lock().unwrap().grants))
    }

    #[test]
    fn each_workload_does_what_it_says_and_counts_no_more_than_it_did() {
        for name in ["same", "turns", "fresh"] {
            let (count, grants) = run(name, Flaw::None);
            assert!((1..grants.len() as u64).contains(&count.unwrap()));
            let expected = |index: usize| match name {
                "same" => (0, 0),
                "turns" => (index % 2, 0),
                _ => (0, index as Name + 1),
            };
            assert!(grants.iter().copied().eq((0..grants.len()).map(expected)), "{name}");
        }
    }

    #[test]
    fn a_lock_that_excludes_nobody_fails_every_workload() {
        for workload in workloads::ALL {
            let error = run(workload.name, Flaw::GrantsToAll).0.unwrap_err();
            assert!(error.contains("two hosts held lock"), "{error}");
        }
    }

    #[test]
    fn a_token_that_does_not_rise_from_host_to_host_fails() {
        let error = run("turns", Flaw::CountsTokensAlone).0.unwrap_err();
        assert!(error.contains("had token 1, then 1"), "{error}");
    }
}
