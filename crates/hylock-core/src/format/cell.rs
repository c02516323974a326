//! Cells, each written by one slot's host alone, and the rows that they make up.
//!
//! A host has one write in flight to a cell, of one sector. A read of several sectors is not
//! atomic, so it could pair an old value with a claim that was withdrawn after a newer one was
//! set. Each write therefore records which versions of the other sectors it follows.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::sector::{HEADER_LENGTH, Kind, Seal, counter, split, variant};
use super::{Damage, Entry, RowLayout};
use crate::{Io, Slot};

/// What every sector of a cell says besides its entries. The default is what `format` writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CellHeader {
    /// The writer's generation.
    pub generation: u64,
    /// At least every token that the writer had drawn.
    pub clock: u64,
    /// Higher with each write to the cell, across generations.
    pub version: u64,
    /// The sum of the versions of the cell's other sectors.
    pub follows: u64,
    /// A dead mark on every lock of the row, left where damage destroyed a dead host's entries.
    pub dead: u64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawHeader {
    generation: U64,
    clock: U64,
    version: U64,
    follows: U64,
    dead: U64,
}

/// How many bytes of entries fit in a sector.
pub(crate) fn sector_room(sector_size: usize) -> usize {
    sector_size - HEADER_LENGTH - size_of::<RawHeader>()
}

/// One sector of a cell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CellSector<'a> {
    /// Who wrote it, and when.
    pub header: CellHeader,
    /// Locks' names, and what it says of them.
    pub entries: Vec<(&'a [u8], Entry)>,
}

impl<'a> CellSector<'a> {
    /// The write that makes this sector `index` of the cell of `slot`. The entries must fit.
    pub fn write(&self, row: &RowLayout, slot: Slot, index: usize) -> Io {
        row.seal.write(Kind::Cell, row.sector(slot, index), &self.body())
    }

    pub(super) fn body(&self) -> Vec<u8> {
        let CellHeader { generation, clock, version, follows, dead } = self.header;
        let raw = RawHeader {
            generation: generation.into(),
            clock: clock.into(),
            version: version.into(),
            follows: follows.into(),
            dead: dead.into(),
        };
        let mut body = raw.as_bytes().to_vec();
        self.entries.iter().for_each(|(name, entry)| entry.encode(name, &mut body));
        body
    }

    fn decode(body: &'a [u8], slot: Slot) -> Result<CellSector<'a>, Damage> {
        let (raw, mut rest) = split::<RawHeader>(body)?;
        let header = CellHeader {
            generation: counter(raw.generation)?,
            clock: counter(raw.clock)?,
            version: counter(raw.version)?,
            follows: raw.follows.get(),
            dead: counter(raw.dead)?,
        };
        let entries = std::iter::from_fn(|| Entry::decode(&mut rest, slot).transpose());
        Ok(CellSector { header, entries: entries.collect::<Result<_, _>>()? })
    }
}

/// One slot's part of a row, as one read showed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    /// Whose it is.
    pub slot: Slot,
    /// Its sectors, in order.
    pub sectors: Vec<Result<CellSector<'a>, Damage>>,
}

impl<'a> Cell<'a> {
    /// Why this is not the whole cell as it stood at one moment, if it is not.
    pub fn damage(&self) -> Option<Damage> {
        if let Some(Err(damage)) = self.sectors.iter().find(|sector| sector.is_err()) {
            return Some(*damage);
        }
        let headers = || self.sound_sectors().map(|sector| sector.header);
        let newest = headers().max_by_key(|header| header.version)?;
        let total = headers().fold(0, |sum: u64, header| sum.wrapping_add(header.version));
        (total.wrapping_sub(newest.version) != newest.follows).then_some(Damage::Mixed)
    }

    /// The sectors that can be read.
    pub fn sound_sectors(&self) -> impl Iterator<Item = &CellSector<'a>> {
        self.sectors.iter().flatten()
    }
}

/// The bytes of one [`RowLayout::read_through`].
#[derive(Clone, Copy, Debug)]
pub struct RowImage<'a> {
    /// Which row.
    pub layout: RowLayout,
    /// How far it was read.
    pub band: u8,
    /// What came back.
    pub bytes: &'a [u8],
}

impl<'a> RowImage<'a> {
    /// The cell of a slot within the bands that were read.
    pub fn cell(&self, slot: Slot) -> Cell<'a> {
        let sector = |index| {
            let offset = self.layout.sector(slot, index);
            let mut sector = CellSector::decode(self.open(Kind::Cell, offset)?, slot)?;
            // Its lockspace has been written anew, and its generations mean nothing in this one.
            if self.seal_at(offset) != self.layout.seal && self.layout.seal.names_a_lockspace() {
                sector.header.generation = 0;
            }
            Ok(sector)
        };
        Cell { slot, sectors: (0..self.layout.cell_sectors).map(sector).collect() }
    }

    /// Every cell that was read.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'a>> {
        (0..self.layout.slots_through(self.band)).map(|slot| self.cell(slot))
    }

    /// Whether the mark after `band` says that a later band has been used.
    pub fn mark(&self, band: u8) -> Result<bool, Damage> {
        variant(&[false, true], self.open(Kind::BandMark, self.layout.mark(band))?[0])
    }

    /// Whether no cell beyond those that were read has ever been written.
    pub fn is_whole(&self) -> bool {
        self.band >= self.layout.last_band() || self.mark(self.band) == Ok(false)
    }

    fn open(&self, kind: Kind, offset: u64) -> Result<&'a [u8], Damage> {
        self.seal_at(offset).open(kind, offset, (self.layout.start, self.bytes))
    }

    fn seal_at(&self, offset: u64) -> Seal {
        let RowLayout { seal, start, is_beside, .. } = self.layout;
        if is_beside { seal.as_found(offset, (start, self.bytes)) } else { seal }
    }
}

/// Sets the mark after `band`. Any host may, since all write the same bytes.
pub fn encode_band_mark(row: &RowLayout, band: u8) -> Io {
    row.seal.write(Kind::BandMark, row.mark(band), &[1])
}
