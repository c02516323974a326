//! The guard: a process apart from the node, which stops holders when the lease ends and frees the
//! slot when the node has exited.
//!
//! ```text
//! deadline            + 1/2 grace       + 3/4 grace            + 7/8 grace        + grace
//! SIGTERM to the      SIGKILL to        the kernel kills       ... and `run`'s    peers may
//! holder's tree       what is left      a frozen node          frozen guard       take over
//! ```
//!
//! Invariants:
//! - Once the guard has fired, the node cannot move that host's deadline.
//! - A slot is marked STOPPED only after the node's process has exited and every holder is gone.

mod alarm;
mod board;
mod census;
mod forked;
mod leash;
mod member;
pub mod notes;
mod post;
#[cfg(test)]
mod tests;
mod tether;
mod tree;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use alarm::Alarm;
pub use board::Board;
pub use census::{Census, Family};
pub use hylock_core::Instant;
pub use leash::Leash;
pub use member::Member;
pub use post::{Post, Verdict, mark_stopped};
pub use tether::Tether;
pub use tree::{Tree, next_press};

/// What a `hylock run` tells the daemon: that it ends its own command, and which two subreapers all
/// of that command's processes stay under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Minder {
    /// The process that connects, as it knows itself.
    pub pid: u32,
    /// Its parent, or 0 if that has other children too.
    pub parent: u32,
}

/// What happens when, once a lease has ended.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// When holders that have not heeded SIGTERM are killed.
    pub kill: Instant,
    /// When the kernel kills a node that still has a holder.
    pub node_fuse: Instant,
    /// When the kernel kills a guard that has not done its work, or a watchdog the machine.
    pub guard_fuse: Instant,
}

impl Schedule {
    /// For a lease that ends at `deadline`.
    pub fn after(deadline: Instant, grace: Duration) -> Schedule {
        let eighths = |count| deadline + grace * count / 8;
        Schedule { kill: eighths(4), node_fuse: eighths(6), guard_fuse: eighths(7) }
    }
}
