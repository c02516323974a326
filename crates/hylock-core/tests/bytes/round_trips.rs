//! Whatever is encoded decodes to the same thing.

use hylock_core::format::*;
use hylock_core::{Message, Uuid};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::any;
use crate::samples::{self, SEAL_LENGTH, scribble, written};

/// The room that an entry takes, and that a sector has after its seal and header.
fn length(name: &[u8], entry: &Entry) -> usize {
    match entry {
        Entry::Claim(claim) => 46 + name.len() + claim.holder.label.len(),
        Entry::Value(_) => 83 + name.len(),
    }
}

fn room(layout: &Layout) -> usize {
    layout.geometry().sector_size - SEAL_LENGTH - 40
}

proptest! {
    #![proptest_config(any::cases(256))]

    #[test]
    fn superblocks(superblock in any::superblock(SLOTS_MAX as u16, 1 << 24)) {
        let bytes = superblock.encode();
        prop_assert_eq!(bytes.len(), SUPERBLOCKS_LENGTH);
        prop_assert_eq!(Superblock::decode(&bytes), Ok(superblock));
    }

    #[test]
    fn heartbeats((layout, slot) in any::place(), heartbeat in any::heartbeat()) {
        let (offset, bytes) = written(heartbeat.write(&layout, slot));
        prop_assert_eq!(bytes.len(), layout.geometry().sector_size);
        prop_assert_eq!(Heartbeat::decode(&layout, slot, (offset, &bytes)), Ok(heartbeat));
    }

    /// Only a host can flag rows, so these start as bytes.
    #[test]
    fn wanted_rows(bits in any::<[u8; 32]>(), row in any::<u32>()) {
        const WANTED_AT: usize = 344;
        let layout = samples::superblock().layout();
        let (offset, mut bytes) = written(samples::heartbeat().write(&layout, 0));
        scribble(&mut bytes, &[(WANTED_AT, bits.to_vec())]);

        let heartbeat = Heartbeat::decode(&layout, 0, (offset, &bytes)).unwrap();
        let bit = row as usize % 256;
        prop_assert_eq!(heartbeat.wanted.contains(row), bits[bit / 8] & 1 << (bit % 8) != 0);
        prop_assert_eq!(written(heartbeat.write(&layout, 0)).1, bytes);
    }

    #[test]
    fn verdicts((layout, slot) in any::place(), verdict in any::verdict()) {
        let (offset, bytes) = written(verdict.write(&layout, slot));
        prop_assert_eq!(Verdict::decode(&layout, slot, (offset, &bytes)), Ok(verdict));
    }

    #[test]
    fn admissions(
        (layout, slot) in any::place(),
        knock in select(Knock::ALL.to_vec()),
        (owner, generation) in (any::<[u8; 16]>(), any::counter()),
    ) {
        let admission = Admission { owner: Uuid(owner), generation };
        let (offset, bytes) = written(admission.write(&layout, slot, knock));
        prop_assert_eq!(Admission::decode(&layout, slot, knock, (offset, &bytes)), Ok(admission));
    }

    #[test]
    fn cell_sectors(
        ((layout, slot), entries) in any::place().prop_flat_map(|place| {
            (Just(place), vec((any::name(), any::entry(place.1)), 0..12))
        }),
        header in any::cell_header(),
        (row, index) in any::<(Index, Index)>(),
    ) {
        let mut sector = CellSector { header, entries: Vec::new() };
        let mut spare = room(&layout);
        for (name, entry) in &entries {
            if let Some(left) = spare.checked_sub(length(name, entry)) {
                spare = left;
                sector.entries.push((name, *entry));
            }
        }
        let row = layout.row(row.index(layout.row_count() as usize) as u32);
        let index = index.index(layout.geometry().cell_sectors);
        let (offset, bytes) = written(sector.write(&row, slot, index));

        let bytes = &[vec![0; (offset - row.sector(0, 0)) as usize], bytes].concat();
        let cell = RowImage { layout: row, band: row.last_band(), bytes }.cell(slot);
        prop_assert_eq!(&cell.sectors[index], &Ok(sector));
    }

    #[test]
    fn messages(message in any::message(any::name())) {
        let bytes = postcard::to_stdvec(&message).unwrap();
        prop_assert_eq!(postcard::from_bytes::<Message>(&bytes), Ok(message));
        for cut in 0..bytes.len() {
            prop_assert!(postcard::from_bytes::<Message>(&bytes[..cut]).is_err());
        }
    }
}

/// With no byte to spare there is no end marker, and with one there is.
#[test]
fn a_cell_sector_can_be_filled_to_its_last_byte() {
    let superblock = samples::superblock();
    let (layout, claim) = (superblock.layout(), Entry::Claim(Claim::default()));
    for spare in [0, 1] {
        let first = [b'a'; 200];
        let second =
            vec![b'b'; room(&layout) - length(&first, &claim) - length(b"", &claim) - spare];
        let entries = vec![(&first[..], claim), (&second[..], claim)];
        let sector = CellSector { entries, ..CellSector::default() };
        let bytes = &written(sector.write(&layout.row(0), 0, 0)).1;
        assert_eq!(
            RowImage { layout: layout.row(0), band: 0, bytes }.cell(0).sectors[0],
            Ok(sector)
        );
    }
}
