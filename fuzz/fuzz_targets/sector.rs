//! A heartbeat, verdict, admission, cell, band mark or resource with any body is malformed, or
//! else survives being written again. A torn one is never believed.

#![no_main]

use hylock_core::format::{
    Admission, Damage, Geometry, Heartbeat, Knock, Layout, Superblock, Verdict,
};
use hylock_fuzz::samples::{self, Kind,  SLOT, written};
use hylock_fuzz::{Spoil, pick};

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Spoil)| {
    let (kind, sector_size, spoil) = (pick(&Kind::ALL, input.0), input.1, input.2);
    let usual = samples::superblock();
    let geometry = Geometry { sector_size: pick(&[512, 4096], sector_size), ..usual.geometry };
    let superblock = Superblock { geometry, ..usual };
    let mut sector = kind.sample(&superblock);
    spoil.apply(&mut sector);
    match kind.decode(&superblock.layout(), &sector) {
        torn if spoil.tear.is_some() => assert_eq!(torn, Err(Damage::Checksum)),
        Err(why) => assert_eq!(why, Damage::Malformed),
        Ok(()) => write_again(kind, &superblock.layout(), &sector),
    }
});

fn write_again(kind: Kind, layout: &Layout, sector: &[u8]) {
    match kind {
        Kind::Heartbeat => round_trip(
            sector,
            |bytes| Heartbeat::decode(layout, SLOT, (layout.heartbeat(SLOT), bytes)),
            |it| written(it.write(layout, SLOT)).1,
        ),
        Kind::Verdict => round_trip(
            sector,
            |bytes| Verdict::decode(layout, SLOT, (layout.verdict(SLOT), bytes)),
            |it| written(it.write(layout, SLOT)).1,
        ),
        Kind::Admission => round_trip(
            sector,
            |it| Admission::decode(layout, SLOT, Knock::Y, (layout.admission(SLOT, Knock::Y), it)),
            |it| written(it.write(layout, SLOT, Knock::Y)).1,
        ),
        // The `row` target writes cells again, and a mark is one bit.
        Kind::Cell | Kind::BandMark => {}
    }
}

fn round_trip<T: PartialEq + std::fmt::Debug>(
    sector: &[u8],
    decode: impl Fn(&[u8]) -> Result<T, Damage>,
    encode: impl Fn(&T) -> Vec<u8>,
) {
    let first = decode(sector).expect("it was believed");
    assert_eq!(decode(&encode(&first)), Ok(first));
}
