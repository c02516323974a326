//! The seal on every sector: its kind, lockspace and address, under a checksum.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Io, Uuid};

/// Why a sector cannot be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
pub enum Damage {
    /// A torn read, or bytes that hylock did not write.
    #[error("bad checksum")]
    Checksum,
    /// A sound sector of another lockspace.
    #[error("belongs to another lockspace")]
    Foreign,
    /// A sound sector of another kind or address.
    #[error("belongs elsewhere")]
    Misplaced,
    /// A sound sector whose contents make no sense.
    #[error("malformed")]
    Malformed,
    /// The sound sectors of a cell are not from one moment: a torn read, or a lost write.
    #[error("sectors of different ages")]
    Mixed,
    /// A sound sector that later writes are known to have replaced.
    #[error("older than it should be")]
    Older,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Heartbeat = b'H' as isize,
    Verdict = b'V' as isize,
    Admission = b'A' as isize,
    Cell = b'C' as isize,
    BandMark = b'B' as isize,
    Resource = b'R' as isize,
    Label = b'L' as isize,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    /// CRC-32C of the rest of the sector.
    checksum: U32,
    /// `hyl` and the kind.
    kind: [u8; 4],
    /// The first half of the lockspace's UUID: catches what an earlier format left.
    space: [u8; 8],
    /// Catches a misdirected write.
    offset: U64,
}

pub(super) const HEADER_LENGTH: usize = size_of::<Header>();

/// The half of a lockspace's UUID that `sector` is sealed with, if it is sound. The rest is zeros.
pub fn sealing_uuid(sector: &[u8]) -> Uuid {
    let mut uuid = Uuid::default();
    if let Ok((header, _)) = Header::ref_from_prefix(sector) {
        uuid.0[..header.space.len()].copy_from_slice(&header.space);
    }
    uuid
}

/// Seals and opens the sectors of one lockspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Seal {
    space: [u8; 8],
    pub(super) sector_size: usize,
}

impl Seal {
    pub(super) fn new(space: Uuid, sector_size: usize) -> Seal {
        Seal { space: *space.0.first_chunk().expect("half of 16"), sector_size }
    }

    /// The same, but of whichever lockspace sealed the sector at `offset`.
    pub(super) fn as_found(&self, offset: u64, (start, bytes): (u64, &[u8])) -> Seal {
        let sector = offset.checked_sub(start).and_then(|skip| bytes.get(skip as usize..));
        Seal::new(sealing_uuid(sector.unwrap_or_default()), self.sector_size)
    }

    pub(super) fn names_a_lockspace(&self) -> bool {
        self.space != [0; 8]
    }

    /// Fills `sector` with a header, `body` and zeros.
    pub(super) fn fill(&self, sector: &mut [u8], kind: Kind, offset: u64, body: &[u8]) {
        let (header, rest) = Header::mut_from_prefix(sector).expect("a whole sector");
        *header = Header {
            checksum: 0.into(),
            kind: [b'h', b'y', b'l', kind as u8],
            space: self.space,
            offset: offset.into(),
        };
        let (used, spare) = rest.split_at_mut(body.len());
        used.copy_from_slice(body);
        spare.fill(0);
        let checksum = crc32c::crc32c(&sector[4..]);
        sector[..4].copy_from_slice(&checksum.to_le_bytes());
    }

    pub(super) fn write(&self, kind: Kind, offset: u64, body: &[u8]) -> Io {
        let mut bytes = vec![0; self.sector_size];
        self.fill(&mut bytes, kind, offset, body);
        Io::Write { offset, bytes }
    }

    /// The body of the sector at `offset`, out of `bytes` that were read from `start`.
    pub(super) fn open<'a>(
        &self,
        kind: Kind,
        offset: u64,
        (start, bytes): (u64, &'a [u8]),
    ) -> Result<&'a [u8], Damage> {
        let sector = offset
            .checked_sub(start)
            .and_then(|skip| bytes.get(skip as usize..)?.get(..self.sector_size))
            .ok_or(Damage::Checksum)?;
        let (header, body) = Header::ref_from_prefix(sector).map_err(|_| Damage::Checksum)?;
        if header.checksum.get() != crc32c::crc32c(&sector[4..]) {
            Err(Damage::Checksum)
        } else if header.space != self.space {
            Err(Damage::Foreign)
        } else if header.kind != [b'h', b'y', b'l', kind as u8] || header.offset.get() != offset {
            Err(Damage::Misplaced)
        } else {
            Ok(body)
        }
    }
}

/// The fixed part at the front of `body`, and what follows it.
pub(super) fn split<T>(body: &[u8]) -> Result<(&T, &[u8]), Damage>
where
    T: FromBytes + KnownLayout + Immutable,
{
    T::ref_from_prefix(body).map_err(|_| Damage::Malformed)
}

/// The variant whose index in `all` is `code`.
pub(super) fn variant<T: Copy>(all: &[T], code: u8) -> Result<T, Damage> {
    all.get(usize::from(code)).copied().ok_or(Damage::Malformed)
}

/// A number that only ever counts up. No real one comes near the bound, which keeps later
/// arithmetic from overflowing.
pub(super) fn counter(number: U64) -> Result<u64, Damage> {
    Some(number.get()).filter(|&number| number < crate::COUNTER_MAX).ok_or(Damage::Malformed)
}
