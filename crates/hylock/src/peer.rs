//! The other hosts of a lockspace, as one host knows them.

use std::time::Duration;

use hylock_core::{Channel, HostId, Instant, Roster, Slot};
use serde::{Deserialize, Serialize};

/// Another host that has neither left nor been cleared away. For display and for balancing work:
/// only a lock says that something is safe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// Its slot and generation.
    pub id: HostId,
    /// What it calls itself.
    pub name: String,
    /// Whether its sequence moved, or was first read, within the last lease, and it is not known
    /// to be dead.
    pub is_online: bool,
    /// Its latest heartbeat's number, which goes on rising from one channel to the other.
    pub sequence: u64,
    /// How long ago that number came.
    pub silence: Duration,
    /// The way that its heartbeats travel.
    pub channel: Channel,
    /// Whether it is overloaded, by its own signals.
    pub is_overloaded: bool,
    /// What it gave to [`Options::application`](crate::Options::application).
    pub application: Vec<u8>,
}

impl Peer {
    pub(crate) fn in_slot(roster: &Roster, slot: Slot, now: Instant) -> Option<Peer> {
        let heartbeat = roster.heartbeat(slot)?;
        let id = HostId { slot, generation: heartbeat.generation };
        let presence = roster.presence(slot);
        (!roster.has_ended(id)).then(|| Peer {
            id,
            name: String::from_utf8_lossy(&heartbeat.profile.name).into(),
            is_online: roster.is_online(slot, now),
            sequence: presence.sequence,
            silence: now - presence.heard_at,
            channel: presence.pace.channel,
            is_overloaded: presence.pace.is_overloaded,
            application: heartbeat.profile.application.to_vec(),
        })
    }
}
