//! An open lockspace, and the succession of hosts behind it.

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hylock_core::{HostId, Lapse, Mode, Timings};

use crate::latch::{block_for, block_on, locked};
use crate::membership::Membership;
use crate::node::{Node, Site};
use crate::options::Settings;
use crate::{Error, Lock, Options, Peer, Request, Result, Stats};

/// How long an open that has been given up waits to back out of a slot. The guard does the rest.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_millis(200);

/// An open lockspace, of which this process is a member: as a client of the machine's
/// [daemon](Options::socket) if that is there, and otherwise as a *host* of its own.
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
    /// Whether it has ever been a client. If not, blocking need not ask.
    was_served: AtomicBool,
    /// Whether the last drop should wait for the host to leave.
    waits_on_drop: AtomicBool,
}

struct Current {
    membership: Membership,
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
        self.0.site.timings()
    }

    /// This host's slot and generation, as `hylock status` shows them, while it is a member.
    pub fn host_id(&self) -> Option<HostId> {
        let membership = self.membership().ok().filter(|it| !it.is_over())?;
        membership.joined().get()?.as_ref().ok().copied()
    }

    /// The other hosts, in the order of their slots, as of their latest beats by disk or network.
    /// It costs no I/O, and is empty while this process is not a member.
    pub fn peers(&self) -> Vec<Peer> {
        self.membership().map(|it| it.peers()).unwrap_or_default()
    }

    /// The I/O and the messages that this lockspace has cost so far.
    pub fn stats(&self) -> Stats {
        match self.membership() {
            Ok(Membership::Served(client)) => client.stats(),
            _ => self.0.site.counters.read(),
        }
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
        self.begin_close()?.ended().wait().await.clone()
    }

    fn begin_close(&self) -> Result<Membership> {
        let membership = self.0.shut()?;
        match membership.leave() {
            0 => {
                self.0.waits_on_drop.store(false, Relaxed);
                Ok(membership)
            }
            count => Err(Error::StillHeld { count }),
        }
    }

    /// Begins to join. [`Space::first_join`] says how that went.
    pub(crate) fn start(settings: Settings) -> Result<Space> {
        let site = Arc::new(Site::new(settings));
        let membership = Membership::start(&site, None)?;
        Ok(Space(Arc::new(Shared {
            site,
            process: hylock_sys::fork_count(),
            was_served: AtomicBool::new(matches!(membership, Membership::Served(_))),
            current: Mutex::new(Current { membership, is_closed: false }),
            waits_on_drop: AtomicBool::new(false),
        })))
    }

    pub(crate) async fn first_join(&self) -> Result<()> {
        self.joined(self.membership()?, self.settings().wait_for_slot).await?;
        self.0.waits_on_drop.store(true, Relaxed);
        Ok(())
    }

    /// Gives up an open.
    pub(crate) fn withdraw(self) {
        // The caller has the error that matters.
        let _ = self.begin_close().and_then(|it| it.wait_until_left(WITHDRAWAL_PATIENCE));
    }

    /// Mends this host's cell in a row if it is damaged, and asks other hosts to mend theirs.
    pub(crate) fn mend(&self, row: u32) -> Result<()> {
        self.own_node().map(|node| node.mend(row))
    }

    /// Drops the dead marks of this host's slot, in every row.
    pub(crate) fn clear_marks(&self) -> Result<()> {
        block_on(self.own_node()?.clear_marks())
    }

    fn own_node(&self) -> Result<Arc<Node>> {
        match self.membership()? {
            Membership::Own(node) => Ok(node),
            Membership::Served(_) => unreachable!("whoever names a slot is a host of its own"),
        }
    }

    /// Runs a call of this lockspace's on this thread, or drops it once `timeout` has passed.
    #[inline]
    pub(crate) fn block_for<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        if self.0.was_served.load(Relaxed)
            && let Ok(Membership::Served(client)) = self.membership()
        {
            return client.block_for(timeout, call);
        }
        block_for(timeout, call)
    }

    pub(crate) fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.block_for(Duration::MAX, call).expect("no end to the wait")
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.0.site.settings
    }

    /// The latest host, whatever has become of it.
    #[inline]
    pub(crate) fn membership(&self) -> Result<Membership> {
        self.0.check_process()?;
        Ok(locked(&self.0.current).membership.clone())
    }

    /// A host that has joined, to follow one that has just refused a request for lack of a lease.
    pub(crate) async fn rejoined(&self, is_patient: bool) -> Result<Membership> {
        self.joined(self.0.renewed()?, is_patient).await
    }

    async fn joined(&self, mut membership: Membership, is_patient: bool) -> Result<Membership> {
        loop {
            match membership.until_joined(is_patient).await {
                Ok(_) => return Ok(membership),
                // Nothing was held, and nothing is wrong with the lockspace.
                Err(Error::Lost(
                    Lapse::Paused | Lapse::SlotTaken | Lapse::Broken | Lapse::DaemonLost,
                )) => {}
                Err(Error::Lost(Lapse::SpaceReplaced)) => {
                    return Err(Error::Replaced { path: self.path().into() });
                }
                Err(Error::Lost(
                    why @ (Lapse::StorageLost
                    | Lapse::RolledBack
                    | Lapse::Illegible
                    | Lapse::Diverged),
                )) => {
                    return Err(Error::Storage {
                        path: self.path().into(),
                        cause: why.to_string(),
                    });
                }
                Err(error) => return Err(error),
            }
            membership = self.0.renewed()?;
        }
    }
}

impl Shared {
    /// Comes before any mutex, which a thread that the child lacks may have held at the fork.
    #[inline]
    fn check_process(&self) -> Result<()> {
        if self.process == hylock_sys::fork_count() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The latest host, or a new one if that is over.
    fn renewed(&self) -> Result<Membership> {
        self.check_process()?;
        let mut current = locked(&self.current);
        if current.is_closed {
            return Err(Error::Closed);
        }
        // Even a faithful copy at the path is another lockspace to hosts that have the old open.
        if let Some(Error::Lost(Lapse::SpaceReplaced)) = current.membership.lost().get() {
            return Err(Error::Replaced { path: self.site.settings.path.clone() });
        }
        // A new host on this copy would break those on the other, and take their locks.
        if let Some(Error::Lost(why @ Lapse::Diverged)) = current.membership.lost().get() {
            let path = self.site.settings.path.clone();
            return Err(Error::Storage { path, cause: why.to_string() });
        }
        if current.membership.is_over() {
            let next = Membership::start(&self.site, Some(&current.membership))?;
            self.was_served.fetch_or(matches!(next, Membership::Served(_)), Relaxed);
            let previous = std::mem::replace(&mut current.membership, next.clone());
            drop(current);
            // Leaving wakes its callers, which may come here too.
            if let Membership::Served(client) = previous {
                client.leave();
            }
            return Ok(next);
        }
        Ok(current.membership.clone())
    }

    /// The last host that there will be.
    fn shut(&self) -> Result<Membership> {
        self.check_process()?;
        let mut current = locked(&self.current);
        current.is_closed = true;
        Ok(current.membership.clone())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Ok(membership) = self.shut() else {
            // The parent's guard and links are not a child's to end.
            let current = self.current.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
            return std::mem::forget(current.membership.clone());
        };
        membership.leave();
        // If the process exited first, its hosts would count as dead and its locks as abandoned.
        if *self.waits_on_drop.get_mut()
            && let Err(error) = membership.wait_until_left(self.site.timings().lease)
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
