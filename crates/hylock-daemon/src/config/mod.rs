//! The daemon's settings: the command line, then the variables, then a TOML file, then defaults.
//!
//! `dist/hylock.toml` shows every key.

mod fence;
mod file;
mod sanlock;
#[cfg(test)]
mod tests;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hylock::{Fencing, Options, Overload};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use crate::server::Limits;

pub use file::ConfigError;
pub use sanlock::Sanlock;
pub use values::Watchdog;

/// Every setting. What is `None` comes from its variable, or else has its default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where clients connect.
    #[serde(deserialize_with = "values::some_path")]
    pub socket: Option<PathBuf>,
    /// The name that other hosts see.
    #[serde(deserialize_with = "values::host_name")]
    pub host: Option<String>,
    /// Where other hosts reach this one.
    #[serde(deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    /// Where this machine remembers its slots.
    #[serde(deserialize_with = "values::some_path")]
    pub state_dir: Option<PathBuf>,
    /// Whether to talk to other hosts over the network.
    pub network: Option<bool>,
    /// When this host counts as overloaded.
    #[serde(deserialize_with = "values::overload")]
    pub overload: Option<Overload>,
    /// What resets the machine if a holder cannot be stopped.
    #[serde(deserialize_with = "values::watchdog")]
    pub watchdog: Watchdog,
    /// Where to serve metrics.
    #[serde(deserialize_with = "values::metrics")]
    pub metrics: Option<SocketAddr>,
    /// How much to log.
    #[serde(deserialize_with = "values::log")]
    pub log: Option<LevelFilter>,
    /// How long to stay in a lockspace after its last client has gone.
    #[serde(deserialize_with = "values::duration")]
    pub linger: Option<Duration>,
    /// The most to serve at once.
    pub limits: Limits,
    /// How to serve sanlock's clients, if at all.
    pub sanlock: Option<Sanlock>,
    /// The lockspaces to join at the start, and to stay in.
    #[serde(rename = "lockspace")]
    pub lockspaces: Vec<Lockspace>,
}

/// One `[[lockspace]]`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[lockspace]] table with a path")]
pub struct Lockspace {
    /// Its file or device.
    #[serde(deserialize_with = "values::path")]
    pub path: PathBuf,
    /// How its hosts are fenced. No other lockspace gets a fence, since whoever can write to one
    /// can have its fence used.
    #[serde(default, deserialize_with = "fence::fencing")]
    pub fence: Fencing,
}

impl Lockspace {
    /// One with nothing but a path.
    pub fn at(path: impl Into<PathBuf>) -> Lockspace {
        Lockspace { path: path.into(), fence: Fencing::default() }
    }
}

/// What the command line says.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The configuration file, if there is one.
    pub file: Option<PathBuf>,
    /// The settings that beat the file's. Their lockspaces are added to its.
    pub arguments: Config,
    /// Beats the file's, where `arguments` could not tell a default from a choice.
    pub watchdog: Option<Watchdog>,
}

impl Source {
    /// Reads the file as it is now.
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.load_from(&self.read()?)
    }

    /// The file's bytes. Empty if there is no file.
    pub fn read(&self) -> Result<Vec<u8>, ConfigError> {
        self.file.as_deref().map_or(Ok(Vec::new()), file::read)
    }

    /// The settings, given what [`Source::read`] found.
    pub fn load_from(&self, bytes: &[u8]) -> Result<Config, ConfigError> {
        let invalid =
            |problem| ConfigError::Invalid(problem, self.file.clone().unwrap_or_default());
        let mut config = file::parse(bytes).map_err(invalid)?;
        let given = self.arguments.clone();
        for space in given.lockspaces {
            match config.lockspaces.iter_mut().find(|it| it.path == space.path) {
                Some(listed) if space.fence.is_set() => *listed = space,
                Some(_) => {}
                None => config.lockspaces.push(space),
            }
        }
        Ok(Config {
            socket: chosen(given.socket, "HYLOCK_SOCKET", config.socket),
            host: chosen(given.host, "HYLOCK_HOST", config.host),
            listen: chosen(given.listen, "HYLOCK_LISTEN", config.listen),
            state_dir: chosen(given.state_dir, "HYLOCK_STATE_DIR", config.state_dir),
            network: chosen(given.network, "HYLOCK_NO_NETWORK", config.network),
            overload: chosen(given.overload, "HYLOCK_OVERLOAD", config.overload),
            log: chosen(given.log, "HYLOCK_LOG", config.log),
            watchdog: self.watchdog.clone().unwrap_or(config.watchdog),
            metrics: given.metrics.or(config.metrics),
            sanlock: Sanlock::chosen(given.sanlock, config.sanlock),
            ..config
        })
    }
}

fn chosen<T>(argument: Option<T>, variable: &str, in_file: Option<T>) -> Option<T> {
    argument.or(in_file.filter(|_| std::env::var_os(variable).is_none_or(|it| it.is_empty())))
}

impl Config {
    /// The keys that differ in `next`, and that a running daemon cannot change.
    pub fn needs_restart(&self, next: &Config) -> Vec<&'static str> {
        let changes = [
            ("socket", self.socket != next.socket),
            ("state_dir", self.state_dir != next.state_dir),
            ("watchdog", self.watchdog != next.watchdog),
            ("[sanlock]'s socket", self.sanlock_socket() != next.sanlock_socket()),
            ("fence", self.fenced() != next.fenced()),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }

    /// The lockspaces that have a fence.
    pub fn fenced(&self) -> Vec<Lockspace> {
        self.lockspaces.iter().filter(|space| space.fence.is_set()).cloned().collect()
    }

    /// What to join lockspaces with.
    pub fn options(&self) -> Options {
        let options = self.host.iter().fold(Options::new(), Options::host);
        let options = self.listen.into_iter().fold(options, Options::listen);
        let options = self.state_dir.iter().fold(options, Options::state_dir);
        let options = self.overload.into_iter().fold(options, Options::overload);
        self.network.map(|it| !it).into_iter().fold(options, Options::no_network)
    }
}
