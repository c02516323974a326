//! What the front end needs of the daemon's guard, which stops holders when the daemon cannot.

use std::sync::Arc;

use hylock::Result;
use hylock::disk::Disk;
use hylock::guard::Tether;
use hylock_core::Instant;
use hylock_core::format::Superblock;
use serde::{Deserialize, Serialize};

use crate::Killpath;

/// The daemon, as the front end sees it.
pub trait Guardian: Send + Sync {
    /// Has the guard watch a host that is about to join. It may wait.
    fn tie(&self, disk: &Disk, superblock: &Superblock) -> Result<Arc<dyn Tie>>;

    /// [`Front::has_stopped`](crate::Front::has_stopped) has become true.
    fn stopped(&self);
}

/// One host's line to the guard. Only the last call waits.
pub trait Tie: Tether {
    /// Names it across a reload.
    fn id(&self) -> u64;

    /// Seats a process or, with `None`, whatever no signal can stop. `None` if no seat is free.
    fn admit(&self, process: Option<&Process>) -> Option<Seat>;

    /// Says what is at risk, before a grant is sent. False if the lease is over: nothing has
    /// changed then, and no grant may be sent.
    #[must_use]
    fn raise(&self, seat: Seat, risk: Risk) -> bool;

    /// Says so whether or not the lease is over.
    fn set(&self, seat: Seat, risk: Risk);

    /// Stops a process as the end of the lease would, unless it lets go first.
    fn end(&self, seat: Seat);

    /// Frees a seat.
    fn dismiss(&self, seat: Seat);

    /// Waits until the guard has closed the disk of a host that has ended.
    fn outwait_guard(&self);
}

/// A place in the guard's table.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seat(pub u64);

/// What the end of the lease would mean for a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    /// Nothing.
    Nothing,
    /// Other hosts must wait for their whole timeout.
    Timeout,
    /// It must be gone within grace, or else the machine is reset.
    Reset,
}

/// The signals that a client has not ruled out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signals {
    pub may_term: bool,
    pub may_kill: bool,
}

/// A registered process, and how it wants to be stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    /// 0 if it is outside the daemon's namespace.
    pub pid: u32,
    pub uid: u32,
    /// The process that had `pid` then is the one.
    pub registered_at: Instant,
    pub signals: Signals,
    pub killpath: Option<Killpath>,
}
