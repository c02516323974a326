//! Where everything lies, and that it fits.

use std::convert::Infallible;

use hylock_core::format::*;
use hylock_core::{Io, LockName, Slot, Uuid};
use proptest::prelude::*;

use crate::any;
use crate::samples::{self, blank};
use crate::solo::Solo;

fn row_sectors(row: RowLayout, geometry: Geometry, cell_sectors: usize) -> Vec<u64> {
    let cell = |slot| (0..cell_sectors).map(move |index| row.sector(slot, index));
    let marks = (0..row.last_band()).map(|band| row.mark(band));
    (0..geometry.slots).flat_map(cell).chain(marks).collect()
}

fn slot_sectors(layout: &Layout, slot: Slot) -> Vec<u64> {
    let mut sectors = vec![layout.heartbeat(slot)];
    if layout.geometry().arrangement == Arrangement::Table {
        sectors.push(layout.verdict(slot));
        sectors.extend(Knock::ALL.map(|knock| layout.admission(slot, knock)));
    }
    sectors
}

fn covers(read: &Io, sector: u64) -> bool {
    let Io::Read { offset, length } = *read else { panic!("{read} is no read") };
    (offset..offset + length as u64).contains(&sector)
}

proptest! {
    #![proptest_config(any::cases(64))]

    #[test]
    fn no_two_areas_overlap(superblock in any::superblock(SLOTS_MAX as Slot, 1 << 24), row: u32) {
        let (layout, geometry) = (superblock.layout(), superblock.geometry);
        let of_slot = |slot| slot_sectors(&layout, slot);
        let mut sectors = Vec::from_iter((0..geometry.slots).flat_map(of_slot));
        let doors = (0..SLOTS_MAX as Slot).map(|slot| layout.admission(slot, Knock::X));
        sectors.extend(std::collections::BTreeSet::from_iter(doors.filter(|_| layout.is_fixed())));
        // Both ends of the table, and two neighbours anywhere in it.
        let row = row % geometry.rows.max(1);
        let rows = std::collections::BTreeSet::from([0, row, row + 1, geometry.rows]);
        for row in rows.into_iter().filter(|&row| row < layout.row_count()) {
            sectors.extend(row_sectors(layout.row(row), geometry, geometry.cell_sectors));
        }
        sectors.sort_unstable();

        let size = geometry.sector_size as u64;
        prop_assert!(sectors.is_sorted_by(|a, b| a + size <= *b));
        prop_assert!(sectors.iter().all(|sector| sector % size == 0));
        prop_assert_eq!(sectors[0], layout.start() + SUPERBLOCKS_LENGTH as u64);
        prop_assert_eq!(sectors[sectors.len() - 1] + size, layout.start() + layout.length());
    }

    #[test]
    fn reads_cover_what_they_are_for(superblock in any::superblock(SLOTS_MAX as Slot, 4)) {
        let (layout, geometry) = (superblock.layout(), superblock.geometry);
        let (scan, survey, row) = (layout.scan(), layout.survey(), layout.row(0));
        for slot in 0..geometry.slots {
            let sectors = slot_sectors(&layout, slot);
            prop_assert!(sectors.iter().take(2).all(|&sector| covers(&scan, sector)));
            prop_assert!(sectors.iter().all(|&sector| covers(&survey, sector)));
            for band in 0..=row.last_band() {
                let is_read = covers(&row.read_through(band), row.sector(slot, 0));
                prop_assert_eq!(is_read, RowLayout::band_of(slot) <= band);
                prop_assert_eq!(is_read, slot < row.slots_through(band));
            }
        }
        prop_assert!((0..row.last_band()).all(|it| covers(&row.read_through(it), row.mark(it))));
    }

    #[test]
    fn a_new_lockspace_is_sound_in_every_sector(superblock in any::superblock(70, 5)) {
        let (layout, disk) = (superblock.layout(), blank(&superblock));
        let read = (layout.start(), &disk[..]);
        prop_assert_eq!(Superblock::decode(&disk), Ok(superblock));
        prop_assert!(!disk.chunks(512).any(|sector| sector == [0xee; 512]), "one was skipped");
        for slot in 0..superblock.geometry.slots {
            prop_assert_eq!(Heartbeat::decode(&layout, slot, read), Ok(Heartbeat::default()));
            if superblock.geometry.arrangement == Arrangement::Table {
                prop_assert_eq!(Verdict::decode(&layout, slot, read), Ok(Verdict::default()));
                for knock in Knock::ALL {
                    let admission = Admission::decode(&layout, slot, knock, read);
                    prop_assert_eq!(admission, Ok(Admission::default()));
                }
            }
        }
        for row in (0..layout.row_count()).map(|row| layout.row(row)) {
            let bytes = &disk[(row.sector(0, 0) - layout.start()) as usize..];
            let image = RowImage { layout: row, band: row.last_band(), bytes };
            let empty = vec![Ok(CellSector::default()); superblock.geometry.cell_sectors];
            prop_assert!(image.cells().all(|it| it.sectors == empty && it.damage().is_none()));
            prop_assert!((0..row.last_band()).all(|band| image.mark(band) == Ok(false)));
        }
    }

    #[test]
    fn breakers_have_the_last_row_to_themselves((layout, slot) in any::place(), name in ".{1,40}") {
        let last = layout.row_count() - 1;
        prop_assert!(layout.row_of(name.as_bytes()) < last);
        prop_assert_eq!(layout.row_of(LockName::for_breaking(slot).as_bytes()), last);
    }
}

#[test]
fn a_format_that_is_interrupted_never_opens() {
    let old = samples::superblock();
    let new = Superblock { uuid: Uuid([7; 16]), ..old };
    let (mut disk, mut opens) = (blank(&old), Vec::new());
    let Ok(()) = write_blank(&new, |offset, chunk| {
        disk[offset as usize..][..chunk.len()].copy_from_slice(chunk);
        opens.push(Superblock::decode(&disk).ok());
        Ok::<(), Infallible>(())
    });
    assert_eq!(opens.pop(), Some(Some(new)));
    assert!(opens.len() >= 3 && opens.iter().all(Option::is_none));
}

#[test]
fn a_lockspace_sized_for_some_locks_lets_a_host_hold_them_all() {
    let cases = [(512, 1, 255), (512, 40, 8), (512, 5000, 16), (512, 300, 255), (4096, 3000, 64)];
    for (seed, (sector_size, locks, name_length)) in (0..).zip(cases) {
        let geometry = Geometry::table(sector_size, 1).unwrap().sized_for(locks, name_length);
        let (uuid, geometry) = (Uuid([seed; 16]), geometry.unwrap());
        let mut solo = Solo::joined(Superblock { uuid, geometry, ..samples::superblock() });
        for number in 0..locks {
            solo.lock(&format!("{number:0name_length$}"), hylock_core::Mode::Exclusive, false);
            solo.settle();
        }
        assert_eq!(solo.grants().count() as u64, locks, "{geometry:?}");
    }
}

#[test]
fn impossible_shapes_are_refused() {
    assert_eq!(Geometry::table(0, 8), Err(GeometryError::SectorSize(0)));
    assert_eq!(Geometry::table(1024, 8), Err(GeometryError::SectorSize(1024)));
    for hosts in [0, SLOTS_MAX + 1, 65_537] {
        assert_eq!(Geometry::table(512, hosts), Err(GeometryError::Hosts(hosts)));
    }
    let table = Geometry::table(512, 8).unwrap();
    assert_eq!(table.sized_for(0, 8), Err(GeometryError::Locks(0)));
    assert_eq!(table.sized_for(u64::MAX, 8), Err(GeometryError::Locks(u64::MAX)));
    assert_eq!(table.sized_for(1, 256), Err(GeometryError::NameLength(256)));
}
