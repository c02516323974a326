//! The sector that heads a row beside its resource, and says which lock that is.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::blank::blank_row;
use super::sector::{Kind, counter, split};
use super::{Damage, Layout};
use crate::LockName;

/// A lock that has a row of its own, at any offset of any device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// The lock.
    pub name: LockName,
    /// Its tokens start above this, so that they survive the row being made anew.
    pub token_floor: u64,
}

/// The name follows.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    token_floor: U64,
    name_length: u8,
}

impl Resource {
    /// The bytes to write at `offset`: this sector, then a blank [`Layout::row_beside`].
    pub fn encode(&self, layout: &Layout, offset: u64) -> Vec<u8> {
        let (seal, row, name) = (layout.seal(), layout.row_beside(offset), self.name.as_bytes());
        let raw = Raw { token_floor: self.token_floor.into(), name_length: name.len() as u8 };
        let mut bytes = vec![0; seal.sector_size + row.length() as usize];
        let (head, cells) = bytes.split_at_mut(seal.sector_size);
        seal.fill(head, Kind::Resource, offset, &[raw.as_bytes(), name].concat());
        blank_row(&row, cells);
        bytes
    }

    /// The resource in `bytes`, which were read from `offset`.
    pub fn decode(layout: &Layout, offset: u64, bytes: &[u8]) -> Result<Resource, Damage> {
        let (raw, rest) =
            split::<Raw>(layout.seal().open(Kind::Resource, offset, (offset, bytes))?)?;
        let name = rest.get(..raw.name_length.into()).ok_or(Damage::Malformed)?;
        Ok(Resource { name: name.into(), token_floor: counter(raw.token_floor)? })
    }
}
