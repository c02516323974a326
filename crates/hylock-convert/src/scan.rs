//! Finds the areas in a stretch of a disk. They start a whole number of mebibytes apart.

use std::sync::Arc;

use hylock::areas::{self, AreaError, Resource, ResourceArea, SpaceArea};
use hylock::disk::{Access, Buffer, Disk};
use hylock_core::Io;
use hylock_core::format::Superblock;

use crate::notes::{HEAD_LENGTH, Notice, trimmed};
use crate::sanlock::{RESOURCE_MAGIC, Record, SPACE_MAGIC};
use crate::{ConvertError, Extent, Result};

const STRIDE: u64 = 1 << 20;

/// What starts at an offset.
pub enum Area {
    /// A lockspace in hylock's format.
    Space(SpaceArea, Superblock),
    /// A resource in hylock's format.
    Resource(Resource),
    /// A lockspace in sanlock's format.
    SanlockSpace(SpaceArea),
    /// A resource in sanlock's format.
    SanlockResource(ResourceArea),
    /// A lockspace whose conversion has begun.
    Closed(SpaceArea),
    /// One of those that cannot be read, and why.
    Unusable(String),
}

impl Area {
    fn length(&self) -> u64 {
        match self {
            Area::Space(it, _) | Area::SanlockSpace(it) | Area::Closed(it) => {
                it.shape.length.into()
            }
            Area::Resource(it) => it.area().shape.length.into(),
            Area::SanlockResource(it) => it.shape.length.into(),
            Area::Unusable(_) => STRIDE,
        }
    }
}

/// Gives each area with its offset, in order. It writes nothing.
pub struct Scanner {
    disk: Arc<Disk>,
    next: u64,
    end: u64,
}

impl Scanner {
    /// Permission to read is enough.
    pub fn open(extent: &Extent) -> Result<Scanner> {
        let disk = Arc::new(Disk::open(&extent.path, Access::Read)?);
        let end = extent.offset.saturating_add(extent.length.unwrap_or(u64::MAX));
        Ok(Scanner { next: extent.offset, end: end.min(disk.length()?), disk })
    }

    /// What it reads.
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// The area that starts exactly here.
    pub(crate) fn area_at(&self, offset: u64) -> Result<Option<Area>> {
        let head = read_head(&self.disk, offset)?;
        if trimmed(&head).is_empty() {
            return Ok(None);
        }
        if let Some(notice) = Notice::decode(&head) {
            return Ok(Some(Area::Closed(notice.area)));
        }
        let found = match areas::read_space(&self.disk, offset) {
            Ok((area, superblock)) => Ok(Area::Space(area, superblock)),
            Err(AreaError::OtherKind) => {
                Resource::read(self.disk.clone(), offset).map(Area::Resource)
            }
            Err(error) => Err(error),
        };
        let starts_with = |magic: u32| head.starts_with(&magic.to_le_bytes());
        let of_sanlock = match found {
            Ok(area) => return Ok(Some(area)),
            Err(AreaError::Blank | AreaError::PastEnd) => return Ok(None),
            Err(AreaError::Io(cause)) => return Err(failed("read", &self.disk, offset, cause)),
            Err(AreaError::Sanlock) if starts_with(SPACE_MAGIC) => {
                Record::decode(&head).and_then(Record::space).map(Area::SanlockSpace)
            }
            Err(AreaError::Sanlock) if starts_with(RESOURCE_MAGIC) => {
                Record::decode(&head).and_then(Record::resource).map(Area::SanlockResource)
            }
            Err(error) => return Ok(Some(Area::Unusable(cause_of(&error)))),
        };
        Ok(Some(of_sanlock.unwrap_or_else(|cause| Area::Unusable(cause.into()))))
    }
}

impl Iterator for Scanner {
    type Item = Result<(u64, Area)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.next < self.end {
            let offset = self.next;
            self.next += STRIDE;
            match self.area_at(offset) {
                Ok(None) => {}
                Ok(Some(area)) => {
                    self.next = offset + area.length().max(STRIDE);
                    return Some(Ok((offset, area)));
                }
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }
}

/// What lies past the end of the storage comes back as zeros.
pub(crate) fn read(disk: &Disk, offset: u64, length: usize) -> Result<Vec<u8>> {
    let sector_size = disk.sector_size()?;
    let there = disk.length()?.saturating_sub(offset).min(length.max(sector_size) as u64) as usize;
    let mut buffer = Buffer::default();
    let mut bytes = Vec::new();
    if there >= sector_size {
        let io = Io::Read { offset, length: there - there % sector_size };
        bytes
            .extend(disk.perform(&io, &mut buffer).map_err(|it| failed("read", disk, offset, it))?);
    }
    bytes.resize(length, 0);
    Ok(bytes)
}

pub(crate) fn read_head(disk: &Disk, offset: u64) -> Result<Vec<u8>> {
    read(disk, offset, HEAD_LENGTH)
}

/// Without its help, which is meant for a daemon's clients.
pub(crate) fn cause_of(error: &AreaError) -> String {
    error.to_string().lines().take(1).collect()
}

pub(crate) fn failed(
    verb: &'static str,
    disk: &Disk,
    offset: u64,
    cause: std::io::Error,
) -> ConvertError {
    ConvertError::Io { verb, path: disk.path().into(), offset, cause }
}
