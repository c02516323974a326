//! The guard's end of the line: what it learns from the node, and how it frees the node's slot.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use hylock_core::format::Superblock;
use hylock_core::{Instant, IoFailed, Reserve, Step, Stopper, Tenure};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::{Leash, notes};
use crate::disk::{Buffer, Disk};
use crate::scsi::Reserver;
use crate::state_folder::StateFolder;

/// What a node sends. Deadlines go by the [`Board`].
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Tenure(Tenure),
    Ended,
    /// The board has news that cannot wait for the guard's next look.
    Wake,
}

/// What a guard must do about holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing yet.
    Wait {
        /// When the lease ends, as far as is known.
        deadline: Instant,
        /// When to look again.
        until: Instant,
    },
    /// End them.
    Strike {
        /// When the lease ended.
        deadline: Instant,
    },
}

/// Where a guard stands.
#[derive(Debug)]
pub struct Post {
    pub(super) board: Arc<Board>,
    pub(super) superblock: Superblock,
    socket: OwnedFd,
    is_open: bool,
    tenure: Option<Tenure>,
    /// While this is open, no other process of this machine takes the tenure's slot as its own.
    record: Option<OwnedFd>,
}

impl Post {
    /// Both ends of a line, for a process that is itself the guard and will fork the node.
    pub fn with_leash(superblock: &Superblock) -> io::Result<(Post, Leash)> {
        let (post, socket) = Post::new(superblock)?;
        let leash = Leash::new(post.board.clone(), socket, superblock.timings.grace, None);
        Ok((post, leash))
    }

    pub(super) fn new(superblock: &Superblock) -> io::Result<(Post, OwnedFd)> {
        let (socket, far_end) = notes::pair()?;
        let board = Arc::new(Board::new()?);
        board.set_guard_due(crate::clock::now() + superblock.timings.lease);
        let superblock = *superblock;
        Ok((Post { board, superblock, socket, is_open: true, tenure: None, record: None }, far_end))
    }

    /// The descriptor on which to wait for the node's notes, while more may come.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.is_open.then(|| self.socket.as_fd())
    }

    /// Takes in what the node has sent, without waiting.
    pub fn receive(&mut self) {
        while self.is_open {
            match notes::take(self.socket.as_fd()) {
                Ok(Some((Note::Tenure(tenure), mut record))) => {
                    (self.tenure, self.record) = (Some(tenure), record.pop());
                }
                Ok(Some((Note::Ended, _))) => (self.tenure, self.record) = (None, None),
                Ok(Some((Note::Wake, _))) => {}
                Ok(None) => return,
                Err(_) => self.is_open = false,
            }
        }
    }

    /// Fires if the deadline has passed, and shows the node that its guard is running.
    pub fn look(&self, now: Instant) -> Verdict {
        let lease = self.board.fire_if_due(now);
        let timings = &self.superblock.timings;
        let deadline = lease.deadline();
        if lease.is_struck() {
            return Verdict::Strike { deadline: deadline.min(now) };
        }
        let deadline = if lease.has_fired() { Instant::NEVER } else { deadline };
        self.board.set_guard_due(deadline.min(now + timings.lease));
        Verdict::Wait { deadline, until: deadline.min(now + timings.beat) }
    }

    /// Fires ahead of the deadline, so that the node does not take a holder's end for its own doing.
    pub fn fire(&self) {
        self.board.fire();
    }

    /// Tells the node that its guard is about to stop on purpose, until its next look.
    pub fn excuse(&self) {
        self.board.set_guard_due(Instant::NEVER);
    }

    /// Whether the node has a holder that it wants ended with the lease.
    pub fn has_holder(&self) -> bool {
        self.board.lease().has_holder()
    }

    /// Whether it falls to the caller, and not to the node, to send holders their SIGTERM.
    pub fn claim_warning(&self) -> bool {
        self.board.claim_warning()
    }

    /// Whether a host has begun to join and has not ended.
    pub fn has_tenure(&self) -> bool {
        self.tenure.is_some()
    }

    /// The descriptors that a forked copy must keep for [`Post::free_slot`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [&self.socket].into_iter().chain(&self.record).map(AsFd::as_fd)
    }

    /// Marks the slot STOPPED, if the node left it in use, so that peers need not wait.
    ///
    /// The node's process must have exited, and every holder must be gone.
    pub fn free_slot(&mut self, disk: &Disk) {
        self.receive();
        let Some(tenure) = self.tenure.take() else { return };
        let deadline = self.board.lease().deadline();
        mark_stopped(disk, &self.superblock, tenure, deadline, self.record.as_ref());
        self.record = None;
    }
}

/// Frees the slot of `tenure`, if it is still in use. Its node's process must have exited, every
/// holder must be gone, and the caller must have the tenure's record open.
pub fn mark_stopped(
    disk: &Disk,
    superblock: &Superblock,
    tenure: Tenure,
    deadline: Instant,
    record: Option<&OwnedFd>,
) {
    record.into_iter().for_each(StateFolder::mark_stopped);
    // A late write would land on the slot's next host.
    if disk.outwait_killed_writers().is_err() {
        return;
    }
    // Otherwise other hosts would have to wait, and then break it.
    if let Ok(Some(reserver)) = Reserver::of(disk, superblock.primitive, disk.path()) {
        let _ = reserver.perform(Reserve::Release);
    }
    let mut buffer = Buffer::default();
    let (mut stopper, mut io) =
        Stopper::start(superblock.layout(), tenure, deadline, superblock.timings.grace);
    loop {
        let result = disk.perform(&io, &mut buffer).map_err(|_| IoFailed);
        let Step::Io(next) = stopper.resume(crate::clock::now(), result) else { return };
        io = next;
    }
}
