//! Why a lockspace cannot be made, or a host forgotten.

use std::path::PathBuf;

use bytesize::ByteSize;
use hylock_core::format::{FORMAT_VERSION, GeometryError};
use hylock_core::{Slot, TimingsError};

use super::Occupant;

/// Why a lockspace was not made, or an operator's command refused. Nothing has been changed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum AdminError {
    /// The timings are out of range, or contradict each other.
    #[error(transparent)]
    Timings(#[from] TimingsError),

    /// The numbers of hosts or locks, or the sector size, are out of range.
    #[error(transparent)]
    Geometry(#[from] GeometryError),

    /// The storage is not blank, and `force` was not given.
    #[error(
        "{path:?} already holds {contents}\n\
         help: check the path; to destroy what is there, add --force"
    )]
    HoldsData { path: PathBuf, contents: &'static str },

    /// The kernel or another program has the storage to itself.
    #[error(
        "{path:?} is in use: it or a part of it is mounted, or claimed by swap, LVM, RAID, \
         multipath or another `hylock format`\n\
         help: check the path; `lsblk` shows what uses a device, and that must let go first"
    )]
    Claimed { path: PathBuf },

    /// Whatever uses the partitions could go on writing over the lockspace.
    #[error(
        "{path:?} is divided into partitions, such as {partition:?}\n\
         help: format one of them, or remove them all first with `wipefs --all`"
    )]
    Partitioned { path: PathBuf, partition: PathBuf },

    /// Hosts still use the lockspace that would be overwritten.
    #[error(
        "the lockspace {path:?} has live hosts: {}\n\
         help: stop them first; `hylock status {path:?}` shows what they hold",
        Occupant::list(hosts)
    )]
    LiveHosts { path: PathBuf, hosts: Vec<Occupant> },

    /// Whether hosts still use the lockspace that would be overwritten cannot be checked.
    #[error(
        "the lockspace {path:?} has format version {version}, and this hylock knows only \
         {FORMAT_VERSION}, so it cannot check for live hosts\n\
         help: format it with the newer hylock; or stop every host that uses it, then remove the \
         file or zero the device's first 8 KiB"
    )]
    Uncheckable { path: PathBuf, version: u32 },

    /// The lockspace does not fit on the device.
    #[error(
        "the device {path:?} is too small: it has {}, and the lockspace needs {}\n\
         help: use a larger device, or make a smaller lockspace with --hosts and --locks",
        ByteSize(*length), ByteSize(*needed)
    )]
    TooSmall { path: PathBuf, length: u64, needed: u64 },

    /// The lockspace does not fit in the file system.
    #[error(
        "no space for {path:?}: its file system has {} free, and the lockspace needs {}\n\
         help: free some space, or make a smaller lockspace with --hosts and --locks",
        ByteSize(*free), ByteSize(*needed)
    )]
    NoRoom { path: PathBuf, free: u64, needed: u64 },

    /// Folders are never created, nor links followed to nowhere.
    #[error(
        "cannot create {path:?}: {cause}\n\
         help: check the path, and that the shared storage is mounted"
    )]
    Nowhere { path: PathBuf, cause: &'static str },

    /// No slot has that number, and no host that name.
    #[error(
        "the lockspace {path:?} has no host {host:?}\n\
         help: give a name or a slot that `hylock status {path:?}` shows"
    )]
    NoSuchHost { path: PathBuf, host: String },

    /// Several hosts match, and one is alive or they are on different machines.
    #[error(
        "{host:?} could mean any of {}\n\
         help: pick one by its slot, as in `slot:{example}`",
        Occupant::list(hosts)
    )]
    AmbiguousHost { path: PathBuf, host: String, hosts: Vec<Occupant>, example: Slot },

    /// The host to forget is running.
    #[error(
        "the host {host} is alive: its heartbeat is moving\n\
         help: end its process, which frees the slot; `hylock status {path:?}` shows its pid"
    )]
    HostAlive { path: PathBuf, host: Occupant },

    /// Two repairs could open one door twice.
    #[error(
        "{path:?} is being repaired or formatted already\n\
         help: wait for that to end"
    )]
    Repairing { path: PathBuf },
}
