//! What one read of a row says about one lock.
//!
//! A claim is void only if its host was known to have ended before the read *started*: a read
//! that started sooner could have missed that host's last writes.

use super::approach::Approach;
use super::damage::Suspects;
use super::lock::{Lock, Needs, draw_ticket};
use crate::context::Context;
use crate::format::{Cell, Claim, Entry, Want};
use crate::{Facts, HostId, LockName, Mode, Slot, Standing};

/// A read that showed every cell in use, and what was known when it started.
pub(super) struct RowView<'a> {
    /// Every cell but this host's own, and whether it is damaged.
    pub cells: Vec<(Cell<'a>, bool)>,
    pub observations: u64,
    /// The number of the last scan that had completed.
    pub scan: u64,
    pub suspects: &'a Suspects,
}

#[derive(Default)]
struct Sighting {
    claims: Vec<(HostId, Mode)>,
    wants: Vec<(HostId, Want)>,
    refusals: Vec<(u64, Slot)>,
    facts: Facts,
    time: u64,
    /// Some other cell has an entry for the lock, or may have.
    is_mentioned: bool,
}

/// On a reserved lock a dead host's claim does not count, or a dead breaker could never be broken.
pub(super) fn is_void(cx: &Context, name: &[u8], host: HostId, observations: u64) -> bool {
    if LockName::is_reserved(name) {
        cx.roster.had_died(host, observations)
    } else {
        cx.roster.had_ended(host, observations)
    }
}

impl Lock {
    /// Whether a read that starts now could be of use to this lock.
    pub fn is_interested(&self, is_flagged: bool) -> bool {
        let could_drop_record = self.records.dead != 0 || self.has_only_empty_value();
        let is_asking = !self.queue.waiters.is_empty() || !self.queue.disk_wants.is_empty();
        let is_scouting = self.approach == Approach::Scouting;
        could_drop_record || is_scouting || (self.stake.is_some() && (is_flagged || is_asking))
    }

    pub fn has_only_empty_value(&self) -> bool {
        self.sector.is_none()
            && self.records.value.as_ref().is_some_and(|(_, it)| it.value.is_empty())
    }

    pub fn read_started(&mut self) {
        self.is_being_read = true;
        self.allowances.read_started(self.stake.map_or(Mode::Null, |stake| stake.relied));
    }

    pub fn read_failed(&mut self) {
        self.is_being_read = false;
        self.allowances.read_started(Mode::Null);
    }

    pub fn read_ended(&mut self, cx: &mut Context, view: &RowView<'_>, needs: &mut Needs) {
        self.is_being_read = false;
        let sighting = self.sight(cx, view);
        cx.lamport = cx.lamport.max(sighting.time);
        if self.stake.is_none() {
            self.scouted(!sighting.claims.is_empty());
            return self.drop_needless_records(&sighting, needs);
        }
        if self.allowances.read_counts() {
            self.learn(cx, &sighting.facts);
        }
        self.allowances.read_ended(&sighting.claims);
        self.wants_reread = false;
        self.orient(cx, sighting.time, needs);
        self.queue.disk_wants = sighting.wants;
        let first = self.queue.waiters.front().map(|waiter| waiter.ticket);
        self.refused_ticket = first.filter(|it| sighting.refusals.contains(&(it.time, it.slot)));
        if sighting.claims.iter().any(|&(host, _)| cx.roster.is_stranger(host)) {
            cx.scans.request(Default::default());
        }
    }

    /// A newcomer's Lamport time is behind, so its first tickets would jump the queue.
    fn orient(&mut self, cx: &mut Context, others_time: u64, needs: &mut Needs) {
        let (Some(stake), Some(sector)) = (&mut self.stake, self.sector) else { return };
        let is_early = self.queue.waiters.iter().any(|waiter| waiter.ticket.time <= others_time);
        if !std::mem::replace(&mut stake.is_oriented, true) && is_early {
            for waiter in &mut self.queue.waiters {
                waiter.ticket = draw_ticket(cx, waiter.ticket.rank);
            }
            // The next newcomer must see them, if they have to wait.
            let must_wait = |mode| !self.allowances.cover(mode);
            if self.queue.waiters.front().is_some_and(|waiter| must_wait(waiter.mode)) {
                needs.urgent |= 1 << sector;
            }
        }
    }

    /// An empty value is there to outrank older copies, and its clean mark to outrank dead marks.
    /// With no other entry, nobody has either, on disk or in memory.
    fn drop_needless_records(&mut self, sighting: &Sighting, needs: &mut Needs) {
        if self.records.dead != 0 && self.records.dead <= sighting.facts.clean {
            needs.stale |= self.drop_mark();
        } else if self.has_only_empty_value() && !sighting.is_mentioned && sighting.facts.dead == 0
        {
            needs.stale |= self.records.value.take().map_or(0, |(sector, _)| 1 << sector);
        }
        self.facts = self.records.facts();
    }

    fn sight(&self, cx: &Context, view: &RowView<'_>) -> Sighting {
        let name = self.name.as_bytes();
        let mut sighting = Sighting::default();
        for (cell, is_damaged) in &view.cells {
            for sector in cell.sound_sectors() {
                let host = HostId { slot: cell.slot, generation: sector.header.generation };
                sighting.facts.dead = sighting.facts.dead.max(sector.header.dead);
                for (_, entry) in sector.entries.iter().filter(|(other, _)| *other == name) {
                    sighting.is_mentioned = true;
                    match entry {
                        Entry::Value(stored) => sighting.facts.merge(&stored.facts()),
                        Entry::Claim(claim) if is_void(cx, name, host, view.observations) => {
                            let dead = cx.roster.mark_of_void(host.slot, claim);
                            sighting.facts.dead = sighting.facts.dead.max(dead);
                        }
                        Entry::Claim(claim) => sighting.add_claim(cx, host, claim),
                    }
                }
            }
            if *is_damaged {
                self.sight_damage(cx, view, cell.slot, &mut sighting);
            }
        }
        sighting
    }

    /// Damage may hide any claim, unless the slot has been vacant since this host's claim landed:
    /// then whoever takes it next will see that claim. It may hide a value or a death too.
    fn sight_damage(&self, cx: &Context, view: &RowView<'_>, slot: Slot, sighting: &mut Sighting) {
        let host = cx.roster.latest(slot);
        let is_vacant = view.suspects.is_certain(cx, slot, view.scan)
            && self.stake.is_some_and(|stake| view.scan > stake.relied_at_scan)
            && cx.roster.standing(slot) != Standing::Damaged
            && is_void(cx, self.name.as_bytes(), host, view.observations);
        sighting.is_mentioned = true;
        if !is_vacant {
            sighting.claims.push((host, Mode::Exclusive));
        } else {
            sighting.facts.dead = sighting.facts.dead.max(cx.roster.mark_of_damage(slot));
        }
    }
}

impl Sighting {
    fn add_claim(&mut self, cx: &Context, host: HostId, claim: &Claim) {
        self.facts.dead = self.facts.dead.max(claim.dead);
        self.time = self.time.max(claim.time);
        self.refusals.extend(claim.refuses);
        if claim.active != Mode::Null || claim.want.is_some() {
            self.claims.push((host, claim.active));
        }
        // Nobody stands back for long for a host that has fallen silent.
        let is_lively =
            cx.roster.is_stranger(host) || cx.roster.silence(host.slot) <= cx.timings.lease;
        self.wants
            .extend(claim.want.filter(|want| want.by_disk && is_lively).map(|want| (host, want)));
    }
}
