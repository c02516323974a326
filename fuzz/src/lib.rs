//! What the targets share. Each starts from sound bytes, lets the fuzzer change them, and mends the
//! checksum, which the fuzzer could never get past by itself.
//!
//! From the repository's root: `cargo fuzz run -s none TARGET -- -max_total_time=30`.

#[path = "../../crates/hylock-core/tests/bytes/samples.rs"]
pub mod samples;
#[path = "../../crates/hylock-core/tests/bytes/solo.rs"]
pub mod solo;

use arbitrary::Arbitrary;

/// Changes to one sector.
#[derive(Arbitrary, Debug)]
pub struct Spoil {
    /// Where in the body, and what goes there.
    scribbles: Vec<(u16, Vec<u8>)>,
    /// A bit to flip once the sector is sealed.
    pub tear: Option<u16>,
}

impl Spoil {
    pub fn apply(&self, sector: &mut [u8]) {
        let scribbles: Vec<_> =
            self.scribbles.iter().map(|(at, bytes)| (usize::from(*at), bytes.clone())).collect();
        samples::scribble(sector, &scribbles);
        if let Some(bit) = self.tear.map(usize::from) {
            sector[bit / 8 % sector.len()] ^= 1 << (bit % 8);
        }
    }

    /// Spoils the 512-byte sector at `offset`.
    pub fn apply_at(&self, disk: &mut [u8], offset: u64) {
        self.apply(&mut disk[offset as usize..][..512]);
    }
}

pub fn pick<T: Copy>(all: &[T], index: u8) -> T {
    all[usize::from(index) % all.len()]
}

/// `bytes`, cut short if the fuzzer wishes.
pub fn cut(bytes: &[u8], length: Option<u16>) -> &[u8] {
    &bytes[..length.map_or(bytes.len(), |length| bytes.len().min(length.into()))]
}
