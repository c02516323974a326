//! A sector is believed only whole, in its own place and in its own lockspace.

use hylock_core::Uuid;
use hylock_core::format::*;

use crate::any::COUNTER_MAX;
use crate::samples::{self, Kind, blank, land, scribble};

fn both_sector_sizes() -> [Superblock; 2] {
    let small = samples::superblock();
    [small, Superblock { geometry: Geometry { sector_size: 4096, ..small.geometry }, ..small }]
}

fn flipped(bytes: &[u8], bit: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[bit / 8] ^= 1 << (bit % 8);
    bytes
}

#[test]
fn any_flipped_bit_is_detected() {
    for superblock in both_sector_sizes() {
        for kind in Kind::ALL {
            let (layout, sector) = (superblock.layout(), kind.sample(&superblock));
            assert_eq!(kind.decode(&layout, &sector), Ok(()));
            for bit in 0..sector.len() * 8 {
                let decoded = kind.decode(&layout, &flipped(&sector, bit));
                assert_eq!(decoded, Err(Damage::Checksum), "bit {bit} of {kind:?}");
            }
        }
    }
}

#[test]
fn zeros_and_short_reads_are_damage() {
    let superblock = samples::superblock();
    for kind in Kind::ALL {
        let sector = kind.sample(&superblock);
        for bytes in [&[0; 512][..], &[0xff; 512], &sector[..511], &sector[..10], &[]] {
            assert_eq!(kind.decode(&superblock.layout(), bytes), Err(Damage::Checksum), "{kind:?}");
        }
    }
}

#[test]
fn a_sector_of_another_lockspace_is_foreign() {
    for ours in both_sector_sizes() {
        let theirs = Superblock { uuid: Uuid([7; 16]), ..ours };
        for kind in Kind::ALL {
            assert_eq!(kind.decode(&ours.layout(), &kind.sample(&theirs)), Err(Damage::Foreign));
        }
    }
}

#[test]
fn no_other_sector_of_the_lockspace_can_stand_in_for_one() {
    for superblock in both_sector_sizes() {
        let (disk, size) = (blank(&superblock), superblock.geometry.sector_size);
        for kind in Kind::ALL {
            let decoded = disk.chunks(size).map(|it| kind.decode(&superblock.layout(), it));
            let sealed: Vec<_> = decoded.filter(|it| *it != Err(Damage::Checksum)).collect();
            let (believed, others): (Vec<_>, Vec<_>) = sealed.into_iter().partition(Result::is_ok);
            assert_eq!(believed.len(), 1, "{kind:?}");
            assert!(others.len() > 100 && others.iter().all(|it| *it == Err(Damage::Misplaced)));
        }
    }
}

#[test]
fn a_sector_of_another_kind_is_misplaced_even_at_the_right_address() {
    let superblock = samples::superblock();
    for (kind, other) in Kind::ALL.into_iter().zip(Kind::ALL.into_iter().cycle().skip(1)) {
        let mut sector = kind.sample(&superblock);
        sector[4..8].copy_from_slice(&other.sample(&superblock)[4..8]);
        scribble(&mut sector, &[]);
        assert_eq!(kind.decode(&superblock.layout(), &sector), Err(Damage::Misplaced));
    }
}

#[test]
fn impossible_counters_and_codes_are_malformed() {
    let superblock = samples::superblock();
    let huge = || COUNTER_MAX.to_le_bytes().to_vec();
    for (kind, field, at, bytes) in [
        (Kind::Heartbeat, "generation", 16, huge()),
        (Kind::Heartbeat, "ceiling", 32, huge()),
        (Kind::Heartbeat, "state", 76, vec![3]),
        (Kind::Heartbeat, "name length", 78, vec![65]),
        (Kind::Verdict, "ceiling", 8, huge()),
        (Kind::Verdict, "stage", 16, vec![3]),
        (Kind::Cell, "clock", 8, huge()),
        (Kind::Cell, "entry kind", 40, vec![3]),
        (Kind::Cell, "name length", 41, vec![0]),
        (Kind::Cell, "active mode", 44, vec![6]),
        (Kind::BandMark, "mark", 0, vec![2]),
    ] {
        let mut sector = kind.sample(&superblock);
        scribble(&mut sector, &[(at, bytes)]);
        let decoded = kind.decode(&superblock.layout(), &sector);
        assert_eq!(decoded, Err(Damage::Malformed), "{field} of {kind:?}");
    }
}

#[test]
fn sound_sectors_from_different_moments_are_not_a_cell() {
    let superblock = samples::superblock();
    let (row, mut disk) = (superblock.layout().row(0), blank(&superblock));
    let mut damage_after = |index, version, follows| {
        let header = CellHeader { version, follows, ..CellHeader::default() };
        land(&mut disk, CellSector { header, entries: Vec::new() }.write(&row, 0, index));
        RowImage { layout: row, band: 0, bytes: &disk[row.sector(0, 0) as usize..] }
            .cell(0)
            .damage()
    };
    assert_eq!(damage_after(0, 1, 0), None);
    assert_eq!(damage_after(1, 3, 2), Some(Damage::Mixed), "version 2 was missed");
    assert_eq!(damage_after(0, 2, 0), None);
}

#[test]
fn a_flipped_bit_in_the_only_superblock_is_detected() {
    let copy = &samples::superblock().encode()[..512];
    assert!(Superblock::decode(copy).is_ok());
    for bit in 0..512 * 8 {
        assert!(Superblock::decode(&flipped(copy, bit)).is_err(), "bit {bit}");
    }
}

#[test]
fn either_superblock_serves_when_the_other_is_lost() {
    for lost in [0, 4096] {
        let mut bytes = samples::superblock().encode();
        bytes[lost..][..512].fill(0);
        assert_eq!(Superblock::decode(&bytes), Ok(samples::superblock()));
    }
}

#[test]
fn a_superblock_says_whether_it_is_foreign_damaged_or_newer() {
    let with_both_copies = |at: usize, byte| {
        let mut copy = samples::superblock().encode()[..4096].to_vec();
        copy[at] = byte;
        Superblock::decode(&copy.repeat(2))
    };
    assert_eq!(with_both_copies(0, b'H'), Err(SuperblockError::Foreign));
    assert_eq!(with_both_copies(20, 0xff), Err(SuperblockError::Damaged));
    assert_eq!(with_both_copies(8, 200), Err(SuperblockError::Newer(200)));
}

#[test]
fn a_flipped_bit_in_one_superblock_leaves_the_other() {
    let superblock = samples::superblock();
    let bytes = superblock.encode();
    for bit in (0..512 * 8).chain(4096 * 8..4608 * 8) {
        assert_eq!(Superblock::decode(&flipped(&bytes, bit)), Ok(superblock), "bit {bit}");
    }
}
