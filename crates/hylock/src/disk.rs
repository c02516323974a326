//! Direct, synchronous I/O on the file or block device that holds a lockspace.
//!
//! A read never comes from a cache, and a write that has returned has landed or never will. One
//! whose process was killed never returns: see [`Disk::outwait_killed_writers`].

mod mount;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aligned_vec::{AVec, ConstAlign};
use hylock_core::Io;
use hylock_core::format::{SUPERBLOCKS_LENGTH, Superblock, SuperblockError};
use rustix::fs::{self, AtFlags, FileType, OFlags, SeekFrom, Stat, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

pub(crate) use self::mount::Mount;
use crate::{Error, FenceError, Result, clock};

/// Enough for the memory of any direct I/O.
const ALIGNMENT: usize = 4096;
const SMALLEST_SECTOR: usize = 512;
/// The superblocks, and the first heartbeat, which decides between them.
pub(crate) const OPENING_LENGTH: usize = SUPERBLOCKS_LENGTH + ALIGNMENT;
/// rustix's `OFlags::DSYNC` is really `O_SYNC`, which would also commit the file's times.
const DATA_SYNC: OFlags = OFlags::from_bits_retain(libc::O_DSYNC as u32);

/// At the default timings, hosts break a reservation well within this.
const CONFLICT_PATIENCE: Duration = Duration::from_secs(5);
const CONFLICT_PAUSES: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(10)];

/// What a [`Disk`] is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Looking only.
    Read,
    /// Reading and writing.
    Write,
}

/// Memory that direct I/O accepts. It grows to fit, so keep one for many calls.
pub struct Buffer(AVec<u8, ConstAlign<ALIGNMENT>>);

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer(AVec::new(ALIGNMENT))
    }
}

impl Buffer {
    fn first(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length {
            self.0.resize(length, 0);
        }
        &mut self.0[..length]
    }
}

/// What a descriptor leads to. A UUID alone would not do, as anyone can copy one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Identity {
    /// A block device, by its number.
    Device(u64),
    /// Anything else, by its file system and its inode.
    File(u64, u64),
}

impl Identity {
    /// It may hang on the storage.
    pub fn of(fd: BorrowedFd<'_>) -> io::Result<Identity> {
        let stat = fs::fstat(fd)?;
        Ok(match is_block_device(&stat) {
            true => Identity::Device(stat.st_rdev),
            false => Identity::File(stat.st_dev, stat.st_ino),
        })
    }
}

/// An open file or block device.
#[derive(Debug)]
pub struct Disk {
    fd: OwnedFd,
    path: PathBuf,
    /// In microseconds.
    conflict_patience: AtomicU64,
}

impl Disk {
    fn new(fd: OwnedFd, path: PathBuf) -> Disk {
        Disk { fd, path, conflict_patience: AtomicU64::new(CONFLICT_PATIENCE.as_micros() as u64) }
    }

    /// Sets how long an I/O is repeated while another machine has reserved the device.
    pub(crate) fn outwait_conflicts_for(&self, patience: Duration) {
        self.conflict_patience.store(patience.as_micros() as u64, Relaxed);
    }

    /// After EINTR, or the EBADE of a reservation conflict, nothing has been read or written.
    fn transfer(
        &self,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> rustix::io::Result<usize> {
        let ([mut pause, longest], mut since) = (CONFLICT_PAUSES, None);
        loop {
            let result = retry_on_intr(&mut call);
            let patience = Duration::from_micros(self.conflict_patience.load(Relaxed));
            if result != Err(Errno::BADE)
                || clock::now() >= *since.get_or_insert_with(clock::now) + patience
            {
                return result;
            }
            std::thread::sleep(pause);
            pause = longest.min(pause * 2);
        }
    }

    /// Opens what is at `path`, and never creates it.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Disk> {
        let path = path.as_ref();
        let failed = |errno| match errno {
            Errno::NOENT => Error::NotFound { path: path.into() },
            _ => Error::io(format!("open {path:?}"), errno),
        };
        // Look first: opening a pipe would hang, and opening a watchdog would arm it.
        if let Some(kind) = unfit_kind(&fs::stat(path).map_err(failed)?) {
            return Err(Error::NotStorage { path: path.into(), kind });
        }
        let flags = OFlags::DIRECT | OFlags::CLOEXEC | OFlags::NOCTTY;
        let flags = match access {
            Access::Read => flags | OFlags::RDONLY,
            Access::Write => flags | OFlags::RDWR | DATA_SYNC,
        };
        let disk = match retry_on_intr(|| fs::open(path, flags, fs::Mode::empty())) {
            Ok(fd) => Disk::new(fd, path.into()),
            Err(Errno::INVAL) => return Err(Error::NoDirectIo { path: path.into() }),
            Err(errno) => return Err(failed(errno)),
        };
        // Some file systems accept O_DIRECT and then use the cache, as ext4 does when it journals
        // data. They own up here.
        if disk.direct_alignment() == Some(0) {
            return Err(Error::NoDirectIo { path: disk.path });
        }
        if access == Access::Write && disk.is_on_soft_nfs() {
            let cause = io::Error::other("on a soft NFS mount, a write can fail and still land");
            let help = "mount it with -o hard; the ride-through already bounds a stall";
            return Err(Error::io_with_help(format!("write {path:?} safely"), cause, help));
        }
        Ok(disk)
    }

    fn is_on_soft_nfs(&self) -> bool {
        // Reading the table of mounts costs more than all the rest of an open.
        fs::fstatfs(self).is_ok_and(|system| system.f_type == fs::NFS_SUPER_MAGIC)
            && Mount::of(self).is_ok_and(|mount| mount.is_soft())
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes it has.
    pub fn length(&self) -> Result<u64> {
        fs::seek(&self.fd, SeekFrom::End(0)).map_err(|errno| self.failed("measure", errno))
    }

    /// Whether it is a block device, which no write extends.
    pub fn is_device(&self) -> Result<bool> {
        let stat = fs::fstat(&self.fd).map_err(|errno| self.failed("examine", errno))?;
        Ok(is_block_device(&stat))
    }

    /// The least that the storage can write. File systems that do not say take any size, or
    /// refuse a write that is too small.
    pub fn sector_size(&self) -> Result<usize> {
        let stat = fs::fstat(&self.fd).map_err(|errno| self.failed("examine", errno))?;
        let size = if is_block_device(&stat) {
            fs::ioctl_blksszget(&self.fd).map_err(|errno| self.failed("examine", errno))?
        } else {
            self.direct_alignment().unwrap_or(0)
        };
        Ok(SMALLEST_SECTOR.max(size as usize))
    }

    pub(crate) fn direct_alignment(&self) -> Option<u32> {
        let statx = fs::statx(&self.fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
        (statx.stx_mask & StatxFlags::DIOALIGN.bits() != 0).then_some(statx.stx_dio_offset_align)
    }

    /// The description of the lockspace here, if it is whole and this storage can serve it.
    pub fn superblock(&self) -> Result<Superblock> {
        let path = self.path.clone();
        let mut buffer = Buffer::default();
        let bytes = buffer.first(OPENING_LENGTH);
        let count = self
            .transfer(|| rustix::io::pread(&self.fd, &mut *bytes, 0))
            .map_err(|errno| self.failed("read", errno))?;
        let superblock = match Superblock::decode(&bytes[..count]) {
            Ok(superblock) if superblock.start == 0 => superblock,
            Ok(_) | Err(SuperblockError::Foreign) => return Err(Error::Foreign { path }),
            Err(SuperblockError::Damaged) => return Err(Error::Damaged { path }),
            Err(SuperblockError::Newer(version)) => {
                return Err(Error::NewerFormat { path, version });
            }
        };
        let (length, expected) = (self.length()?, superblock.layout().length());
        if length < expected {
            return Err(Error::Truncated { path, length, expected });
        }
        let (space, storage) = (superblock.geometry.sector_size, self.sector_size()?);
        if space < storage {
            return Err(Error::SectorSize { path, space, storage });
        }
        Ok(superblock)
    }

    /// Does one I/O of the core's, once. A write answers with no bytes; a short count is an error.
    pub fn perform<'a>(&self, io: &Io, buffer: &'a mut Buffer) -> io::Result<&'a [u8]> {
        match *io {
            Io::Read { offset, length } => {
                let bytes = buffer.first(length);
                let count = self.transfer(|| rustix::io::pread(&self.fd, &mut *bytes, offset))?;
                if count < length {
                    let text = format!("read only {count} of {length} bytes at {offset}");
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, text));
                }
                Ok(bytes)
            }
            Io::Write { offset, ref bytes } => self.write(offset, bytes, buffer).map(|()| &[][..]),
        }
    }

    /// Writes whole sectors, once and durably.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(offset, bytes, &mut Buffer(AVec::with_capacity(ALIGNMENT, bytes.len())))
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8], buffer: &mut Buffer) -> io::Result<()> {
        let aligned = buffer.first(bytes.len());
        aligned.copy_from_slice(bytes);
        // After any other error, the write may have landed.
        let count = self.transfer(|| rustix::io::pwrite(&self.fd, aligned, offset))?;
        if count < bytes.len() {
            let text = format!("wrote only {count} of {} bytes at {offset}", bytes.len());
            return Err(io::Error::new(io::ErrorKind::WriteZero, text));
        }
        Ok(())
    }

    /// Returns once no write is under way from any process of this machine that has exited.
    ///
    /// NFS lets a process die in the middle of a direct write, which then goes on without it. But it
    /// holds a cached read back until the file's direct I/O is over. This one starts at the end, so
    /// it brings nothing into the cache.
    pub fn outwait_killed_writers(&self) -> io::Result<()> {
        // This thread's descriptors need not be those of the process.
        let cached = File::open(format!("/proc/thread-self/fd/{}", self.fd.as_raw_fd()))?;
        let end = fs::seek(&cached, SeekFrom::End(0))?;
        retry_on_intr(|| rustix::io::pread(&cached, &mut [0], end))?;
        Ok(())
    }

    /// Whether `path` leads to this very file or device. An error means that nobody can tell.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let open = match fs::fstat(&self.fd) {
            // How NFS says that another machine removed the file.
            Err(Errno::STALE) => return Ok(false),
            other => other?,
        };
        match fs::stat(path) {
            // A device's node may be made anew at any time, and still name the same device.
            Ok(named) if is_block_device(&open) => {
                Ok(is_block_device(&named) && named.st_rdev == open.st_rdev)
            }
            Ok(named) => Ok((named.st_dev, named.st_ino) == (open.st_dev, open.st_ino)),
            // Nobody can make a second lockspace by finding a device's link missing for a moment.
            Err(Errno::NOENT | Errno::NOTDIR) if !is_block_device(&open) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    fn failed(&self, verb: &str, errno: Errno) -> Error {
        match errno {
            Errno::BADE => FenceError::Reserved { path: self.path.clone() }.into(),
            _ => Error::io(format!("{verb} {:?}", self.path), errno),
        }
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// For a descriptor that is already open for direct I/O, such as another process's [`Disk`].
impl From<OwnedFd> for Disk {
    fn from(fd: OwnedFd) -> Disk {
        let link = PathBuf::from(format!("/proc/self/fd/{}", fd.as_raw_fd()));
        Disk::new(fd, link.read_link().unwrap_or(link))
    }
}

fn is_block_device(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice
}

fn unfit_kind(stat: &Stat) -> Option<&'static str> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile | FileType::BlockDevice => None,
        FileType::Directory => Some("a folder"),
        FileType::Fifo => Some("a pipe"),
        FileType::Socket => Some("a socket"),
        FileType::CharacterDevice => Some("a character device"),
        FileType::Symlink | FileType::Unknown => Some("a special file"),
    }
}
