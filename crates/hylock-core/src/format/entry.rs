//! What a cell's sectors hold: claims and values, packed one after another.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Damage;
use super::heartbeat::front;
use super::sector::{counter, split, variant};
use crate::{Facts, Holder, Mode, Rank, Slot, Ticket, VALUE_MAX, Value};

/// For display: what a host was doing with a lock, up to a beat ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ClaimState {
    /// It has no claim. The entry is there for its dead mark.
    #[default]
    Free,
    /// It waits.
    Requested,
    /// It holds the lock.
    Locked,
    /// It does not, but could again without asking.
    Managed,
    /// It would have to ask.
    HandedOn,
}

/// What a host waits for. It blocks nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Want {
    /// The mode.
    pub mode: Mode,
    /// Its place in the queue.
    pub ticket: Ticket,
    /// Whether this is the request itself, for lack of a link. Otherwise it is only for display.
    pub by_disk: bool,
    /// Whether the host would like a refusal if it has to wait.
    pub is_try: bool,
}

/// One host's claim on one lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    /// The mode that blocks others.
    pub active: Mode,
    /// What it waits for.
    pub want: Option<Want>,
    /// The Lamport time and slot of a try, made through the disk, that it refuses.
    pub refuses: Option<(u64, Slot)>,
    /// The dead mark: above the token of a writer that died in this slot, or 0.
    pub dead: u64,
    /// Its Lamport time, so that newcomers queue behind those who wait. `want` has its own.
    pub time: u64,
    /// For display.
    pub state: ClaimState,
    /// For display: the mode that it holds, or held last.
    pub held: Mode,
    /// For display: when it last took, released or began to wait for the lock, in milliseconds
    /// since 1970 by its own clock.
    pub since: u64,
    /// For display: its first holder, or else its first waiter, or else its last holder.
    pub holder: Holder,
}

/// One host's copy of a lock's value. The copy with the highest token is current.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredValue {
    /// The bytes.
    pub value: Value,
    /// The token under which they were written.
    pub token: u64,
    /// The highest clean mark that the writer knew.
    pub clean: u64,
}

impl StoredValue {
    /// The room that a value takes. It is always that of the longest, so that it never moves.
    pub(crate) fn length(name_length: usize) -> usize {
        2 + name_length + size_of::<RawValue>()
    }

    /// What this copy tells.
    pub fn facts(&self) -> Facts {
        Facts { value: self.value, value_token: self.token, dead: 0, clean: self.clean }
    }
}

impl Claim {
    pub(crate) fn length(name_length: usize, label_length: usize) -> usize {
        2 + name_length + size_of::<RawClaim>() + label_length
    }
}

/// What a cell says of one lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A claim, a dead mark or both.
    Claim(Claim),
    /// A copy of the value.
    Value(StoredValue),
}

// An entry is its kind, the length of the lock's name, the name, and one of the structs below.
const END: u8 = 0;
const CLAIM: u8 = 1;
const VALUE: u8 = 2;

const WANTS: u8 = 1;
const CONVERTS: u8 = 2;
const BY_DISK: u8 = 4;
const IS_TRY: u8 = 8;
const EVICTS: u8 = 16;

/// The label follows.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawClaim {
    active: u8,
    wanted: u8,
    held: u8,
    state: u8,
    flags: u8,
    label_length: u8,
    refused_slot: U16,
    /// 0 for no refusal.
    refused_time: U64,
    /// The want's, if there is one.
    time: U64,
    dead: U64,
    since: U64,
    pid: U32,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawValue {
    token: U64,
    clean: U64,
    length: u8,
    bytes: [u8; VALUE_MAX],
}

impl Entry {
    pub(super) fn encode(&self, name: &[u8], out: &mut Vec<u8>) {
        let kind = if matches!(self, Entry::Claim(_)) { CLAIM } else { VALUE };
        out.extend([kind, name.len() as u8]);
        out.extend(name);
        match self {
            Entry::Claim(claim) => {
                let flags = |want: Want| {
                    WANTS
                        | (u8::from(want.ticket.rank == Rank::Conversion) * CONVERTS)
                        | (u8::from(want.ticket.rank == Rank::Eviction) * EVICTS)
                        | (u8::from(want.by_disk) * BY_DISK)
                        | (u8::from(want.is_try) * IS_TRY)
                };
                let (refused_time, refused_slot) = claim.refuses.unwrap_or_default();
                let raw = RawClaim {
                    active: claim.active as u8,
                    wanted: claim.want.map_or(0, |want| want.mode as u8),
                    held: claim.held as u8,
                    state: claim.state as u8,
                    flags: claim.want.map_or(0, flags),
                    label_length: claim.holder.label.len() as u8,
                    refused_slot: refused_slot.into(),
                    refused_time: refused_time.into(),
                    time: claim.want.map_or(claim.time, |want| want.ticket.time).into(),
                    dead: claim.dead.into(),
                    since: claim.since.into(),
                    pid: claim.holder.pid.into(),
                };
                out.extend(raw.as_bytes());
                out.extend(&*claim.holder.label);
            }
            Entry::Value(stored) => {
                let raw = RawValue {
                    token: stored.token.into(),
                    clean: stored.clean.into(),
                    length: stored.value.len() as u8,
                    bytes: stored.value.padded(),
                };
                out.extend(raw.as_bytes());
            }
        }
    }

    /// Takes the next name and entry off the front of `bytes`, which come from the cell of `slot`.
    pub(super) fn decode<'a>(
        bytes: &mut &'a [u8],
        slot: Slot,
    ) -> Result<Option<(&'a [u8], Entry)>, Damage> {
        let (kind, name_length, rest) = match **bytes {
            [] | [END, ..] => return Ok(None),
            [kind, name_length @ 1..=u8::MAX, ref rest @ ..] => (kind, name_length, rest),
            _ => return Err(Damage::Malformed),
        };
        let (name, rest) = rest.split_at_checked(name_length.into()).ok_or(Damage::Malformed)?;
        let entry = match kind {
            CLAIM => {
                let (raw, rest) = split::<RawClaim>(rest)?;
                let claim = raw.claim(slot, rest)?;
                *bytes = &rest[claim.holder.label.len()..];
                Entry::Claim(claim)
            }
            VALUE => {
                let (raw, rest) = split::<RawValue>(rest)?;
                *bytes = rest;
                Entry::Value(StoredValue {
                    value: front(&raw.bytes, raw.length)?,
                    token: counter(raw.token)?,
                    clean: counter(raw.clean)?,
                })
            }
            _ => return Err(Damage::Malformed),
        };
        Ok(Some((name, entry)))
    }
}

impl RawClaim {
    fn claim(&self, slot: Slot, label: &[u8]) -> Result<Claim, Damage> {
        use ClaimState::{Free, HandedOn, Locked, Managed, Requested};
        let time = counter(self.time)?;
        let rank = match self.flags & (CONVERTS | EVICTS) {
            0 => Rank::New,
            CONVERTS => Rank::Conversion,
            EVICTS => Rank::Eviction,
            _ => return Err(Damage::Malformed),
        };
        let want = Want {
            mode: variant(&Mode::ALL, self.wanted)?,
            ticket: Ticket { rank, time, slot },
            by_disk: self.flags & BY_DISK != 0,
            is_try: self.flags & IS_TRY != 0,
        };
        let refused = (self.refused_time.get(), self.refused_slot.get());
        Ok(Claim {
            active: variant(&Mode::ALL, self.active)?,
            want: (self.flags & WANTS != 0).then_some(want),
            refuses: (refused.0 != 0).then_some(refused),
            dead: counter(self.dead)?,
            time,
            state: variant(&[Free, Requested, Locked, Managed, HandedOn], self.state)?,
            held: variant(&Mode::ALL, self.held)?,
            since: self.since.get(),
            holder: Holder { pid: self.pid.get(), label: front(label, self.label_length)? },
        })
    }
}
