//! `hylock forget`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use hylock::admin::{self, ForgetOptions, Forgotten};

use crate::host_options::HostOptions;
use crate::text::escaped;
use crate::{output, progress};

/// Free the slot of a host whose machine crashed
///
/// Its locks pass on without this, but its slot is held back in case a last write is still on its
/// way. By forgetting it you vouch that none is: its machine is off, or has restarted.
///
/// A host whose heartbeat moves is refused. One that is silent but not yet declared dead is first
/// watched for the ride-through and the grace.
///
/// A damaged heartbeat is watched for a lease more, and then written anew.
///
/// This skips the replay of its journal, if it has one: its locks pass on with its work half done,
/// unless you have replayed the journal by hand.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace
    space: PathBuf,

    /// A name or a slot, as `status` shows them; write name:7 or slot:7 to say which
    host: String,

    /// Watch only until its pulse is two beats late. If the host is in fact running, a lock can get two holders
    #[arg(long)]
    now: bool,

    /// Also clear the abandonment marks in its slot, so that no later holder hears of them
    #[arg(long)]
    marks: bool,
}

pub fn main(arguments: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let Arguments { space, host, now, marks } = arguments;
    let options = ForgetOptions { now, marks: marks.then(|| me.options()) };
    let mut display = progress::Display::default();
    let all = admin::forget(&space, &host, &options, |step| display.show(step))?;
    drop(display);
    let mut out = output::stdout();
    for Forgotten { host, was_free, skipped_journal, .. } in all {
        match (was_free, marks) {
            (false, false) => writeln!(out, "Forgot {host}: the slot is free")?,
            (false, true) => writeln!(out, "Forgot {host} and its marks: the slot is free")?,
            (true, false) => {
                writeln!(out, "Nothing to forget of {host}: the slot is free already")?
            }
            (true, true) => writeln!(out, "Cleared the marks of {host}")?,
        }
        if let Some(journal) = skipped_journal {
            writeln!(out, "Skipped the replay of its journal, \"{}\"", escaped(journal))?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
