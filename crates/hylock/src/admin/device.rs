//! What else may be using a block device, or have left data on it.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hylock_core::Io;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::AdminError;
use super::format::write_failed;
use super::reader::Reader;
use crate::disk::Disk;
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// File systems, LVM and LUKS sign a device within this much of its start.
const HEAD: u64 = 8 * MIB;
/// RAID, ZFS and the second copy of a GPT sign it within this much of its end.
const TAIL: u64 = 2 * MIB;
const CHUNK: u64 = 4 * MIB;

/// Keeps everyone else from mounting or claiming the device while the result is open.
pub(super) fn claim_whole(disk: &Disk) -> Result<OwnedFd> {
    let path = disk.path();
    let examine = |errno| Error::io(format!("examine {path:?}"), errno);
    let claim = claim(path).map_err(|errno| match errno {
        Errno::BUSY => AdminError::Claimed { path: path.into() }.into(),
        _ => examine(errno),
    })?;
    // The claim fails for a mounted partition, but not for one that holds a live lockspace.
    let device = fs::fstat(disk).map_err(examine)?.st_rdev;
    let folder = format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device));
    match children(&folder).filter(|child| child.join("partition").exists()).min() {
        Some(partition) => {
            Err(AdminError::Partitioned { path: path.into(), partition: node(&partition) }.into())
        }
        None => Ok(claim),
    }
}

/// Does the same for the loop devices that show a file, as far as this user may open them.
pub(super) fn claim_loops(disk: &Disk) -> Result<Vec<OwnedFd>> {
    let path = disk.path();
    let file = fs::fstat(disk).map_err(|errno| Error::io(format!("examine {path:?}"), errno))?;
    let shows_file = |device: &PathBuf| {
        std::fs::read_to_string(device.join("loop/backing_file"))
            .and_then(|backing| std::fs::metadata(backing.trim_end_matches('\n')))
            .is_ok_and(|backing| (backing.dev(), backing.ino()) == (file.st_dev, file.st_ino))
    };
    let claims = children("/sys/block").filter(shows_file).map(|device| claim(&node(&device)));
    claims
        .filter_map(|claim| match claim {
            Err(Errno::BUSY) => Some(Err(AdminError::Claimed { path: path.into() }.into())),
            claim => claim.ok().map(Ok),
        })
        .collect()
}

fn claim(device: &Path) -> Result<OwnedFd, Errno> {
    fs::open(device, OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC, Mode::empty())
}

fn children(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn node(in_sysfs: &Path) -> PathBuf {
    Path::new("/dev").join(in_sysfs.file_name().unwrap_or_default())
}

/// Whether there are only zeros where signatures live and in the first `used` bytes.
pub(super) fn is_blank(disk: &Disk, used: u64) -> Result<bool> {
    let mut reader = Reader::new(disk)?;
    let [head, tail] = signature_areas(reader.end, used);
    for (offset, length) in [0..head.end, tail].into_iter().flat_map(chunks) {
        if !is_zero(&reader.read(&Io::Read { offset, length })?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Zeroes signatures past the first `used` bytes. Left there, they invite tools to assemble or
/// repair what they describe, on top of the lockspace.
pub(super) fn erase_signatures(disk: &Disk, used: u64) -> Result<()> {
    let mut reader = Reader::new(disk)?;
    for (offset, length) in signature_areas(reader.end, used).into_iter().flat_map(chunks) {
        if !is_zero(&reader.read(&Io::Read { offset, length })?) {
            disk.write_at(offset, &vec![0; length])
                .map_err(|cause| write_failed(disk.path(), cause))?;
        }
    }
    Ok(())
}

/// The parts of the head and of the tail that lie past the first `used` bytes.
fn signature_areas(length: u64, used: u64) -> [Range<u64>; 2] {
    let head_end = HEAD.min(length).max(used);
    [used..head_end, length.saturating_sub(TAIL).max(head_end)..length]
}

fn chunks(area: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = area.end;
    area.step_by(CHUNK as usize).map(move |offset| (offset, CHUNK.min(end - offset) as usize))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| *page == [0; 4096][..page.len()])
}
