//! Everything that decides what can happen next. Large values are numbers in a pool.

use std::hash::{Hash, Hasher};

use hylock_core::{Handle, HostId, Instant, Purpose};
use siphasher::sip128::SipHasher13;

use crate::disk::{Access, Place};
use crate::ledger::Ledger;
use crate::pool::Id;
use crate::scenario::{Budget, TIMINGS};

pub(crate) const NAMES: [&str; 3] = ["ada", "bob", "cat"];
pub(crate) const HOSTS_MAX: usize = NAMES.len();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Life {
    #[default]
    Unborn,
    Joining,
    Member,
    Leaving,
    Lapsed,
    Vanished,
    Ended,
}

/// A host, its guard and its client.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Node {
    pub life: Life,
    /// While it runs.
    pub core: Option<Id>,
    /// Once it has won a door.
    pub id: Option<HostId>,
    /// The host that its latest attempt would make.
    pub aims_at: Option<HostId>,
    pub attempts: u8,
    /// When its holder is told to stop.
    pub deadline: Instant,
    pub stalled_until: Instant,
    pub cut_until: Instant,
    pub paused_until: Instant,
    pub has_had_mishap: bool,
    /// How much of its script is behind it.
    pub steps: u8,
    pub handle: Option<Handle>,
    /// Whether `handle` has become a hold.
    pub is_granted: bool,
    pub is_waiting: bool,
}

/// An I/O that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Flight {
    pub node: u8,
    pub purpose: Purpose,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Payload {
    Message(Id),
    /// A stranger's message, which its link holds until a scan has shown the sender.
    Held(Id),
    LinkClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Packet {
    pub to: u8,
    pub from: u8,
    pub payload: Payload,
}

impl Packet {
    pub fn link(&self) -> (u8, u8) {
        (self.to, self.from)
    }
}

#[derive(Clone, Default, Hash)]
pub(crate) struct State {
    pub now: Instant,
    pub disk: Id,
    pub nodes: [Node; HOSTS_MAX],
    pub flights: Vec<Flight>,
    /// What was overwritten under each read in flight.
    pub past: Vec<(Flight, Place, Id)>,
    /// Writes that nobody waits for, and that may yet land.
    pub strays: Vec<Flight>,
    pub packets: Vec<Packet>,
    pub ledger: Ledger,
    /// What is left of it.
    pub budget: Budget,
}

impl State {
    /// Makes states that differ only in the order of a list the same.
    pub fn tidy(&mut self, links_keep_order: bool) {
        self.flights.sort_unstable();
        self.past.sort_unstable();
        self.past.dedup();
        self.strays.sort_unstable();
        let nodes = &self.nodes;
        self.packets.retain(|packet| nodes[usize::from(packet.to)].core.is_some());
        if links_keep_order {
            self.packets.sort_by_key(Packet::link);
        } else {
            self.packets.sort_unstable();
        }
    }

    pub fn could_have_holders(&self, host: HostId) -> bool {
        self.nodes.iter().zip(self.ledger.holds).any(|(node, holds)| {
            let has_lease = node.life == Life::Member && self.now < node.deadline + TIMINGS.grace;
            node.id == Some(host) && (has_lease || holds.is_some())
        })
    }

    /// Wide enough that no two states of a search share one.
    pub fn fingerprint(&self) -> u128 {
        let mut bytes = Collector(Vec::with_capacity(1024));
        self.hash(&mut bytes);
        SipHasher13::new().hash(&bytes.0).as_u128()
    }
}

/// SipHash is much faster on one long write than on many short ones.
struct Collector(Vec<u8>);

impl Hasher for Collector {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes are hashed elsewhere")
    }
}
