//! The bytes on disk.
//!
//! Every sector says what it is, which lockspace it belongs to and where, under a checksum.
//! `format` writes them all, so zeros or foreign bytes are damage and never mean "free".
//! Decoders return an error for any input that they cannot use; none panics.

mod admission;
mod area;
mod blank;
mod cell;
mod entry;
mod fencing;
mod heartbeat;
mod layout;
mod resource;
mod sector;
mod superblock;
mod verdict;

pub use admission::{Admission, Knock};
pub use area::{AreaName, Shape, SpaceArea};
pub use blank::write_blank;
pub use cell::{Cell, CellHeader, CellSector, RowImage, encode_band_mark};
pub use entry::{Claim, ClaimState, Entry, StoredValue, Want};
pub use fencing::Fencing;
pub use heartbeat::{
    ACCUSATIONS_MAX, ADDRESSES_MAX, Accusation, Contact, Enforcement, HOST_NAME_MAX, Heartbeat,
    Journal, Notice, Profile, SlotState, WITNESSES_MAX, WantedRows,
};
pub use layout::{Arrangement, Geometry, GeometryError, Layout, RowLayout, SLOTS_MAX};
pub use resource::{RESOURCE_HEAD_LENGTH, Resource, ResourceArea, Survey};
pub use sector::{Damage, sealing_uuid};
pub use superblock::{FORMAT_VERSION, Primitive, SUPERBLOCKS_LENGTH, Superblock, SuperblockError};
pub use verdict::{Release, Stage, Verdict};

pub(crate) use cell::sector_room;
