//! The sectors in which joiners race for a slot: see `membership::door` for the rules.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::sector::{Kind, split};
use super::{Damage, Layout};
use crate::{Io, Slot, Uuid};

/// A slot's four admission sectors, in the order in which a joiner writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Knock {
    /// The last joiner to come up to the porch.
    Bell,
    /// The last joiner to step onto it.
    Porch,
    /// The last joiner to come up to the door.
    X,
    /// The door, which is open while this names the heartbeat's owner.
    Y,
}

impl Knock {
    /// All four.
    pub const ALL: [Knock; 4] = [Knock::Bell, Knock::Porch, Knock::X, Knock::Y];
}

/// What an admission sector holds. The default is what `format` writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Admission {
    /// An attempt to join.
    pub owner: Uuid,
    /// The generation that it would take.
    pub generation: u64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    owner: [u8; 16],
    generation: U64,
}

impl Admission {
    /// One admission sector of `slot`, out of the bytes read from an offset.
    pub fn decode(
        layout: &Layout,
        slot: Slot,
        knock: Knock,
        read: (u64, &[u8]),
    ) -> Result<Admission, Damage> {
        let body = layout.seal().open(Kind::Admission, layout.admission(slot, knock), read)?;
        let (raw, _) = split::<Raw>(body)?;
        Ok(Admission { owner: Uuid(raw.owner), generation: raw.generation.get() })
    }

    /// The write that puts this in one admission sector of `slot`.
    pub fn write(&self, layout: &Layout, slot: Slot, knock: Knock) -> Io {
        let raw = Raw { owner: self.owner.0, generation: self.generation.into() };
        layout.seal().write(Kind::Admission, layout.admission(slot, knock), raw.as_bytes())
    }
}
