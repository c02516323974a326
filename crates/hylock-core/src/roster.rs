//! What a watcher has learnt of every slot by reading heartbeats and verdicts.
//!
//! Invariants: what is known only grows. A generation that has ended or died stays so, whatever
//! late write lands afterwards. Silence runs from the *end* of the first read that showed a
//! heartbeat to the *start* of a read that still shows it, so a slow read proves nothing.

use std::time::Duration;

use crate::format::{Contact, Heartbeat, SlotState, Stage, Superblock, Verdict};
use crate::{HostId, Instant, Slot};

/// The storage no longer holds the lockspace that was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceReplaced;

/// What is known of a slot's latest host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// Its heartbeat could not be read last time.
    Damaged,
    /// There has never been one.
    Unused,
    /// It left.
    Left,
    /// It is a member, but has not been seen to pulse.
    Unproven,
    /// It has been seen to pulse, [`Roster::silence`] ago.
    Pulsing,
    /// It has been silent for too long to have holders. No verdict says so yet.
    Dead,
    /// A verdict says that it is dead, and that its claims still stand.
    Breaking,
    /// A verdict says that its claims are void.
    Broken,
    /// It died, and its own machine says that its holders are gone.
    Stopped,
}

/// A generation, and which observation first showed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Watch {
    heartbeat: Option<Heartbeat>,
    is_damaged: bool,
    has_pulsed: bool,
    still_since: Instant,
    silence: Duration,
    verdict: Verdict,
    /// Generations that can have no holders.
    dead: Through,
    /// Generations whose claims are void.
    ended: Through,
    dead_ceiling: u64,
}

/// What a watcher has learnt of every slot. It needs no membership.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Roster {
    superblock: Superblock,
    watches: Vec<Watch>,
    observations: u64,
}

impl Roster {
    /// Knows nothing yet.
    pub fn new(superblock: Superblock) -> Roster {
        let watches = vec![Watch::default(); superblock.geometry.slots.into()];
        Roster { superblock, watches, observations: 0 }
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
            if let Ok(verdict) = Verdict::decode(&layout, slot, read) {
                watch.verdict = watch.verdict.max(verdict);
            }
            let heartbeat = Heartbeat::decode(&layout, slot, read);
            watch.is_damaged = heartbeat.is_err();
            if let Ok(heartbeat) = heartbeat {
                watch.see(heartbeat, started, ended);
            }
            watch.conclude(self.superblock.timings.death(), self.observations);
        }
        Ok(())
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
        let Some(heartbeat) = watch.heartbeat.as_ref().filter(|_| !watch.is_damaged) else {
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
        self.watch(slot).silence
    }

    /// Whether the claims of `host` are void, in reads that start from now on.
    pub fn has_ended(&self, host: HostId) -> bool {
        let watch = self.watches.get(usize::from(host.slot));
        watch.is_some_and(|watch| host.generation <= watch.ended.generation)
    }

    /// The dead mark that a void write claim in `slot` stands for.
    pub fn dead_mark(&self, slot: Slot) -> u64 {
        self.watch(slot).dead_ceiling + 1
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
    pub(crate) fn latest(&self, slot: Slot) -> HostId {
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
    fn see(&mut self, heartbeat: Heartbeat, started: Instant, ended: Instant) {
        match &self.heartbeat {
            Some(known) if heartbeat.generation < known.generation => {}
            Some(known) if heartbeat.version() == known.version() => {
                self.silence = started - self.still_since;
            }
            known => {
                self.has_pulsed = known.is_some();
                self.heartbeat = Some(heartbeat);
                (self.still_since, self.silence) = (ended, Duration::ZERO);
            }
        }
    }

    fn conclude(&mut self, death: Duration, observation: u64) {
        let verdict = self.verdict;
        let mut dead = verdict.generation;
        let mut ended = if verdict.stage == Stage::Clear { verdict.generation } else { 0 };
        let mut dead_ceiling = verdict.ceiling;
        if let Some(heartbeat) = &self.heartbeat {
            let generation = heartbeat.generation;
            let (has_died, has_ended) = match heartbeat.state {
                SlotState::Clear => (false, true),
                SlotState::Stopped => (true, heartbeat.profile.journal.is_empty()),
                SlotState::InUse => (self.silence >= death || dead >= generation, false),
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
