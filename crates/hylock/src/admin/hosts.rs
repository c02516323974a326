//! What one look at the heartbeats can honestly say of each host.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hylock_core::format::Release;
use hylock_core::{Slot, Standing};

use super::watch::Watch;

/// A slot that has been used, and its latest host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostStatus {
    /// Where it writes.
    pub slot: Slot,
    /// How many hosts the slot has had.
    pub generation: u64,
    /// What it calls itself. Several hosts may have one name.
    pub name: String,
    /// What has become of it.
    pub state: HostState,
    /// The process of its node, or 0.
    pub pid: u32,
    /// Where it listens. Empty if it does not use the network.
    pub addresses: Vec<SocketAddr>,
    /// When it last wrote its heartbeat, by its own clock.
    pub heartbeat: Option<SystemTime>,
    /// Whether a host is joining the slot right now, or a race with no winner keeps joiners out.
    pub is_door_shut: bool,
}

/// What has become of a host. Only watching proves one dead, so a quick look goes by wall clocks,
/// and nothing but the display depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostState {
    /// Its heartbeat is less than a lease old.
    Live,
    /// Its heartbeat is older, or from the future: it has died, has lost the storage, or has a
    /// clock that differs from this machine's. Its claims stand.
    Silent,
    /// It has been declared dead, and its claims stand until the breaking is over.
    Breaking,
    /// It has been declared dead. Its claims are void, but its slot is held back.
    Broken,
    /// It was broken, and its slot has been released.
    Forgotten,
    /// It died, and its guard saw its holders end. Its claims are void.
    Stopped,
    /// It left in good order.
    Left,
    /// The slot has had no host yet.
    Unused,
    /// Its heartbeat cannot be read.
    Damaged,
}

impl HostState {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            HostState::Live => "live",
            HostState::Silent => "silent",
            HostState::Breaking => "breaking",
            HostState::Broken => "broken",
            HostState::Forgotten => "forgotten",
            HostState::Stopped => "stopped",
            HostState::Left => "left",
            HostState::Unused => "unused",
            HostState::Damaged => "damaged",
        }
    }
}

impl HostStatus {
    /// Whether another host could join this slot now.
    pub fn is_slot_free(&self) -> bool {
        use HostState::{Forgotten, Left, Stopped, Unused};
        matches!(self.state, Forgotten | Stopped | Left | Unused) && !self.is_door_shut
    }

    /// What the surveys of `watch` say of `slot`.
    pub(super) fn of(watch: &Watch<'_>, slot: Slot) -> HostStatus {
        let heartbeat = watch.roster.heartbeat(slot).cloned().unwrap_or_default();
        let written = wall_time(heartbeat.written_at);
        let distance = |time: SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration());
        let is_fresh = written.is_some_and(|time| distance(time) < watch.superblock.timings.lease);
        let state = match watch.roster.standing(slot) {
            Standing::Pulsing => HostState::Live,
            Standing::Unproven if is_fresh => HostState::Live,
            Standing::Unproven | Standing::Dead => HostState::Silent,
            Standing::Breaking => HostState::Breaking,
            Standing::Broken if watch.roster.verdict(slot).release == Release::Withheld => {
                HostState::Broken
            }
            Standing::Broken => HostState::Forgotten,
            Standing::Stopped => HostState::Stopped,
            Standing::Left => HostState::Left,
            Standing::Unused => HostState::Unused,
            Standing::Damaged => HostState::Damaged,
        };
        HostStatus {
            slot,
            generation: heartbeat.generation,
            name: watch.occupant(slot).name,
            state,
            pid: heartbeat.profile.pid,
            addresses: heartbeat.profile.contact.addresses,
            heartbeat: written,
            is_door_shut: watch.is_door_shut(slot),
        }
    }
}

/// A time from the disk, where 0 stands for none.
pub(super) fn wall_time(unix_ms: u64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms)).filter(|_| unix_ms != 0)
}
