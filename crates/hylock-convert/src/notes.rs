//! What a conversion writes in the lockspace's own area, so that another run can finish it.

use std::time::Duration;

use hylock::areas::{ResourceArea, Shape, SpaceArea};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::sanlock::{self, SPACE_MAGIC, field, name};

/// The least that storage writes whole. All that identifies an area lies within it.
pub const HEAD_LENGTH: usize = 512;

/// sanlock's magic with a version that it will never have. Both daemons refuse that.
const CLOSED: [U32; 2] = [U32::new(SPACE_MAGIC), U32::new(0xffff_0000)];

/// Stands in a lockspace's first sector for as long as it is being converted.
#[derive(Clone, Debug)]
pub struct Notice {
    pub area: SpaceArea,
    /// How long a silent host could still have holders, or zero once all are known to be gone.
    pub doubt: Duration,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawNotice {
    closed: [U32; 2],
    name: [u8; 48],
    shape: RawShape,
    io_timeout: U32,
    flags: U32,
    /// Both in milliseconds.
    grace: U64,
    doubt: U64,
}

impl Notice {
    pub fn encode(&self, length: usize) -> Vec<u8> {
        let Notice { area, doubt } = self;
        let [grace, doubt] = [area.grace, *doubt].map(|it| (it.as_millis() as u64).into());
        let raw = RawNotice {
            closed: CLOSED,
            name: field(&area.name),
            shape: area.shape.into(),
            io_timeout: area.io_timeout.into(),
            flags: area.flags.into(),
            grace,
            doubt,
        };
        seal(raw.as_bytes(), length)
    }

    pub fn decode(head: &[u8]) -> Option<Notice> {
        let raw = unseal::<RawNotice>(head).filter(|raw| raw.closed == CLOSED)?;
        let [grace, doubt] = [raw.grace, raw.doubt].map(|it| Duration::from_millis(it.get()));
        let (name, shape) = (name(&raw.name), raw.shape.decode()?);
        let (io_timeout, flags) = (raw.io_timeout.get(), raw.flags.get());
        Some(Notice { area: SpaceArea { name, shape, io_timeout, grace, flags }, doubt })
    }
}

/// All that a resource keeps. The one that is being rewritten is in the *journal*.
#[derive(Clone, Debug)]
pub struct Entry {
    pub offset: u64,
    /// Of its first sector before the rewriting, which changes that last.
    pub old_head: u32,
    pub area: ResourceArea,
    /// Without the zeros at its end.
    pub block: Vec<u8>,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawEntry {
    offset: U64,
    old_head: U32,
    space: [u8; 48],
    name: [u8; 48],
    shape: RawShape,
    version: U64,
    flags: U32,
    block: [u8; 4096],
}

impl Entry {
    /// From the start of the lockspace.
    pub const PLACE: u64 = 4096;
    pub const LENGTH: usize = 8192;

    pub fn new(offset: u64, head: &[u8], area: ResourceArea, block: &[u8]) -> Entry {
        Entry { offset, old_head: crc32c::crc32c(head), area, block: trimmed(block).into() }
    }

    /// Whether this is that resource, with the rewriting not yet complete.
    pub fn is_begun_at(&self, offset: u64, head: &[u8]) -> bool {
        (self.offset, self.old_head) == (offset, crc32c::crc32c(head))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut raw = RawEntry {
            offset: self.offset.into(),
            old_head: self.old_head.into(),
            space: field(&self.area.space),
            name: field(&self.area.name),
            shape: self.area.shape.into(),
            version: self.area.version.into(),
            flags: self.area.flags.into(),
            block: [0; 4096],
        };
        sanlock::put(&mut raw.block, &self.block);
        seal(raw.as_bytes(), Entry::LENGTH)
    }

    /// `None` if none was written whole, in which case no resource is half rewritten.
    pub fn decode(bytes: &[u8]) -> Option<Entry> {
        let raw = unseal::<RawEntry>(bytes)?;
        let area = ResourceArea {
            space: name(&raw.space),
            name: name(&raw.name),
            shape: raw.shape.decode()?,
            version: raw.version.get(),
            flags: raw.flags.get(),
        };
        let (offset, old_head) = (raw.offset.get(), raw.old_head.get());
        Some(Entry { offset, old_head, area, block: trimmed(&raw.block).into() })
    }
}

pub fn trimmed(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawShape {
    sector_size: U32,
    length: U32,
    slots: U16,
}

impl From<Shape> for RawShape {
    fn from(Shape { sector_size, length, slots }: Shape) -> RawShape {
        let sector_size = (sector_size as u32).into();
        RawShape { sector_size, length: length.into(), slots: slots.into() }
    }
}

impl RawShape {
    fn decode(&self) -> Option<Shape> {
        let (sector_size, length) = (self.sector_size.get() as usize, self.length.get());
        let shape = Shape { sector_size, length, slots: self.slots.get() };
        sanlock::allows(shape).then_some(shape)
    }
}

/// `body`, its checksum, and zeros up to `length`.
fn seal(body: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = [body, &crc32c::crc32c(body).to_le_bytes()].concat();
    bytes.resize(length, 0);
    bytes
}

fn unseal<T: FromBytes + IntoBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Option<&T> {
    let (body, rest) = T::ref_from_prefix(bytes).ok()?;
    rest.starts_with(&crc32c::crc32c(body.as_bytes()).to_le_bytes()).then_some(body)
}
