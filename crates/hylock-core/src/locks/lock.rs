//! One lock as this host sees it: its clients, its claim on disk, and what each event leads to.
//!
//! Events only record what happened. [`Lock::settle`] then works out everything that follows.
//!
//! Invariant: the mode *relied on* is covered by every version of the claim that is on the disk
//! or could still land there. It falls before a weakening write starts, and rises only when a
//! stronger one has completed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::allowance::Allowances;
use super::approach::Approach;
use super::holding::Records;
use super::queue::{Hold, Obstacle, Queue, Then, Waiter};
use crate::context::Context;
use crate::format::{Claim, ClaimState, Want};
use crate::saved::is_default;
use crate::{
    Action, Change, Facts, Grant, Handle, Holder, Instant, LockName, LockNews, Mode, Rank, Refusal,
    Report, Route, Slot, Ticket,
};

/// What a lock needs of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Needs {
    /// Sectors to write now, a bit each.
    pub urgent: u8,
    /// Sectors to write within a beat.
    pub stale: u8,
    pub read: bool,
    /// Something waits that a scan or a pulse may let go on.
    pub attention: bool,
    pub wake_at: Instant,
}

impl Needs {
    pub const NONE: Needs =
        Needs { urgent: 0, stale: 0, read: false, attention: false, wake_at: Instant::NEVER };

    pub fn wake_by(&mut self, at: Instant) {
        self.wake_at = self.wake_at.min(at);
    }
}

/// An entry that needs a place in this host's cell before the lock can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Claim,
    Value,
}

/// This host's claim, from the time that it has a place in the cell until it is withdrawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stake {
    pub active: Mode,
    pub relied: Mode,
    /// What can be relied on if the write in flight succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    writing: Mode,
    /// Scans numbered above this started after `relied` last rose.
    pub relied_at_scan: u64,
    /// What the claim says to hosts that have no link.
    #[serde(default, skip_serializing_if = "is_default")]
    by_disk: Option<Want>,
    #[serde(default, skip_serializing_if = "is_default")]
    refuses: Option<(u64, Slot)>,
    /// Whether the row has been read, so that tickets come after those of hosts already waiting.
    pub is_oriented: bool,
    /// It was asked for through the disk, so keeping it would slow the next asker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frees_on_release: bool,
}

/// What `status` shows beside the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Shown {
    pub held: Option<Mode>,
    pub since: Instant,
    pub holder: Holder,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_stale: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Lock {
    pub name: LockName,
    pub queue: Queue,
    pub allowances: Allowances,
    /// The sector of the claim's entry, which a dead mark keeps after the claim has gone.
    pub sector: Option<u8>,
    pub stake: Option<Stake>,
    /// The version of the cell in which the claim last landed, or 0.
    pub version: u64,
    /// The token of the latest grant under the claim.
    pub last_token: u64,
    pub approach: Approach,
    #[serde(default, skip_serializing_if = "is_default")]
    pub records: Records,
    #[serde(default, skip_serializing_if = "is_default")]
    pub facts: Facts,
    pub shown: Shown,
    /// When its last client went.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_since: Instant,
    /// The read in flight was started with this lock in mind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_being_read: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants_reread: bool,
    /// A rival refuses the first waiter's ticket through the disk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_ticket: Option<Ticket>,
}

impl Lock {
    pub fn new(name: &[u8]) -> Lock {
        Lock {
            name: name.into(),
            queue: Queue::default(),
            allowances: Allowances::default(),
            sector: None,
            stake: None,
            version: 0,
            last_token: 0,
            approach: Approach::None,
            records: Records::default(),
            facts: Facts::default(),
            shown: Shown::default(),
            idle_since: Instant::default(),
            is_being_read: false,
            wants_reread: false,
            refused_ticket: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sector.is_none() && self.records.value.is_none() && !self.queue.has_clients()
    }

    pub fn request(
        &mut self,
        cx: &mut Context,
        handle: Handle,
        mode: Mode,
        is_try: bool,
        rank: Rank,
        holder: Holder,
    ) {
        if !self.queue.has_clients() {
            self.show(cx, holder);
        }
        // Null keeps nobody out, so it need not queue.
        let ticket = match mode {
            Mode::Null => Ticket { rank: Rank::Conversion, time: 0, slot: cx.me.slot },
            _ => draw_ticket(cx, rank),
        };
        let (since, route) = (cx.now, Route::Reuse);
        self.enqueue(cx, Waiter { handle, mode, ticket, is_try, holder, since, route });
    }

    fn enqueue(&mut self, cx: &mut Context, waiter: Waiter) {
        self.announce(cx, waiter.mode, waiter.holder, Change::Requested);
        self.queue.enqueue(waiter);
        self.shown.is_stale = true;
    }

    /// Tells whoever watches this host.
    #[inline]
    pub fn announce(&self, cx: &mut Context, mode: Mode, holder: Holder, change: Change) {
        if cx.is_watched && !LockName::is_reserved(self.name.as_bytes()) {
            let news = LockNews { name: self.name.clone(), mode, holder, change };
            cx.actions.push_back(Action::Report(Report::Lock(Box::new(news))));
        }
    }

    pub fn convert(
        &mut self,
        cx: &mut Context,
        handle: Handle,
        mode: Mode,
        is_try: bool,
    ) -> Result<(), Refusal> {
        let hold = self.ready_hold(handle)?;
        if hold.mode.covers(mode) {
            hold.then = Some(Then::Lower(mode));
        } else {
            let (holder, ticket) = (hold.holder, draw_ticket(cx, Rank::Conversion));
            let (since, route) = (cx.now, Route::Reuse);
            self.enqueue(cx, Waiter { handle, mode, ticket, is_try, holder, since, route });
        }
        Ok(())
    }

    /// A hold whose last call has been answered.
    pub fn ready_hold(&mut self, handle: Handle) -> Result<&mut Hold, Refusal> {
        let is_waiting = self.queue.is_waiting(handle);
        let is_ready = |hold: &&mut Hold| hold.setting.is_none() && hold.then.is_none();
        self.queue
            .hold(handle)
            .filter(|hold| !is_waiting && is_ready(hold))
            .ok_or(Refusal::BadHandle)
    }

    /// Ends the wait of `handle`, if it waits.
    pub fn refuse(&mut self, cx: &mut Context, handle: Handle, refusal: Refusal) {
        if let Some(waiter) = self.queue.take_waiter(handle) {
            self.announce(cx, waiter.mode, waiter.holder, Change::Refused(refusal));
            (self.idle_since, self.shown.is_stale) = (cx.now, true);
            cx.answer(handle, Action::Refused(handle, refusal));
        }
    }

    pub fn refuse_all(&mut self, cx: &mut Context, refusal: Refusal) {
        while let Some(waiter) = self.queue.waiters.front() {
            self.refuse(cx, waiter.handle, refusal);
        }
    }

    pub fn lapse(mut self, cx: &mut Context, still_held: &mut BTreeSet<Handle>) {
        self.refuse_all(cx, Refusal::NoLease);
        for Hold { handle, setting, then, .. } in self.queue.holds {
            if setting.is_some() || matches!(then, Some(Then::Lower(_))) {
                cx.answer(handle, Action::Refused(handle, Refusal::NoLease));
            }
            match then {
                Some(Then::End(_)) => cx.answer(handle, Action::Released(handle)),
                _ => drop(still_held.insert(handle)),
            }
        }
    }

    pub fn show(&mut self, cx: &Context, holder: Holder) {
        self.shown = Shown { since: cx.now, holder, is_stale: true, ..self.shown };
    }

    /// Does all that can be done now. If it returns a need for room, call it again afterwards.
    pub fn settle(
        &mut self,
        cx: &mut Context,
        is_flagged: bool,
        needs: &mut Needs,
    ) -> Option<Room> {
        if cx.is_leaving {
            self.refuse_all(cx, Refusal::NoLease);
        }
        self.end_approach(cx);
        if self.stake.is_none() && self.queue.has_clients() {
            return self.may_stake(cx, needs).then_some(Room::Claim);
        }
        loop {
            if let Some(room) = self.settle_holds(cx, needs) {
                return Some(room);
            }
            self.grant_deferred(cx, needs);
            if !self.admit(cx, needs) && !self.refuse_hopeless(cx) {
                break;
            }
        }
        self.queue.tell_holders(cx);
        self.end_approach(cx);
        self.drop_spent_mark(needs);
        if self.stake.is_some() {
            self.ask_rivals(cx, needs);
            self.settle_stake(cx, is_flagged, needs);
        }
        None
    }

    /// Lets the first waiter in, if it may go.
    fn admit(&mut self, cx: &mut Context, needs: &mut Needs) -> bool {
        let Some(&waiter) = self.queue.waiters.front() else { return false };
        let may_enter = self.allowances.cover(waiter.mode)
            && self.queue.obstacle_for(&waiter) == Obstacle::None
            && self.queue.outranking(&waiter).next().is_none();
        let Waiter { handle, mode, holder, since, route, .. } = waiter;
        let Some(token) = may_enter.then(|| cx.tokens.draw()).flatten() else {
            if !self.allowances.cover(mode) {
                self.queue.waiters[0].route = route.held_up(self.allowances.rivals_are_known(mode));
            }
            return false;
        };
        self.queue.waiters.pop_front();
        // A lock that is reused keeps its room, and one that is taken once and held does not.
        if since < cx.now && self.queue.waiters.is_empty() {
            self.queue.waiters.shrink_to_fit();
        }
        if self.queue.hold(handle).is_none() {
            let hold = Hold {
                handle,
                mode,
                holder,
                was_told: false,
                demand: None,
                setting: None,
                then: None,
            };
            cx.holds += usize::from(!cx.is_breakers_row(handle.row));
            self.queue.admit(hold);
        }
        let grant = Grant { mode, token, route, waited: cx.now - since, ..Grant::default() };
        self.enter(cx, handle, grant, needs);
        true
    }

    /// Refuses one conversion that is deadlocked, or one try that would have to wait.
    fn refuse_hopeless(&mut self, cx: &mut Context) -> bool {
        let Some(first) = self.queue.waiters.front() else { return false };
        let must_wait = |waiter| self.queue.obstacle_for(waiter) == Obstacle::Firm;
        let first_must_wait = must_wait(first) || self.is_refused_elsewhere(cx, first);
        let mut tries = self.queue.waiters.iter().filter(|waiter| waiter.is_try);
        let busy = tries.find(|waiter| first_must_wait || must_wait(waiter));
        let busy = busy.map(|waiter| (waiter.handle, Refusal::Busy));
        let hopeless = busy.or_else(|| Some((self.queue.deadlocked()?, Refusal::Deadlock)));
        hopeless.map(|(handle, refusal)| self.refuse(cx, handle, refusal)).is_some()
    }

    /// Brings the claim in line with what the clients need and other hosts want.
    fn settle_stake(&mut self, cx: &mut Context, is_flagged: bool, needs: &mut Needs) {
        let (by_disk, refuses) = (self.want_by_disk(cx), self.refusal_by_disk());
        let (Some(stake), Some(sector)) = (&mut self.stake, self.sector) else { return };
        let queue = &self.queue;
        stake.frees_on_release |= by_disk.is_some() || !queue.disk_wants.is_empty();
        if !queue.has_clients() {
            let is_freed = stake.frees_on_release || cx.is_leaving;
            let expires_at = self.idle_since + cx.timings.keep;
            if is_freed || expires_at <= cx.now {
                return self.withdraw(needs);
            }
            needs.wake_by(expires_at);
        }

        let first = queue.waiters.front();
        let staking = first.filter(|waiter| queue.outranking(waiter).next().is_none());
        let needed = queue.held().raised_to(staking.map_or(Mode::Null, |waiter| waiter.mode));
        let yielded =
            |mode: Mode, (_, want): &(_, Want)| mode.lowered_to(want.mode.strongest_compatible());
        let active = needed.raised_to(queue.disk_wants.iter().fold(stake.active, yielded));
        if (active, by_disk, refuses) != (stake.active, stake.by_disk, stake.refuses) {
            (stake.active, stake.by_disk, stake.refuses) = (active, by_disk, refuses);
            stake.relied = stake.relied.lowered_to(active);
            stake.writing = stake.writing.lowered_to(active);
            self.allowances.lower_all(active);
            needs.urgent |= 1 << sector;
        }
        if std::mem::take(&mut self.shown.is_stale) {
            needs.stale |= 1 << sector;
        }

        if let Some(first) = first.filter(|_| by_disk.is_some()) {
            cx.flag_row(first.handle.row);
        }
        let is_polling = is_flagged || by_disk.is_some() || !queue.disk_wants.is_empty();
        let is_staked = |waiter: &&Waiter| stake.relied.covers(waiter.mode);
        let must_look = staking.filter(is_staked).is_some_and(|waiter| {
            self.wants_reread || !self.allowances.rivals_are_known(waiter.mode)
        });
        needs.read |= is_polling || must_look;
        needs.attention |= is_polling || first.is_some();
    }

    /// Gives up the claim at once. The disk follows; until then, askers hear NOT OWNER.
    pub fn withdraw(&mut self, needs: &mut Needs) {
        assert!(!self.queue.has_clients(), "{} is in use", self.name);
        needs.urgent |= self.sector.map_or(0, |sector| 1 << sector);
        let records = std::mem::take(&mut self.records);
        let sector = self.sector.filter(|_| records.dead != 0);
        // What was learnt under the claim may be outdated by the time of the next one.
        *self = Lock { sector, facts: records.facts(), records, ..Lock::new(self.name.as_bytes()) };
    }

    /// The claim may have been hidden, so whatever it earned must be earned again.
    pub fn distrust(&mut self, needs: &mut Needs) {
        let (Some(stake), Some(sector)) = (&mut self.stake, self.sector) else { return };
        (stake.relied, stake.writing) = (Mode::Null, Mode::Null);
        self.allowances.lower_all(Mode::Null);
        needs.urgent |= 1 << sector;
    }

    /// The claim's entry, for a write of its sector that starts now.
    pub fn claim_for_write(&mut self, cx: &Context) -> Claim {
        let dead = self.records.dead;
        let Some(stake) = &mut self.stake else { return Claim { dead, ..Claim::default() } };
        stake.writing = stake.active;
        let (hold, waiter) = (self.queue.holds.first(), self.queue.waiters.front());
        let (state, held) = match (hold, waiter, self.shown.held) {
            (Some(_), _, _) => (ClaimState::Locked, self.queue.held()),
            (_, Some(_), _) => (ClaimState::Requested, Mode::Null),
            (_, _, Some(held)) if self.allowances.cover(held) => (ClaimState::Managed, held),
            (_, _, held) => (ClaimState::HandedOn, held.unwrap_or_default()),
        };
        let for_display =
            |it: &Waiter| Want { mode: it.mode, ticket: it.ticket, by_disk: false, is_try: false };
        Claim {
            active: stake.active,
            want: stake.by_disk.or(waiter.map(for_display)),
            refuses: stake.refuses,
            dead,
            time: cx.lamport,
            state,
            held,
            since: cx.unix_ms(self.shown.since),
            holder: hold
                .map(|it| it.holder)
                .or(waiter.map(|it| it.holder))
                .unwrap_or(self.shown.holder),
        }
    }

    /// A write of the claim's sector has ended. Says whether a stronger mode is now relied on.
    pub fn claim_written(&mut self, cx: &Context, succeeded: bool) -> bool {
        let Some(stake) = &mut self.stake else { return false };
        let written = std::mem::take(&mut stake.writing);
        let rises = succeeded && !stake.relied.covers(written);
        if rises {
            (stake.relied, stake.relied_at_scan) = (written, cx.scans.started());
        }
        rises
    }
}

pub(super) fn draw_ticket(cx: &mut Context, rank: Rank) -> Ticket {
    cx.lamport += 1;
    Ticket { rank, time: cx.lamport, slot: cx.me.slot }
}
