//! Where a lockspace is damaged.

use std::cmp::Ordering;
use std::fmt;

use hylock_core::Slot;
use hylock_core::format::Damage;

/// A part of a lockspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// One of the two copies of the superblock, counted from 0.
    Superblock(u8),
    /// A slot's heartbeat.
    Heartbeat(Slot),
    /// A slot's verdict.
    Verdict(Slot),
    /// A slot's admission sectors.
    Admission(Slot),
    /// One slot's part of one row.
    Cell {
        /// Which row.
        row: u32,
        /// Whose part.
        slot: Slot,
    },
    /// The mark that says whether a row's later bands have been used.
    BandMark {
        /// Which row.
        row: u32,
        /// The band that it follows.
        band: u8,
    },
}

impl Place {
    /// The row that it lies in, if it is part of the table.
    pub fn row(self) -> Option<u32> {
        match self {
            Place::Cell { row, .. } | Place::BandMark { row, .. } => Some(row),
            _ => None,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Superblock(copy) => write!(f, "superblock {copy}"),
            Place::Heartbeat(slot) => write!(f, "slot {slot} heartbeat"),
            Place::Verdict(slot) => write!(f, "slot {slot} verdict"),
            Place::Admission(slot) => write!(f, "slot {slot} admission"),
            Place::Cell { row, slot } => write!(f, "row {row} slot {slot}"),
            Place::BandMark { row, band } => write!(f, "row {row} mark {band}"),
        }
    }
}

/// A part that several reads in a row could not believe. Faults compare by their places.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Where.
    pub place: Place,
    /// Why.
    pub damage: Damage,
}

impl Ord for Fault {
    fn cmp(&self, other: &Fault) -> Ordering {
        self.place.cmp(&other.place)
    }
}

impl PartialOrd for Fault {
    fn partial_cmp(&self, other: &Fault) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Fault {
    fn eq(&self, other: &Fault) -> bool {
        self.place == other.place
    }
}

impl Eq for Fault {}
