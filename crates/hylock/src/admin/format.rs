//! Writing a new lockspace, and the checks that come before anything is overwritten.

use std::path::Path;

use hylock_core::format::{
    Geometry, Primitive, SUPERBLOCKS_LENGTH, Superblock, SuperblockError, write_blank,
};
use hylock_core::{Slot, Standing, Timings, Uuid};
use rustix::fs::{self, FileType, FlockOperation};
use rustix::io::Errno;

use super::reader::Reader;
use super::watch::Watch;
use super::{AdminError, Progress, create, device};
use crate::disk::{Access, Buffer, Disk};
use crate::scsi::Reserver;
use crate::{Error, Result};

/// Fits every storage, so it is the choice where the storage does not say what it needs.
const LARGE_SECTOR: usize = 4096;

/// The shape and timings of a new lockspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormatOptions {
    /// How many hosts can be members at once. The default is 64.
    pub hosts: usize,
    /// How many locks one host must be able to hold. `None` gives about 10,000.
    pub locks: Option<u64>,
    /// How long those locks' names are, in bytes. The default is 36. Longer names work too, but
    /// fewer of them fit.
    pub name_length: usize,
    /// 512 or 4096. `None` takes 4096, or 512 in a file whose file system asks for no more.
    pub sector_size: Option<usize>,
    /// The periods that all its hosts will keep.
    pub timings: Timings,
    /// The SCSI reservation to take around joining, and around taking a free lock. It needs root and a
    /// whole SCSI disk, and adds no safety. By default there is none.
    pub primitive: Primitive,
    /// Whether to overwrite data. Storage that is in use is refused even so.
    pub force: bool,
}

impl Default for FormatOptions {
    fn default() -> FormatOptions {
        FormatOptions {
            hosts: 64,
            locks: None,
            name_length: 36,
            sector_size: None,
            timings: Timings::default(),
            primitive: Primitive::Stake,
            force: false,
        }
    }
}

impl FormatOptions {
    /// Refuses what no storage could serve, before any is touched.
    pub(super) fn check(&self) -> Result<(), AdminError> {
        self.timings.check()?;
        self.geometry(self.sector_size.unwrap_or(LARGE_SECTOR)).map(drop)
    }

    fn geometry(&self, sector_size: usize) -> Result<Geometry, AdminError> {
        let table = Geometry::table(sector_size, self.hosts)?;
        let sized = table.sized_for(self.locks.unwrap_or(1), self.name_length)?;
        Ok(if self.locks.is_some() { sized } else { table })
    }

    /// The lockspace to write on `disk`, which users know as `path`.
    pub(super) fn plan(&self, disk: &Disk, path: &Path) -> Result<Superblock> {
        Reserver::of(disk, self.primitive, path)?;
        let storage = disk.sector_size()?;
        // Only a local file system is believed. NFS takes writes of any size. A device may write 512
        // bytes by rewriting the 4096 around them, as QEMU does, and so undo another host's write.
        let says_small = !is_device(disk)? && disk.direct_alignment() == Some(512);
        let space = self.sector_size.unwrap_or(if says_small { storage } else { LARGE_SECTOR });
        if space < storage {
            return Err(Error::SectorSize { path: path.into(), space, storage });
        }
        let mut uuid = Uuid::default();
        rustix::rand::getrandom(&mut uuid.0, rustix::rand::GetRandomFlags::empty())
            .map_err(|errno| Error::io("get random bytes", errno))?;
        let (geometry, timings) = (self.geometry(space)?, self.timings);
        Ok(Superblock { uuid, start: 0, geometry, timings, primitive: self.primitive })
    }
}

/// [`crate::format()`], which also says what it made.
pub fn format(path: impl AsRef<Path>, options: &FormatOptions) -> Result<Superblock> {
    format_with_progress(path, options, |_| {})
}

/// [`format()`], telling `progress` how far it has come.
pub fn format_with_progress(
    path: impl AsRef<Path>,
    options: &FormatOptions,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<Superblock> {
    let path = path.as_ref();
    options.check()?;
    if let Some(superblock) = create::create(path, options, &mut progress)? {
        return Ok(superblock);
    }
    // In place, so that it keeps its owner and permissions, and whoever has it open sees the change.
    let disk = Disk::open(path, Access::Write)?;
    let superblock = options.plan(&disk, path)?;
    if is_device(&disk)? {
        format_device(&disk, &superblock, options.force, &mut progress)?;
    } else {
        format_file(&disk, &superblock, options.force, &mut progress)?;
    }
    Ok(superblock)
}

fn format_device(
    disk: &Disk,
    new: &Superblock,
    force: bool,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    let _claim = device::claim_whole(disk)?;
    let (length, needed) = (disk.length()?, new.layout().length());
    if length < needed {
        return Err(AdminError::TooSmall { path: disk.path().into(), length, needed }.into());
    }
    let old = old_lockspace(disk, force)?;
    if !force && !device::is_blank(disk, needed)? {
        return Err(holds(disk, "data"));
    }
    Reserver::of(disk, new.primitive, disk.path())?.iter().try_for_each(Reserver::prove)?;
    overwrite(disk, old, new, progress)?;
    device::erase_signatures(disk, needed)
}

fn format_file(
    disk: &Disk,
    new: &Superblock,
    force: bool,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    // Keeps two formats from interleaving. Any other error means storage without flock.
    let locked = fs::flock(disk, FlockOperation::NonBlockingLockExclusive);
    let old = old_lockspace(disk, force)?;
    let (length, needed) = (disk.length()?, new.layout().length());
    if !force && length > 0 {
        return Err(holds(disk, "data"));
    }
    if locked == Err(Errno::WOULDBLOCK) {
        return Err(AdminError::Claimed { path: disk.path().into() }.into());
    }
    let _claims = device::claim_loops(disk)?;
    check_room(disk, disk.path(), needed)?;
    if let Err(error) = overwrite(disk, old, new, progress) {
        // Gives back what the file grew by. The first error is the one to tell.
        if !matches!(error, Error::Admin(_)) {
            let _ = fs::ftruncate(disk, length);
        }
        return Err(error);
    }
    // Only a file that was nothing but a lockspace shrinks: another may be some machine's disk.
    if old.is_some_and(|old| old.layout().length() == length) && needed < length {
        return fs::ftruncate(disk, needed)
            .map_err(|errno| Error::io(format!("shorten {:?}", disk.path()), errno));
    }
    device::erase_signatures(disk, needed)
}

/// The lockspace that is there now, if one is and it may be overwritten.
fn old_lockspace(disk: &Disk, force: bool) -> Result<Option<Superblock>> {
    match Superblock::decode(&Reader::new(disk)?.read_superblocks()?) {
        Err(SuperblockError::Foreign) => Ok(None),
        Err(SuperblockError::Newer(version)) => {
            Err(AdminError::Uncheckable { path: disk.path().into(), version }.into())
        }
        Err(SuperblockError::Damaged) if !force => Err(holds(disk, "a damaged lockspace")),
        Ok(_) if !force => Err(holds(disk, "a lockspace")),
        old => Ok(old.ok().filter(|old| old.start == 0)),
    }
}

fn overwrite(
    disk: &Disk,
    old: Option<Superblock>,
    new: &Superblock,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    if let Some(old) = old {
        retire(disk, old, progress)?;
    }
    fill(disk, new, progress).map_err(|cause| unwritten(disk, cause))
}

/// Erases the superblocks of a lockspace, once it is sure to have no live hosts.
fn retire(disk: &Disk, old: Superblock, progress: &mut dyn FnMut(Progress<'_>)) -> Result<()> {
    let refuse = |watch: &Watch<'_>, live: Vec<Slot>| {
        let hosts = watch.occupants(live);
        Err(AdminError::LiveHosts { path: disk.path().into(), hosts }.into())
    };
    // A damaged heartbeat may be that of a host that is riding through a stall.
    let is_doubtful = |watch: &Watch<'_>, slot| {
        matches!(watch.roster.standing(slot), Standing::Unproven | Standing::Damaged)
    };
    let mut watch = Watch::start(disk, old)?;
    let slots: Vec<_> = watch.slots().collect();
    let pulsing = watch.until_still(&slots, old.timings.death(), is_doubtful, progress)?;
    if !pulsing.is_empty() {
        return refuse(&watch, pulsing);
    }
    // With the superblocks gone nobody can start to join. Whoever got in just before shows up in
    // one more look, and gets them back.
    let pulses = |watch: &Watch<'_>, slot| watch.roster.heartbeat(slot).cloned();
    let before: Vec<_> = slots.iter().map(|&slot| pulses(&watch, slot)).collect();
    let write = |bytes: &[u8]| disk.write_at(0, bytes).map_err(|cause| unwritten(disk, cause));
    write(&[0; SUPERBLOCKS_LENGTH])?;
    watch.look_past_superblocks()?;
    let has_moved = |&slot: &Slot| pulses(&watch, slot) != before[usize::from(slot)];
    let newcomers: Vec<_> = slots.into_iter().filter(has_moved).collect();
    if !newcomers.is_empty() {
        write(&old.encode())?;
        return refuse(&watch, newcomers);
    }
    Ok(())
}

/// Writes every sector.
pub(super) fn fill(
    disk: &Disk,
    superblock: &Superblock,
    progress: &mut dyn FnMut(Progress<'_>),
) -> std::io::Result<()> {
    let (total, mut done) = (superblock.layout().length(), 0);
    let mut buffer = Buffer::default();
    // Checksums take a third as long as a fast disk, so the next chunk is made during each write.
    std::thread::scope(|scope| {
        let (sender, chunks) = std::sync::mpsc::sync_channel(1);
        let maker = std::thread::Builder::new().spawn_scoped(scope, move || {
            write_blank(superblock, |offset, bytes| sender.send((offset, bytes.to_vec())))
        })?;
        let written = chunks.into_iter().try_for_each(|(offset, bytes)| {
            disk.write(offset, &bytes, &mut buffer)?;
            done = (offset + bytes.len() as u64).max(done);
            progress(Progress::Writing { done, total });
            Ok(())
        });
        // The scope would not wait for the thread itself to end, and the caller may fork next.
        let _ = maker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written
    })
}

/// Refuses a file that cannot fit, before it fills the file system for everyone else.
pub(super) fn check_room(disk: &Disk, path: &Path, needed: u64) -> Result<()> {
    let failed = |errno| Error::io(format!("examine {path:?}"), errno);
    let (system, file) = (fs::fstatvfs(disk).map_err(failed)?, fs::fstat(disk).map_err(failed)?);
    let free = system.f_bavail.saturating_mul(system.f_frsize);
    let reused = file.st_blocks as u64 * 512;
    // A file system that reports no size has no limit, or does not know it.
    if system.f_blocks > 0 && free.saturating_add(reused) < needed {
        return Err(AdminError::NoRoom { path: path.into(), free, needed }.into());
    }
    Ok(())
}

fn is_device(disk: &Disk) -> Result<bool> {
    let stat =
        fs::fstat(disk).map_err(|errno| Error::io(format!("examine {:?}", disk.path()), errno))?;
    Ok(FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice)
}

fn holds(disk: &Disk, contents: &'static str) -> Error {
    AdminError::HoldsData { path: disk.path().into(), contents }.into()
}

fn unwritten(disk: &Disk, cause: std::io::Error) -> Error {
    write_failed(disk.path(), cause)
}

pub(super) fn write_failed(path: &Path, cause: std::io::Error) -> Error {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull, WriteZero};
    let action = format!("write {path:?}");
    match cause.kind() {
        // A write that reaches a limit comes up short.
        StorageFull | QuotaExceeded | FileTooLarge | WriteZero => {
            let help = "free some space, or make a smaller lockspace with --hosts and --locks";
            Error::io_with_help(action, cause, help)
        }
        _ => Error::io(action, cause),
    }
}
