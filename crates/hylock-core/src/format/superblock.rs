//! What `format` decides, once: identity, shape and timings. Two copies open the lockspace.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::sector::{sealing_uuid, variant};
use super::{Arrangement, Geometry, Layout};
use crate::{Timings, Uuid};

/// The version of the format that this code writes.
pub const FORMAT_VERSION: u32 = 1;

/// How many bytes the two copies take at the start of a lockspace, whatever its sector size.
pub const SUPERBLOCKS_LENGTH: usize = 2 * COPY_STRIDE;

pub(super) const COPY_STRIDE: usize = 4096;
const MAGIC: [u8; 8] = *b"hylock\0\0";

/// The reservation that hosts take around a stake, if any. The stake alone excludes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Primitive {
    /// None.
    #[default]
    Stake,
    /// SCSI-2 reserve and release.
    Scsi2,
    /// A SCSI-3 persistent reservation.
    Scsi3,
}

/// The description of a lockspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Superblock {
    /// Fresh for every `format`.
    pub uuid: Uuid,
    /// Where the lockspace starts on its device.
    pub start: u64,
    /// Its shape.
    pub geometry: Geometry,
    /// Its periods.
    pub timings: Timings,
    /// Its reservation.
    pub primitive: Primitive,
}

/// Why the start of a device is not a lockspace that this code can use. The most telling is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SuperblockError {
    /// It is something else.
    Foreign,
    /// It was a lockspace, but neither copy is sound.
    Damaged,
    /// It has this later format version.
    Newer(u32),
}

/// Every version keeps the magic, the version and the checksum as they are.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    magic: [u8; 8],
    version: U32,
    /// CRC-32C of the others of these 512 bytes.
    checksum: U32,
    uuid: [u8; 16],
    start: U64,
    sector_size: U32,
    rows: U32,
    slots: U16,
    cell_sectors: u8,
    arrangement: u8,
    primitive: u8,
    padding: [u8; 3],
    /// Nanoseconds: beat, lease, grace, ride-through, keep, and quarantine or 0.
    periods: [U64; 6],
    spare: [u8; 408],
}

const _: () = assert!(size_of::<Raw>() == 512);

impl Raw {
    fn checksum(&self) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&self.as_bytes()[..12]), &self.as_bytes()[16..])
    }
}

impl Superblock {
    /// Where everything else is.
    pub fn layout(&self) -> Layout {
        Layout::new(self.geometry, self.uuid, self.start)
    }

    /// Both copies: [`SUPERBLOCKS_LENGTH`] bytes.
    pub fn encode(&self) -> Vec<u8> {
        let Timings { beat, lease, grace, ride_through, keep, quarantine } = self.timings;
        let periods = [beat, lease, grace, ride_through, keep, quarantine.unwrap_or_default()];
        let mut raw = Raw {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            checksum: 0.into(),
            uuid: self.uuid.0,
            start: self.start.into(),
            sector_size: (self.geometry.sector_size as u32).into(),
            rows: self.geometry.rows.into(),
            slots: self.geometry.slots.into(),
            cell_sectors: self.geometry.cell_sectors as u8,
            arrangement: self.geometry.arrangement as u8,
            primitive: self.primitive as u8,
            padding: [0; 3],
            periods: periods.map(|period| (period.as_nanos() as u64).into()),
            spare: [0; 408],
        };
        raw.checksum = raw.checksum().into();
        let mut copy = raw.as_bytes().to_vec();
        copy.resize(COPY_STRIDE, 0);
        copy.repeat(2)
    }

    /// A sound copy in the bytes at the start of a lockspace. If they reach the first heartbeat,
    /// that decides between two that differ.
    pub fn decode(bytes: &[u8]) -> Result<Superblock, SuperblockError> {
        let copies = [bytes, bytes.get(COPY_STRIDE..).unwrap_or_default()];
        let is_sealed = |copy: &&[u8]| {
            Raw::ref_from_prefix(copy).is_ok_and(|(raw, _)| raw.checksum.get() == raw.checksum())
        };
        // A later release may have been interrupted between the copies.
        for copy in copies.into_iter().filter(is_sealed) {
            if let newer @ Err(SuperblockError::Newer(_)) = Superblock::decode_copy(copy) {
                return newer;
            }
        }
        let sealed_with = sealing_uuid(bytes.get(SUPERBLOCKS_LENGTH..).unwrap_or_default());
        let seals = |it: &Superblock| it.uuid.0[..8] == sealed_with.0[..8];
        match copies.map(Superblock::decode_copy) {
            [Ok(first), Ok(second)] if seals(&second) && !seals(&first) => Ok(second),
            [Ok(copy), _] | [_, Ok(copy)] => Ok(copy),
            [Err(first), Err(second)] => Err(first.max(second)),
        }
    }

    fn decode_copy(bytes: &[u8]) -> Result<Superblock, SuperblockError> {
        if !bytes.starts_with(&MAGIC) {
            return Err(SuperblockError::Foreign);
        }
        let (raw, _) = Raw::ref_from_prefix(bytes).map_err(|_| SuperblockError::Damaged)?;
        if raw.version.get() > FORMAT_VERSION {
            return Err(SuperblockError::Newer(raw.version.get()));
        }
        Superblock::from_raw(raw).ok_or(SuperblockError::Damaged)
    }

    fn from_raw(raw: &Raw) -> Option<Superblock> {
        let [beat, lease, grace, ride_through, keep, quarantine] =
            raw.periods.map(|nanos| Duration::from_nanos(nanos.get()));
        let quarantine = Some(quarantine).filter(|period| !period.is_zero());
        let primitives = [Primitive::Stake, Primitive::Scsi2, Primitive::Scsi3];
        let arrangements = [Arrangement::Table, Arrangement::Fixed];
        let superblock = Superblock {
            uuid: Uuid(raw.uuid),
            start: super::sector::counter(raw.start).ok()?,
            geometry: Geometry {
                arrangement: variant(&arrangements, raw.arrangement).ok()?,
                sector_size: raw.sector_size.get() as usize,
                slots: raw.slots.get(),
                rows: raw.rows.get(),
                cell_sectors: raw.cell_sectors.into(),
            },
            timings: Timings { beat, lease, grace, ride_through, keep, quarantine },
            primitive: variant(&primitives, raw.primitive).ok()?,
        };
        let sound = raw.version.get() == FORMAT_VERSION
            && raw.checksum.get() == raw.checksum()
            && superblock.geometry.check().is_ok()
            && superblock.timings.check().is_ok();
        sound.then_some(superblock)
    }
}
