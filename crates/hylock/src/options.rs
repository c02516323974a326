//! How a process joins a lockspace: the caller's choices, then the environment, then defaults.

use std::ffi::OsString;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hylock_core::format::{HOST_NAME_MAX, Journal};
use hylock_core::{Bytes, Holder, Label, Slot, Thresholds};

use crate::client::socket;
use crate::guard::{Leash, Minder, Tether};
use crate::journal::Replayer;
use crate::latch::locked;
use crate::{Cancel, Error, Fencing, Overload, Replay, ReplayError, Result, Space, overload};

/// The most bytes that [`Options::application`] takes.
pub const APPLICATION_MAX: usize = 16;

type Callback = Arc<dyn Fn() + Send + Sync>;

/// Opens a lockspace with other than the defaults. What is not set here comes from the
/// environment variable that its method names, if that is set and not empty.
///
/// ```
/// # mod doc { include!("../tests/library/doc.rs"); }
/// # let (folder, path) = doc::path();
/// let space = hylock::Options::new()
///     .host("db-1")
///     .listen("127.0.0.1:0".parse()?)
///     .state_dir(folder.path().join("state"))
///     .open_timeout(&path, std::time::Duration::from_secs(60))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    host: Option<String>,
    listen: Option<SocketAddr>,
    state_dir: Option<PathBuf>,
    socket: Option<PathBuf>,
    shuns_daemon: bool,
    no_network: Option<bool>,
    overload: Option<Overload>,
    journal: Option<Vec<u8>>,
    replayer: Option<Replayer>,
    application: Vec<u8>,
    fencing: Fencing,
    wait_for_slot: bool,
    on_waiting_for_slot: Option<Callback>,
    only_slot: Option<Slot>,
    holder: Option<Holder>,
    guard: Guard,
    minder: Option<Minder>,
    cancel: Option<Cancel>,
}

#[derive(Clone, Default)]
enum Guard {
    #[default]
    Spawn,
    Given(Arc<Mutex<Option<Leash>>>),
    None,
}

impl Options {
    /// The options of [`Space::open`].
    pub fn new() -> Options {
        Options::default()
    }

    /// The name that `hylock status` shows for this host, of up to 64 bytes. It need not be
    /// unique. `HYLOCK_HOST`; by default the machine's name.
    pub fn host(self, name: impl Into<String>) -> Options {
        Options { host: Some(name.into()), ..self }
    }

    /// Where to listen for other hosts. With port 0 any port will do, as it must if a machine has
    /// several hosts or lockspaces. `HYLOCK_LISTEN`; by default any port of every address.
    pub fn listen(self, address: SocketAddr) -> Options {
        Options { listen: Some(address), ..self }
    }

    /// Whether to do without the network. Locks then pass between hosts through the disk, which
    /// is as safe but slower. `HYLOCK_NO_NETWORK`.
    pub fn no_network(self, no_network: bool) -> Options {
        Options { no_network: Some(no_network), ..self }
    }

    /// Where this machine notes the slots that it has held, so that it can reuse them after a
    /// crash. One folder is one machine: never share it with another, or copy it to one.
    /// `HYLOCK_STATE_DIR`; by default `/var/lib/hylock` for root, and for others a folder in
    /// `$XDG_STATE_HOME/hylock` or `~/.local/state/hylock`.
    pub fn state_dir(self, folder: impl Into<PathBuf>) -> Options {
        Options { state_dir: Some(folder.into()), ..self }
    }

    /// Where to look for the daemon. If none listens there, the process is a host of its own.
    /// `HYLOCK_SOCKET`; by default `hylock.sock` in the [state folder](Options::state_dir) if one
    /// was chosen, and otherwise in `/run/hylock` and then in `$XDG_RUNTIME_DIR`.
    ///
    /// A daemon has its own name, network, state folder and overload signals, so a client's are
    /// not used.
    pub fn socket(self, path: impl Into<PathBuf>) -> Options {
        Options { socket: Some(path.into()), ..self }
    }

    /// Makes the process a host of its own even if a daemon is there, as a
    /// [journal](Options::journal), a [replayer](Options::replayer) and
    /// [application](Options::application) data do.
    pub fn without_daemon(self) -> Options {
        Options { shuns_daemon: true, ..self }
    }

    /// Where a client looks for the daemon, in order. A daemon of this user listens on the last.
    #[doc(hidden)]
    pub fn sockets(&self) -> Vec<PathBuf> {
        socket::candidates(self.socket.clone(), self.chosen_state_dir().as_deref())
    }

    fn chosen_state_dir(&self) -> Option<PathBuf> {
        self.state_dir.clone().or_else(|| Some(variable("HYLOCK_STATE_DIR")?.into()))
    }

    pub(crate) fn sockets_to_try(&self) -> Vec<PathBuf> {
        if self.needs_own_host() { Vec::new() } else { self.sockets() }
    }

    fn needs_own_host(&self) -> bool {
        self.shuns_daemon
            || self.journal.is_some()
            || self.replayer.is_some()
            || self.fencing.is_set()
            || !self.application.is_empty()
            || self.only_slot.is_some()
            || matches!(self.guard, Guard::Given(_)) && self.minder.is_none()
    }

    /// When this host counts as overloaded. `HYLOCK_OVERLOAD`; by default, while a heartbeat
    /// takes longer than a beat to write.
    pub fn overload(self, overload: Overload) -> Options {
        Options { overload: Some(overload), ..self }
    }

    /// Publishes where this host's journal is, in 1 to [`JOURNAL_MAX`](crate::JOURNAL_MAX) bytes
    /// that the [replayers](Options::replayer) understand. If this host dies, its locks stay taken
    /// until one of them has succeeded.
    ///
    /// **Put `{id}` in it**, as in `wal/{id}`, and write to [`Lock::journal`](crate::Lock::journal).
    /// It stands for the host's id, such as `3.17`, so each host gets a journal of its own. A
    /// replay can come late or twice, and must never meet the journal of a later host, not even
    /// one of the same process.
    ///
    /// A writer that [abandons](crate::Lock::abandon) a lock, or panics, then ends this host's
    /// lease with [`Lapse::JournalUnfinished`](crate::Lapse), so that the journal is replayed.
    pub fn journal(self, pointer: impl Into<Vec<u8>>) -> Options {
        Options { journal: Some(pointer.into()), ..self }
    }

    /// Lets this host replay the journals of dead ones. `replayer` runs on a thread of its own,
    /// once the dead host's holders are gone and before any of its locks passes on. After an error
    /// or a panic it is tried again a few beats later, here or on another host.
    /// [`Error::Cancelled`] does the same without a warning.
    ///
    /// - It may be cut short, and may run again after it has succeeded. So make each step safe to
    ///   repeat, mark the journal clean at the end, and succeed if it is clean or missing.
    /// - It is a holder: stop when [`Replay::check`] fails. This host does not leave before it returns.
    /// - It must not wait for a lock that the dead host may have had, as those wait for it.
    pub fn replayer(
        self,
        replayer: impl Fn(&Replay) -> Result<(), ReplayError> + Send + Sync + 'static,
    ) -> Options {
        Options { replayer: Some(Arc::new(replayer)), ..self }
    }

    /// Publishes that this host must be fenced by these means if it dies, and lets it fence others
    /// that rely on them. Unless its own machine says that its holders are gone, its locks then stay
    /// taken until a fence has succeeded. That protects data even from a paused virtual machine.
    ///
    /// The process is a host of its own, since the daemon takes fences only from its configuration.
    /// Whoever can write to the lockspace can have the command run, for any name.
    pub fn fencing(self, fencing: Fencing) -> Options {
        Options { fencing, ..self }
    }

    /// Up to [`APPLICATION_MAX`] bytes to publish in this host's heartbeat.
    pub fn application(self, bytes: impl Into<Vec<u8>>) -> Options {
        Options { application: bytes.into(), ..self }
    }

    /// Whether to wait while live hosts fill every slot, instead of failing with
    /// [`Error::NoSlot`].
    pub fn wait_for_slot(self, wait_for_slot: bool) -> Options {
        Options { wait_for_slot, ..self }
    }

    /// Calls `notify`, from another thread, when such a wait begins. It should return promptly.
    pub fn on_waiting_for_slot(self, notify: impl Fn() + Send + Sync + 'static) -> Options {
        Options { on_waiting_for_slot: Some(Arc::new(notify)), ..self }
    }

    /// The process and label that `hylock status` shows for this host's locks. The label is cut
    /// to 32 bytes. By default, this process and its program's name.
    pub fn holder(self, pid: u32, label: &str) -> Options {
        Options { holder: Some(Holder { pid, label: Label::truncating(label) }), ..self }
    }

    /// Starts no guard process. If this process is then killed, other hosts wait out the
    /// ride-through for its locks, and [`Request::kill_on_loss`](crate::Request::kill_on_loss)
    /// is refused.
    pub fn without_guard(self) -> Options {
        Options { guard: Guard::None, ..self }
    }

    /// Uses a guard that the caller has started. It serves one lockspace, and is never replaced.
    #[doc(hidden)]
    pub fn guard(self, leash: Leash) -> Options {
        Options { guard: Guard::Given(Arc::new(Mutex::new(Some(leash)))), ..self }
    }

    /// Tells the daemon, if that serves this lockspace, that the caller ends its own holders. It
    /// must then pass each [`Lock::deadline`](crate::Lock::deadline) on to its [guard](Self::guard).
    #[doc(hidden)]
    pub fn minded_by(self, minder: Minder) -> Options {
        Options { minder: Some(minder), ..self }
    }

    /// Lets another thread end the wait in [`Options::open`]. It has no effect after that.
    pub fn cancel_on(self, cancel: &Cancel) -> Options {
        Options { cancel: Some(cancel.clone()), ..self }
    }

    /// Joins this slot or none.
    pub(crate) fn only_slot(self, slot: Slot) -> Options {
        Options { only_slot: Some(slot), ..self }
    }

    /// Fails as `open` would for a bad option or variable, without touching any lockspace.
    pub fn check(&self) -> Result<()> {
        self.settle_unguarded(Path::new("/")).map(drop)
    }

    pub(crate) fn settle_unguarded(&self, path: &Path) -> Result<Settings> {
        // Settling takes a given guard.
        Options { guard: Guard::None, ..self.clone() }.settle(path)
    }

    /// Opens the lockspace at `path` and joins it, as [`Space::open`] does.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Space> {
        self.open_timeout(path, Duration::MAX)
    }

    /// The same, but fails with [`Error::TimedOut`] after `timeout`, even if the storage hangs.
    pub fn open_timeout(&self, path: impl AsRef<Path>, timeout: Duration) -> Result<Space> {
        let space = Space::start(self.settle(path.as_ref())?)?;
        let joined = space.block_for(timeout, self.join(&space));
        match joined.unwrap_or(Err(Error::TimedOut)) {
            Ok(()) => Ok(space),
            Err(error) => {
                space.withdraw();
                Err(error)
            }
        }
    }

    /// The same, without blocking. Dropping the future gives up.
    pub async fn open_async(&self, path: impl AsRef<Path>) -> Result<Space> {
        let space = Space::start(self.settle(path.as_ref())?)?;
        self.join(&space).await.map(|()| space)
    }

    async fn join(&self, space: &Space) -> Result<()> {
        match &self.cancel {
            Some(cancel) => cancel.around(space.first_join()).await,
            None => space.first_join().await,
        }
    }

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
            listen: or_variable(&self.listen, "HYLOCK_LISTEN", LISTEN_HELP, parse_address)?,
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

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("host", &self.host)
            .field("listen", &self.listen)
            .field("state_dir", &self.state_dir)
            .field("socket", &self.socket)
            .field("no_network", &self.no_network)
            .field("overload", &self.overload)
            .field("wait_for_slot", &self.wait_for_slot)
            .finish_non_exhaustive()
    }
}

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

fn parse_address(text: &OsString) -> Option<SocketAddr> {
    let text = text.to_str()?;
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
