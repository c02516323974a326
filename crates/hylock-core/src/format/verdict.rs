//! What breakers say of a slot's dead host. It has its own sector so that heartbeats keep one
//! writer; a late write here can only repeat something that was true.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::sector::{Kind, counter, split, variant};
use super::{Damage, Layout};
use crate::{Io, Slot};

/// How far the breaking of a host has come.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Stage {
    /// The host is dead, and its claims still stand.
    Breaking,
    /// It has been fenced too, and its claims still stand.
    Fenced,
    /// Its claims are void.
    #[default]
    Clear,
}

/// Why no write of a dead host can still land, so that its slot may be reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Release {
    /// One still can.
    #[default]
    Withheld,
    /// The lockspace's quarantine has passed.
    Quarantined,
    /// A fence has powered its machine off.
    Fenced,
    /// An operator says so.
    Forgotten,
}

/// A verdict on every generation up to one. The default is what `format` writes; later ones sort
/// higher.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Verdict {
    /// The last generation that it covers.
    pub generation: u64,
    /// How far the breaking has come.
    pub stage: Stage,
    /// Whether the slot may be reused.
    pub release: Release,
    /// At least every token that the dead host drew.
    pub ceiling: u64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    generation: U64,
    ceiling: U64,
    stage: u8,
    release: u8,
}

/// In the order of their codes.
const STAGES: [Stage; 3] = [Stage::Breaking, Stage::Clear, Stage::Fenced];

impl Verdict {
    /// The verdict of `slot`, out of the bytes read from an offset.
    pub fn decode(layout: &Layout, slot: Slot, read: (u64, &[u8])) -> Result<Verdict, Damage> {
        use Release::{Fenced, Forgotten, Quarantined, Withheld};
        let (raw, _) =
            split::<Raw>(layout.seal().open(Kind::Verdict, layout.verdict(slot), read)?)?;
        Ok(Verdict {
            generation: counter(raw.generation)?,
            stage: variant(&STAGES, raw.stage)?,
            release: variant(&[Withheld, Quarantined, Fenced, Forgotten], raw.release)?,
            ceiling: counter(raw.ceiling)?,
        })
    }

    /// The write that puts this in `slot`.
    pub fn write(&self, layout: &Layout, slot: Slot) -> Io {
        let raw = Raw {
            generation: self.generation.into(),
            ceiling: self.ceiling.into(),
            stage: STAGES.iter().position(|it| *it == self.stage).expect("all are listed") as u8,
            release: self.release as u8,
        };
        layout.seal().write(Kind::Verdict, layout.verdict(slot), raw.as_bytes())
    }
}
