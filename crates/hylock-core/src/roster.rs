//! What a watcher has learnt of every slot by reading heartbeats and verdicts.
//!
//! Invariants: what is known only grows. A generation that has ended or died stays so, whatever
//! late write lands afterwards. Silence runs from the *end* of the first read that showed a
//! heartbeat to the *start* of a read that still shows it, so a slow read proves nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::{
    Accusation, Claim, Contact, Damage, Heartbeat, Layout, SlotState, Stage, Superblock, Verdict,
    WITNESSES_MAX,
};
use crate::membership::acks_needed;
use crate::saved::is_default;
use crate::tokens::lost_ceiling;
use crate::{Beat, Channel, HostId, Instant, Pace, Slot, Timings};

/// The storage no longer holds the lockspace that was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceReplaced;

/// What is known of a slot's latest host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Standing {
    /// Its heartbeat could not be read last time, or was older than one read before.
    Damaged,
    /// There has never been one.
    Unused,
    /// It left.
    Left,
    /// It is a member, but has not been seen to pulse.
    Unproven,
    /// It has been seen to pulse, [`Roster::silence`] ago.
    Pulsing,
    /// It has been silent for too long, or its witnesses accuse it. No verdict says so yet.
    Dead,
    /// A verdict says that it is dead, and that its claims still stand.
    Breaking,
    /// A verdict says that its claims are void.
    Broken,
    /// It died, and its own machine says that its holders are gone.
    Stopped,
}

/// The latest sign of life of a slot's host, from either channel. It never extends a lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Presence {
    /// The highest number that it has pulsed or sent.
    pub sequence: u64,
    /// When that number came.
    pub heard_at: Instant,
    /// How it said that it beats.
    pub pace: Pace,
}

/// A generation, and which observation first showed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Through {
    generation: u64,
    learnt: u64,
}

impl Through {
    fn raise(&mut self, generation: u64, learnt: u64) {
        if generation > self.generation {
            *self = Through { generation, learnt };
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Watch {
    #[serde(default = "unused", skip_serializing_if = "is_unused")]
    heartbeat: Option<Heartbeat>,
    /// How many reads in a row could not make the heartbeat out.
    #[serde(default, skip_serializing_if = "is_default")]
    bad_reads: u8,
    /// The end of the first of them and the start of the last, if no two were a lease apart.
    #[serde(default, skip_serializing_if = "is_default")]
    illegible: Option<(Instant, Instant)>,
    /// The last of them showed an older heartbeat.
    #[serde(default, skip_serializing_if = "is_default")]
    has_gone_back: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    has_pulsed: bool,
    /// The end of the first read that showed this heartbeat, and the start of the last.
    still_since: Instant,
    last_shown: Instant,
    /// When each witness of this heartbeat was first seen to be gone.
    #[serde(default, skip_serializing_if = "is_default")]
    witness_gone_since: [Option<Instant>; WITNESSES_MAX],
    #[serde(default, skip_serializing_if = "is_default")]
    presence: Presence,
    #[serde(default, skip_serializing_if = "is_default")]
    verdict: Verdict,
    /// The disk shows less than `verdict`: a late write or damage has replaced it.
    #[serde(default, skip_serializing_if = "is_default")]
    has_lost_verdict: bool,
    /// Generations that can have no holders.
    #[serde(default, skip_serializing_if = "is_default")]
    dead: Through,
    /// Generations whose claims are void.
    #[serde(default, skip_serializing_if = "is_default")]
    ended: Through,
    #[serde(default, skip_serializing_if = "is_default")]
    dead_ceiling: u64,
}

/// Most slots of a large lockspace are, and clients wait while a roster is saved.
fn unused() -> Option<Heartbeat> {
    Some(Heartbeat::default())
}

fn is_unused(heartbeat: &Option<Heartbeat>) -> bool {
    *heartbeat == unused()
}

/// What a watcher has learnt of every slot. It needs no membership.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Roster {
    superblock: Superblock,
    watches: Vec<Watch>,
    observations: u64,
    /// Hosts whose state or channel has changed since the last look.
    switched: BTreeSet<Slot>,
}

impl Roster {
    /// Knows nothing yet.
    pub fn new(superblock: Superblock) -> Roster {
        let watches = vec![Watch::default(); superblock.geometry.slots.into()];
        Roster { superblock, watches, observations: 0, switched: BTreeSet::new() }
    }

    /// Learns from a scan or a survey that ran from `started` to `ended`.
    pub fn observe(
        &mut self,
        started: Instant,
        ended: Instant,
        bytes: &[u8],
    ) -> Result<(), SpaceReplaced> {
        if Superblock::decode(bytes) != Ok(self.superblock) {
            return Err(SpaceReplaced);
        }
        self.observations += 1;
        let layout = self.superblock.layout();
        let read = (layout.start(), bytes);
        for (slot, watch) in (0..).zip(&mut self.watches) {
            let verdict = match layout.is_fixed() {
                true => Verdict::default(),
                false => Verdict::decode(&layout, slot, read).unwrap_or_default(),
            };
            watch.has_lost_verdict = verdict < watch.verdict;
            watch.verdict = watch.verdict.max(verdict);
            let heartbeat = Heartbeat::decode(&layout, slot, read);
            let heartbeat = heartbeat.and_then(|heartbeat| watch.unless_older(heartbeat));
            let gap = watch.timings(&self.superblock).lease;
            watch.count_read(heartbeat.as_ref().err(), started, ended, gap);
            if heartbeat.is_ok_and(|heartbeat| watch.see(heartbeat, started, ended)) {
                self.switched.insert(slot);
            }
            let is_silent = watch.silence() >= watch.timings(&self.superblock).death();
            watch.conclude(is_silent, &layout, self.observations);
        }
        for slot in self.slots() {
            if self.is_lost(slot) && !self.has_died(self.latest(slot)) {
                // It may have pulsed since the last heartbeat that could be read.
                let ceiling = self.unseen_ceiling();
                let watch = &mut self.watches[usize::from(slot)];
                watch.dead_ceiling = ceiling;
                watch.conclude(true, &layout, self.observations);
            }
            if self.has_lost_majority(slot, ended) {
                self.give_up_on(slot);
            }
        }
        Ok(())
    }

    /// Takes the latest host of `slot` for dead.
    pub(crate) fn give_up_on(&mut self, slot: Slot) {
        let layout = self.superblock.layout();
        self.watches[usize::from(slot)].conclude(true, &layout, self.observations);
    }

    /// The periods that the latest host of `slot` keeps to.
    pub fn timings_of(&self, slot: Slot) -> Timings {
        self.watch(slot).timings(&self.superblock)
    }

    /// Whether the host of `slot` is silent, and too few witnesses are left to extend its lease.
    fn has_lost_majority(&mut self, slot: Slot, ended: Instant) -> bool {
        let host = self.latest(slot);
        let Some(heartbeat) = self.heartbeat(slot).filter(|_| !self.has_died(host)) else {
            return false;
        };
        let (wait, charge) =
            (self.superblock.timings.accusation(), Accusation { host, pulse: heartbeat.pulse });
        let Watch { witness_gone_since: mut gone_since, last_shown, .. } = *self.watch(slot);
        let mut unaccusing = 0;
        for (&witness, gone_since) in heartbeat.witnesses.iter().zip(&mut gone_since) {
            let says =
                self.heartbeat(witness.slot).filter(|it| it.generation == witness.generation);
            // A witness that is gone may have acknowledged a beat as its last act.
            let has_been_gone =
                self.has_died(witness) && last_shown - *gone_since.get_or_insert(ended) >= wait;
            unaccusing += usize::from(
                !has_been_gone && !says.is_some_and(|it| it.accusations.contains(&charge)),
            );
        }
        let has_lost = self.silence(slot) >= wait && unaccusing < acks_needed(&heartbeat.witnesses);
        self.watches[usize::from(slot)].witness_gone_since = gone_since;
        has_lost
    }

    /// The latest sign of life of the host of `slot`.
    pub fn presence(&self, slot: Slot) -> Presence {
        self.watch(slot).presence
    }

    /// Whether the host of `slot` is a member whose sequence has moved within a lease.
    pub fn is_online(&self, slot: Slot, now: Instant) -> bool {
        let has_moved = now - self.presence(slot).heard_at <= self.timings_of(slot).lease;
        has_moved && !self.has_died(self.latest(slot))
    }

    pub(crate) fn hear(&mut self, from: HostId, beat: &Beat, now: Instant) {
        let channel = if beat.is_off_disk { Channel::Network } else { Channel::Disk };
        let watch = &mut self.watches[usize::from(from.slot)];
        let is_slow = beat.is_off_disk || watch.presence.pace.is_slow;
        if watch.hear(
            beat.sequence,
            Pace { is_overloaded: beat.is_overloaded, is_slow, channel },
            now,
        ) {
            self.switched.insert(from.slot);
        }
    }

    pub(crate) fn take_switches(&mut self) -> Vec<(HostId, Pace)> {
        let switched = std::mem::take(&mut self.switched).into_iter();
        let members = switched.map(|slot| self.latest(slot)).filter(|&host| !self.has_died(host));
        members.map(|host| (host, self.presence(host.slot).pace)).collect()
    }

    /// A peer that has fallen silent on both channels holds nobody back.
    pub(crate) fn is_any_peer_overloaded(&self, me: HostId, now: Instant) -> bool {
        let timings = &self.superblock.timings;
        let patience = timings.longest_pulse_gap() + timings.lease;
        self.members().any(|(host, _)| {
            let presence = self.presence(host.slot);
            host != me && presence.pace.is_overloaded && now - presence.heard_at <= patience
        })
    }

    /// A CLEAR that newcomers need and would no longer find on the disk.
    pub(crate) fn lost_verdict(&self, slot: Slot) -> Option<Verdict> {
        let watch = self.watch(slot);
        let is_needed = watch.verdict.generation == self.latest(slot).generation;
        (watch.has_lost_verdict && is_needed && watch.verdict.stage == Stage::Clear)
            .then_some(watch.verdict)
    }

    /// How many reads in a row have found the heartbeat of `slot` torn or damaged.
    pub(crate) fn bad_reads(&self, slot: Slot) -> u8 {
        self.watch(slot).bad_reads
    }

    /// For how long every read has.
    pub(crate) fn illegible_for(&self, slot: Slot) -> Duration {
        self.watch(slot).illegible.map_or(Duration::ZERO, |(since, last)| last - since)
    }

    /// Whether the last read was the first to show an older heartbeat in `slot`.
    pub(crate) fn has_just_gone_back(&self, slot: Slot) -> bool {
        self.watch(slot).has_gone_back && self.bad_reads(slot) == 1
    }

    /// Whether the heartbeat of `slot` has been damaged for so long that no host there is alive.
    fn is_lost(&self, slot: Slot) -> bool {
        self.illegible_for(slot) >= self.timings_of(slot).death_unseen()
    }

    /// Whether only `forget` can void the claims of `host`. Its heartbeat was destroyed before this
    /// watcher had seen it, and may have pointed to a journal.
    pub(crate) fn awaits_forget(&self, host: HostId) -> bool {
        self.is_lost(host.slot) && (self.is_stranger(host) || self.heartbeat(host.slot).is_none())
    }

    /// The members that name `witness`.
    pub(crate) fn naming(&self, witness: HostId) -> impl Iterator<Item = HostId> {
        self.members().filter(move |(_, it)| it.witnesses.contains(&witness)).map(|(host, _)| host)
    }

    /// Whether `host` is known to have no holders, and to acknowledge nobody.
    pub(crate) fn has_died(&self, host: HostId) -> bool {
        let watch = self.watches.get(usize::from(host.slot));
        watch.is_some_and(|watch| host.generation <= watch.dead.generation)
    }

    /// The last sound heartbeat read from `slot`.
    pub fn heartbeat(&self, slot: Slot) -> Option<&Heartbeat> {
        self.watches.get(usize::from(slot))?.heartbeat.as_ref()
    }

    /// How to reach `host`, if it is its slot's latest and has not ended.
    pub fn contact(&self, host: HostId) -> Option<&Contact> {
        let heartbeat = self.heartbeat(host.slot)?;
        let is_member = heartbeat.generation == host.generation && !self.has_ended(host);
        is_member.then_some(&heartbeat.profile.contact)
    }

    /// The latest verdict read from `slot`.
    pub fn verdict(&self, slot: Slot) -> Verdict {
        self.watch(slot).verdict
    }

    /// What is known of the latest host of `slot`.
    pub fn standing(&self, slot: Slot) -> Standing {
        let watch = self.watch(slot);
        let Some(heartbeat) = watch.heartbeat.as_ref().filter(|_| watch.bad_reads == 0) else {
            return Standing::Damaged;
        };
        let is_judged = watch.verdict.generation >= heartbeat.generation;
        match heartbeat.state {
            SlotState::Clear if heartbeat.generation == 0 => Standing::Unused,
            SlotState::Clear => Standing::Left,
            SlotState::Stopped => Standing::Stopped,
            SlotState::InUse if is_judged && watch.verdict.stage == Stage::Clear => {
                Standing::Broken
            }
            SlotState::InUse if is_judged => Standing::Breaking,
            SlotState::InUse if watch.dead.generation >= heartbeat.generation => Standing::Dead,
            SlotState::InUse if watch.has_pulsed => Standing::Pulsing,
            SlotState::InUse => Standing::Unproven,
        }
    }

    /// How long the heartbeat of `slot` has been seen to stand still.
    pub fn silence(&self, slot: Slot) -> Duration {
        self.watch(slot).silence()
    }

    /// The start of the last read that showed the heartbeat of `slot`. Every wait ends there.
    pub(crate) fn last_shown(&self, slot: Slot) -> Instant {
        self.watch(slot).last_shown
    }

    /// Whether the claims of `host` are void, in reads that start from now on.
    pub fn has_ended(&self, host: HostId) -> bool {
        let watch = self.watches.get(usize::from(host.slot));
        watch.is_some_and(|watch| host.generation <= watch.ended.generation)
    }

    /// The dead mark that a void claim in `slot` stands for, or 0.
    pub fn mark_of_void(&self, slot: Slot, claim: &Claim) -> u64 {
        claim.dead.max(if claim.active.writes() { self.dead_ceiling(slot) + 1 } else { 0 })
    }

    /// The dead mark that damage in a cell of `slot` stands for, once its latest host has ended.
    /// Nobody will rewrite that cell, and it may have held anything.
    pub fn mark_of_damage(&self, slot: Slot) -> u64 {
        if self.latest(slot).generation != 0 { self.ceiling(slot) + 1 } else { 0 }
    }

    /// Counts up with each observation.
    pub(crate) fn observations(&self) -> u64 {
        self.observations
    }

    /// Whether `host` was known to have ended by observation `by`.
    pub(crate) fn had_ended(&self, host: HostId, by: u64) -> bool {
        let ended = self.watch(host.slot).ended;
        host.generation <= ended.generation && ended.learnt <= by
    }

    /// Whether `host` was known to have no holders by observation `by`.
    pub(crate) fn had_died(&self, host: HostId, by: u64) -> bool {
        let dead = self.watch(host.slot).dead;
        host.generation <= dead.generation && dead.learnt <= by
    }

    /// The latest host of `slot`. Its generation is 0 if there has been none, or none is known.
    pub fn latest(&self, slot: Slot) -> HostId {
        HostId { slot, generation: self.heartbeat(slot).map_or(0, |it| it.generation) }
    }

    /// Whether `host` has been a member for a shorter time than the roster can show.
    pub(crate) fn is_stranger(&self, host: HostId) -> bool {
        host.generation > self.latest(host.slot).generation
    }

    /// At least every token drawn by a known host of `slot`.
    pub(crate) fn ceiling(&self, slot: Slot) -> u64 {
        self.watch(slot).dead_ceiling.max(self.heartbeat(slot).map_or(0, |it| it.ceiling))
    }

    /// At least every token of a host whose heartbeat is lost.
    pub(crate) fn unseen_ceiling(&self) -> u64 {
        lost_ceiling(self.slots().map(|slot| self.ceiling(slot)).max().unwrap_or(0))
    }

    /// At least every token drawn by a host of `slot` that has died.
    pub(crate) fn dead_ceiling(&self, slot: Slot) -> u64 {
        self.watch(slot).dead_ceiling
    }

    pub(crate) fn slots(&self) -> std::ops::Range<Slot> {
        0..self.superblock.geometry.slots
    }

    /// The hosts that have not been found dead, with their heartbeats.
    pub(crate) fn members(&self) -> impl Iterator<Item = (HostId, &Heartbeat)> {
        (0..).zip(&self.watches).filter_map(|(slot, watch)| {
            let heartbeat = watch.heartbeat.as_ref()?;
            let host = HostId { slot, generation: heartbeat.generation };
            (host.generation > watch.dead.generation).then_some((host, heartbeat))
        })
    }

    /// Whether the host of `slot` has been silent for its death and the lockspace's quarantine.
    pub(crate) fn is_past_quarantine(&self, slot: Slot) -> bool {
        let timings = &self.superblock.timings;
        timings.quarantine.is_some_and(|period| self.silence(slot) >= timings.death() + period)
    }

    fn watch(&self, slot: Slot) -> &Watch {
        &self.watches[usize::from(slot)]
    }
}

impl Watch {
    fn timings(&self, superblock: &Superblock) -> Timings {
        superblock.timings.with_lease(self.heartbeat.as_ref().and_then(|it| it.lease))
    }

    fn silence(&self) -> Duration {
        self.last_shown - self.still_since
    }

    fn unless_older(&self, heartbeat: Heartbeat) -> Result<Heartbeat, Damage> {
        let is_older = self.heartbeat.as_ref().is_some_and(|known| heartbeat.age() < known.age());
        if is_older { Err(Damage::Older) } else { Ok(heartbeat) }
    }

    /// Damage may have been mended and come back unseen, between reads that are `gap` apart.
    fn count_read(
        &mut self,
        damage: Option<&Damage>,
        started: Instant,
        ended: Instant,
        gap: Duration,
    ) {
        self.bad_reads = damage.map_or(0, |_| self.bad_reads.saturating_add(1));
        self.has_gone_back = damage == Some(&Damage::Older);
        let unbroken = self.illegible.filter(|(_, last)| ended - *last < gap);
        self.illegible = damage.map(|_| (unbroken.map_or(ended, |(since, _)| since), started));
    }

    /// Says whether the host's state or channel has changed.
    fn see(&mut self, heartbeat: Heartbeat, started: Instant, ended: Instant) -> bool {
        match &self.heartbeat {
            Some(known) if heartbeat.version() == known.version() => {
                self.last_shown = started;
                false
            }
            known => {
                self.has_pulsed = known.is_some();
                // A guard copies the ceiling from the disk, which may have gone back.
                if let Some(known) = known.as_ref().filter(|it| it.owner == heartbeat.owner)
                    && heartbeat.state == SlotState::Stopped
                {
                    self.dead_ceiling = self.dead_ceiling.max(known.ceiling);
                }
                if known.as_ref().is_none_or(|known| known.generation < heartbeat.generation) {
                    self.presence = Presence::default();
                }
                let has_switched = self.hear(heartbeat.pulse, heartbeat.pace, ended);
                (self.heartbeat, self.witness_gone_since) = (Some(heartbeat), Default::default());
                (self.still_since, self.last_shown) = (ended, started);
                has_switched
            }
        }
    }

    fn hear(&mut self, sequence: u64, pace: Pace, now: Instant) -> bool {
        let before = self.presence;
        if sequence > before.sequence {
            self.presence = Presence { sequence, heard_at: now, pace };
        }
        let pace = self.presence.pace;
        (pace.is_overloaded, pace.channel) != (before.pace.is_overloaded, before.pace.channel)
    }

    fn conclude(&mut self, is_found_dead: bool, layout: &Layout, observation: u64) {
        let verdict = self.verdict;
        let mut dead = verdict.generation;
        let mut ended = if verdict.stage == Stage::Clear { verdict.generation } else { 0 };
        let mut dead_ceiling = verdict.ceiling;
        if let Some(heartbeat) = &self.heartbeat {
            let generation = heartbeat.generation;
            let (has_died, has_ended) = match heartbeat.state {
                SlotState::Clear => (false, true),
                SlotState::Stopped => (true, heartbeat.profile.journal.is_empty()),
                // Fixed slots have no verdicts, and nothing to wait for.
                SlotState::InUse if layout.is_fixed() => (is_found_dead, is_found_dead),
                SlotState::InUse => (is_found_dead || dead >= generation, false),
            };
            // A slot is given out again only after its last host has ended.
            ended = ended.max(generation.saturating_sub(u64::from(!has_ended)));
            dead = dead.max(if has_died { generation } else { 0 });
            dead_ceiling = dead_ceiling.max(heartbeat.dead_ceiling);
            dead_ceiling = dead_ceiling.max(if has_died { heartbeat.ceiling } else { 0 });
        }
        self.ended.raise(ended, observation);
        self.dead.raise(dead.max(ended), observation);
        self.dead_ceiling = self.dead_ceiling.max(dead_ceiling);
    }
}
