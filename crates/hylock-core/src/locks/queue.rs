//! Who holds one lock on this host, and who waits for it here or elsewhere.
//!
//! Tickets put every request in one order that all hosts agree on, and a request waits only for
//! holders and earlier requests. Only a conversion both holds and waits, so only conversions can
//! deadlock.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::format::Want;
use crate::saved::is_default;
use crate::{Demand, Ending, Handle, Holder, HostId, Instant, Mode, Rank, Route, Ticket, Value};

/// What a hold turns into once the writes that it owes have completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Then {
    Lower(Mode),
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Hold {
    pub handle: Handle,
    pub mode: Mode,
    pub holder: Holder,
    /// It was told that the lock is abandoned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_told: bool,
    /// The most that it has been told of since its last grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub demand: Option<Demand>,
    /// A value that is not durable yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setting: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub then: Option<Then>,
}

/// A client of this host. It converts if a hold has the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Waiter {
    pub handle: Handle,
    pub mode: Mode,
    pub ticket: Ticket,
    pub is_try: bool,
    pub holder: Holder,
    pub since: Instant,
    /// What has held it up so far.
    pub route: Route,
}

/// A rival's request, to be granted unasked as soon as nothing here stands in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Deferred {
    pub host: HostId,
    pub request: u64,
    pub mode: Mode,
    pub ticket: Ticket,
    pub is_try: bool,
    pub expires_at: Instant,
    /// When to say IN USE, if that is still owed.
    pub answer_at: Instant,
}

/// What stands in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    None,
    /// Only holds whose holders have let go. That is an idle lock, which never fails a try.
    Passing,
    Firm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Queue {
    pub holds: Vec<Hold>,
    /// In ticket order. Only the first stakes and asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiters: VecDeque<Waiter>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: Vec<Deferred>,
    /// Requests that other hosts made through the disk, as of the last read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_wants: Vec<(HostId, Want)>,
}

impl Queue {
    pub fn has_clients(&self) -> bool {
        !self.holds.is_empty() || !self.waiters.is_empty()
    }

    pub fn has(&self, handle: Handle) -> bool {
        self.holds.iter().any(|hold| hold.handle == handle) || self.is_waiting(handle)
    }

    pub fn is_waiting(&self, handle: Handle) -> bool {
        self.waiters.iter().any(|waiter| waiter.handle == handle)
    }

    pub fn hold(&mut self, handle: Handle) -> Option<&mut Hold> {
        self.holds.iter_mut().find(|hold| hold.handle == handle)
    }

    /// The weakest mode that covers every hold.
    pub fn held(&self) -> Mode {
        self.holds.iter().fold(Mode::Null, |mode, hold| mode.raised_to(hold.mode))
    }

    /// The same, without holds whose holders have let go.
    pub fn held_for_good(&self) -> Mode {
        let holds = self.holds.iter().filter(|hold| !matches!(hold.then, Some(Then::End(_))));
        holds.fold(Mode::Null, |mode, hold| mode.raised_to(hold.mode))
    }

    /// Most locks only ever have one holder and one waiter, and a first push makes room for four.
    pub fn admit(&mut self, hold: Hold) {
        self.holds.reserve_exact(usize::from(self.holds.is_empty()));
        self.holds.push(hold);
    }

    pub fn enqueue(&mut self, waiter: Waiter) {
        self.waiters.reserve_exact(usize::from(self.waiters.is_empty()));
        let index = self.waiters.partition_point(|other| other.ticket <= waiter.ticket);
        self.waiters.insert(index, waiter);
    }

    pub fn take_waiter(&mut self, handle: Handle) -> Option<Waiter> {
        let index = self.waiters.iter().position(|waiter| waiter.handle == handle)?;
        self.waiters.remove(index)
    }

    /// What the holds here put in the way of `mode`, other than a converter's own.
    pub fn held_against(&self, mode: Mode, converter: Option<Handle>) -> Obstacle {
        let obstacle = |hold: &Hold| match hold.then {
            _ if Some(hold.handle) == converter || !hold.mode.conflicts_with(mode) => {
                Obstacle::None
            }
            Some(Then::Lower(lower)) if lower.conflicts_with(mode) => Obstacle::Firm,
            Some(_) => Obstacle::Passing,
            None => Obstacle::Firm,
        };
        self.holds.iter().map(obstacle).max().unwrap_or(Obstacle::None)
    }

    pub fn has_earlier_waiter(&self, mode: Mode, ticket: Ticket) -> bool {
        let mut earlier = self.waiters.iter().take_while(|waiter| waiter.ticket < ticket);
        earlier.any(|waiter| waiter.mode.conflicts_with(mode))
    }

    /// What this host puts in the way of one of its own waiters.
    pub fn obstacle_for(&self, waiter: &Waiter) -> Obstacle {
        let is_ahead =
            |it: &Deferred| it.ticket < waiter.ticket && it.mode.conflicts_with(waiter.mode);
        if self.has_earlier_waiter(waiter.mode, waiter.ticket) || self.deferred.iter().any(is_ahead)
        {
            return Obstacle::Firm;
        }
        self.held_against(waiter.mode, Some(waiter.handle))
    }

    /// The hosts whose requests through the disk come before `waiter` and conflict with it.
    pub fn outranking(&self, waiter: &Waiter) -> impl Iterator<Item = HostId> {
        let is_ahead =
            |want: &Want| want.ticket < waiter.ticket && want.mode.conflicts_with(waiter.mode);
        self.disk_wants.iter().filter(move |(_, want)| is_ahead(want)).map(|(host, _)| *host)
    }

    /// Every request that waits, here or elsewhere, other than tries.
    pub fn requests(&self) -> impl Iterator<Item = (Option<Handle>, Mode, Ticket)> {
        let local = self.waiters.iter().map(|it| (Some(it.handle), it.mode, it.ticket, it.is_try));
        let linked = self.deferred.iter().map(|it| (None, it.mode, it.ticket, it.is_try));
        let by_disk = self.disk_wants.iter().map(|(_, it)| (None, it.mode, it.ticket, it.is_try));
        let all = local.chain(linked).chain(by_disk);
        all.filter_map(|(handle, mode, ticket, is_try)| (!is_try).then_some((handle, mode, ticket)))
    }

    /// A conversion that waits behind an earlier one, which waits for its hold.
    pub fn deadlocked(&self) -> Option<Handle> {
        let conversions =
            || self.waiters.iter().take_while(|waiter| waiter.ticket.rank != Rank::New);
        let is_deadlocked = |later: &&Waiter| {
            let Some(hold) = self.holds.iter().find(|hold| hold.handle == later.handle) else {
                return false;
            };
            self.requests()
                .any(|(_, mode, ticket)| ticket < later.ticket && mode.conflicts_with(hold.mode))
        };
        conversions().find(is_deadlocked).map(|waiter| waiter.handle)
    }
}
