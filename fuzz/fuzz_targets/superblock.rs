//! A superblock that is believed can be used, and is written back as it was read.

#![no_main]

use hylock_core::format::{SUPERBLOCKS_LENGTH, Superblock};
use hylock_fuzz::{cut, samples};

/// For each copy, the bytes to overwrite and whether to mend the checksum. Then a length.
type Input = ([(Vec<(u8, u8)>, bool); 2], Option<u16>);

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (copies, length) = input;
    let mut bytes = samples::superblock().encode();
    for (copy, (changes, reseals)) in bytes.chunks_mut(SUPERBLOCKS_LENGTH / 2).zip(copies) {
        changes.into_iter().for_each(|(at, byte)| copy[usize::from(at)] = byte);
        if reseals {
            let checksum = crc32c::crc32c(&copy[16..512]);
            copy[12..16].copy_from_slice(&checksum.to_le_bytes());
        }
    }
    let Ok(superblock) = Superblock::decode(cut(&bytes, length)) else { return };
    let layout = superblock.layout();
    assert!(layout.length() > SUPERBLOCKS_LENGTH as u64);
    assert!(layout.row(layout.row_of(b"vm")).length() > 0);
    assert!(superblock.timings.death() > superblock.timings.lease);
    assert_eq!(Superblock::decode(&superblock.encode()), Ok(superblock));
});
