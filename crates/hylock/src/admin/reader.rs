//! Reading a lockspace from outside, while hosts write to it and whatever state it is in.

use std::borrow::Cow;
use std::time::Duration;

use hylock_core::Io;
use hylock_core::format::{Arrangement, Superblock};

use super::salvage::salvage;
use crate::disk::{Buffer, Disk, OPENING_LENGTH};
use crate::{Error, Result};

/// A read that races a write may be torn, but hardly this often in the same place.
const READS_MAX: u32 = 4;
const PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Reader<'a> {
    pub(super) disk: &'a Disk,
    /// Where the last whole sector of the storage ends.
    pub(super) end: u64,
    buffer: Buffer,
}

impl<'a> Reader<'a> {
    pub(super) fn new(disk: &'a Disk) -> Result<Reader<'a>> {
        let length = disk.length()?;
        let end = length - length % disk.sector_size()? as u64;
        Ok(Reader { disk, end, buffer: Buffer::default() })
    }

    /// Sectors past the end of the storage come back as zeros, which is damage.
    pub(super) fn read(&mut self, io: &Io) -> Result<Cow<'_, [u8]>> {
        let Io::Read { offset, length } = *io else { unreachable!("a reader never writes") };
        let there = self.end.saturating_sub(offset).min(length as u64) as usize;
        let bytes = self.disk.perform(&Io::Read { offset, length: there }, &mut self.buffer);
        let failed = |cause| Error::io(format!("read {:?}", self.disk.path()), cause);
        let mut bytes = Cow::Borrowed(bytes.map_err(failed)?);
        if there < length {
            bytes.to_mut().resize(length, 0);
        }
        Ok(bytes)
    }

    pub(super) fn read_superblocks(&mut self) -> Result<Cow<'_, [u8]>> {
        self.read(&Io::Read { offset: 0, length: OPENING_LENGTH })
    }

    /// Reads again while `decode` finds damage, and keeps only the damage that every read shows.
    pub(super) fn read_settled<T, D: Ord>(
        &mut self,
        io: &Io,
        mut decode: impl FnMut(&[u8]) -> (T, Vec<D>),
    ) -> Result<(T, Vec<D>)> {
        let (mut found, mut lasting) = decode(&self.read(io)?);
        let mut is_sound = lasting.is_empty();
        for _ in 1..READS_MAX {
            if is_sound {
                break;
            }
            std::thread::sleep(PAUSE);
            let mut damage;
            (found, damage) = decode(&self.read(io)?);
            is_sound = damage.is_empty();
            damage.sort();
            lasting.retain(|it| damage.binary_search(it).is_ok());
        }
        Ok((found, lasting))
    }
}

/// The description of the lockspace on `disk`, which must keep its locks in a table.
pub(super) fn table_superblock(disk: &Disk) -> Result<Superblock> {
    match disk.superblock() {
        // Superblocks that were overwritten look like other data, but the heartbeats do not.
        Err(Error::Foreign { path }) if salvage(&mut Reader::new(disk)?)?.is_some() => {
            Err(Error::Damaged { path })
        }
        found => require_table(disk, found?),
    }
}

pub(super) fn require_table(disk: &Disk, superblock: Superblock) -> Result<Superblock> {
    match superblock.geometry.arrangement {
        Arrangement::Table => Ok(superblock),
        Arrangement::Fixed => {
            Err(Error::Unsupported { path: disk.path().into(), feature: "fixed slots" })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_damage_that_every_read_shows_is_reported() {
        let file = tempfile::tempfile().unwrap();
        let disk = Disk::from(std::os::fd::OwnedFd::from(file));
        let settle = |reads: &[&[u8]]| {
            let mut reads = (1..).zip(reads);
            let decode = |_: &[u8]| reads.next().map(|(count, it)| (count, it.to_vec())).unwrap();
            let io = Io::Read { offset: 0, length: 4096 };
            Reader::new(&disk).unwrap().read_settled(&io, decode).unwrap()
        };
        assert_eq!(settle(&[&[]]), (1, vec![]));
        assert_eq!(settle(&[&[7], &[7], &[]]), (3, vec![]));
        assert_eq!(settle(&[&[7], &[3], &[]]), (3, vec![]));
        assert_eq!(settle(&[&[7, 3], &[3, 7], &[7], &[9, 7]]), (4, vec![7]));
    }
}
