//! What `top` and `watch` share: which lockspaces, and the way to the daemon.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hylock::admin::{self, Status};
use hylock::disk::{Access, Disk};
use hylock_daemon::observatory::SPACES_MAX;

use crate::exit::Usage;

/// The lockspaces named on the command line, open, which shows the daemon that they may be seen.
pub struct Proofs(Vec<Disk>);

impl Proofs {
    pub fn open(spaces: &[PathBuf]) -> anyhow::Result<Proofs> {
        if spaces.len() > SPACES_MAX {
            let (cause, help) = ("too many lockspaces", "name up to 128, or none for all");
            return Err(Usage { cause, help }.into());
        }
        let proofs = Proofs::open_unread(spaces)?;
        proofs.0.iter().try_for_each(|disk| disk.superblock().map(drop))?;
        Ok(proofs)
    }

    /// Without making sure that they are lockspaces.
    pub fn open_unread(spaces: &[PathBuf]) -> hylock::Result<Proofs> {
        let disks = spaces.iter().map(|path| Disk::open(path, Access::Read));
        disks.collect::<Result<_, _>>().map(Proofs)
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.iter().map(AsFd::as_fd).collect()
    }
}

/// The hosts, without the cost of reading every row.
pub fn hosts_only(space: &Path) -> hylock::Result<Status> {
    admin::lock_status(space, "any")
}

/// Whether `error` just means that no daemon is there.
pub fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    matches!(error.kind(), NotFound | ConnectionRefused)
}

pub fn no_daemon() -> anyhow::Error {
    let cause = "no lockspace was named, and there is no daemon to ask for its own";
    Usage { cause, help: "name a lockspace, or the daemon's socket with --socket" }.into()
}

pub fn daemon_failed(socket: &Path, cause: io::Error) -> anyhow::Error {
    let remedy = "\nhelp: see its log, or read the disk alone with --no-daemon SPACE";
    let remedy = if cause.to_string().contains("\nhelp: ") { "" } else { remedy };
    io::Error::new(cause.kind(), format!("cannot ask the daemon at {socket:?}: {cause}{remedy}"))
        .into()
}

/// How long to wait after a read of every row, which must not keep shared storage busy.
pub fn rest(period: Duration, took: Duration) -> Duration {
    period.max((took * 4).min(Duration::from_secs(30)))
}
