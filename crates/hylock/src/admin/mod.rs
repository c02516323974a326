//! Making, inspecting and repairing lockspaces. Nothing here needs a membership, except to clear
//! abandonment marks and to mend cells.
//!
//! ```
//! use hylock::admin::{self, FormatOptions};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("jobs.locks");
//! let options = FormatOptions { hosts: 8, locks: Some(100), ..FormatOptions::default() };
//! let made = admin::format(&path, &options)?;
//! assert_eq!(made.geometry.slots, 8);
//! assert!(!admin::create_if_missing(&path, &options)?);
//!
//! let status = admin::lock_status(&path, "nightly")?;
//! assert_eq!(status.locks[0].state(), admin::LockState::Free);
//! assert_eq!(status.free_slots(), 8);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod create;
mod damage;
mod device;
mod doctor;
mod dump;
mod error;
mod fence;
mod forget;
mod format;
mod hosts;
mod locks;
mod reader;
mod rows;
mod salvage;
mod status;
mod table;
mod watch;

use std::time::Duration;

pub use check::{Checkup, Remedy, check, repair};
pub use create::{create_if_missing, create_if_missing_with_progress};
pub use damage::{Fault, Place};
pub use doctor::{DoctorOptions, Finding, Severity, doctor};
pub use dump::{Contents, Sector, dump};
pub use error::AdminError;
pub use fence::{Fenced, fence};
pub use forget::{ForgetOptions, Forgotten, forget};
pub use format::{FormatOptions, format, format_with_progress};
pub use hosts::{HostState, HostStatus};
pub use hylock_core::format::{Damage, Geometry, GeometryError, Primitive, Superblock};
pub use hylock_core::{Slot, TimingsError};
pub use locks::{Claimant, LockState, LockStatus};
pub use status::{Status, holders, lock_status, status};
pub use table::FAULTS_MAX;

/// How far a slow operation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress<'a> {
    /// Silent hosts are being watched, to be sure that they are dead.
    Watching {
        /// Which.
        hosts: &'a [Occupant],
        /// How long they have been seen to be silent.
        silent: Duration,
        /// How long they must be.
        needed: Duration,
    },
    /// The whole table is being read.
    Reading {
        /// Bytes so far.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
    /// A new lockspace is being written.
    Writing {
        /// Bytes so far.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
}

/// A slot, and whoever was last known to be in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    /// Where.
    pub slot: Slot,
    /// Its name. Empty if the slot has had no host, or its heartbeat is damaged.
    pub name: String,
}

impl std::fmt::Display for Occupant {
    /// Quoted and escaped, so that it is safe in a terminal or a log.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "slot {}", self.slot),
            name => write!(f, "{name:?} in slot {}", self.slot),
        }
    }
}

impl Occupant {
    /// The first few of `hosts`, for a message.
    pub fn list(hosts: &[Occupant]) -> String {
        const LISTED_MAX: usize = 8;
        let listed: Vec<_> = hosts.iter().take(LISTED_MAX).map(Occupant::to_string).collect();
        match hosts.len() - listed.len() {
            0 => listed.join(", "),
            more => format!("{} and {more} more", listed.join(", ")),
        }
    }
}
