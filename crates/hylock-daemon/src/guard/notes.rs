//! What the daemon sends its guard. Both are always the same program.

use hylock_core::Tenure;
use hylock_core::format::Superblock;
use serde::{Deserialize, Serialize};

use super::watchdog::Ladder;

/// A host, as its guard must know it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Charge {
    pub id: u64,
    pub superblock: Superblock,
    pub is_trusted: bool,
    pub has_watchdog: bool,
}

/// Each comes with the descriptors that its comment lists.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// The daemon's pidfd, the seats, the notebook, the guard's bell and the server's.
    Start {
        daemon: i32,
    },
    /// The device.
    Watchdog(Ladder),
    /// Its board and its disk.
    Host(Charge),
    /// Its record, if it has one.
    Tenure(u64, Tenure),
    Ended(u64),
    /// Send this number back, once all that came before has been acted on.
    Echo(u64),
}
