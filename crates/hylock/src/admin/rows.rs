//! Reading the rows of the table, no further than they have been used.

use std::collections::BTreeMap;

use hylock_core::format::{Claim, Entry, Layout, RowImage};
use hylock_core::{Facts, HostId, Slot};

use super::reader::Reader;
use super::{Fault, Place};
use crate::Result;

/// What one read of a row showed. Which hosts have ended is settled later.
#[derive(Default)]
pub(super) struct Row {
    pub(super) locks: BTreeMap<Vec<u8>, Entries>,
    /// The dead mark on every lock of the row.
    pub(super) dead: u64,
    pub(super) faults: Vec<Fault>,
}

/// Everything that a row says of one lock.
#[derive(Default)]
pub(super) struct Entries {
    pub(super) claims: Vec<Published>,
    /// From the copies of its value.
    pub(super) facts: Facts,
}

/// A claim, and who wrote it when.
pub(super) struct Published {
    pub(super) host: HostId,
    /// The token clock of its sector, which a hand-off raises above the last holder's.
    pub(super) clock: u64,
    pub(super) claim: Claim,
}

impl Row {
    pub(super) fn read(reader: &mut Reader<'_>, layout: &Layout, index: u32) -> Result<Row> {
        let (layout, mut band) = (layout.row(index), 0);
        loop {
            let ((row, is_whole), faults) =
                reader.read_settled(&layout.read_through(band), |bytes| {
                    let image = RowImage { layout, band, bytes };
                    if image.is_whole() {
                        let (row, faults) = Row::decode(&image, index);
                        ((row, true), faults)
                    } else {
                        ((Row::default(), false), Vec::new())
                    }
                })?;
            if is_whole {
                return Ok(Row { faults, ..row });
            }
            band += 1;
        }
    }

    fn decode(image: &RowImage<'_>, index: u32) -> (Row, Vec<Fault>) {
        let (mut row, mut faults) = (Row::default(), Vec::new());
        for band in 0..image.band {
            let place = Place::BandMark { row: index, band };
            faults.extend(image.mark(band).err().map(|damage| Fault { place, damage }));
        }
        for cell in image.cells() {
            let place = Place::Cell { row: index, slot: cell.slot };
            faults.extend(cell.damage().map(|damage| Fault { place, damage }));
            for sector in cell.sound_sectors() {
                let host = HostId { slot: cell.slot, generation: sector.header.generation };
                row.dead = row.dead.max(sector.header.dead);
                for &(name, entry) in &sector.entries {
                    let entries = row.locks.entry(name.into()).or_default();
                    match entry {
                        Entry::Value(stored) => entries.facts.merge(&stored.facts()),
                        Entry::Claim(claim) => {
                            let clock = sector.header.clock;
                            entries.claims.push(Published { host, clock, claim });
                        }
                    }
                }
            }
        }
        (row, faults)
    }

    /// The slots whose cells are damaged.
    pub(super) fn damaged_slots(&self) -> impl Iterator<Item = Slot> {
        self.faults.iter().filter_map(|fault| match fault.place {
            Place::Cell { slot, .. } => Some(slot),
            _ => None,
        })
    }

    pub(super) fn is_blank(&self) -> bool {
        self.locks.is_empty() && self.faults.is_empty()
    }
}
