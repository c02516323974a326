//! A lockspace with fixed slots, in the area that a client of sanlock has reserved for it.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::heartbeat::front;
use super::sector::{Kind, Seal, split};
use super::superblock::COPY_STRIDE;
use super::{Arrangement, Damage, Geometry, Layout, Primitive, Superblock, write_blank};
use crate::{Bytes, Slot, Timings, Uuid};

/// The name that sanlock's clients give a lockspace or a resource.
pub type AreaName = Bytes<48>;

/// The size of an area, and how it is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// 512 or 4096.
    pub sector_size: usize,
    /// In bytes.
    pub length: u32,
    /// How many hosts it has room for.
    pub slots: Slot,
}

impl Shape {
    const LENGTH_MAX: u32 = 64 << 20;

    /// Whether a lockspace and a resource both fit.
    pub fn is_sound(&self) -> bool {
        let fits = || {
            let layout = Layout::new(self.geometry(), Uuid::default(), 0);
            let needed = layout.length().max(self.row(0, Uuid::default()).end());
            needed <= self.length.into() && (self.length as usize).is_multiple_of(self.sector_size)
        };
        self.geometry().check().is_ok() && self.length <= Shape::LENGTH_MAX && fits()
    }

    pub(super) fn geometry(&self) -> Geometry {
        let Shape { sector_size, slots, .. } = *self;
        Geometry { arrangement: Arrangement::Fixed, sector_size, slots, rows: 0, cell_sectors: 1 }
    }
}

/// What the writer of a lockspace's area chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceArea {
    /// The name by which resources refer to it.
    pub name: AreaName,
    /// Its size.
    pub shape: Shape,
    /// In seconds. It sets the beat, and the lease of a host that publishes none.
    pub io_timeout: u32,
    /// How long holders have to end after their host's lease does.
    pub grace: Duration,
    /// Kept for the front end.
    pub flags: u32,
}

/// The label follows each copy of the superblock, which has the rest.
const LABEL_AT: usize = 512;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawLabel {
    length: U32,
    io_timeout: U32,
    flags: U32,
    name_length: u8,
    name: [u8; 48],
}

impl SpaceArea {
    /// How long sanlock lets holders run after the last renewal, with this I/O timeout.
    pub fn lease_for(io_timeout: u32) -> Duration {
        Duration::from_secs(8 * u64::from(io_timeout))
    }

    /// Its periods. Claims are kept only briefly, since a client may remove what it has released.
    pub fn timings(&self) -> Timings {
        let lease = SpaceArea::lease_for(self.io_timeout);
        Timings {
            beat: (lease / 40).min(Duration::from_secs(2)),
            lease,
            grace: self.grace,
            ride_through: lease,
            keep: Duration::from_secs(1),
            quarantine: None,
        }
    }

    /// Every byte of a new area at `start`. The shape must be sound.
    pub fn image(&self, uuid: Uuid, start: u64) -> Vec<u8> {
        let (geometry, timings) = (self.shape.geometry(), self.timings());
        let superblock = Superblock { uuid, start, geometry, timings, primitive: Primitive::Stake };
        let mut image = vec![0; self.shape.length as usize];
        let Ok(()) = write_blank(&superblock, |offset, bytes| {
            image[(offset - start) as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok::<(), Infallible>(())
        });
        let label = RawLabel {
            length: self.shape.length.into(),
            io_timeout: self.io_timeout.into(),
            flags: self.flags.into(),
            name_length: self.name.len() as u8,
            name: self.name.padded(),
        };
        for at in [LABEL_AT, COPY_STRIDE + LABEL_AT] {
            let (sector, offset) = (&mut image[at..][..512], start + at as u64);
            Seal::new(uuid, 512).fill(sector, Kind::Label, offset, label.as_bytes());
        }
        image
    }

    /// The area whose first bytes, which `superblock` was found in, are these.
    pub fn decode(superblock: &Superblock, bytes: &[u8]) -> Result<SpaceArea, Damage> {
        let Superblock { uuid, start, geometry, timings, .. } = *superblock;
        let open =
            |at: usize| Seal::new(uuid, 512).open(Kind::Label, start + at as u64, (start, bytes));
        let (raw, _) = split::<RawLabel>(open(LABEL_AT).or(open(COPY_STRIDE + LABEL_AT))?)?;
        let Geometry { sector_size, slots, .. } = geometry;
        let area = SpaceArea {
            name: front(&raw.name, raw.name_length)?,
            shape: Shape { sector_size, length: raw.length.get(), slots },
            io_timeout: raw.io_timeout.get(),
            grace: timings.grace,
            flags: raw.flags.get(),
        };
        area.shape.is_sound().then_some(area).ok_or(Damage::Malformed)
    }
}
