//! What a node needs of whichever guard watches it.

use std::os::fd::BorrowedFd;

use hylock_core::format::Enforcement;
use hylock_core::{Instant, Tenure};

use super::Leash;

/// A host's line to its guard. Calls come under the node's mutex, so none may block.
pub trait Tether: Send + Sync {
    /// The host is about to try a door. The guard keeps `record` open until it is done with it.
    fn tenure(&self, tenure: &Tenure, record: Option<BorrowedFd<'_>>);

    /// Moves the deadline, unless the guard has fired.
    fn deadline(&self, deadline: Instant);

    /// Whether the node's own process is to be ended when the lease is. A daemon's never is.
    fn kill_holder(&self, _is_wanted: bool) {}

    /// This host needs nothing more.
    fn ended(&self);

    /// Whether the guard has fired, or can no longer be relied on.
    fn is_lost(&self) -> bool;

    /// How the guard stops holders.
    fn enforcement(&self) -> Enforcement {
        Enforcement::Signals
    }

    /// Whether the threads that keep the lease may run ahead of ordinary processes.
    fn is_urgent(&self) -> bool {
        false
    }
}

impl Tether for Leash {
    fn tenure(&self, tenure: &Tenure, record: Option<BorrowedFd<'_>>) {
        Leash::tenure(self, tenure, record);
    }

    fn deadline(&self, deadline: Instant) {
        Leash::deadline(self, deadline);
    }

    fn kill_holder(&self, is_wanted: bool) {
        Leash::kill_holder(self, is_wanted);
    }

    fn ended(&self) {
        Leash::ended(self);
    }

    fn is_lost(&self) -> bool {
        Leash::is_lost(self)
    }
}
