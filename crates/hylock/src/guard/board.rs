//! The memory that a node and its guard share.
//!
//! The deadline and its flags are one atomic word. So "the node extends" and "the guard fires" have
//! one order, on which both agree, and neither ever waits for the other.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use hylock_core::Instant;
use hylock_sys::SharedWords;

/// The host's lease is over.
const FIRED: u64 = 1 << 63;
/// There is a holder to kill.
const HOLDER: u64 = 1 << 62;
/// Both of the above have been true at once. Nothing clears this.
const STRUCK: u64 = 1 << 61;
/// A host has begun to join, and has not ended.
const TENANT: u64 = 1 << 60;
/// The deadline, or zero while there is none.
const TIME: u64 = TENANT - 1;

/// The lease as node and guard both know it.
#[derive(Clone, Copy, Debug)]
pub struct Lease(u64);

impl Lease {
    /// When it ends, if it has begun.
    pub fn deadline(self) -> Instant {
        if self.0 & TIME == 0 { Instant::NEVER } else { Instant(self.0 & TIME) }
    }

    /// Whether it is over, whatever the deadline says.
    pub fn has_fired(self) -> bool {
        self.0 & FIRED != 0
    }

    pub(super) fn has_holder(self) -> bool {
        self.0 & HOLDER != 0
    }

    pub(super) fn is_struck(self) -> bool {
        self.0 & STRUCK != 0
    }
}

type Words = SharedWords<4>;

/// One host's lease, in memory that its node and its guard share. A reload reads the board that
/// the last release wrote, so its layout must not change.
#[derive(Debug)]
pub struct Board(Words);

impl Board {
    pub(super) fn new() -> io::Result<Board> {
        Words::new().map(Board)
    }

    /// A blank one for [`Board::map`], for a guard that is not a fork of its node.
    pub fn file() -> io::Result<OwnedFd> {
        Words::file("hylock-board")
    }

    /// The one in `file`.
    pub fn map(file: BorrowedFd<'_>) -> io::Result<Board> {
        Words::map(file).map(Board)
    }

    /// As it stands.
    pub fn lease(&self) -> Lease {
        Lease(self.0[0].load(SeqCst))
    }

    /// Returns the lease as it was and as it is.
    fn change(&self, change: impl Fn(u64) -> u64) -> (Lease, Lease) {
        let settle = |word| match change(word) {
            word if word & FIRED != 0 && word & HOLDER != 0 => word | STRUCK,
            word => word,
        };
        let old = self.0[0].update(SeqCst, SeqCst, settle);
        (Lease(old), Lease(settle(old)))
    }

    /// Moves the deadline, unless the guard has fired. Returns the lease as it was.
    pub fn extend(&self, deadline: Instant) -> Lease {
        let time = deadline.0.clamp(1, TIME);
        self.change(|word| if word & FIRED == 0 { word & !TIME | time } else { word }).0
    }

    pub(super) fn set_holder(&self, has_holder: bool) -> Lease {
        self.change(|word| if has_holder { word | HOLDER } else { word & !HOLDER }).1
    }

    /// Ends the lease if its deadline has passed, and returns it.
    pub fn fire_if_due(&self, now: Instant) -> Lease {
        self.change(|word| if now >= Lease(word).deadline() { word | FIRED } else { word }).1
    }

    /// Ends the lease now.
    pub fn fire(&self) {
        self.change(|word| word | FIRED);
    }

    pub(super) fn set_tenant(&self) {
        self.change(|word| word | TENANT);
    }

    /// Whether the guard has nothing to do, now or when the node exits.
    pub(super) fn is_idle(&self) -> bool {
        self.lease().0 & (TENANT | HOLDER | STRUCK) == 0
    }

    /// Makes way for the next host, unless a holder has been fired at.
    pub(super) fn reset(&self) {
        self.change(|word| if word & STRUCK == 0 { word & HOLDER } else { word });
    }

    /// A guard that has not run again by this time is frozen.
    pub fn guard_due(&self) -> Instant {
        Instant(self.0[1].load(SeqCst))
    }

    /// The guard's promise to run again.
    pub fn set_guard_due(&self, due: Instant) {
        self.0[1].store(due.0, SeqCst);
    }

    /// True for the first caller only, so that holders get one SIGTERM between node and guard.
    pub(super) fn claim_warning(&self) -> bool {
        self.0[2].swap(1, SeqCst) == 0
    }

    /// Where a forked guard's parent leaves its process id.
    pub(super) fn guard_pid(&self) -> &AtomicU64 {
        &self.0[3]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fired_guard_refuses_later_deadlines() {
        let board = Board::new().unwrap();
        board.extend(Instant(10));
        assert!(!board.fire_if_due(Instant(9)).has_fired());
        assert!(board.fire_if_due(Instant(10)).has_fired());
        board.extend(Instant(20));
        assert!(board.lease().has_fired());
        assert_eq!(board.lease().deadline(), Instant(10));
    }

    #[test]
    fn the_next_host_starts_afresh_unless_a_holder_was_fired_at() {
        let board = Board::new().unwrap();
        board.fire();
        board.reset();
        assert!(!board.fire_if_due(Instant(99)).has_fired());

        board.fire();
        assert!(board.set_holder(true).is_struck(), "a holder that comes late is fired at too");
        board.set_holder(false);
        board.reset();
        assert!(board.lease().is_struck() && board.lease().has_fired());
    }
}
