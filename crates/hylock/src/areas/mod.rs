//! Lockspaces with fixed slots and locks beside their resources, in the areas that sanlock's
//! clients reserve. Every call here may hang on the storage.

mod resource;
mod space;

use std::io;

use hylock_core::Io;
pub use hylock_core::format::{AreaName as Name, ResourceArea, Shape, SpaceArea, Survey};
use hylock_core::format::{RESOURCE_HEAD_LENGTH, Superblock, SuperblockError};

pub use self::resource::{Resource, resource_image, write_resource};
pub use self::space::{
    declare_stopped, mend_slot, read_slots, read_space, space_image, write_space,
};
use crate::Error;
use crate::disk::{Buffer, Disk, OPENING_LENGTH};

/// How sanlock's lockspaces and resources begin.
const SANLOCK_MAGICS: [u32; 2] = [0x1221_2010, 0x0615_2010];

/// Why an area cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum AreaError {
    /// It has zeros, or bytes of some other program.
    #[error("nothing has been initialised there\nhelp: check the path and the offset")]
    Blank,
    /// It is neither read nor written.
    #[error("it is in sanlock's format\nhelp: stop every host, and run `hylock convert`")]
    Sanlock,
    /// A lockspace was expected and a resource found, or the reverse.
    #[error("another kind of area is there\nhelp: check the path and the offset")]
    OtherKind,
    /// It was hylock's.
    #[error("it is damaged\nhelp: initialise it again, once nobody uses it")]
    Damaged,
    /// It has this format version.
    #[error("it has format version {0}\nhelp: upgrade hylock")]
    Newer(u32),
    /// The file or device is too short.
    #[error("it lies past the end of the storage\nhelp: check the offset, or extend the storage")]
    PastEnd,
    /// It cannot be where, or as, it was asked for.
    #[error("{0}")]
    Unfit(String),
    /// Somebody would lose a lock.
    #[error(
        "it is in use\nhelp: release it on every host first; if its holder has died, take and release it"
    )]
    InUse,
    /// A value block does not fit.
    #[error("the value block is too long\nhelp: use at most 512 bytes")]
    TooLong,
    /// The host has left or lapsed.
    #[error("this host is not a member of the lockspace\nhelp: add the lockspace again")]
    NoLease,
    /// The storage failed.
    #[error(transparent)]
    Io(io::Error),
    /// It could not be opened or examined.
    #[error(transparent)]
    Disk(#[from] Error),
}

impl From<io::Error> for AreaError {
    fn from(error: io::Error) -> AreaError {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => AreaError::PastEnd,
            _ => AreaError::Io(error),
        }
    }
}

type Result<T> = std::result::Result<T, AreaError>;

fn read(disk: &Disk, io: &Io) -> Result<Vec<u8>> {
    Ok(disk.perform(io, &mut Buffer::default())?.to_vec())
}

fn read_at(disk: &Disk, offset: u64, length: usize) -> Result<Vec<u8>> {
    // The core counts offsets in 60 bits.
    if offset >= 1 << 59 {
        return Err(AreaError::PastEnd);
    }
    read(disk, &Io::Read { offset, length })
}

/// Why `bytes`, from the start of an area, are not what they were read for.
fn explain(offset: u64, bytes: &[u8]) -> AreaError {
    if SANLOCK_MAGICS.iter().any(|magic| bytes.starts_with(&magic.to_le_bytes())) {
        return AreaError::Sanlock;
    }
    match Superblock::decode(bytes) {
        Ok(_) => AreaError::OtherKind,
        Err(SuperblockError::Newer(version)) => AreaError::Newer(version),
        Err(SuperblockError::Damaged) => AreaError::Damaged,
        Err(SuperblockError::Foreign) => match hylock_core::format::Resource::decode(offset, bytes)
        {
            Ok(_) => AreaError::OtherKind,
            Err(_) if bytes.get(4..8) == Some(b"hylR") => AreaError::Damaged,
            Err(_) => AreaError::Blank,
        },
    }
}

/// Refuses an area that cannot be written here, and returns how it begins now.
fn before_writing(disk: &Disk, offset: u64, shape: Shape) -> Result<Vec<u8>> {
    let Shape { sector_size, length, slots } = shape;
    let storage = disk.sector_size()?;
    if !shape.is_sound() || sector_size < storage || !offset.is_multiple_of(sector_size as u64) {
        return Err(AreaError::Unfit(format!(
            "{length} bytes at offset {offset} cannot serve {slots} hosts with {sector_size}-byte \
             sectors, on storage with {storage}-byte sectors\nhelp: 1 MiB serves 2,000 hosts with \
             512-byte sectors, and 250 with 4,096-byte ones"
        )));
    }
    if disk.is_device()? && offset.saturating_add(length.into()) > disk.length()? {
        return Err(AreaError::PastEnd);
    }
    let found = match read_at(disk, offset, OPENING_LENGTH) {
        Err(AreaError::PastEnd) if offset < 1 << 59 => vec![0; RESOURCE_HEAD_LENGTH],
        other => other?,
    };
    match explain(offset, &found) {
        refusal @ (AreaError::Sanlock | AreaError::Newer(_)) => Err(refusal),
        _ => Ok(found),
    }
}

/// Writes an area whose first `opening` bytes make it count, and all of it but those.
fn write_unopened(disk: &Disk, offset: u64, image: &[u8], opening: usize) -> Result<()> {
    disk.write_at(offset, &vec![0; opening])?;
    Ok(disk.write_at(offset + opening as u64, &image[opening..])?)
}
