//! Checking and completing options: the caller's choices, then the environment, then defaults.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hylock_core::format::{HOST_NAME_MAX, Journal};
use hylock_core::{Bytes, Holder, Label, Slot, Thresholds};

use super::{APPLICATION_MAX, Callback, Guard, Options};
use crate::guard::{Minder, Tether};
use crate::journal::Replayer;
use crate::latch::locked;
use crate::{Error, Fencing, Overload, Result, overload};

/// Where a host's guard comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guarding {
    Own,
    Given,
    None,
}

/// [`Options`], checked and completed. Every host of one [`Space`] joins with the same.
pub(crate) struct Settings {
    pub path: PathBuf,
    pub host: Bytes<HOST_NAME_MAX>,
    pub listen: Option<SocketAddr>,
    pub uses_network: bool,
    pub state_dir: Option<PathBuf>,
    /// Where to look for the daemon.
    pub sockets: Vec<PathBuf>,
    pub overload: Option<Thresholds>,
    pub journal: Journal,
    pub replayer: Option<Replayer>,
    pub fencing: Fencing,
    pub application: Bytes<APPLICATION_MAX>,
    pub wait_for_slot: bool,
    pub on_waiting_for_slot: Option<Callback>,
    pub only_slot: Option<Slot>,
    pub holder: Holder,
    pub guarding: Guarding,
    pub minder: Option<Minder>,
    /// A guard that no host is using, for the next.
    pub spare_leash: Mutex<Option<Arc<dyn Tether>>>,
}

impl Options {
    pub(crate) fn settle(&self, path: &Path) -> Result<Settings> {
        let host = match or_variable(&self.host, "HYLOCK_HOST", HOST_HELP, |text| {
            text.to_str().map(String::from)
        })? {
            Some(name) if name.is_empty() => {
                return Err(Error::BadSetting {
                    name: "a host's name",
                    value: name,
                    help: HOST_HELP,
                });
            }
            Some(name) => bounded("a host's name", name.as_bytes())?,
            None => Bytes::truncating(&rustix::system::uname().nodename().to_string_lossy()),
        };
        let no_network = or_variable(&self.no_network, "HYLOCK_NO_NETWORK", FLAG_HELP, parse_flag)?;
        self.fencing.check_for(&host)?;
        Ok(Settings {
            // The process may change its folder, and the path is checked every beat.
            path: std::path::absolute(path).map_err(|_| Error::NotFound { path: path.into() })?,
            host,
            listen: or_variable(&self.listen, "HYLOCK_LISTEN", LISTEN_HELP, |text| {
                parse_listen(text.to_str()?)
            })?,
            uses_network: !no_network.unwrap_or(false),
            state_dir: self.chosen_state_dir().map(|dir| std::path::absolute(&dir).unwrap_or(dir)),
            sockets: self.sockets_to_try(),
            overload: self.thresholds()?,
            journal: match self.journal.as_deref() {
                Some([]) => {
                    let (name, help) =
                        ("a journal's pointer", "use 1 to 32 bytes, such as wal/{id}");
                    return Err(Error::BadSetting { name, value: String::new(), help });
                }
                pointer => bounded("a journal's pointer", pointer.unwrap_or_default())?,
            },
            replayer: self.replayer.clone(),
            fencing: self.fencing.clone(),
            application: bounded("a host's application data", &self.application)?,
            wait_for_slot: self.wait_for_slot,
            on_waiting_for_slot: self.on_waiting_for_slot.clone(),
            only_slot: self.only_slot,
            holder: self.holder.unwrap_or_else(this_process),
            minder: self.minder,
            guarding: match &self.guard {
                Guard::Spawn => Guarding::Own,
                Guard::Given(_) => Guarding::Given,
                Guard::None => Guarding::None,
            },
            spare_leash: Mutex::new(match &self.guard {
                Guard::Given(leash) => locked(leash).take().map(|it| Arc::new(it) as _),
                Guard::Spawn | Guard::None => None,
            }),
        })
    }

    fn thresholds(&self) -> Result<Option<Thresholds>> {
        let name = "HYLOCK_OVERLOAD";
        let thresholds = match (self.overload, variable(name)) {
            (Some(Overload(thresholds)), _) => thresholds,
            (None, Some(text)) => {
                let value = text.to_string_lossy().into_owned();
                overload::parse(&value).map_err(|help| Error::BadSetting { name, value, help })?
            }
            (None, None) => return Ok(None),
        };
        overload::read(&thresholds.load).map(|_| Some(thresholds))
    }
}

const HOST_HELP: &str = "use 1 to 64 bytes of UTF-8";
const FLAG_HELP: &str = "use 1 or 0";
const LISTEN_HELP: &str = "use an address and port, such as 10.0.0.5:0 or [::]:7400";

pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|text| !text.is_empty())
}

fn or_variable<T: Clone>(
    chosen: &Option<T>,
    name: &'static str,
    help: &'static str,
    parse: fn(&OsString) -> Option<T>,
) -> Result<Option<T>> {
    let (None, Some(text)) = (chosen, variable(name)) else { return Ok(chosen.clone()) };
    let bad = || Error::BadSetting { name, value: text.to_string_lossy().into(), help };
    parse(&text).map(Some).ok_or_else(bad)
}

fn parse_flag(text: &OsString) -> Option<bool> {
    match text.to_str()?.to_ascii_lowercase().as_str() {
        "1" | "true" | "t" | "yes" | "y" | "on" => Some(true),
        "0" | "false" | "f" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

/// Reads where to listen: an address, with any free port unless it names one.
pub fn parse_listen(text: &str) -> Option<SocketAddr> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, 0))).ok()
}

pub(crate) fn bounded<const N: usize>(what: &'static str, bytes: &[u8]) -> Result<Bytes<N>> {
    Bytes::new(bytes).ok_or(Error::TooLong { what, length: bytes.len(), limit: N })
}

fn this_process() -> Holder {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    Holder { pid: std::process::id(), label: Label::truncating(&name) }
}
