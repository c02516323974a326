//! An open lockspace, and the succession of hosts behind it.

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hylock_core::{HostId, Lapse, Mode, Timings};

use crate::latch::{block_on, locked};
use crate::node::{Node, Site};
use crate::options::Settings;
use crate::{Error, Lock, Options, Peer, Request, Result, Stats};

/// How long an open that has been given up waits to back out of a slot. The guard does the rest.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_millis(200);

/// An open lockspace, of which this process is a member: a *host*.
///
/// Clones are cheap and share the host, so open a lockspace once and clone it for each thread.
/// Locks exclude each other between threads just as between machines, and are not reentrant.
///
/// The host leaves when the last clone and the last [`Lock`] are dropped. That drop waits for a
/// few writes; if the storage hangs, it gives up after a lease. If the lease is lost, the next
/// request joins again as a new host, and requests that were waiting carry on there.
///
/// ```
/// # use doc::{Error, Mode, Space};
/// # mod doc { include!("../tests/library/doc.rs"); }
/// # let (_folder, path) = doc::path();
/// let space = Space::open(&path)?;
/// let reader = space.lock("index", Mode::Shared)?;
/// assert!(space.try_lock("index", Mode::Shared).is_ok());
/// assert!(matches!(space.try_lock("index", Mode::Exclusive), Err(Error::Busy)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Space(Arc<Shared>);

struct Shared {
    site: Arc<Site>,
    /// Tells the process that opened it from its forked children.
    process: u64,
    current: Mutex<Current>,
    /// Whether the last drop should wait for the host to leave.
    waits_on_drop: AtomicBool,
}

struct Current {
    node: Arc<Node>,
    is_closed: bool,
}

impl Space {
    /// Opens the lockspace in the file or block device at `path`, and joins it.
    ///
    /// It is never created: if shared storage were not mounted, each machine would get its own.
    /// Variables such as `HYLOCK_HOST` and `HYLOCK_LISTEN` are honoured. [`Options`] lists and
    /// overrides them, and can open with a timeout or without blocking.
    pub fn open(path: impl AsRef<Path>) -> Result<Space> {
        Options::new().open(path)
    }

    /// Waits for the lock called `name`, which is any 1 to 255 bytes of text. Locks need no
    /// creating. Waiters are served in order of arrival.
    #[inline]
    pub fn lock(&self, name: &str, mode: Mode) -> Result<Lock> {
        self.request(name, mode).wait()
    }

    /// Takes the lock, or fails with [`Error::Busy`] if it is in use. That can take some I/O, and
    /// a holder that has fallen silent is watched until it proves alive or dead.
    pub fn try_lock(&self, name: &str, mode: Mode) -> Result<Lock> {
        self.request(name, mode).no_wait().wait()
    }

    /// Waits for the lock, or fails with [`Error::TimedOut`], even if the storage hangs. The I/O
    /// that a free lock needs counts too, so use [`Space::try_lock`] rather than a zero timeout.
    pub fn lock_timeout(&self, name: &str, mode: Mode, timeout: Duration) -> Result<Lock> {
        self.request(name, mode).wait_timeout(timeout)
    }

    /// Waits for the lock without blocking, on any runtime. Dropping the future gives up.
    ///
    /// ```
    /// # use hylock::Mode;
    /// # mod doc { include!("../tests/library/doc.rs"); }
    /// # let (_folder, space) = doc::space();
    /// # doc::block_on(async {
    /// let mut lock = space.lock_async("cursor", Mode::Exclusive).await?;
    /// lock.set_value_async(b"page 7").await?;
    /// lock.release_async().await?;
    /// space.close_async().await
    /// # }).unwrap();
    /// ```
    pub async fn lock_async(&self, name: &str, mode: Mode) -> Result<Lock> {
        self.request(name, mode).wait_async().await
    }

    /// Begins a request that the methods above cannot express.
    #[inline]
    pub fn request<'a>(&'a self, name: &'a str, mode: Mode) -> Request<'a> {
        Request::new(self, name, mode)
    }

    /// Where the lockspace is, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.settings().path
    }

    /// The periods that the lockspace was formatted with.
    pub fn timings(&self) -> Timings {
        self.0.timings()
    }

    /// This host's slot and generation, as `hylock status` shows them, while it is a member.
    pub fn host_id(&self) -> Option<HostId> {
        let node = self.node().ok().filter(|node| !node.is_over())?;
        node.joined.get()?.as_ref().ok().copied()
    }

    /// The other hosts, in the order of their slots, as of their latest beats by disk or network.
    /// It costs no I/O, and is empty while this process is not a member.
    pub fn peers(&self) -> Vec<Peer> {
        self.node().map(|node| node.peers()).unwrap_or_default()
    }

    /// The I/O and the messages that this lockspace has cost so far.
    pub fn stats(&self) -> Stats {
        self.0.site.counters.read()
    }

    /// Leaves the lockspace now, for every clone, and says how that went. Requests that wait, and
    /// later ones, fail with [`Error::Closed`].
    ///
    /// Locks that are held stay good: the error is then [`Error::StillHeld`], and the host leaves
    /// when the last is dropped. A replay that has begun is waited for. If the storage hangs, it
    /// fails after a lease.
    pub fn close(self) -> Result<()> {
        self.begin_close()?.wait_until_left(self.timings().lease)
    }

    /// The same, without blocking. While the storage hangs, so does this future.
    pub async fn close_async(self) -> Result<()> {
        self.begin_close()?.left().await
    }

    fn begin_close(&self) -> Result<Arc<Node>> {
        let node = self.0.shut()?;
        match node.leave() {
            0 => {
                self.0.waits_on_drop.store(false, Relaxed);
                Ok(node)
            }
            count => Err(Error::StillHeld { count }),
        }
    }

    /// Begins to join. [`Space::first_join`] says how that went.
    pub(crate) fn start(settings: Settings) -> Result<Space> {
        let site =
            Arc::new(Site { settings, counters: Default::default(), superblock: OnceLock::new() });
        let node = Node::start(site.clone(), None)?;
        Ok(Space(Arc::new(Shared {
            site,
            process: hylock_sys::fork_count(),
            current: Mutex::new(Current { node, is_closed: false }),
            waits_on_drop: AtomicBool::new(false),
        })))
    }

    pub(crate) async fn first_join(&self) -> Result<()> {
        self.joined(self.node()?).await?;
        self.0.waits_on_drop.store(true, Relaxed);
        Ok(())
    }

    /// Gives up an open.
    pub(crate) fn withdraw(self) {
        // The caller has the error that matters.
        let _ = self.begin_close().and_then(|node| node.wait_until_left(WITHDRAWAL_PATIENCE));
    }

    /// Drops the dead marks of this host's slot, in every row.
    pub(crate) fn clear_marks(&self) -> Result<()> {
        block_on(self.node()?.clear_marks())
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.0.site.settings
    }

    /// The latest host, whatever has become of it.
    #[inline]
    pub(crate) fn node(&self) -> Result<Arc<Node>> {
        self.0.check_process()?;
        Ok(locked(&self.0.current).node.clone())
    }

    /// A host that has joined, to follow one that has just refused a request for lack of a lease.
    pub(crate) async fn rejoined(&self) -> Result<Arc<Node>> {
        self.joined(self.0.renewed()?).await
    }

    async fn joined(&self, mut node: Arc<Node>) -> Result<Arc<Node>> {
        loop {
            match node.joined.wait().await.clone() {
                Ok(_) => return Ok(node),
                // Nothing was held, and nothing is wrong with the lockspace.
                Err(Error::Lost(Lapse::Paused | Lapse::SlotTaken | Lapse::Broken)) => {}
                Err(Error::Lost(Lapse::SpaceReplaced)) => {
                    return Err(Error::Replaced { path: self.path().into() });
                }
                Err(Error::Lost(why @ (Lapse::StorageLost | Lapse::RolledBack))) => {
                    return Err(Error::Storage {
                        path: self.path().into(),
                        cause: why.to_string(),
                    });
                }
                Err(error) => return Err(error),
            }
            node = self.0.renewed()?;
        }
    }
}

impl Shared {
    /// Comes before any mutex, which a thread that the child lacks may have held at the fork.
    #[inline]
    fn check_process(&self) -> Result<()> {
        if self.process == hylock_sys::fork_count() { Ok(()) } else { Err(Error::Forked) }
    }

    fn timings(&self) -> Timings {
        self.site.superblock.get().map(|superblock| superblock.timings).unwrap_or_default()
    }

    /// The latest host, or a new one if that is over.
    fn renewed(&self) -> Result<Arc<Node>> {
        self.check_process()?;
        let mut current = locked(&self.current);
        if current.is_closed {
            return Err(Error::Closed);
        }
        // Even a faithful copy at the path is another lockspace to hosts that have the old open.
        if let Some(Error::Lost(Lapse::SpaceReplaced)) = current.node.lost.get() {
            return Err(Error::Replaced { path: self.site.settings.path.clone() });
        }
        if current.node.is_over() {
            current.node = Node::start(self.site.clone(), Some(current.node.clone()))?;
        }
        Ok(current.node.clone())
    }

    /// The last host that there will be.
    fn shut(&self) -> Result<Arc<Node>> {
        self.check_process()?;
        let mut current = locked(&self.current);
        current.is_closed = true;
        Ok(current.node.clone())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Ok(node) = self.shut() else {
            // The parent's guard and links are not a child's to end.
            let current = self.current.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
            return std::mem::forget(current.node.clone());
        };
        node.leave();
        // If the process exited first, its hosts would count as dead and its locks as abandoned.
        if *self.waits_on_drop.get_mut()
            && let Err(error) = node.wait_until_left(self.timings().lease)
        {
            tracing::warn!("{error}");
        }
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Space").field("path", &self.path()).finish_non_exhaustive()
    }
}
