//! What one look at the heartbeats can honestly say of each host.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hylock_core::format::{Accusation, Enforcement, Release, Stage};
use hylock_core::{Channel, HostId, Slot, Standing, Traffic};

use super::Occupant;
use super::watch::Watch;
use crate::journal_of;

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
    /// The number of that heartbeat, in a sequence that goes on over the network.
    pub sequence: u64,
    /// Whether it is overloaded, by its own signals.
    pub is_overloaded: bool,
    /// Whether it keeps the slow beat, as every host does while one is overloaded.
    pub is_slow: bool,
    /// The way that its heartbeats travel. By network, few of them reach the disk.
    pub channel: Channel,
    /// How often it has turned overloaded or normal, or changed its channel.
    pub switches: u32,
    /// When it last did, by its own clock.
    pub switched: Option<SystemTime>,
    /// What it had granted when it last wrote its heartbeat.
    pub traffic: Traffic,
    /// The hosts whose answers keep its lease going through a stall of the storage.
    pub witnesses: Vec<Occupant>,
    /// Those of them that have seen it fall silent, and say so.
    pub accusers: Vec<Occupant>,
    /// Where its journal is. Empty if it has none.
    pub journal: Vec<u8>,
    /// Whether it is a machine's daemon.
    pub is_daemon: bool,
    /// How its machine stops its holders when its lease ends.
    pub enforcement: Enforcement,
    /// Whether its key must be preempted on the data disks, if it dies.
    pub needs_preempt: bool,
    /// Whether a fence command must succeed, if it dies.
    pub needs_fence_command: bool,
    /// Whether it has been declared dead, and no fence is on record yet.
    pub awaits_fence: bool,
}

/// What has become of a host. Only watching proves one dead, so a quick look goes by wall clocks,
/// and nothing but the display depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostState {
    /// Its heartbeat is less than a lease overdue, and no witness accuses it.
    Live,
    /// Its heartbeat is older, or from the future: it has died, has lost the storage, or has a
    /// clock that differs from this machine's. Its claims stand.
    Silent,
    /// It died, and its holders are gone. Its claims stand until a host has replayed its journal,
    /// which none has begun.
    Unreplayed,
    /// It has been declared dead, and its claims stand until the breaking is over, which includes
    /// the replay of its journal.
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
            HostState::Unreplayed => "unreplayed",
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

    /// What keeps its holders from running on once its lease has ended, weakest first.
    pub fn fences(&self) -> Vec<&'static str> {
        let mut fences = match self.enforcement {
            Enforcement::None => vec![],
            Enforcement::Signals => vec!["signals"],
            Enforcement::Watchdog => vec!["signals", "watchdog"],
        };
        fences.extend(self.needs_preempt.then_some("key"));
        fences.extend(self.needs_fence_command.then_some("command"));
        fences
    }

    /// Whether its locks stay taken until its journal has been replayed.
    pub fn awaits_replay(&self) -> bool {
        !self.journal.is_empty()
            && !self.awaits_fence
            && matches!(self.state, HostState::Unreplayed | HostState::Breaking)
    }

    /// What the surveys of `watch` say of `slot`.
    pub(super) fn of(watch: &Watch<'_>, slot: Slot) -> HostStatus {
        let heartbeat = watch.roster.heartbeat(slot).cloned().unwrap_or_default();
        let written = wall_time(heartbeat.written_at);
        let distance = |time: SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration());
        let timings = &watch.superblock.timings;
        let is_off_disk = heartbeat.pace.channel == Channel::Network;
        let gap = if is_off_disk { timings.longest_pulse_gap() } else { Duration::ZERO };
        let is_fresh = written.is_some_and(|time| distance(time) < gap + timings.lease);
        let id = HostId { slot, generation: heartbeat.generation };
        let said_by = |host: &HostId| {
            watch.roster.heartbeat(host.slot).filter(|it| it.generation == host.generation)
        };
        let charge = Accusation { host: id, pulse: heartbeat.pulse };
        let accuses =
            |host: &&HostId| said_by(host).is_some_and(|it| it.accusations.contains(&charge));
        let accusers =
            watch.occupants(heartbeat.witnesses.iter().filter(accuses).map(|it| it.slot));
        // A witness's slot may have passed to another host.
        let witnesses = heartbeat.witnesses.iter().map(|host| match said_by(host) {
            Some(_) => watch.occupant(host.slot),
            None => Occupant { slot: host.slot, name: String::new() },
        });
        let state = match watch.roster.standing(slot) {
            Standing::Pulsing => HostState::Live,
            Standing::Unproven if is_fresh && accusers.is_empty() => HostState::Live,
            Standing::Unproven | Standing::Dead => HostState::Silent,
            Standing::Breaking => HostState::Breaking,
            Standing::Broken if watch.roster.verdict(slot).release == Release::Withheld => {
                HostState::Broken
            }
            Standing::Broken => HostState::Forgotten,
            Standing::Stopped if watch.roster.has_ended(id) => HostState::Stopped,
            Standing::Stopped if watch.roster.verdict(slot).generation < id.generation => {
                HostState::Unreplayed
            }
            Standing::Stopped => HostState::Breaking,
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
            sequence: heartbeat.pulse,
            is_overloaded: heartbeat.pace.is_overloaded,
            is_slow: heartbeat.pace.is_slow,
            channel: heartbeat.pace.channel,
            switches: heartbeat.switches,
            switched: wall_time(heartbeat.switched_at),
            traffic: heartbeat.traffic,
            witnesses: witnesses.collect(),
            accusers,
            journal: journal_of(&heartbeat.profile.journal, id),
            is_daemon: heartbeat.profile.is_daemon,
            enforcement: heartbeat.profile.enforcement,
            needs_preempt: heartbeat.profile.fencing.disks != 0,
            needs_fence_command: heartbeat.profile.fencing.by_command,
            awaits_fence: heartbeat.profile.fencing.is_required()
                && watch.roster.standing(slot) == Standing::Breaking
                && watch.roster.verdict(slot).stage == Stage::Breaking,
        }
    }
}

/// A time from the disk, where 0 stands for none.
pub(super) fn wall_time(unix_ms: u64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms)).filter(|_| unix_ms != 0)
}
