//! The `[sanlock]` table, whose presence has the daemon serve sanlock's clients.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use hylock_sanlock::{IO_TIMEOUT_MAX, Settings};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Config, Watchdog, values};

const RUN_DIR: &str = "/run/sanlock";
const IO_TIMEOUT: u32 = 10;
/// sanlock's watchdog fires after as long.
const GRACE: Duration = Duration::from_secs(60);
const WORKERS_MAX: usize = 256;

/// What is `None` has sanlock's own default, where sanlock has one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [sanlock] table")]
pub struct Sanlock {
    /// Where its socket is.
    #[serde(deserialize_with = "values::some_path")]
    pub run_dir: Option<PathBuf>,
    /// Who may use that.
    pub group: Option<String>,
    /// In seconds, for callers that give none.
    #[serde(deserialize_with = "io_timeout")]
    pub io_timeout: Option<u32>,
    /// How long holders have to stop, in the lockspaces that this daemon writes.
    #[serde(deserialize_with = "grace")]
    pub grace: Option<Duration>,
    /// The most calls that wait for storage at once.
    pub max_worker_threads: Option<NonZero<usize>>,
}

fn io_timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(from)? {
        seconds @ 1..=IO_TIMEOUT_MAX => Ok(Some(seconds)),
        _ => Err(D::Error::custom(format!("expected 1 to {IO_TIMEOUT_MAX} seconds"))),
    }
}

fn grace<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let range = Duration::from_secs(1)..=Duration::from_hours(1);
    let grace = values::duration(from)?.filter(|grace| range.contains(grace));
    grace.map(Some).ok_or_else(|| D::Error::custom("expected from 1s to 1h"))
}

impl Sanlock {
    /// The command line beats sanlock's own variable, which beats the file.
    pub(super) fn chosen(given: Option<Sanlock>, in_file: Option<Sanlock>) -> Option<Sanlock> {
        let variable = std::env::var_os("SANLOCK_RUN_DIR").filter(|it| !it.is_empty());
        let run_dir = given.as_ref().and_then(|it| it.run_dir.clone()).or(variable.map(Into::into));
        let table = in_file.or(given)?;
        Some(Sanlock { run_dir: run_dir.or(table.run_dir), ..table })
    }
}

impl Config {
    pub(super) fn sanlock_socket(&self) -> Option<(PathBuf, Option<String>)> {
        self.sanlock_settings().map(|settings| (settings.run_dir, settings.group))
    }

    /// How to serve sanlock's clients, if at all.
    pub fn sanlock_settings(&self) -> Option<Settings> {
        let Sanlock { run_dir, group, io_timeout, grace, max_worker_threads } =
            self.sanlock.clone()?;
        let variable = || std::env::var("HYLOCK_HOST").ok().filter(|it| !it.is_empty());
        let machines = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Some(Settings {
            run_dir: run_dir.unwrap_or(RUN_DIR.into()),
            group,
            options: self.options(),
            host_name: self.host.clone().or_else(variable).unwrap_or_else(machines),
            uses_watchdog: self.watchdog != Watchdog::Off,
            io_timeout: io_timeout.unwrap_or(IO_TIMEOUT),
            grace: grace.unwrap_or(GRACE),
            workers_max: max_worker_threads.map_or(WORKERS_MAX, NonZero::get),
            connections_max: self.limits.connections,
            leases_max: self.limits.locks,
            lockspaces_max: self.limits.lockspaces,
        })
    }
}
