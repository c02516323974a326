//! `hylock reload`: have the daemon become the binary that is now on disk.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hylock::Error;
use hylock::client::Operator;
use hylock_daemon::handover::VERB;

use crate::host_options::HostOptions;

const GREETING_MAX: Duration = Duration::from_secs(10);
/// More than the daemon allows itself for this reload and one that is already under way.
const RELOAD_MAX: Duration = Duration::from_secs(120);

/// Have the daemon reread its configuration and run the binary now on disk, keeping every lock
///
/// If either is of no use, the daemon carries on as it was and this says why. SIGHUP does the same,
/// but answers only in the log.
#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(Arguments {}: Arguments, host: &HostOptions) -> anyhow::Result<ExitCode> {
    let mut daemon = Operator::connect(&host.options())?;
    // A request that a frozen daemon found later would reload it when nobody expects that.
    Operator::ping(&host.options(), GREETING_MAX)?;
    daemon.patience = RELOAD_MAX;
    let asked_at = Instant::now();
    daemon.send(VERB, &[]);
    let cause = match daemon.receive() {
        Ok(Some(summary)) => {
            writeln!(std::io::stdout(), "{}", String::from_utf8_lossy(&summary))?;
            return Ok(ExitCode::SUCCESS);
        }
        Ok(None) => "it ended before it had answered\nhelp: read its log".into(),
        Err(Error::Daemon { cause, .. }) if asked_at.elapsed() < RELOAD_MAX => {
            format!("it carries on as before: {cause}")
        }
        Err(error) => return Err(error.into()),
    };
    Err(Error::Daemon { socket: daemon.path().into(), cause }.into())
}
