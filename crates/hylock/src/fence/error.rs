//! Why a disk cannot be reserved, or a host fenced.

use std::path::PathBuf;

use hylock_core::{Hindrance, Slot};

/// Why a reservation or a fence came to nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum FenceError {
    /// A host was to be fenced, but with no disk, command or agent.
    #[error(
        "nothing says how to fence the host\n\
         help: give --fence-disk, --fence-command or --fence-agent; or, if its machine is already \
         off, use `hylock forget`"
    )]
    NoMeans,

    /// The disk cannot do what is asked of it.
    #[error("cannot use reservations on {path:?}: {cause}\nhelp: {help}")]
    Unfit { path: PathBuf, cause: &'static str, help: &'static str },

    /// The disk refused a command, or could not be reached.
    #[error(
        "cannot {action}: {cause}\n\
         help: check the kernel's log, and with `sg_persist --report-capabilities` that the disk \
         has persistent reservations"
    )]
    Refused { action: String, cause: String },

    /// Another machine has kept the device reserved, and no host has broken that.
    #[error(
        "another machine has reserved {path:?}\n\
         help: if that machine is dead, end a SCSI-2 reservation with `sg_reset --device`"
    )]
    Reserved { path: PathBuf },

    /// This machine's key was preempted, and holders from before that may be running.
    #[error(
        "this machine is fenced off {disk:?}, and holders of its host in slot {slot} of {space:?} \
         may still run\n\
         help: restart the machine; or make sure that they are gone, and run \
         `hylock forget {space:?} slot:{slot}`"
    )]
    StillFenced { disk: PathBuf, space: PathBuf, slot: Slot },

    /// An earlier host of this machine lost both its node and its guard.
    #[error(
        "this machine's host in slot {slot} of {space:?} died with its guard, so its holders may \
         still run\n\
         help: restart the machine; or make sure that they are gone, and run \
         `hylock forget {space:?} slot:{slot}`"
    )]
    Orphans { space: PathBuf, slot: Slot },

    /// The fence command or agent did not succeed.
    #[error(
        "the fence command for {host:?} {outcome}\n\
         help: run it by hand; once the machine is off, `hylock forget` also frees its locks"
    )]
    CommandFailed { host: String, outcome: String },

    /// The means given are not those that the host needs, or would strike this machine.
    #[error(
        "cannot fence {host:?}: {why}\n\
         help: run this on another machine, with the fence options that the host was given"
    )]
    Hindered { host: String, why: Hindrance },

    /// The host's name and key are in its heartbeat.
    #[error(
        "cannot fence the host in slot {slot}, which may have holders: its heartbeat is damaged\n\
         help: a running host mends that within a beat; otherwise power its machine off by hand, \
         and run `hylock forget {space:?} slot:{slot}`"
    )]
    Illegible { space: PathBuf, slot: Slot },

    /// The command succeeded, but not against the right machine.
    #[error(
        "the fence command says that {host:?} is off, but its heartbeat still moves\n\
         help: check which machine the command powers off for that name"
    )]
    StillAlive { host: String },
}
