//! How a host and its locks are doing, for its operators. Nothing in the protocol depends on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Grant, Holder, HostId, Instant, LockName, Mode, Pace, Refusal};

/// What it took to grant a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Route {
    /// Nothing: this host had it already.
    #[default]
    Reuse,
    /// A claim on the disk, with no rival in the way.
    Free,
    /// A rival's word.
    Network,
    /// A read that showed a rival to have given way, left or died.
    Disk,
}

impl Route {
    /// Every route, in the order of their numbers.
    pub const ALL: [Route; 4] = [Route::Reuse, Route::Free, Route::Network, Route::Disk];

    /// In lower case.
    pub fn name(self) -> &'static str {
        ["reuse", "free", "network", "disk"][self as usize]
    }

    /// Whether the lock came from another host.
    pub fn is_hand_off(self) -> bool {
        matches!(self, Route::Network | Route::Disk)
    }

    /// The route of a request that other hosts do not allow yet.
    pub(crate) fn held_up(self, by_rival: bool) -> Route {
        if by_rival || self.is_hand_off() { Route::Disk } else { Route::Free }
    }
}

/// What a host has granted since it joined. The counts wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traffic {
    /// Requests and conversions.
    pub grants: u32,
    /// Those of them for which another host had to give way.
    pub hand_offs: u32,
}

impl Traffic {
    pub(crate) fn count(&mut self, route: Route) {
        self.grants = self.grants.wrapping_add(1);
        self.hand_offs = self.hand_offs.wrapping_add(route.is_hand_off().into());
    }
}

/// Something that happened to a client of this host: see [`Host::watch`](crate::Host::watch).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockNews {
    /// To which lock.
    pub name: LockName,
    /// The mode held, or asked for.
    pub mode: Mode,
    /// To whom.
    pub holder: Holder,
    /// What.
    pub change: Change,
}

/// What can happen to a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Change {
    /// A client asked for it, or for a stronger mode.
    Requested,
    /// A client has it.
    Granted(Grant),
    /// A client's wait ended without it.
    Refused(Refusal),
    /// A hold ended.
    Released {
        /// Whether the next holder will hear that a writer did not finish.
        is_abandoned: bool,
    },
    /// This host let another have it. The holder is the last one here.
    HandedTo(HostId),
}

/// How a host's lease is doing.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    /// The time of the host's last event.
    pub as_of: Instant,
    /// When the lease ends, unless it is renewed.
    pub deadline: Instant,
    /// The start of the last completed pulse.
    pub pulsed_at: Instant,
    /// Whether no pulse has completed for a lease, though one is being tried.
    pub is_riding_through: bool,
    /// How the host beats.
    pub pace: Pace,
    /// How many locks its clients hold.
    pub holds: usize,
    /// How many witnesses that pulse named.
    pub witnesses: usize,
}

/// A client of this host that waits.
#[derive(Clone, Copy, Debug)]
pub struct Waiting<'a> {
    /// For which lock.
    pub name: &'a [u8],
    /// In which mode.
    pub mode: Mode,
    /// Who.
    pub holder: Holder,
    /// For how long, as of the host's last event.
    pub waited: Duration,
}
