//! The lock services that are compared.

pub mod library;
pub mod sanlock;

use std::time::Duration;

use anyhow::Result;

use crate::site::Site;

pub const ALL: &[System] = &[library::SYSTEM, sanlock::SYSTEM];

pub struct System {
    pub name: &'static str,
    /// Finds or builds what it needs, once. An error says that it is missing, and how to get it.
    pub install: fn(&Site) -> Result<()>,
    /// Joins as the host with this index, in that host's process. Hosts join one at a time.
    pub join: fn(&Site, usize) -> Result<Box<dyn Locker>>,
}

/// Which lock.
pub type Name = u64;

/// One host's client. It holds one exclusive lock at a time.
pub trait Locker {
    /// Takes a lock that nobody holds. Returns its fencing token, if that comes with the grant.
    fn lock(&mut self, name: Name) -> Result<Option<u64>>;

    /// Returns whether a lock that another host holds was granted all the same.
    fn try_lock(&mut self, name: Name) -> Result<bool>;

    fn unlock(&mut self) -> Result<()>;

    /// Does the work that releases have put off, so that it is paid for in the round that made it.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// The time since the last call that went to the benchmark's own plumbing, which a real
    /// client would not have spent.
    fn take_overhead(&mut self) -> Duration {
        Duration::ZERO
    }
}
