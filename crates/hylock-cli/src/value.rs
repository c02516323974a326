//! `hylock value`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use hylock::{Error, Lock, Mode, NAME_MAX, VALUE_MAX};

use crate::host_options::HostOptions;
use crate::text::escaped;
use crate::{duration, exit, interrupt, output};

/// Get or set the value that a lock carries, of up to 64 bytes
///
/// Both take the lock for a moment, so they wait while a conflicting holder has it. `status` shows
/// values without waiting.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print the value, holding the lock in shared mode
    ///
    /// A pipe or a file gets its exact bytes, with no newline. A terminal gets escaped text.
    Get {
        #[command(flatten)]
        target: Target,
    },
    /// Store a value durably, holding the lock in protected-write mode
    ///
    /// An abandoned lock stays abandoned, so that its next holder still hears of it.
    Set {
        #[command(flatten)]
        target: Target,

        /// The new value; '' deletes it [default: all of stdin, exactly]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Target {
    /// The lockspace
    space: PathBuf,

    /// The lock's name
    lock: String,

    /// Fail instead of waiting if the lock is in use
    #[arg(short, long, visible_aliases = ["nb", "nonblocking"], conflicts_with = "wait")]
    nonblock: bool,

    /// Fail after waiting this long; 0 is the same as -n
    #[arg(short, long, visible_alias = "timeout", value_name = "SECS")]
    #[arg(value_parser = duration::parse)]
    wait: Option<Duration>,

    /// The exit code for those two failures
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::CONFLICT)]
    conflict_exit_code: u8,
}

pub fn main(Arguments { verb }: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let (Verb::Get { target } | Verb::Set { target, .. }) = &verb;
    // Refused before joining, which would write.
    if !(1..=NAME_MAX).contains(&target.lock.len()) {
        return Err(Error::BadName { length: target.lock.len() }.into());
    }
    let done = match &verb {
        Verb::Get { .. } => get(target, me),
        Verb::Set { value, .. } => set(target, me, value.clone()),
    };
    match done.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        Some(error @ (Error::Busy | Error::TimedOut)) => {
            exit::say(format_args!(
                "cannot take lock {:?}: {error}\nhelp: `hylock status` shows who holds it",
                target.lock
            ));
            Ok(target.conflict_exit_code.into())
        }
        _ => done.map(|()| ExitCode::SUCCESS),
    }
}

fn get(target: &Target, me: &HostOptions) -> anyhow::Result<()> {
    // The lock is released before printing, so that a slow reader holds nobody up.
    let look = |lock: &mut Lock| Ok((lock.value().to_vec(), lock.was_abandoned()));
    let (value, was_abandoned) = target.holding(Mode::Shared, me, look)?;
    if was_abandoned {
        exit::say("the lock is abandoned: its last writer may not have finished");
    }
    let mut out = output::stdout();
    if io::stdout().is_terminal() {
        writeln!(out, "{}", escaped(value))?;
    } else {
        out.write_all(&value)?;
    }
    Ok(out.flush()?)
}

fn set(target: &Target, me: &HostOptions, value: Option<OsString>) -> anyhow::Result<()> {
    let value = value.map_or_else(read_stdin, |value| Ok(value.into_vec()))?;
    if value.len() > VALUE_MAX {
        return Err(
            Error::TooLong { what: "a value", length: value.len(), limit: VALUE_MAX }.into()
        );
    }
    target.holding(Mode::ProtectedWrite, me, |lock| lock.set_value(value))
}

fn read_stdin() -> anyhow::Result<Vec<u8>> {
    let stdin = io::stdin().lock();
    if stdin.is_terminal() {
        exit::say("type the value, then Ctrl-D");
    }
    // The input may be endless, so its length is never known.
    let mut value = Vec::new();
    stdin.take(VALUE_MAX as u64 + 1).read_to_end(&mut value).context("cannot read stdin")?;
    if value.len() > VALUE_MAX {
        let help = "use at most 64 bytes; a final newline counts";
        return Err(exit::Usage { cause: "the value on stdin is too long", help }.into());
    }
    Ok(value)
}

impl Target {
    /// Joins, takes the lock, does `work`, releases and leaves.
    fn holding<T>(
        &self,
        mode: Mode,
        me: &HostOptions,
        work: impl FnOnce(&mut Lock) -> hylock::Result<T>,
    ) -> anyhow::Result<T> {
        let is_try = self.nonblock || self.wait == Some(Duration::ZERO);
        let timeout = self.wait.filter(|_| !is_try).unwrap_or(Duration::MAX);
        let options = me
            .options()
            .holder(std::process::id(), "hylock value")
            .wait_for_slot(!is_try)
            .on_waiting_for_slot(|| exit::say("waiting for a slot: live hosts fill them all"));
        interrupt::deferred(|cancel| {
            let started = Instant::now();
            let space = options.cancel_on(cancel).open_timeout(&self.space, timeout)?;
            let request = space.request(&self.lock, mode).cancel_on(cancel);
            let request = if is_try { request.no_wait() } else { request };
            let mut lock = request.wait_timeout(timeout.saturating_sub(started.elapsed()))?;
            let outcome = work(&mut lock);
            // This command has tidied nothing up, so it leaves an abandoned lock as it found it.
            if lock.was_abandoned() { lock.abandon() } else { lock.release() }?;
            space.close()?;
            Ok(outcome?)
        })
    }
}
