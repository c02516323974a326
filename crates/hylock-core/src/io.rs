//! Disk I/O as the core asks for it. Offsets and lengths are whole sectors.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Slot;

/// One direct, synchronous read or write.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Io {
    /// Answered with exactly `length` bytes.
    Read {
        /// Where to start.
        offset: u64,
        /// How many bytes.
        length: usize,
    },
    /// Answered with no bytes, and only once it has landed or never will. Issue it once: the core
    /// knows which writes are safe to repeat.
    Write {
        /// Where to start.
        offset: u64,
        /// One sector.
        bytes: Vec<u8>,
    },
}

/// An I/O that returned an error or came up short. A failed write may still have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoFailed;

/// How an [`Io`] ended.
pub type IoResult<'a> = Result<&'a [u8], IoFailed>;

/// What an [`Io`] is for. A host has at most one in flight for each purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// Joining, leaving or marking the slot STOPPED.
    Membership,
    /// Writing the heartbeat.
    Pulse,
    /// Reading every heartbeat and verdict.
    Scan,
    /// Writing a verdict on the host in this slot.
    Verdict(Slot),
    /// Reading this row.
    RowRead(u32),
    /// Writing to this row.
    RowWrite(u32),
    /// Reading this row back, to see that this host's claims still stand.
    Patrol(u32),
}

impl Purpose {
    /// The row that it is in. One beside a resource lies on that resource's device.
    pub fn row(self) -> Option<u32> {
        match self {
            Purpose::Patrol(row) | Purpose::RowRead(row) | Purpose::RowWrite(row) => Some(row),
            _ => None,
        }
    }
}

/// The next thing that a sequential procedure needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<T> {
    /// Do this, and hand back the result.
    Io(Io),
    /// Nothing: it is over.
    Done(T),
}

impl fmt::Display for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Io::Read { offset, length } => write!(f, "read {length} bytes at offset {offset}"),
            Io::Write { offset, bytes } => {
                write!(f, "write {} bytes at offset {offset}", bytes.len())
            }
        }
    }
}
