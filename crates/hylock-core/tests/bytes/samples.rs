//! One sector of every kind, and ways to spoil them.

use std::convert::Infallible;

use hylock_core::format::*;
use hylock_core::{Bytes, Channel, Holder, HostId, Io, Mode, Pace, Slot, Ticket, Timings, Uuid};

/// The checksum, kind, lockspace and address at the front of every sector but the superblock's.
pub const SEAL_LENGTH: usize = 24;

pub fn superblock() -> Superblock {
    Superblock {
        uuid: Uuid(std::array::from_fn(|index| index as u8)),
        start: 0,
        geometry: Geometry { rows: 1, cell_sectors: 2, ..Geometry::table(512, 10).unwrap() },
        timings: Timings::default(),
        primitive: Primitive::Stake,
    }
}

/// Every byte of a new lockspace, from its start.
pub fn blank(superblock: &Superblock) -> Vec<u8> {
    let mut disk = vec![0xee; superblock.layout().length() as usize];
    let Ok(()) = write_blank(superblock, |offset, chunk| {
        disk[(offset - superblock.start) as usize..][..chunk.len()].copy_from_slice(chunk);
        Ok::<(), Infallible>(())
    });
    disk
}

/// Where a write goes, and its bytes.
pub fn written(io: Io) -> (u64, Vec<u8>) {
    let Io::Write { offset, bytes } = io else { panic!("{io} is no write") };
    (offset, bytes)
}

pub fn land(disk: &mut [u8], io: Io) {
    let (offset, bytes) = written(io);
    disk[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
}

/// Changes a sector's body, and gives it the checksum that makes it sound again.
pub fn scribble(sector: &mut [u8], scribbles: &[(usize, Vec<u8>)]) {
    let body = &mut sector[SEAL_LENGTH..];
    for (at, bytes) in scribbles {
        let at = at % body.len();
        body[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
    }
    let checksum = crc32c::crc32c(&sector[4..]);
    sector[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The sealed sectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Heartbeat,
    Verdict,
    Admission,
    Cell,
    BandMark,
}

/// Where the samples belong.
pub const SLOT: Slot = 3;

impl Kind {
    pub const ALL: [Kind; 5] =
        [Kind::Heartbeat, Kind::Verdict, Kind::Admission, Kind::Cell, Kind::BandMark];

    /// A sector of this kind, with something different in every field.
    pub fn sample(self, superblock: &Superblock) -> Vec<u8> {
        let (layout, size) = (superblock.layout(), superblock.geometry.sector_size);
        let write = match self {
            Kind::Heartbeat => heartbeat().write(&layout, SLOT),
            Kind::Verdict => Verdict {
                generation: 5,
                stage: Stage::Clear,
                release: Release::Forgotten,
                ceiling: 6,
            }
            .write(&layout, SLOT),
            Kind::Admission => {
                Admission { owner: Uuid([0xaa; 16]), generation: 5 }.write(&layout, SLOT, Knock::Y)
            }
            Kind::Cell => cell_sector().write(&layout.row(0), SLOT, 0),
            Kind::BandMark => {
                let at = layout.row(0).mark(0) - layout.start();
                return blank(superblock)[at as usize..][..size].to_vec();
            }
        };
        written(write).1
    }

    /// Decodes `sector` as if it had been read from where the sample belongs.
    pub fn decode(self, layout: &Layout, sector: &[u8]) -> Result<(), Damage> {
        let row = layout.row(0);
        let row_with_it_at =
            |offset: u64| [&vec![0; (offset - row.sector(0, 0)) as usize], sector].concat();
        match self {
            Kind::Heartbeat => {
                Heartbeat::decode(layout, SLOT, (layout.heartbeat(SLOT), sector)).map(drop)
            }
            Kind::Verdict => {
                Verdict::decode(layout, SLOT, (layout.verdict(SLOT), sector)).map(drop)
            }
            Kind::Admission => {
                let read = (layout.admission(SLOT, Knock::Y), sector);
                Admission::decode(layout, SLOT, Knock::Y, read).map(drop)
            }
            Kind::Cell => {
                let bytes = &row_with_it_at(row.sector(SLOT, 0));
                RowImage { layout: row, band: 0, bytes }.cell(SLOT).sectors.remove(0).map(drop)
            }
            Kind::BandMark => {
                let bytes = &row_with_it_at(row.mark(0));
                RowImage { layout: row, band: 0, bytes }.mark(0).map(drop)
            }
        }
    }
}

pub fn heartbeat() -> Heartbeat {
    let addresses = vec!["192.0.2.1:7000".parse().unwrap(), "[2001:db8::1]:7001".parse().unwrap()];
    Heartbeat {
        owner: Uuid([0xaa; 16]),
        generation: 1,
        state: SlotState::InUse,
        pulse: 2,
        ceiling: 3,
        dead_ceiling: 4,
        pace: Pace { is_overloaded: true, is_slow: false, channel: Channel::Network },
        switches: 14,
        switched_at: 15,
        traffic: Default::default(),
        wants_repair: true,
        witnesses: vec![HostId { slot: 5, generation: 6 }],
        accusations: vec![Accusation { host: HostId { slot: 7, generation: 8 }, pulse: 9 }],
        written_at: 10,
        profile: Profile {
            name: Bytes::truncating("ada"),
            pid: 11,
            machine: 12,
            contact: Contact { addresses, key: [0xbb; 32], network: 13 },
            journal: Bytes::truncating("journal"),
            application: Bytes::truncating("app"),
            fencing: Fencing { boot: [0xcc; 6], disks: 14, by_command: true },
            ..Profile::default()
        },
        ..Heartbeat::default()
    }
}

pub fn cell_sector() -> CellSector<'static> {
    let ticket = Ticket { rank: hylock_core::Rank::Conversion, time: 6, slot: SLOT };
    let claim = Claim {
        active: Mode::Shared,
        want: Some(Want { mode: Mode::Exclusive, ticket, by_disk: true, is_try: false }),
        refuses: Some((7, 8)),
        dead: 9,
        time: 6,
        state: ClaimState::Locked,
        held: Mode::ConcurrentRead,
        since: 10,
        holder: Holder { pid: 11, label: Bytes::truncating("job") },
    };
    let value = StoredValue { value: Bytes::truncating("value"), token: 12, clean: 13 };
    CellSector {
        header: CellHeader { generation: 1, clock: 2, version: 3, follows: 4, dead: 5 },
        entries: vec![(b"vm", Entry::Claim(claim)), (b"vm", Entry::Value(value))],
    }
}
