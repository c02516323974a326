//! Everything that can go wrong. A message says what failed and then, after `help:`, what to do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hylock_core::format::FORMAT_VERSION;
use hylock_core::{Lapse, Mode, NAME_MAX, Slot};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Names and paths are quoted and escaped, so messages are safe to print.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A try met a holder or an earlier waiter.
    #[error("the lock is in use")]
    Busy,

    /// The timeout passed first.
    #[error("timed out")]
    TimedOut,

    /// The caller cancelled the wait.
    #[error("cancelled")]
    Cancelled,

    /// Two conversions wait for each other, and this one came later. The lock is still held in
    /// its old mode.
    #[error(
        "an earlier conversion of this lock is waiting for this holder\n\
         help: release the lock, then ask for it again in the stronger mode"
    )]
    Deadlock,

    /// Converting down would end an abandonment that the holder was never told of.
    #[error(
        "a conversion that was given up went through, and found the lock abandoned\n\
         help: drop the lock, or convert it to the mode that it has and repair what it protects"
    )]
    Unrepaired,

    /// The lease under which the lock was held is over. Others may soon hold the lock.
    #[error("the lock was lost: {0}\nhelp: stop using what it protects, then lock it again")]
    Lost(Lapse),

    /// The lockspace has been closed.
    #[error("the lockspace is closed\nhelp: open it again")]
    Closed,

    /// The lockspace is closed to new requests, but its host cannot leave yet.
    #[error(
        "the lockspace is closing, but {count} of its locks are still held\n\
         help: drop them; the host leaves when the last is gone"
    )]
    StillHeld { count: usize },

    /// hylock panicked, and the host stopped renewing its lease. Its locks are lost.
    #[error(
        "hylock hit a bug and gave up its locks\n\
         help: stop using what they protect, and report the panic that was printed"
    )]
    Internal,

    /// The call came from a child of the process that opened the lockspace.
    #[error(
        "locks and lockspaces do not pass to a forked child\n\
         help: open the lockspace again in the child"
    )]
    Forked,

    /// A lock's name is empty or too long.
    #[error("a lock's name cannot be {length} bytes long\nhelp: use 1 to {NAME_MAX} bytes")]
    BadName { length: usize },

    /// A value, a host's name or its application bytes are past their limit.
    #[error("{what} cannot be {length} bytes long\nhelp: use at most {limit} bytes")]
    TooLong { what: &'static str, length: usize, limit: usize },

    /// Only a sole writer may set the value.
    #[error(
        "a lock held in {mode} mode cannot set the value\n\
         help: hold it in exclusive or protected-write mode"
    )]
    NotSoleWriter { mode: Mode },

    /// This host has no room left in the row that the lock's name hashes to.
    #[error(
        "no room for lock {name:?}: this host's part of its row is full of held locks and values\n\
         help: release some locks, or use a lockspace made with a larger `hylock format --locks`"
    )]
    RowFull { name: String },

    /// Every slot is taken. `crashed` has those that `hylock forget` would free, with the names
    /// of their last hosts.
    #[error(
        "no slot is left in {path:?}: {}",
        no_slot(path, *live, crashed, damaged)
    )]
    NoSlot { path: PathBuf, live: usize, crashed: Vec<(Slot, String)>, damaged: Vec<Slot> },

    /// Nothing is at the path. A lockspace is never created unasked.
    #[error(
        "there is no lockspace at {path:?}\n\
         help: check that the shared storage is mounted, or make one with `hylock format`"
    )]
    NotFound { path: PathBuf },

    /// The path is a folder, a pipe or the like.
    #[error(
        "{path:?} is {kind}, not a lockspace\n\
         help: name a file or block device on storage that all hosts share"
    )]
    NotStorage { path: PathBuf, kind: &'static str },

    /// Reads could come from a cache, and miss what other hosts wrote.
    #[error(
        "the storage under {path:?} has no direct I/O, so hosts could miss each other's writes\n\
         help: use a block device, or a file system that supports O_DIRECT"
    )]
    NoDirectIo { path: PathBuf },

    /// The storage holds something else.
    #[error(
        "{path:?} is not a lockspace\n\
         help: check the path; `hylock format` makes a lockspace"
    )]
    Foreign { path: PathBuf },

    /// Neither copy of the superblock is sound.
    #[error(
        "both superblocks of the lockspace {path:?} are damaged\n\
         help: stop every host that uses it, then make it anew with `hylock format --force`"
    )]
    Damaged { path: PathBuf },

    /// The storage is shorter than the lockspace on it.
    #[error(
        "the lockspace {path:?} is truncated: it has {length} of its {expected} bytes\n\
         help: stop every host that uses it, then make it anew with `hylock format --force`"
    )]
    Truncated { path: PathBuf, length: u64, expected: u64 },

    /// A later hylock made the lockspace.
    #[error(
        "the lockspace {path:?} has format version {version}, and this hylock knows only \
         {FORMAT_VERSION}\nhelp: upgrade hylock on this machine"
    )]
    NewerFormat { path: PathBuf, version: u32 },

    /// The lockspace uses a feature that this hylock lacks.
    #[error(
        "the lockspace {path:?} uses {feature}, which this hylock does not support\n\
         help: use the hylock that made it, or make it anew with `hylock format --force`"
    )]
    Unsupported { path: PathBuf, feature: &'static str },

    /// The storage cannot write one of the lockspace's sectors without touching its neighbours.
    #[error(
        "the storage under {path:?} cannot write less than {storage} bytes, but the lockspace's \
         sectors have {space}\nhelp: format it with `--sector-size {storage}`"
    )]
    SectorSize { path: PathBuf, space: usize, storage: usize },

    /// The path leads to another lockspace than the one that was opened.
    #[error(
        "the lockspace {path:?} was removed, replaced or formatted again while in use\n\
         help: open it again, once no host still uses the old one"
    )]
    Replaced { path: PathBuf },

    /// Reads or writes kept failing, or did not return.
    #[error(
        "the storage under {path:?} is failing: {cause}\n\
         help: check the device or mount, and the kernel's log"
    )]
    Storage { path: PathBuf, cause: String },

    /// An environment variable or an option cannot be used.
    #[error("{name} cannot be {value:?}\nhelp: {help}")]
    BadSetting { name: &'static str, value: String, help: &'static str },

    /// An overload threshold names a signal that this kernel does not give.
    #[error(
        "cannot watch for overload: this kernel gives no readings in {file}\n\
         help: leave that signal out; cpu, memory and io need Linux 5.13 or later with pressure \
         stall information, which some kernels turn on only when booted with psi=1"
    )]
    NoSignal { file: &'static str },

    /// The daemon cannot be used, or failed in a way of its own.
    #[error("the daemon at {socket:?}: {cause}")]
    Daemon { socket: PathBuf, cause: String },

    /// The daemon serves as many of something as it will.
    #[error(
        "the daemon is at its limit of {limit} {what}\n\
         help: use fewer at once, or raise [limits] in its configuration"
    )]
    Limit { what: String, limit: usize },

    /// A lockspace cannot be made, or a host forgotten.
    #[error(transparent)]
    Admin(#[from] crate::admin::AdminError),

    /// A disk cannot be reserved, or a host fenced.
    #[error(transparent)]
    Fence(#[from] crate::FenceError),

    /// A system call failed.
    #[error("cannot {action}: {cause}\nhelp: {help}")]
    Io { action: String, cause: Arc<io::Error>, help: &'static str },
}

impl Error {
    /// A failed system call, with the usual remedy for its kind. `action` follows "cannot".
    #[doc(hidden)]
    pub fn io(action: impl Into<String>, cause: impl Into<io::Error>) -> Error {
        use rustix::io::Errno;
        let cause = cause.into();
        let help = match Errno::from_io_error(&cause) {
            Some(Errno::ACCESS | Errno::PERM) => "check its owner and permissions",
            Some(Errno::ROFS) => "every host needs to write to it: mount it read-write",
            Some(Errno::NOSPC | Errno::DQUOT) => "free some space",
            Some(Errno::MFILE | Errno::NFILE) => "raise the limit on open files (ulimit -n)",
            Some(Errno::AGAIN | Errno::NOMEM) => "raise the limits on processes and memory",
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => {
                "check the path"
            }
            _ => "check the kernel's log for the cause",
        };
        Error::io_with_help(action, cause, help)
    }

    /// The same, with a remedy of the caller's.
    pub(crate) fn io_with_help(
        action: impl Into<String>,
        cause: impl Into<io::Error>,
        help: &'static str,
    ) -> Error {
        Error::Io { action: action.into(), cause: Arc::new(cause.into()), help }
    }
}

fn no_slot(path: &Path, live: usize, crashed: &[(Slot, String)], damaged: &[Slot]) -> String {
    const LISTED_MAX: usize = 8;
    let mut text = format!("{live} live, {} crashed", crashed.len());
    if !crashed.is_empty() {
        let listed = crashed.iter().take(LISTED_MAX);
        let names: Vec<_> = listed.map(|(slot, name)| format!("{name:?} in slot {slot}")).collect();
        let more = if crashed.len() > LISTED_MAX { ", ..." } else { "" };
        text += &format!(" ({}{more})", names.join(", "));
    }
    if !damaged.is_empty() {
        text += &format!(", {} damaged", damaged.len());
    }
    match crashed.first() {
        Some((slot, _)) => format!(
            "{text}\nhelp: once a crashed host's machine is off or has restarted, free its slot \
             with `hylock forget {path:?} {slot}`, which skips the replay of any journal"
        ),
        None if !damaged.is_empty() => {
            format!("{text}\nhelp: `hylock check {path:?}` says how to mend the damaged slots")
        }
        None => format!(
            "{text}\nhelp: wait for a host to leave, or use a lockspace made with a larger \
             `hylock format --hosts`"
        ),
    }
}
