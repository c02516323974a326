//! Each value is judged while it is parsed, so that an error points at its line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hylock::Overload;
use hylock_core::format::HOST_NAME_MAX;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use tracing::level_filters::LevelFilter;

/// Which watchdog to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Watchdog {
    /// The machine's, if it has one.
    #[default]
    Auto,
    /// None.
    Off,
    /// This device.
    Device(PathBuf),
}

impl FromStr for Watchdog {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Watchdog, &'static str> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Watchdog::Auto),
            "off" => Ok(Watchdog::Off),
            _ if text.starts_with('/') => absolute(text).map(Watchdog::Device),
            _ => Err("expected auto, off, or a device such as /dev/watchdog1"),
        }
    }
}

/// A string, as `parse` reads it.
pub(super) fn parsed<'de, D: Deserializer<'de>, T, E: std::fmt::Display>(
    from: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(from)?).map_err(D::Error::custom)
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    if !text.starts_with('/') {
        Err("expected a path that starts with /: nothing is expanded, and a daemon has no folder")
    } else if text.contains(char::is_control) || text.ends_with(char::is_whitespace) {
        Err("the path has a control character, or ends with a space")
    } else {
        Ok(text.into())
    }
}

pub(super) fn path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    parsed(from, absolute)
}

pub(super) fn some_path<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
    path(from).map(Some)
}

pub(super) fn host_name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    parsed(from, |name| match name.len() {
        1..=HOST_NAME_MAX => Ok(Some(name.into())),
        length => Err(format!("a host's name has 1 to {HOST_NAME_MAX} bytes, not {length}")),
    })
}

pub(super) fn listen<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let expected = "expected an address of this machine, such as 10.0.0.5";
    parsed(from, |text| hylock::parse_listen(text).map(Some).ok_or(expected))
}

pub(super) fn metrics<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let expected = "expected an address and a port, such as 127.0.0.1:9740, or [::]:9740 for all";
    parsed(from, |text| text.trim().parse().map(Some).or(Err(expected)))
}

pub(super) fn overload<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Overload>, D::Error> {
    parsed(from, |text| text.parse().map(Some))
}

pub(super) fn watchdog<'de, D: Deserializer<'de>>(from: D) -> Result<Watchdog, D::Error> {
    parsed(from, str::parse)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, |text| {
        let duration = text.trim().parse::<jiff::SignedDuration>().and_then(Duration::try_from);
        duration.map(Some).or(Err("expected a duration with its unit, such as 60s or 2h"))
    })
}

pub(super) fn log<'de, D: Deserializer<'de>>(from: D) -> Result<Option<LevelFilter>, D::Error> {
    parsed(from, |text| {
        // The parser takes nothing for "error".
        let level = text.trim().parse().ok().filter(|_| !text.trim().is_empty());
        level.map(Some).ok_or("expected off, error, warn, info or debug")
    })
}
