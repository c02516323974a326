//! The lock services that are compared. To add one, fill in a [`System`] and list it in [`PEERS`].

mod driver;
pub mod drop_in;
mod etcd;
mod flock;
pub mod hylock;
mod python;
mod redis;
mod sanlock;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::meter::Costs;
use crate::process::Process;
use crate::site::Site;

pub const PEERS: &[System] = &[
    hylock::LIBRARY,
    hylock::DAEMON,
    sanlock::SYSTEM,
    etcd::ONE_NODE,
    etcd::THREE_NODES,
    redis::SYSTEM,
    flock::SYSTEM,
    python::HYLOCK,
    python::REDIS,
];

/// The library with MANAGED on, off, and on with no network.
pub const MANAGED: &[System] = &[hylock::LIBRARY, hylock::KEEP_NOTHING, hylock::NO_NETWORK];

/// Both through sanlock's client library.
pub const DROP_IN: &[System] = &[drop_in::SYSTEM, sanlock::SYSTEM];

pub fn all() -> impl Iterator<Item = &'static System> {
    PEERS.iter().chain(&MANAGED[1..]).chain(&DROP_IN[..1])
}

pub struct System {
    pub name: &'static str,
    pub features: &'static [Feature],
    /// Finds what it needs. An error says that it is missing, and how to get it.
    pub find: fn(&Site) -> Result<()>,
    /// Formats its storage, and starts the servers for so many hosts.
    pub start: fn(&Site, usize) -> Result<Vec<Process>>,
    /// Joins as the host with this index, in that host's process.
    pub join: fn(&Site, usize) -> Result<Box<dyn Locker>>,
}

/// What some workloads need, and not every system has.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    SharedMode,
    Command,
    Membership,
    /// Its locks are in [`Site::disk`], which can be slowed.
    SharedDisk,
}

/// Which lock.
pub type Name = u64;

/// Names below this are used again and again. The rest are used once each, in order.
pub const FIRST_FRESH_NAME: Name = 32;

/// As long as a UUID, a common name for a lock.
pub fn spell(name: Name) -> String {
    format!("00000000-0000-0000-0000-{name:012x}")
}

/// For a system whose locks must be made beforehand, and which keeps nothing of a released one:
/// new names go round a pool.
#[derive(Clone, Copy)]
struct Pool(u64);

impl Pool {
    fn of(site: &Site) -> Pool {
        Pool(site.names_held.max(64))
    }

    fn size(self) -> u64 {
        FIRST_FRESH_NAME + self.0
    }

    fn place(self, name: Name) -> u64 {
        name.checked_sub(FIRST_FRESH_NAME).map_or(name, |fresh| FIRST_FRESH_NAME + fresh % self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Exclusive,
    Shared,
}

/// The fencing token, if one comes with the grant.
pub type Token = Option<u64>;

/// One client of one host.
pub trait Locker: Send {
    /// `None` if another holds it.
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>>;

    /// A system that has no queue is asked again at once, which gives it its highest rate.
    fn lock(&mut self, name: Name, access: Access) -> Result<Token> {
        loop {
            if let Some(token) = self.try_lock(name, access)? {
                return Ok(token);
            }
        }
    }

    /// Releases the lock that was taken last.
    fn unlock(&mut self) -> Result<()>;

    /// Another client of the same host.
    fn another(&self) -> Result<Box<dyn Locker>>;

    /// A command that runs the words that are added to it under the lock.
    fn command(&self, _: Name) -> Result<Command> {
        bail!("it has no command")
    }

    fn leave(&mut self) -> Result<()> {
        bail!("it has no membership")
    }

    /// Undoes [`Locker::leave`].
    fn join(&mut self) -> Result<()> {
        bail!("it has no membership")
    }

    /// Whether releases put off work, which leaving does.
    fn puts_off_work(&self) -> bool {
        false
    }

    /// What this host's locks have cost since it joined, if it counts.
    fn costs(&self) -> Option<Costs> {
        None
    }

    /// The time since the last call that went to the benchmark's own plumbing, which a real
    /// client would not have spent.
    fn take_overhead(&mut self) -> Duration {
        Duration::ZERO
    }
}
