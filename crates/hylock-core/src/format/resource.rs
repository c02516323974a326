//! A lock that has a row of its own, beside what it guards.
//!
//! ```text
//! header, 512 bytes | value block, to byte 4096 | row of one-sector cells
//! ```
//!
//! Its writer knows only the name of its lockspace, so the header is sealed with none. Naming it
//! anew rewrites only the header: the lock stays the same lock, and whoever holds it keeps it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::blank::blank_row;
use super::heartbeat::front;
use super::sector::{Kind, Seal, counter, split};
use super::{AreaName, ClaimState, Damage, Entry, RowImage, RowLayout, Shape};
use crate::{HostId, Mode, Slot, Uuid, Value};

/// How many bytes the header and the value block take.
pub const RESOURCE_HEAD_LENGTH: usize = 4096;
const HEADER_LENGTH: usize = 512;

/// What the writer of a resource's area chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceArea {
    /// The name of its lockspace.
    pub space: AreaName,
    /// Its own.
    pub name: AreaName,
    /// Its size.
    pub shape: Shape,
    /// Its version until somebody takes it.
    pub version: u64,
    /// Kept for the front end.
    pub flags: u32,
}

/// The header of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// Drawn when the row is made. Hosts call the lock by it, whatever their paths to it.
    pub id: Uuid,
    /// How often it has been named anew.
    pub edition: u64,
    /// As it was last named.
    pub area: ResourceArea,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    edition: U64,
    version: U64,
    id: [u8; 16],
    sector_size: U32,
    length: U32,
    flags: U32,
    slots: U16,
    space_length: u8,
    name_length: u8,
    space: [u8; 48],
    name: [u8; 48],
}

/// The lock's value: its version, which counts only in the edition that it was set in.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawVersion {
    edition: U64,
    version: U64,
}

/// What a resource's row shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// The current version.
    pub version: u64,
    /// The latest edition that it, or the header, has had.
    pub edition: u64,
    /// Who holds it, as they said up to a beat ago.
    pub holders: Vec<(HostId, Mode)>,
    /// Everyone who may hold it.
    pub claimants: Vec<HostId>,
    /// Cells that could not be read.
    pub damaged: Vec<Slot>,
}

impl Shape {
    /// The row of a resource of this shape at `offset`, as hosts of lockspace `space` use it.
    pub(super) fn row(&self, offset: u64, space: Uuid) -> RowLayout {
        let (seal, start) =
            (Seal::new(space, self.sector_size), offset + RESOURCE_HEAD_LENGTH as u64);
        RowLayout { seal, start, slots: self.slots, cell_sectors: 1, is_beside: true }
    }

    /// Which bytes of a resource's area are its value block. Nothing seals them.
    pub fn block(&self) -> Range<usize> {
        HEADER_LENGTH..self.sector_size.max(HEADER_LENGTH * 2)
    }
}

impl Resource {
    /// The name of its lock.
    pub fn lock_name(&self) -> String {
        self.id.to_string()
    }

    /// Its row, for a reader that takes every claim at its word.
    pub fn row(&self, offset: u64) -> RowLayout {
        self.area.shape.row(offset, Uuid::default())
    }

    /// The header at `offset` and the value block, which is cut or padded to fit.
    pub fn head(&self, offset: u64, block: &[u8]) -> Vec<u8> {
        let ResourceArea { space, name, shape, version, flags } = self.area;
        let raw = Raw {
            edition: self.edition.into(),
            version: version.into(),
            id: self.id.0,
            sector_size: (shape.sector_size as u32).into(),
            length: shape.length.into(),
            flags: flags.into(),
            slots: shape.slots.into(),
            space_length: space.len() as u8,
            name_length: name.len() as u8,
            space: space.padded(),
            name: name.padded(),
        };
        let mut head = vec![0; RESOURCE_HEAD_LENGTH];
        header_seal().fill(&mut head[..HEADER_LENGTH], Kind::Resource, offset, raw.as_bytes());
        head[shape.block()].iter_mut().zip(block).for_each(|(byte, given)| *byte = *given);
        head
    }

    /// Every byte of a new area at `offset`. The shape must be sound.
    pub fn image(&self, offset: u64, block: &[u8]) -> Vec<u8> {
        let mut image = self.head(offset, block);
        image.resize(self.area.shape.length as usize, 0);
        blank_row(&self.row(offset), &mut image[RESOURCE_HEAD_LENGTH..]);
        image
    }

    /// The header in `bytes`, which were read from `offset`.
    pub fn decode(offset: u64, bytes: &[u8]) -> Result<Resource, Damage> {
        let (raw, _) =
            split::<Raw>(header_seal().open(Kind::Resource, offset, (offset, bytes))?)?;
        let (sector_size, length) = (raw.sector_size.get() as usize, raw.length.get());
        let area = ResourceArea {
            space: front(&raw.space, raw.space_length)?,
            name: front(&raw.name, raw.name_length)?,
            shape: Shape { sector_size, length, slots: raw.slots.get() },
            version: raw.version.get(),
            flags: raw.flags.get(),
        };
        let resource = Resource { id: Uuid(raw.id), edition: counter(raw.edition)?, area };
        area.shape.is_sound().then_some(resource).ok_or(Damage::Malformed)
    }

    /// The value that stands for `version`.
    pub fn value(&self, version: u64) -> Value {
        let raw = RawVersion { edition: self.edition.into(), version: version.into() };
        Value::new(raw.as_bytes()).expect("it is short")
    }

    /// The version that `value` stands for. `None` if this header has been outdated.
    pub fn version(&self, value: &Value) -> Option<u64> {
        let (edition, version) = self.latest(value);
        (edition == self.edition).then_some(version)
    }

    /// The edition and the version of `value` or of this header, whichever is the later.
    fn latest(&self, value: &Value) -> (u64, u64) {
        let raw = RawVersion::ref_from_bytes(value).ok();
        let set = raw.and_then(|raw| Some((counter(raw.edition).ok()?, raw.version.get())));
        set.filter(|(edition, _)| *edition >= self.edition)
            .unwrap_or((self.edition, self.area.version))
    }

    /// What `image`, a whole read of its row, shows.
    pub fn survey(&self, image: &RowImage<'_>) -> Survey {
        let name = self.lock_name();
        let (mut survey, mut newest, mut locked) = (Survey::default(), None, Vec::new());
        for cell in image.cells() {
            survey.damaged.extend(cell.damage().map(|_| cell.slot));
            let Some(sector) = cell.sound_sectors().next() else { continue };
            let host = HostId { slot: cell.slot, generation: sector.header.generation };
            for (_, entry) in sector.entries.iter().filter(|(it, _)| *it == name.as_bytes()) {
                match *entry {
                    Entry::Value(stored) if newest.is_none_or(|(it, _)| it < stored.token) => {
                        newest = Some((stored.token, stored.value));
                    }
                    Entry::Claim(claim) if claim.active != Mode::Null && host.generation != 0 => {
                        survey.claimants.push(host);
                        if claim.state == ClaimState::Locked {
                            locked.push((sector.header.clock, host, claim.held));
                        }
                    }
                    _ => {}
                }
            }
        }
        let (set_under, value) = newest.unwrap_or_default();
        (survey.edition, survey.version) = self.latest(&value);
        // A dead host's claim stays as it was, but whoever came after it has a later clock.
        let is_replaced = |clock, held: Mode| {
            clock < set_under || locked.iter().any(|it| it.0 > clock && it.2.conflicts_with(held))
        };
        let current = locked.iter().filter(|(clock, _, held)| !is_replaced(*clock, *held));
        survey.holders = current.map(|&(_, host, held)| (host, held)).collect();
        survey
    }
}

fn header_seal() -> Seal {
    Seal::new(Uuid::default(), HEADER_LENGTH)
}
