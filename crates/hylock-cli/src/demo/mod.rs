//! `hylock demo`: a story that three real hosts act out. It fails if any claim in it does not hold.

mod host;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hylock::{Cancel, Error, FormatOptions, Timings, admin};

use crate::duration::{brief, exact};
use crate::{interrupt, output};
use host::Host;

const TIMINGS: Timings = Timings {
    beat: Duration::from_millis(200),
    lease: Duration::from_secs(3),
    grace: Duration::from_secs(1),
    ride_through: Duration::from_secs(60),
    keep: Duration::from_secs(60),
    quarantine: None,
};
/// Longer than a crashed host keeps its locks.
const OUTAGE: Duration = Duration::from_secs(6);
const TURNS: usize = 200;
const PAUSE: Duration = Duration::from_millis(20);

/// Watch three local hosts hand a lock over, ride out a storage outage and survive a crash
///
/// It takes about 15 seconds, needs no root, and leaves nothing behind.
#[derive(clap::Args)]
pub struct Arguments {
    /// Where to keep its lockspace meanwhile
    #[arg(default_value = "/var/tmp")]
    folder: PathBuf,
}

pub fn main(Arguments { folder }: Arguments) -> Result<ExitCode> {
    // They are forked, so they come before any thread.
    let hosts = [Host::start("ada")?, Host::start("bob")?, Host::start("cy")?];
    interrupt::deferred(|cancel| {
        let own = tempfile::TempDir::with_prefix_in("hylock-demo-", &folder).map_err(|cause| {
            let text = format!(
                "cannot make a folder in {folder:?}: {}\n\
                 help: name one that you can write to, as in `hylock demo .`",
                cause.kind()
            );
            std::io::Error::new(cause.kind(), text)
        })?;
        Story { hosts, space: &own.path().join("demo.locks"), cancel }.tell()
    })?;
    Ok(ExitCode::SUCCESS)
}

struct Story<'a> {
    hosts: [Host; 3],
    space: &'a Path,
    cancel: &'a Cancel,
}

impl Story<'_> {
    fn tell(mut self) -> Result<()> {
        self.gather()?;
        let token = self.hand_off()?;
        self.ride_through()?;
        self.take_over(token)?;
        say("\nNext: hylock run --create demo.locks nightly -- echo hello")
    }

    fn gather(&mut self) -> Result<()> {
        let options =
            FormatOptions { hosts: 4, locks: Some(10), timings: TIMINGS, ..Default::default() };
        hylock::format(self.space, &options)?;
        self.hosts.iter_mut().try_for_each(|host| host.join(self.space))?;
        say(format_args!(
            "Three hosts, ada, bob and cy, are processes that share the file {:?}.\n\
             To be quick, their lease is {} in place of the usual {}. Every time below is measured.",
            self.space,
            exact(TIMINGS.lease),
            exact(Timings::default().lease),
        ))
    }

    /// Leaves ada holding `database`, and returns her token.
    fn hand_off(&mut self) -> Result<u64> {
        say("\n1. A hand-off")?;
        let held = self.hosts[0].hold("database")?;
        say(format_args!(
            "   ada wins the lock \"database\" on the disk in {}, with token {}, and keeps it.",
            brief(held.waited),
            held.token
        ))?;
        let mut waits = Vec::new();
        while waits.len() < TURNS {
            waits.extend(self.take_turns()?);
        }
        waits.sort();
        say(format_args!(
            "   bob and cy pass the lock \"queue\" back and forth {} times. The median takes {}.",
            waits.len(),
            brief(waits[waits.len() / 2])
        ))?;
        Ok(held.token)
    }

    /// How long bob and cy waited, if each got the lock within a lease.
    fn take_turns(&mut self) -> Result<Vec<Duration>> {
        self.check_cancel()?;
        let turns = self.hosts[1..].iter_mut().map(|host| host.take_turn("queue", TIMINGS.lease));
        turns.filter_map(Result::transpose).collect()
    }

    fn ride_through(&mut self) -> Result<()> {
        say("\n2. A ride-through")?;
        // A host becomes a witness once it is a lease old.
        let give_up_at = Instant::now() + TIMINGS.ride_through;
        while admin::status(self.space)?.hosts.iter().any(|host| host.witnesses.len() < 2) {
            ensure!(
                Instant::now() < give_up_at,
                "the hosts do not hear each other\nhelp: allow connections to 127.0.0.1"
            );
            self.check_cancel()?;
            std::thread::sleep(PAUSE);
        }
        self.hosts.iter().try_for_each(|host| host.let_write(false))?;
        say("   The storage now fails every write, so the hosts vouch for each other by network.")?;
        let (began, mut turns) = (Instant::now(), 0);
        while began.elapsed() < OUTAGE {
            turns += self.take_turns()?.len();
            std::thread::sleep(PAUSE);
        }
        let failed = self.hosts[0].failed_writes()?;
        ensure!(failed > 0, "the storage did not fail");
        self.hosts.iter().try_for_each(|host| host.let_write(true))?;
        say(format_args!(
            "   It is back after {}, and {failed} failed writes of ada's. She still holds \"database\",\n   \
             and bob and cy took {turns} more turns meanwhile.",
            brief(began.elapsed())
        ))
    }

    fn take_over(&mut self, dead_token: u64) -> Result<()> {
        say("\n3. A crash and a takeover")?;
        let [ada, bob, _] = &mut self.hosts;
        ensure!(!bob.try_lock("database")?, "bob got a lock that ada holds");
        say("   bob tries for \"database\", and is refused. Then ada is killed, with no goodbye.")?;
        ada.kill();
        let crashed = Instant::now();
        let held = bob.hold("database")?;
        ensure!(held.was_abandoned, "bob was not told of ada's death");
        ensure!(held.token > dead_token, "bob's token is not above ada's");
        say(format_args!(
            "   bob gets it {} later, once she cannot be running. He is told that it was abandoned,\n   \
             and his token, {}, is above hers.",
            brief(crashed.elapsed()),
            held.token
        ))
    }

    fn check_cancel(&self) -> hylock::Result<()> {
        if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    let mut out = output::stdout();
    writeln!(out, "{line}")?;
    Ok(out.flush()?)
}
