//! As much of sanlock's disk format as a stopped lockspace needs.
//!
//! ```text
//! lockspace:  a record per host, one to a sector
//! resource:   its record | a request | a sector per host, which means nothing once it has left
//! ```
//!
//! A resource's value block is its sector 2002, even if the area is shorter than that.

use std::time::Duration;

use hylock::areas::{Name, ResourceArea, Shape, SpaceArea};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const SPACE_MAGIC: u32 = 0x1221_2010;
pub const RESOURCE_MAGIC: u32 = 0x0615_2010;
const CLEARED_MAGIC: u32 = 0x1128_2016;
/// sanlock compares only the upper half of a version.
const SPACE_VERSION: u32 = 0x0003_0004;
const RESOURCE_VERSION: u32 = 0x0006_0004;
/// The magic and the version of a request that asks for nothing.
const NO_REQUEST: [U32; 2] = [U32::new(0x0829_2011), U32::new(0x0001_0001)];

const BLOCK_SECTOR: usize = 2002;
const MIB: u32 = 1 << 20;
/// Bits 4 to 7 of the flags give the length in mebibytes. Bit 0 matters only while a lease is held.
const KNOWN_FLAGS: u32 = 0xf1;

/// How long after its lease a host's watchdog has fired.
pub const GRACE: Duration = Duration::from_secs(60);

/// In a [`ResourceArea`]'s flags: it was deleted, and reads as blank.
pub const CLEARED: u32 = 1;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Record {
    magic: U32,
    format_version: U32,
    flags: U32,
    sector_size: U32,
    hosts: U64,
    hosts_max: U64,
    /// A host id and its generation.
    owner: [U64; 2],
    version: U64,
    space: [u8; 48],
    name: [u8; 48],
    /// 0 once the owner has let go.
    timestamp: U64,
    spare: [u8; 8],
    checksum: U32,
    padding: [u8; 2],
    io_timeout: U16,
}

impl Record {
    /// The record at the start of a sector, or what is wrong with it.
    pub fn decode(sector: &[u8]) -> Result<&Record, &'static str> {
        let (record, _) = Record::ref_from_prefix(sector).or(Err("it is cut short"))?;
        let expected = if record.magic == SPACE_MAGIC { SPACE_VERSION } else { RESOURCE_VERSION };
        if record.checksum != record.checksum() {
            Err("its first sector is damaged")
        } else if record.format_version.get() >> 16 != expected >> 16
            || record.flags.get() & !KNOWN_FLAGS != 0
        {
            Err("it uses a feature that sanlock 3 does not have")
        } else {
            Ok(record)
        }
    }

    /// CRC-32C of all before it, from a register of -2 and with no last inversion.
    fn checksum(&self) -> u32 {
        !crc32c::crc32c_append(1, &self.as_bytes()[..std::mem::offset_of!(Record, checksum)])
    }

    /// Whether the host whose record this is has not left.
    pub fn is_owned(&self) -> bool {
        self.timestamp != 0
    }

    /// Old releases wrote none, and used the default.
    pub fn io_timeout(&self) -> u32 {
        if self.io_timeout == 0 { 10 } else { self.io_timeout.get().into() }
    }

    pub fn space(&self) -> Result<SpaceArea, &'static str> {
        let (name, shape) = (name(&self.space), self.shape()?);
        Ok(SpaceArea { name, shape, io_timeout: self.io_timeout(), grace: GRACE, flags: 0 })
    }

    pub fn resource(&self) -> Result<ResourceArea, &'static str> {
        let shape = self.shape()?;
        let slots = self.hosts.get().clamp(1, shape.slots.into()) as u16;
        Ok(ResourceArea {
            space: name(&self.space),
            name: name(&self.name),
            shape: Shape { slots, ..shape },
            version: self.version.get(),
            flags: 0,
        })
    }

    fn shape(&self) -> Result<Shape, &'static str> {
        let sector_size = self.sector_size.get() as usize;
        let length = match self.flags.get() >> 4 {
            // Old releases set no flag.
            0 => 2048 * self.sector_size.get().min(4096),
            mebibytes => mebibytes * MIB,
        };
        let shape = Shape { sector_size, length, slots: hosts_max(sector_size, length) };
        allows(shape).then_some(shape).ok_or("its sizes are impossible")
    }

    fn new(magic: u32, format_version: u32, shape: Shape, space: &Name) -> Record {
        Record {
            magic: magic.into(),
            format_version: format_version.into(),
            flags: ((shape.length / MIB) << 4).into(),
            sector_size: (shape.sector_size as u32).into(),
            space: field(space),
            ..Record::new_zeroed()
        }
    }

    fn sealed(self) -> Record {
        Record { checksum: self.checksum().into(), ..self }
    }
}

/// Whether sanlock has areas of this shape.
pub fn allows(Shape { sector_size, length, slots }: Shape) -> bool {
    length.is_multiple_of(MIB)
        && matches!((sector_size, length / MIB), (512, 1) | (4096, 1 | 2 | 4 | 8))
        && (1..=hosts_max(sector_size, length)).contains(&slots)
}

fn hosts_max(sector_size: usize, length: u32) -> u16 {
    (length as usize / sector_size.max(1) / 256 * 250) as u16
}

/// A name that fills its field has no NUL.
pub fn name(field: &[u8; 48]) -> Name {
    Name::new(field.split(|&byte| byte == 0).next().unwrap_or(field)).expect("a field's length")
}

pub fn field(name: &Name) -> [u8; 48] {
    std::array::from_fn(|at| name.get(at).copied().unwrap_or(0))
}

/// A whole lockspace that no host has joined.
pub fn space_image(area: &SpaceArea) -> Vec<u8> {
    let Shape { sector_size, length, .. } = area.shape;
    let record = Record {
        hosts_max: 1.into(),
        io_timeout: u16::try_from(area.io_timeout).unwrap_or(u16::MAX).into(),
        ..Record::new(SPACE_MAGIC, SPACE_VERSION, area.shape, &area.name)
    };
    let (record, mut image) = (record.sealed(), vec![0; length as usize]);
    for sector in image.chunks_mut(sector_size).take(hosts_max(sector_size, length).into()) {
        put(sector, record.as_bytes());
    }
    image
}

/// A whole resource that nobody holds, with `block` if that lies within it.
pub fn resource_image(area: &ResourceArea, block: &[u8]) -> Vec<u8> {
    let Shape { sector_size, length, slots } = area.shape;
    let magic = if area.flags & CLEARED == 0 { RESOURCE_MAGIC } else { CLEARED_MAGIC };
    let record = Record {
        hosts: u64::from(slots).into(),
        hosts_max: u64::from(hosts_max(sector_size, length)).into(),
        version: area.version.into(),
        name: field(&area.name),
        ..Record::new(magic, RESOURCE_VERSION, area.shape, &area.space)
    };
    let mut image = vec![0; length as usize];
    put(&mut image, record.sealed().as_bytes());
    put(&mut image[sector_size..], NO_REQUEST.as_bytes());
    if block_place(area.shape) < length.into() {
        put(&mut image[block_place(area.shape) as usize..], block);
    }
    image
}

/// How far from a resource's start its value block is.
pub fn block_place(shape: Shape) -> u64 {
    (BLOCK_SECTOR * shape.sector_size) as u64
}

pub fn put(place: &mut [u8], bytes: &[u8]) {
    place[..bytes.len()].copy_from_slice(bytes);
}
