//! One membership of a lockspace, from joining to its last write.
//!
//! Invariant: the deadline is checked before any event is handled, so a host that wakes from a
//! pause cannot be revived by an old success. A lease that has lapsed stays lapsed.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::{Heartbeat, Notice, RowLayout, Superblock};
use crate::locks::Table;
use crate::member::{Member, Progress};
use crate::membership::{Joiner, Joining, Lodger};
use crate::{
    Action, Condition, Config, Ending, Handle, HostId, Instant, IoResult, JoinError, Lapse, Load,
    Message, Mode, NAME_MAX, Proof, Purpose, Rank, Refusal, Request, Reserved, Roster, Step,
    Stopper, Tenure, Uuid, Value, Waiting,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Phase {
    Joining(Box<Joiner>),
    /// Joining a fixed slot.
    Lodging(Box<Lodger>),
    Member(Box<Member>),
    /// Waits for holders, replayers and fences to go and writes to return.
    Lapsed {
        tenure: Tenure,
        deadline: Instant,
        holds: BTreeSet<Handle>,
        replays: BTreeSet<HostId>,
    },
    Stopping(Box<Stopper>),
    /// The write of CLEAR is in flight.
    Clearing,
    /// Only the reservation is left to let go of.
    Unreserving(Result<(), JoinError>),
    Ended,
}

/// One membership of a lockspace.
///
/// After each call, drain [`Host::poll_action`], and call [`Host::handle_timer`] by
/// [`Host::next_timer`]. `now` must never go backwards. Every call on a lock is answered by an
/// action, often at once; make one at a time for each handle, except that `cancel` and `release`
/// are always welcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Host {
    cx: Context,
    phase: Phase,
}

impl Host {
    /// Starts to join.
    pub fn new(now: Instant, superblock: Superblock, config: Config, unix_ms: u64) -> Host {
        let cx = Context::new(now, superblock, &config, unix_ms);
        let phase = match cx.layout.is_fixed() {
            true => Phase::Lodging(Box::new(Lodger::new(now, config))),
            false => Phase::Joining(Box::new(Joiner::new(now, config))),
        };
        let mut host = Host { cx, phase };
        host.advance();
        host
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.actions.pop_front()
    }

    /// When [`Host::handle_timer`] is next needed.
    pub fn next_timer(&self) -> Instant {
        let phases = match &self.phase {
            Phase::Joining(joiner) => joiner.next_timer(),
            Phase::Lodging(lodger) => lodger.next_timer(),
            Phase::Member(member) => member.next_timer(&self.cx),
            _ => Instant::NEVER,
        };
        phases.min(self.cx.reservation.next_timer())
    }

    /// What this host knows of the others.
    pub fn roster(&self) -> &Roster {
        &self.cx.roster
    }

    /// `None` unless it has a lease.
    pub fn condition(&self) -> Option<Condition> {
        if let Phase::Member(it) = &self.phase { it.lease.condition(&self.cx) } else { None }
    }

    /// Who it is and what it last wrote of itself, while it is a member.
    pub fn heartbeat(&self) -> Option<(HostId, &Heartbeat)> {
        let Phase::Member(member) = &self.phase else { return None };
        Some((self.cx.me, member.lease.heartbeat()))
    }

    /// Its clients that wait.
    pub fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        let table = if let Phase::Member(it) = &self.phase { Some(&it.table) } else { None };
        table.into_iter().flat_map(|table| table.waiting(self.cx.now))
    }

    /// How many hold this lock here, or wait for it. Each of its events takes time for each.
    pub fn crowd(&self, name: &str) -> usize {
        let Phase::Member(member) = &self.phase else { return 0 };
        self.cx.row_of(name.as_bytes()).map_or(0, |row| member.table.crowd(row, name.as_bytes()))
    }

    /// The weakest mode that covers what its clients hold of this lock.
    pub fn held(&self, name: &str) -> Mode {
        let Phase::Member(member) = &self.phase else { return Mode::Null };
        member.table.held(&self.cx, name.as_bytes())
    }

    /// Asks `peer` the same. A [`Report::Held`](crate::Report::Held) with the number returned may
    /// follow.
    pub fn peek(&mut self, now: Instant, peer: HostId, name: &str) -> Option<u64> {
        self.step(now, |host| {
            let (_, cx) = host.table().filter(|(_, cx)| cx.can_dial(peer))?;
            let request = cx.next_serial();
            cx.send(peer, Message::Peek { name: name.as_bytes().into(), request });
            Some(request)
        })
    }

    /// Gives a lock the row beside its resource, until an `Action::Detached` that comes no sooner
    /// than `keep` from now. Returns the number that its I/O will bear.
    ///
    /// The driver must never attach one row under two names at once. `None` if the name has
    /// another row, the row has no cell for this slot, or the host takes no requests.
    pub fn attach(&mut self, now: Instant, name: &str, row: RowLayout) -> Option<u32> {
        self.step(now, |host| {
            let (table, cx) = host.table().filter(|(_, cx)| !cx.is_leaving)?;
            table.attach(cx, name.as_bytes(), row)
        })
    }

    /// Has a row detached as soon as its claim is withdrawn, or fails to be if its storage
    /// `is_gone`. False if it has clients.
    pub fn detach(&mut self, now: Instant, row: u32, is_gone: bool) -> bool {
        self.step(now, |host| host.table().is_some_and(|(it, cx)| it.detach(cx, row, is_gone)))
    }

    /// Shows this in the heartbeat of its fixed slot.
    pub fn post(&mut self, now: Instant, notice: Notice) {
        self.step(now, |host| {
            if let Phase::Member(member) = &mut host.phase {
                member.lease.post(&mut host.cx, notice);
            }
        });
    }

    /// Starts or stops a [`Report::Lock`](crate::Report::Lock) for all that happens to a lock.
    pub fn watch(&mut self, is_watched: bool) {
        self.cx.is_watched = is_watched;
    }

    /// Whether the result of this I/O could show a try that a hold here stands in the way of.
    pub fn may_refuse_after(&self, purpose: Purpose) -> bool {
        match (&self.phase, purpose) {
            (Phase::Member(member), Purpose::RowRead(row)) => member.table.is_read_for_holders(row),
            _ => false,
        }
    }

    /// Whether a request or a new value may be waiting for this row's I/O.
    pub fn is_awaited(&self, row: u32) -> bool {
        matches!(&self.phase, Phase::Member(member) if member.table.is_awaited(row))
    }

    /// Tells the time of day, which is only ever displayed.
    pub fn set_wall_clock(&mut self, now: Instant, unix_ms: u64) {
        self.step(now, |host| host.cx.set_wall_clock(unix_ms));
    }

    /// Asks for a lock. Answered by `Granted` or `Refused`.
    pub fn lock(&mut self, now: Instant, request: Request<'_>) -> Handle {
        self.ask(now, request, Rank::New)
    }

    /// The same, but ahead of every waiter, and with holders in the way told to be stopped. Like
    /// any request it is granted only once they have been released, and a try stops nobody.
    pub fn evict(&mut self, now: Instant, request: Request<'_>) -> Handle {
        self.ask(now, request, Rank::Eviction)
    }

    fn ask(&mut self, now: Instant, request: Request<'_>, rank: Rank) -> Handle {
        self.step(now, |host| {
            let Request { name, mode, is_try, holder } = request;
            let refusal = match host.table() {
                _ if !(1..=NAME_MAX).contains(&name.len()) => Refusal::BadName,
                Some((table, cx)) if !cx.is_leaving => {
                    match table.lock(cx, name.as_bytes(), mode, is_try, rank, holder) {
                        Some(handle) => return handle,
                        None => Refusal::BadName,
                    }
                }
                _ => Refusal::NoLease,
            };
            let handle = Handle { row: 0, serial: host.cx.next_serial() };
            host.cx.actions.push_back(Action::Refused(handle, refusal));
            handle
        })
    }

    /// Changes the mode of a hold. Answered by `Granted`, or by `Refused` with the hold unchanged.
    pub fn convert(&mut self, now: Instant, handle: Handle, mode: Mode, is_try: bool) {
        self.call(now, handle, |table, cx| table.convert(cx, handle, mode, is_try));
    }

    /// Sets the value of a held lock. Answered by `ValueSet` or `Refused`.
    pub fn set_value(&mut self, now: Instant, handle: Handle, value: Value) {
        self.call(now, handle, |table, cx| table.set_value(cx, handle, value));
    }

    /// Has a request or a conversion that still waits answered by `Refused`.
    pub fn cancel(&mut self, now: Instant, handle: Handle) {
        self.step(now, |host| {
            if let Some((table, cx)) = host.table() {
                table.cancel(cx, handle);
            }
        });
    }

    /// Ends a hold, whose holder must be gone. Answered by `Released`. Cancels first.
    pub fn release(&mut self, now: Instant, handle: Handle, ending: Ending) {
        self.step(now, |host| {
            if let (Phase::Member(member), Ending::Abandoned) = (&host.phase, ending)
                && member.lease.has_journal()
                && member.table.is_writing(handle)
            {
                host.lapse(Lapse::JournalUnfinished);
            }
            match &mut host.phase {
                Phase::Member(member) => member.table.release(&mut host.cx, handle, ending),
                Phase::Lapsed { holds, .. } => {
                    host.cx.actions.extend(holds.take(&handle).map(Action::Released));
                }
                _ => {}
            }
        });
    }

    /// The replayer that an `Action::Replay` started is gone. One that failed is tried again, here
    /// or on another host.
    pub fn replay_ended(&mut self, now: Instant, dead: HostId, succeeded: bool) {
        self.step(now, |host| match &mut host.phase {
            Phase::Member(member) => {
                member.breaker.replay_ended(&mut host.cx, &mut member.table, dead, succeeded);
            }
            Phase::Lapsed { replays, .. } => drop(replays.remove(&dead)),
            _ => {}
        });
    }

    /// What an `Action::Fence` started is over. One that proved nothing is tried again, here or on
    /// another host.
    pub fn fence_ended(&mut self, now: Instant, dead: HostId, proof: Option<Proof>) {
        self.step(now, |host| match &mut host.phase {
            Phase::Member(member) => {
                member.breaker.fence_ended(&mut host.cx, &mut member.table, dead, proof);
            }
            Phase::Lapsed { replays, .. } => drop(replays.remove(&dead)),
            _ => {}
        });
    }

    /// Brings [`Config::former_owners`] and [`Config::stopped_owners`] up to date, for deciding who
    /// needs a fence.
    pub fn handle_exits(&mut self, former_owners: Vec<Uuid>, stopped_owners: Vec<Uuid>) {
        (self.cx.home.former_owners, self.cx.home.stopped_owners) = (former_owners, stopped_owners);
    }

    /// Takes the outcome of an `Action::Reserve`.
    pub fn reserve_ended(&mut self, now: Instant, outcome: Reserved) {
        self.step(now, |host| {
            let cx = &mut host.cx;
            cx.reservation.ended(now, outcome);
            match &mut host.phase {
                Phase::Joining(joiner) => {
                    let joining = joiner.reserve_ended(cx, outcome);
                    host.follow_join(joining);
                }
                Phase::Member(member) if cx.reservation.is_admitting() => {
                    member.table.revisit(cx, false)
                }
                _ => {}
            }
        });
    }

    /// Takes a reading of the machine's load. If [`Config::overload`] watches any, give one every
    /// beat.
    pub fn handle_load(&mut self, now: Instant, load: Load) {
        self.step(now, |host| {
            if let Phase::Member(member) = &mut host.phase {
                member.lease.hear_load(&mut host.cx, load);
            }
        });
    }

    /// Drops the dead marks in this slot's cells, which frees their room and ends the
    /// abandonments that they stand for. Answered by `MarksCleared`, or else `Lapsed`.
    pub fn clear_marks(&mut self, now: Instant) {
        self.step(now, |host| {
            if let Some((table, cx)) = host.table() {
                table.clear_marks(cx);
            }
        });
    }

    /// Mends this slot's cell in `row` if it is damaged, and asks every other host to do the same
    /// with its own. The request stands for two beats.
    pub fn mend(&mut self, now: Instant, row: u32) {
        self.step(now, |host| {
            if let Some((table, cx)) = host.table() {
                table.mend(cx, row);
            }
        });
    }

    /// Refuses waiters, waits for every hold to be released, and gives the slot back.
    pub fn leave(&mut self, now: Instant) {
        self.step(now, |host| {
            host.cx.is_leaving = true;
            if let Some((table, cx)) = host.table() {
                table.leave(cx);
            }
        });
    }

    /// Ends the lease, for a reason that only the driver can see.
    pub fn give_up(&mut self, now: Instant, why: Lapse) {
        self.step(now, |host| match host.phase {
            Phase::Joining(_) | Phase::Lodging(_) if !host.cx.is_leaving => {
                host.cx.is_leaving = true;
                host.cx.actions.push_back(Action::Lapsed(why));
            }
            _ => host.lapse(why),
        });
    }

    /// Takes the result of an `Action::Io`.
    pub fn handle_io(&mut self, now: Instant, purpose: Purpose, result: IoResult<'_>) {
        self.step(now, |host| {
            let cx = &mut host.cx;
            cx.end_io(purpose, result.is_ok());
            match (&mut host.phase, purpose) {
                (Phase::Joining(joiner), _) => {
                    let joining = joiner.handle_io(cx, result);
                    host.follow_join(joining);
                }
                (Phase::Lodging(lodger), _) => {
                    let joining = lodger.handle_io(cx, result);
                    host.follow_join(joining);
                }
                (Phase::Member(member), _) => {
                    if let Err(why) = member.handle_io(cx, purpose, result) {
                        host.lapse(why);
                    }
                }
                (Phase::Stopping(stopper), Purpose::Membership) => {
                    match stopper.resume(now, result) {
                        Step::Io(io) => cx.start_io(Purpose::Membership, io),
                        Step::Done(()) => host.end(Ok(())),
                    }
                }
                (Phase::Clearing, Purpose::Pulse) => host.end(Ok(())),
                _ => {}
            }
        });
    }

    /// Takes a message from a peer that has proved to hold the key in its heartbeat.
    pub fn handle_message(&mut self, now: Instant, from: HostId, message: Message) {
        self.step(now, |host| {
            if let Phase::Member(member) = &mut host.phase
                && member.lease.has_begun()
                && from != host.cx.me
                && host.cx.roster.contact(from).is_some()
            {
                member.handle_message(&mut host.cx, from, message);
            }
        });
    }

    /// The link to `peer` closed, or could not be made.
    pub fn handle_link_closed(&mut self, now: Instant, peer: HostId) {
        self.step(now, |host| {
            if let Some((table, cx)) = host.table()
                && cx.roster.contact(peer).is_some()
                && cx.unlinked.insert(peer)
            {
                cx.scans.request(Duration::ZERO);
                table.revisit(cx, true);
            }
        });
    }

    /// Goes on in a program that has read this host from [`saved`](crate::saved) bytes, and has
    /// none of its links.
    ///
    /// The last program must have taken every action, and nothing that it did after saving may
    /// have had any effect. I/O that it had not started is still owed; none may be under way.
    pub fn resume(&mut self, now: Instant) {
        self.step(now, |host| {
            if let Some((table, cx)) = host.table() {
                let members = cx.roster.members().map(|(member, _)| member);
                let peers: Vec<HostId> = members.filter(|&member| member != cx.me).collect();
                peers.into_iter().for_each(|peer| cx.send(peer, Message::Resumed));
                table.ask_again(cx, |_| true);
            }
        });
    }

    /// A hello named a host that the roster lacks.
    pub fn handle_stranger(&mut self, now: Instant) {
        self.step(now, |host| host.cx.scans.request(Duration::ZERO));
    }

    /// Does whatever has come due.
    pub fn handle_timer(&mut self, now: Instant) {
        self.step(now, |_| {});
    }

    fn step<T>(&mut self, now: Instant, event: impl FnOnce(&mut Host) -> T) -> T {
        assert!(now >= self.cx.now, "the driver moved time backwards");
        self.cx.now = now;
        if let Phase::Member(member) = &self.phase
            && let Some(why) = member.lease.expired(&self.cx)
        {
            self.lapse(why);
        }
        let result = event(self);
        self.advance();
        result
    }

    fn call(&mut self, now: Instant, handle: Handle, call: impl FnOnce(&mut Table, &mut Context)) {
        self.step(now, |host| match host.table() {
            Some((table, cx)) => call(table, cx),
            None => host.cx.actions.push_back(Action::Refused(handle, Refusal::NoLease)),
        });
    }

    /// The locks, while the lease is valid.
    fn table(&mut self) -> Option<(&mut Table, &mut Context)> {
        match &mut self.phase {
            Phase::Member(member) if member.lease.has_begun() => {
                Some((&mut member.table, &mut self.cx))
            }
            _ => None,
        }
    }

    fn advance(&mut self) {
        self.advance_phase();
        let cx = &mut self.cx;
        if !cx.reservation.is_used() {
            return;
        }
        if matches!(self.phase, Phase::Unreserving(_) | Phase::Ended) {
            cx.reservation.abandon();
        }
        cx.reservation.advance(cx.now, cx.me.slot, &mut cx.actions);
        if let Phase::Unreserving(result) = &self.phase {
            self.end(result.clone());
        }
    }

    fn advance_phase(&mut self) {
        let cx = &mut self.cx;
        match &mut self.phase {
            Phase::Joining(joiner) => {
                let joining = joiner.advance(cx);
                self.follow_join(joining);
            }
            Phase::Lodging(lodger) => {
                let joining = lodger.advance(cx);
                self.follow_join(joining);
            }
            Phase::Member(member) => {
                if member.advance(cx) == Progress::Clearing {
                    self.phase = Phase::Clearing;
                }
            }
            Phase::Lapsed { tenure, deadline, holds, replays } => {
                if holds.is_empty() && replays.is_empty() && cx.writes_in_flight().next().is_none()
                {
                    let (stopper, io) =
                        Stopper::start(cx.layout, *tenure, *deadline, cx.timings.grace);
                    cx.start_io(Purpose::Membership, io);
                    self.phase = Phase::Stopping(Box::new(stopper));
                }
            }
            Phase::Stopping(_) | Phase::Clearing | Phase::Unreserving(_) | Phase::Ended => {}
        }
    }

    fn follow_join(&mut self, joining: Joining) {
        let config = match &self.phase {
            Phase::Joining(joiner) => joiner.config(),
            Phase::Lodging(lodger) => lodger.config(),
            _ => return,
        };
        match joining {
            Joining::Won(tenure, since) => {
                let member = Member::new(&mut self.cx, tenure, since, config);
                self.phase = Phase::Member(Box::new(member));
            }
            Joining::Failed(error) => self.end(Err(error)),
            Joining::Abandoned => self.end(Ok(())),
            Joining::Pending => {}
        }
    }

    fn lapse(&mut self, why: Lapse) {
        if let Phase::Member(member) = &mut self.phase {
            let holds = std::mem::take(&mut member.table).lapse(&mut self.cx);
            self.cx.actions.push_back(Action::Lapsed(why));
            self.cx.reservation.abandon();
            let replays = member.breaker.replays().collect();
            let mut tenure = member.lease.tenure;
            if why == Lapse::RolledBack {
                // The ceiling on the disk may have gone back too.
                tenure.ceiling = self.cx.tokens.clock();
            }
            let deadline = member.lease.deadline();
            self.phase = Phase::Lapsed { tenure, deadline, holds, replays };
        }
    }

    fn end(&mut self, result: Result<(), JoinError>) {
        if !self.cx.reservation.is_idle() {
            self.phase = Phase::Unreserving(result);
            return;
        }
        self.phase = Phase::Ended;
        self.cx.actions.push_back(Action::Ended(result));
    }
}
