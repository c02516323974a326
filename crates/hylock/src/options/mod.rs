//! The caller's choices of how to join a lockspace.

mod settings;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hylock_core::{Holder, Label, Slot};

pub use self::settings::parse_listen;
pub(crate) use self::settings::{Guarding, Settings, bounded, variable};
use crate::client::socket;
use crate::guard::{Leash, Minder};
use crate::journal::Replayer;
use crate::{Cancel, Error, Fencing, Overload, Replay, ReplayError, Result, Space};

/// The most bytes that [`Options::application`] takes.
pub const APPLICATION_MAX: usize = 16;

type Callback = Arc<dyn Fn() + Send + Sync>;

/// Opens a lockspace with other than the defaults. What is not set here comes from the
/// environment variable that its method names, if that is set and not empty.
///
/// ```
/// # mod doc { include!("../../tests/library/doc.rs"); }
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
    #[doc(hidden)]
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
    #[doc(hidden)]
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
