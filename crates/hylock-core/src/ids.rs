//! Names for hosts, locks and places in a queue.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A host's place in every area of the disk, counted from 0.
pub type Slot = u16;

/// One membership of a lockspace. A machine that joins again is another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostId {
    /// Where it writes.
    pub slot: Slot,
    /// How many hosts that slot has had, this one included.
    pub generation: u64,
}

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.slot, self.generation)
    }
}

/// 128 random bits that name a lockspace, or one attempt to join it and the host that results.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Uuid(pub [u8; 16]);

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// The kinds of request, in the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Rank {
    /// It asks holders to be stopped. Behind other waiters, it would stop each of them in turn.
    Eviction,
    /// It comes from a holder.
    Conversion,
    /// Any other.
    New,
}

/// A place in the one queue that all hosts agree on. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket {
    /// What kind of request it is.
    pub rank: Rank,
    /// Lamport time.
    pub time: u64,
    /// The asker's, to break ties.
    pub slot: Slot,
}

/// The longest name of a lock, in bytes.
pub const NAME_MAX: usize = 255;

/// The longest value of a lock, in bytes.
pub const VALUE_MAX: usize = 64;

/// The longest label of a holder, in bytes.
pub const LABEL_MAX: usize = 32;

/// A lock's name. Users' names are UTF-8, so they never clash with the reserved ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockName(Arc<[u8]>);

const RESERVED: u8 = 0xff;

impl LockName {
    /// The lock that a host holds while it breaks the host in `slot`.
    pub fn for_breaking(slot: Slot) -> LockName {
        let [low, high] = slot.to_le_bytes();
        LockName::from(&[RESERVED, low, high][..])
    }

    /// Whether `name` is one of [`LockName::for_breaking`].
    pub fn is_reserved(name: &[u8]) -> bool {
        name.first() == Some(&RESERVED)
    }

    /// The name as it stands on disk.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for LockName {
    fn from(name: &[u8]) -> LockName {
        LockName(name.into())
    }
}

impl std::borrow::Borrow<[u8]> for LockName {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for LockName {
    /// Quoted and escaped, so that it is safe in a terminal or a log.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self.0 {
            [RESERVED, low, high] => write!(f, "(breaking {})", Slot::from_le_bytes([low, high])),
            _ => write!(f, "{:?}", String::from_utf8_lossy(&self.0)),
        }
    }
}

/// Up to `N` bytes, stored in place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bytes<const N: usize> {
    length: u8,
    bytes: [u8; N],
}

/// What a lock carries from one holder to the next.
pub type Value = Bytes<VALUE_MAX>;

/// What `status` shows of a holder, such as its command.
pub type Label = Bytes<LABEL_MAX>;

impl<const N: usize> Bytes<N> {
    /// `None` if there are more than `N` bytes.
    pub fn new(source: &[u8]) -> Option<Self> {
        let mut bytes = [0; N];
        bytes.get_mut(..source.len())?.copy_from_slice(source);
        Some(Bytes { length: source.len() as u8, bytes })
    }

    /// As many whole characters of `text` as fit.
    pub fn truncating(text: &str) -> Self {
        Self::new(&text.as_bytes()[..text.floor_char_boundary(N)]).expect("cut to fit")
    }

    pub(crate) fn padded(&self) -> [u8; N] {
        self.bytes
    }
}

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Bytes { length: 0, bytes: [0; N] }
    }
}

impl<const N: usize> std::ops::Deref for Bytes<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl<const N: usize> fmt::Debug for Bytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

impl<const N: usize> Serialize for Bytes<N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Bytes<N> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        Self::new(bytes).ok_or_else(|| serde::de::Error::custom("too many bytes"))
    }
}
