//! Why areas cannot be read or converted.

use std::path::PathBuf;

use hylock::areas::Name;

/// Why a scan or a conversion stopped. A conversion can always be run again.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ConvertError {
    /// The storage cannot be opened or measured.
    #[error(transparent)]
    Storage(#[from] hylock::Error),

    /// A read or a write failed.
    #[error(
        "cannot {verb} {path:?} at offset {offset}: {cause}\n\
         help: check the storage, and run the command again"
    )]
    Io { verb: &'static str, path: PathBuf, offset: u64, cause: std::io::Error },

    /// No lockspace starts where one should.
    #[error(
        "{path:?} has no lockspace of sanlock's clients at offset {offset}\n\
         help: name the lockspace first, as PATH or PATH:OFFSET, and then the files with its resources"
    )]
    NoLockspace { path: PathBuf, offset: u64 },

    /// An area cannot be carried over as it is.
    #[error(
        "cannot convert the area at offset {offset} of {path:?}: {cause}\n\
         help: initialise it again with the daemon that made it, or leave it out with \
         PATH:OFFSET:LENGTH"
    )]
    Unusable { path: PathBuf, offset: u64, cause: String },

    /// A host is still a member. Nothing has been changed.
    #[error(
        "the lockspace {name:?} is not stopped: host {host} is running\n\
         help: have every host leave it, as with `vgchange --lockstop` or \
         `sanlock client rem_lockspace`"
    )]
    Running { name: Name, host: usize },

    /// A host wrote to the lockspace after it was closed.
    #[error(
        "a host is using the lockspace {name:?}, which is now closed to others\n\
         help: have every host leave it, and run the command again"
    )]
    Disturbed { name: Name },

    /// The resource at which an earlier run stopped was not found.
    #[error(
        "an earlier run stopped at the resource {name:?}, at offset {offset} of a file that is \
         not among these\n\
         help: give the same files as then"
    )]
    Unfinished { name: Name, offset: u64 },

    /// sanlock keeps the value block of a small resource with 4096-byte sectors beyond its end.
    #[error(
        "sanlock would look for the value block of {name:?} at offset {offset} of {path:?}, which \
         holds something else\n\
         help: run the command with `--to hylock`, set that block to zeros, and convert again"
    )]
    NoRoomForBlock { name: Name, path: PathBuf, offset: u64 },
}
