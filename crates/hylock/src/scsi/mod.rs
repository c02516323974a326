//! Disks that take reservations: what they are, the paths to them, and what they answer.

mod answer;
mod primitive;
mod registry;

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use crate::{Error, FenceError, Result};

pub(crate) use answer::{Refusal, persist};
pub(crate) use primitive::Reserver;
pub(crate) use registry::Kind;

const WHOLE_HELP: &str = "name a whole SCSI or NVMe disk, or the multipath device over one";

/// A whole logical unit or namespace.
#[derive(Debug)]
pub(crate) struct Unit {
    pub path: PathBuf,
    /// The same on every machine.
    pub wwid: String,
    pub is_nvme: bool,
    pub is_multipath: bool,
    device: OwnedFd,
    folder: PathBuf,
}

impl Unit {
    /// Only for reading, since udev scans a disk again whenever a writer closes it.
    pub fn open(path: &Path) -> Result<Unit> {
        let failed = |errno| Error::io(format!("open {path:?}"), errno);
        // Look first: opening a pipe would hang, and opening a watchdog would arm it.
        folder_of(&rustix::fs::stat(path).map_err(failed)?, path)?;
        Unit::of(open_device(path).map_err(failed)?.as_fd(), path)
    }

    /// The unit that `device` is the whole of.
    pub fn of(device: BorrowedFd<'_>, path: &Path) -> Result<Unit> {
        let failed = |error| Error::io(format!("examine {path:?}"), error);
        let folder = folder_of(&rustix::fs::fstat(device).map_err(|it| failed(it.into()))?, path)?;
        let is_multipath = attribute(&folder, "dm/uuid").is_some_and(|it| it.starts_with("mpath-"));
        if folder.join("partition").exists() || (folder.join("dm").exists() && !is_multipath) {
            let cause = "it is only a part of a disk, and a reservation would cover the rest too";
            return Err(unfit(path, cause, WHOLE_HELP));
        }
        let leg = if is_multipath { legs(&folder).next() } else { None }.unwrap_or(folder.clone());
        let is_nvme = leg.join("nsid").exists();
        if !is_nvme && !leg.join("device/scsi_level").exists() {
            return Err(unfit(path, "it is neither a SCSI nor an NVMe disk", WHOLE_HELP));
        }
        let wwid = attribute(&leg, if is_nvme { "wwid" } else { "device/wwid" });
        let (wwid, device) =
            (wwid.unwrap_or_default(), device.try_clone_to_owned().map_err(failed)?);
        Ok(Unit { path: path.into(), wwid, is_nvme, is_multipath, device, folder })
    }

    /// Does `command` on one path after another, until the device has done it.
    pub fn on_any_path<T>(
        &self,
        mut command: impl FnMut(BorrowedFd<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if !self.is_multipath {
            return command(self.device.as_fd());
        }
        let mut outcome = Err(Refusal::NoPath);
        for path in self.working_paths() {
            outcome = outcome.or_else(|_| command(path.as_fd()));
        }
        outcome
    }

    /// Does `command` on every path that is up. Device-mapper would fail a registration if any
    /// path were down, and then undo it on the others.
    pub fn on_every_path(
        &self,
        mut command: impl FnMut(BorrowedFd<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if !self.is_multipath {
            return command(self.device.as_fd());
        }
        let outcomes = self.working_paths().map(|path| command(path.as_fd()));
        outcomes.reduce(Result::and).unwrap_or(Err(Refusal::NoPath))
    }

    /// Paths come and go, so they are listed afresh each time.
    fn working_paths(&self) -> impl Iterator<Item = OwnedFd> {
        let is_up = |leg: &PathBuf| {
            matches!(attribute(leg, "device/state").as_deref(), Some("running" | "live"))
        };
        let open = |leg: PathBuf| open_device(&Path::new("/dev").join(leg.file_name()?)).ok();
        legs(&self.folder).filter(is_up).filter_map(open)
    }

    /// `action` follows "cannot".
    pub fn refused(&self, action: &str, refusal: Refusal) -> Error {
        let action = format!("{action} {:?}", self.path);
        match refusal {
            Refusal::System(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
                Error::io_with_help(action, cause, "reservations need root")
            }
            refusal => FenceError::Refused { action, cause: refusal.to_string() }.into(),
        }
    }
}

pub(crate) fn unfit(path: &Path, cause: &'static str, help: &'static str) -> Error {
    FenceError::Unfit { path: path.into(), cause, help }.into()
}

fn open_device(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

fn folder_of(stat: &rustix::fs::Stat, path: &Path) -> Result<PathBuf> {
    if FileType::from_raw_mode(stat.st_mode) != FileType::BlockDevice {
        return Err(unfit(path, "it is not a block device", WHOLE_HELP));
    }
    let (major, minor) = (rustix::fs::major(stat.st_rdev), rustix::fs::minor(stat.st_rdev));
    Ok(format!("/sys/dev/block/{major}:{minor}").into())
}

fn legs(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder.join("slaves")).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(name)).ok()?.trim().into())
}
