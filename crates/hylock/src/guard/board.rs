//! The memory that a node and its guard share.
//!
//! The deadline and its flags are one atomic word. So "the node extends" and "the guard fires" have
//! one order, on which both agree, and neither ever waits for the other.

use std::io;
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
pub(super) struct Lease(u64);

impl Lease {
    pub fn deadline(self) -> Instant {
        if self.0 & TIME == 0 { Instant::NEVER } else { Instant(self.0 & TIME) }
    }

    pub fn has_fired(self) -> bool {
        self.0 & FIRED != 0
    }

    pub fn has_holder(self) -> bool {
        self.0 & HOLDER != 0
    }

    pub fn is_struck(self) -> bool {
        self.0 & STRUCK != 0
    }
}

#[derive(Debug)]
pub(super) struct Board(SharedWords<4>);

impl Board {
    pub fn new() -> io::Result<Board> {
        SharedWords::new().map(Board)
    }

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

    /// Returns the lease as it was.
    pub fn extend(&self, deadline: Instant) -> Lease {
        let time = deadline.0.clamp(1, TIME);
        self.change(|word| if word & FIRED == 0 { word & !TIME | time } else { word }).0
    }

    pub fn set_holder(&self, has_holder: bool) -> Lease {
        self.change(|word| if has_holder { word | HOLDER } else { word & !HOLDER }).1
    }

    pub fn fire_if_due(&self, now: Instant) -> Lease {
        self.change(|word| if now >= Lease(word).deadline() { word | FIRED } else { word }).1
    }

    pub fn fire(&self) {
        self.change(|word| word | FIRED);
    }

    pub fn set_tenant(&self) {
        self.change(|word| word | TENANT);
    }

    /// Whether the guard has nothing to do, now or when the node exits.
    pub fn is_idle(&self) -> bool {
        self.lease().0 & (TENANT | HOLDER | STRUCK) == 0
    }

    /// Makes way for the next host, unless a holder has been fired at.
    pub fn reset(&self) {
        self.change(|word| if word & STRUCK == 0 { word & HOLDER } else { word });
    }

    /// A guard that has not run again by this time is frozen.
    pub fn guard_due(&self) -> Instant {
        Instant(self.0[1].load(SeqCst))
    }

    pub fn set_guard_due(&self, due: Instant) {
        self.0[1].store(due.0, SeqCst);
    }

    /// True for the first caller only, so that holders get one SIGTERM between node and guard.
    pub fn claim_warning(&self) -> bool {
        self.0[2].swap(1, SeqCst) == 0
    }

    /// Where a forked guard's parent leaves its process id.
    pub fn guard_pid(&self) -> &AtomicU64 {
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
