//! Creating a lockspace's file, so that racing creators make one and nobody sees half of one.
//!
//! A creator writes a *draft* beside the file and then links it into place, which fails if the
//! name is taken, on NFS too. That alone decides the race. Drafts all take the same name, so that
//! one creator writes while the others wait, and the next finds what a killed one left. A draft
//! is linked by its descriptor, because by then its name may belong to another creator's.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hylock_core::format::Superblock;
use rustix::fs::{self, AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::format::{check_room, fill, write_failed};
use super::{AdminError, FormatOptions, Progress};
use crate::disk::Disk;
use crate::{Error, Result, clock};

/// How long a draft may stand still before its creator is taken for dead. A wrong guess only costs
/// that creator its work.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);
const ATTEMPTS_MAX: u32 = 8;

/// Makes a lockspace in a new file at `path`, unless something is there already, and says whether
/// it did. It never creates folders or overwrites anything, whatever [`FormatOptions::force`] says.
///
/// Any number of hosts may call this at once. The path must be on shared storage: where a network
/// folder is not mounted, each host would get a lockspace of its own.
pub fn create_if_missing(path: impl AsRef<Path>, options: &FormatOptions) -> Result<bool> {
    create_if_missing_with_progress(path, options, |_| {})
}

/// [`create_if_missing`], telling `progress` how far it has come.
pub fn create_if_missing_with_progress(
    path: impl AsRef<Path>,
    options: &FormatOptions,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<bool> {
    options.check()?;
    Ok(create(path.as_ref(), options, &mut progress)?.is_some())
}

/// `None` if something else is at `path`.
pub(super) fn create(
    path: &Path,
    options: &FormatOptions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Option<Superblock>> {
    let draft = draft_path(path);
    let mut waits = 0;
    for _ in 0..ATTEMPTS_MAX {
        if exists(path)? {
            // It is of use to nobody now. Only a killed creator leaves one for long.
            let _ = std::fs::remove_file(&draft);
            return Ok(None);
        }
        check_place(path)?;
        let mut open = std::fs::OpenOptions::new();
        match open.write(true).create_new(true).open(&draft) {
            Ok(file) => {
                let made = write_draft(&file, path, options, progress);
                let is_ours = is_named(&file, &draft);
                // Closed first, or NFS would keep it under a hidden name.
                drop(file);
                if is_ours {
                    let _ = std::fs::remove_file(&draft);
                }
                match made {
                    Ok(Some(superblock)) => return Ok(Some(superblock)),
                    Err(error) if is_ours => return Err(error),
                    Ok(None) | Err(_) => {}
                }
            }
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                outwait(&draft, waits)?;
                waits += 1;
            }
            Err(cause) => return Err(Error::io(format!("create {path:?}"), cause)),
        }
    }
    let help = "make it once with `hylock format`, while nobody else is creating it";
    let cause = io::Error::other("other creators keep starting it and not finishing");
    Err(Error::io_with_help(format!("create {path:?}"), cause, help))
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(|cause| Error::io(format!("open {path:?}"), cause))
}

fn check_place(path: &Path) -> Result<()> {
    let name = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
    let cause = if matches!(name, Some(b"" | b"." | b"..")) {
        "that is not the name of a file"
    } else if path.is_symlink() {
        "it is a link to nothing"
    } else if !folder_of(path).is_dir() {
        "its folder does not exist"
    } else if is_among_devices(folder_of(path)) {
        "there is no such device"
    } else {
        return Ok(());
    };
    Err(AdminError::Nowhere { path: path.into(), cause }.into())
}

/// A mistyped or missing device must not become a file in this machine's memory.
fn is_among_devices(folder: &Path) -> bool {
    let system = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    let devices = system(Path::new("/dev"));
    system(folder) == devices && devices != system(Path::new("/"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_path(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let name = [b".", &name[..name.len().min(200)], b".hylock-draft"].concat();
    folder_of(path).join(OsStr::from_bytes(&name))
}

fn is_named(file: &std::fs::File, path: &Path) -> bool {
    let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
    let open = file.metadata().map(identity);
    open.is_ok_and(|open| path.symlink_metadata().map(identity).is_ok_and(|named| named == open))
}

/// `None` if another creator was first.
fn write_draft(
    file: &std::fs::File,
    path: &Path,
    options: &FormatOptions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Option<Superblock>> {
    // The last creator may have finished since this one looked.
    if exists(path)? {
        return Ok(None);
    }
    let by_descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    let disk =
        Disk::open(&by_descriptor, crate::disk::Access::Write).map_err(|error| match error {
            Error::NoDirectIo { .. } => Error::NoDirectIo { path: path.into() },
            Error::NotFound { .. } => {
                Error::io_with_help(format!("open {by_descriptor}"), Errno::NOENT, "mount /proc")
            }
            Error::Io { action, cause, help } => {
                let action = action.replace(&format!("{by_descriptor:?}"), &format!("{path:?}"));
                Error::Io { action, cause, help }
            }
            error => error,
        })?;
    let superblock = options.plan(&disk, path)?;
    check_room(&disk, path, superblock.layout().length())?;
    fill(&disk, &superblock, progress).map_err(|cause| write_failed(path, cause))?;
    match fs::linkat(CWD, &by_descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW) {
        // NFS says that the name is taken if it had to repeat the request.
        Err(Errno::EXIST) if !is_named(file, path) => return Ok(None),
        Ok(()) | Err(Errno::EXIST) => {}
        Err(errno @ (Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS)) => {
            let help = "this file system has no hard links: make an empty file with `touch`, \
                        then run `hylock format` on it";
            return Err(Error::io_with_help(format!("create {path:?}"), errno, help));
        }
        Err(errno) => return Err(Error::io(format!("create {path:?}"), errno)),
    }
    // If a crash took the name away, the next creator would start the tokens again.
    match std::fs::File::open(folder_of(path)).map(|folder| folder.sync_all()) {
        Ok(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => {
            Err(write_failed(path, cause))
        }
        _ => Ok(Some(superblock)),
    }
}

/// Returns once another creator's draft is gone, and removes it if it has stopped growing.
fn outwait(draft: &Path, earlier_waits: u32) -> Result<()> {
    // Opening makes NFS ask the server, where a plain stat would answer from its cache.
    let look = || {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = std::fs::File::options().read(true).custom_flags(flags.bits() as _).open(draft);
        open.and_then(|file| file.metadata()).or_else(|_| draft.symlink_metadata())
    };
    let mut last = (None, clock::now());
    while let Ok(metadata) = look() {
        let state = Some((metadata.ino(), metadata.len()));
        if state != last.0 {
            last = (state, clock::now());
        }
        // Another machine's clock may be far off, so its word is taken only once.
        let age = metadata.modified().ok().and_then(|written| written.elapsed().ok());
        let is_old = earlier_waits == 0 && age.is_some_and(|age| age > PATIENCE * 10);
        if is_old || clock::now() - last.1 > PATIENCE * (1 << earlier_waits) {
            return match std::fs::remove_file(draft) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    Err(Error::io(format!("remove the unfinished {draft:?}"), cause))
                }
                _ => Ok(()),
            };
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}
