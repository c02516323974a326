//! What hosts say to each other. Any message may be lost, late, repeated or out of order.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Instant, LockName, Mode, Rank, Ticket, Value};

/// What one holder of a lock must know of those before it. Each part only ever rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Facts {
    /// The newest value known.
    pub value: Value,
    /// The token under which `value` was set, or 0.
    pub value_token: u64,
    /// Above the token of every writer known to have died.
    pub dead: u64,
    /// The token under which a writer last ended an abandonment.
    pub clean: u64,
}

impl Facts {
    /// Whether a writer may have died since the last one that tidied up.
    pub fn abandoned(&self) -> bool {
        self.dead > self.clean
    }

    /// Keeps the newer of each part.
    pub fn merge(&mut self, other: &Facts) {
        if other.value_token > self.value_token {
            (self.value, self.value_token) = (other.value, other.value_token);
        }
        self.dead = self.dead.max(other.dead);
        self.clean = self.clean.max(other.clean);
    }
}

/// The last of a host's writes that had completed when it spoke. A later read that shows less is
/// of older sectors, or of another copy of the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// The number of its pulse.
    pub pulse: u64,
    /// The version of its cell in which its claim on the lock was last written, or 0.
    pub version: u64,
}

/// One message on a peer link.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Message {
    /// Part of the conversation about one request for one lock.
    Lock {
        /// Which lock.
        name: LockName,
        /// The asker's number for the request. An answer counts only under the same number.
        request: u64,
        /// The sender's Lamport time.
        time: u64,
        /// What the disk must show of the sender.
        stamp: Stamp,
        /// What is said.
        says: Says,
    },
    /// I am running.
    Beat(Beat),
    /// I will not accuse you for a lease and a grace from now.
    Ack {
        /// From the beat that this answers.
        sent: Instant,
    },
    /// My links closed because I was reloaded, and what was in them is lost. Ask again.
    Resumed,
    /// For display: in which mode do your clients hold this lock?
    Peek {
        /// Which lock.
        name: LockName,
        /// The asker's number for the question.
        request: u64,
    },
    /// The answer.
    Held {
        /// From the question.
        request: u64,
        /// Null if they do not.
        mode: Mode,
    },
}

/// What a host sends its witnesses every beat, and everyone while it spares the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Beat {
    /// Continues the numbers of its pulses.
    pub sequence: u64,
    /// The number of its last completed pulse.
    pub completed: u64,
    /// By the sender's clock, which only the sender reads.
    pub sent: Instant,
    /// By its own signals.
    pub is_overloaded: bool,
    /// Its sequence travels by network.
    pub is_off_disk: bool,
    /// It asks not to be named as a witness.
    pub is_leaving: bool,
}

impl Message {
    pub(crate) fn completed_pulse(&self) -> Option<u64> {
        match self {
            Message::Lock { stamp, .. } => Some(stamp.pulse),
            Message::Beat(beat) => Some(beat.completed),
            _ => None,
        }
    }

    /// Whether this answers something, and so shows that a link works both ways.
    pub(crate) fn is_answer(&self) -> bool {
        match self {
            Message::Lock { says, .. } => !matches!(says, Says::Ask { .. } | Says::Cancel),
            Message::Beat(_) | Message::Peek { .. } => false,
            Message::Ack { .. } | Message::Resumed | Message::Held { .. } => true,
        }
    }
}

/// A request for a lock, or what becomes of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Says {
    /// May I hold it?
    Ask {
        /// In this mode.
        mode: Mode,
        /// With this place in the queue.
        ticket: Ticket,
        /// If not now, then never.
        is_try: bool,
    },
    /// I wait no more.
    Cancel,
    /// Yes, until you grant it back.
    Granted {
        /// At least every token that the sender has drawn.
        clock: u64,
        /// The value and the marks. Boxed, or every action would be as large.
        facts: Box<Facts>,
    },
    /// Not yet.
    InUse,
    /// I have no claim: read the row again.
    NotOwner,
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, request, says) = match self {
            Message::Lock { name, request, says, .. } => (name, request, says),
            Message::Beat(beat) => {
                return write!(f, "BEAT {} after pulse {}", beat.sequence, beat.completed);
            }
            Message::Ack { sent } => return write!(f, "ACK of {sent}"),
            Message::Resumed => return write!(f, "RESUMED"),
            Message::Peek { name, request } => return write!(f, "{name} #{request} PEEK"),
            Message::Held { request, mode } => return write!(f, "#{request} HELD {mode}"),
        };
        write!(f, "{name} #{request} ")?;
        match says {
            Says::Ask { mode, ticket, is_try } => {
                let verb = if *is_try { "TRY" } else { "ASK" };
                let kind = match ticket.rank {
                    Rank::Eviction => " evicting",
                    Rank::Conversion => " converting",
                    Rank::New => "",
                };
                write!(f, "{verb} {mode}{kind} ticket {}", ticket.time)
            }
            Says::Cancel => write!(f, "CANCEL"),
            Says::Granted { clock, .. } => write!(f, "GRANTED clock {clock}"),
            Says::InUse => write!(f, "IN USE"),
            Says::NotOwner => write!(f, "NOT OWNER"),
        }
    }
}
