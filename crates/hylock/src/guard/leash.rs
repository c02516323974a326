//! The node's end of the line to its guard.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hylock_core::format::Superblock;
use hylock_core::{Instant, Tenure};
use hylock_sys::Fuse;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::board::Board;
use super::post::Note;
use super::{Schedule, forked, notes};
use crate::disk::Disk;
use crate::{Error, Result, clock};

/// Tells a guard what it must know. No call blocks, and clones lead to the same guard.
#[derive(Clone, Debug)]
pub struct Leash(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    board: Arc<Board>,
    socket: OwnedFd,
    grace: Duration,
    /// Made on first use, because a timer belongs to one process and `run` forks its node later.
    fuse: Mutex<Option<Fuse>>,
    /// `None` if the guard is `run`, whose node sees to the guard's loss without ending its lease.
    forked: Option<forked::Process>,
}

impl Leash {
    /// Starts a guard for this process. It exits once every clone is dropped and the last host has
    /// [`ended`](Leash::ended), or else after this process.
    pub fn spawn(disk: &Disk, superblock: &Superblock) -> Result<Leash> {
        forked::spawn(disk, superblock).map_err(|cause| Error::io("start a guard process", cause))
    }

    pub(super) fn new(
        board: Arc<Board>,
        socket: OwnedFd,
        grace: Duration,
        forked: Option<forked::Process>,
    ) -> Leash {
        Leash(Arc::new(Inner { board, socket, grace, fuse: Mutex::new(None), forked }))
    }

    /// The host is about to try a door. The guard keeps `record` open until it is done with it.
    pub fn tenure(&self, tenure: &Tenure, record: Option<BorrowedFd<'_>>) {
        self.0.board.set_tenant();
        if self.send(&Note::Tenure(*tenure), record).is_err() && self.0.forked.is_some() {
            self.0.board.fire();
        }
    }

    /// Moves the deadline, unless the guard has fired.
    pub fn deadline(&self, deadline: Instant) {
        let old = self.0.board.extend(deadline);
        // The guard wakes by the deadline that it knows, and finds any later one then.
        if deadline < old.deadline() {
            let _ = self.send(&Note::Wake, None);
        }
        if old.has_holder() {
            self.set_fuse();
        }
    }

    /// Whether this process and its descendants are to be ended when the lease is.
    pub fn kill_holder(&self, is_wanted: bool) {
        if self.0.board.set_holder(is_wanted).is_struck() {
            let _ = self.send(&Note::Wake, None);
        }
        self.set_fuse();
    }

    /// This host needs nothing more. Another may use the leash, unless it [`is_lost`](Self::is_lost).
    pub fn ended(&self) {
        let _ = self.send(&Note::Ended, None);
        self.0.board.reset();
        self.set_fuse();
    }

    /// Whether the guard has fired, is gone, or is frozen while there is a holder to kill.
    pub fn is_lost(&self) -> bool {
        let lease = self.0.board.lease();
        let is_frozen = || lease.has_holder() && clock::now() >= self.guard_due();
        lease.has_fired() || self.0.forked.is_some() && (is_frozen() || self.has_hung_up())
    }

    /// Whether a host still has a clone. Two hosts on one leash would move each other's deadline.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The present deadline.
    pub fn expiry(&self) -> Instant {
        self.0.board.lease().deadline()
    }

    /// A guard that has not run again by this time is frozen.
    pub fn guard_due(&self) -> Instant {
        self.0.board.guard_due()
    }

    /// Whether it falls to the caller, and not to the guard, to send holders their SIGTERM.
    pub fn claim_warning(&self) -> bool {
        self.0.board.claim_warning()
    }

    #[cfg(test)]
    pub(super) fn guard_pid(&self) -> rustix::process::Pid {
        let id = self.0.board.guard_pid().load(std::sync::atomic::Ordering::SeqCst);
        rustix::process::Pid::from_raw(id as i32).expect("a forked guard")
    }

    fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.0.socket, PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Has the kernel kill this process inside grace, in case the guard is frozen too.
    fn set_fuse(&self) {
        let mut fuse = self.0.fuse.lock().unwrap_or_else(PoisonError::into_inner);
        let lease = self.0.board.lease();
        let is_lit = lease.deadline() != Instant::NEVER && lease.has_holder();
        if is_lit && fuse.is_none() {
            *fuse = Fuse::new().inspect_err(|_| self.0.board.fire()).ok();
        }
        if let Some(fuse) = &*fuse {
            let at = Schedule::after(lease.deadline(), self.0.grace).node_fuse;
            fuse.set(is_lit.then(|| clock::timespec(at)));
        }
    }

    fn send(&self, note: &Note, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        notes::send(self.as_fd(), note, fd.as_slice())
    }
}

impl AsFd for Leash {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }
}
