//! Any row can be read, and each cell sector that is believed survives being written again.

#![no_main]

use hylock_core::format::RowImage;
use hylock_fuzz::samples::{self, Kind, SLOT, blank, land};
use hylock_fuzz::{Spoil, cut};

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, Spoil)>, bool, Option<u16>)| {
    let (spoils, band, length) = (input.0, u8::from(input.1), input.2);
    let superblock = samples::superblock();
    let (layout, mut disk) = (superblock.layout().row(0), blank(&superblock));
    let start = layout.sector(0, 0);
    disk[layout.sector(SLOT, 0) as usize..][..512].copy_from_slice(&Kind::Cell.sample(&superblock));
    for (sector, spoil) in spoils {
        spoil.apply_at(&mut disk, start + u64::from(sector) * 512 % layout.length());
    }

    let image = RowImage { layout, band, bytes: cut(&disk[start as usize..], length) };
    assert!(image.is_whole() || image.mark(band) != Ok(false));
    let mut copy = disk.clone();
    for cell in image.cells() {
        assert!(cell.damage().is_some() || cell.sectors.iter().all(Result::is_ok));
        for (index, sector) in cell.sectors.iter().enumerate() {
            sector.iter().for_each(|it| land(&mut copy, it.write(&layout, cell.slot, index)));
        }
    }
    let again = RowImage { bytes: cut(&copy[start as usize..], length), ..image };
    assert!(again.cells().eq(image.cells()));
});
