//! `hylock evict`: have a lock's holders stopped, wherever they run.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hylock::{Error, Mode, NAME_MAX, admin, clock};

use crate::host_options::HostOptions;
use crate::run::describe;
use crate::{duration, exit, interrupt, output};

/// Stop the holders of a lock, on whichever hosts they are, and wait until they are gone
///
/// A command under `hylock run` gets SIGTERM and then SIGKILL, and its `run` exits with 75. A
/// program that uses the library is told that it has lost the lock, and is killed if it asked to be.
/// A writer leaves the lock abandoned. Waiters keep their places.
#[derive(clap::Args)]
pub struct Arguments {
    /// Exit with 1 if a holder is still there after this long
    #[arg(short = 'w', long, visible_alias = "wait", value_name = "SECS")]
    #[arg(value_parser = duration::parse)]
    timeout: Option<Duration>,

    /// The lockspace
    space: PathBuf,

    /// The lock's name
    lock: String,
}

pub fn main(arguments: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let Arguments { timeout, space: path, lock: name } = &arguments;
    // Refused before joining, which would write.
    if !(1..=NAME_MAX).contains(&name.len()) {
        return Err(Error::BadName { length: name.len() }.into());
    }
    let started = clock::now();
    let left = || timeout.map_or(Duration::MAX, |it| it.saturating_sub(clock::now() - started));
    let options = me.options().holder(std::process::id(), "hylock evict");
    let outcome = interrupt::deferred(|cancel| {
        let space = options.cancel_on(cancel).open_timeout(path, left())?;
        let request = space.request(name, Mode::Exclusive).cancel_on(cancel);
        let (lock, was_held) = match request.clone().no_wait().wait_timeout(left()) {
            Err(Error::Busy) => {
                for holder in admin::holders(path, name).unwrap_or_default() {
                    exit::say(format_args!("evicting {}", describe(&holder)));
                }
                // The grant proves that they are gone.
                (request.evict().wait_timeout(left())?, true)
            }
            idle => (idle?, false),
        };
        lock.give_back()?;
        space.close()?;
        Ok(was_held)
    });
    if let Some(Error::TimedOut) = outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        exit::say(format_args!(
            "{name:?} is still held\n\
             help: its holder may not have asked to be killed, or cannot be; `hylock status` shows it"
        ));
        return Ok(exit::CONFLICT.into());
    }
    let mut out = output::stdout();
    match outcome? {
        true => writeln!(out, "The holders of {name:?} have stopped.")?,
        false => writeln!(out, "Nobody holds {name:?}.")?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
