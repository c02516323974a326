//! The binary that is to take over. It is opened once, so what is run is what was probed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::OFlags;

use super::refusal::Refusal;

/// Tells `hylock daemon` that it is no new daemon.
pub(super) const VARIABLE: &str = "HYLOCK_HANDOVER";

pub(super) struct Program {
    pub path: PathBuf,
    file: File,
    stamp: Stamp,
}

/// Changes when a file is written to.
type Stamp = (u64, i64, i64);

/// The path by which this program was started. Unlike `/proc/self/exe` it keeps its symbolic
/// links, which an upgrade may move.
pub(super) fn own_path() -> io::Result<PathBuf> {
    std::path::absolute(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()))
}

impl Program {
    pub fn open(path: &Path) -> Result<Program, Refusal> {
        let unusable = |cause| Refusal::Unusable { path: path.into(), cause };
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path).map_err(unusable)?;
        let stamp = stamp(&file).map_err(unusable)?;
        let mut magic = [0; 4];
        // A script would pass the probe on behalf of a file that could then be swapped.
        if file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF" {
            return Err(unusable(io::Error::other("it is not a compiled program")));
        }
        Ok(Program { path: path.into(), file, stamp })
    }

    /// Runs it as another process, with this one's command line.
    pub fn command(&self, role: &str) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        command.arg0(&self.path).args(std::env::args_os().skip(1)).env(VARIABLE, role);
        // Its errors come here, and must not be dressed for the journal.
        command.env_remove("JOURNAL_STREAM");
        command
    }

    /// Runs it as this process. It returns only if it cannot, and has then changed nothing.
    pub fn exec(&self, role: &str, kept: &[RawFd]) -> Refusal {
        let arguments: Vec<_> = std::env::args_os().collect();
        let variables = std::env::vars_os().filter(|(name, _)| name != VARIABLE);
        let environment: Vec<OsString> = (variables.chain([(VARIABLE.into(), role.into())]))
            .map(|(name, value)| [name, value].join(OsStr::new("=")))
            .collect();
        if stamp(&self.file).ok() != Some(self.stamp) {
            return Refusal::Rewritten { path: self.path.clone() };
        }
        let cause = hylock_sys::handover::exec(self.file.as_fd(), &arguments, &environment, kept);
        Refusal::Unusable { path: self.path.clone(), cause }
    }
}

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
}
