//! What the mutex protects, and how the core's actions are carried out.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Waker;

use hylock_core::{
    Action, Demand, Fence, Handle, Host, HostId, Instant, JoinError, Lapse, Load, Message, Refusal,
    Replay,
};

use super::Node;
use super::calls::Call;
use super::fences::Gear;
use super::hosting::Event;
use super::inbox::NodeInbox;
use super::lanes::{Job, Lane, Lanes};
use super::log::{Note, named};
use super::resources::Resources;
use crate::client::wire::Answer;
use crate::disk::Disk;
use crate::guard::Tether;
use crate::links::Links;
use crate::state_folder::StateFolder;
use crate::{Error, FenceError, Result, clock};

/// More are dropped, if a log is so slow that they pile up.
const NOTES_MAX: usize = 64;

#[derive(Default)]
pub(super) struct State {
    /// `None` until the keeper has set up, and after a panic inside it.
    pub host: Option<Box<Host>>,
    pub disk: Option<Arc<Disk>>,
    pub folder: Option<Arc<StateFolder>>,
    /// Flocked for as long as this host may write.
    pub record: Option<File>,
    pub links: Option<Links>,
    pub leash: Option<Arc<dyn Tether>>,
    pub gear: Option<Arc<Gear>>,
    pub lanes: Lanes,
    pub resources: Resources,
    pub calls: HashMap<Handle, Call>,
    /// How many locks callers have.
    pub holds: usize,
    /// Those that asked for the process to be killed at loss.
    pub deadly_holds: BTreeSet<Handle>,
    /// How many replayers and fences run. They are holders too.
    pub replays: usize,
    pub is_leaving: bool,
    /// Set once the core has said its last word.
    pub outcome: Option<Result<()>>,
    /// The latest I/O error.
    pub last_failure: Option<String>,
    pub lock_writes_done: u64,
    pub notes: Vec<Note>,
    /// The keeper is at something that may hang, and not waiting.
    pub is_keeper_busy: bool,
    pub is_checking_path: bool,
    pub is_checking_keys: bool,
    pub watched_load: Load,
    timer_due: Option<Instant>,
}

/// Whom to wake, once the mutex is free.
#[derive(Default)]
pub(super) struct Wakeups {
    pub wakers: Vec<Waker>,
    /// Wakers to drop, which like waking them can run any code.
    pub spent: Vec<Waker>,
    pub idle_workers: Vec<Waker>,
    pub new_workers: Vec<Lane>,
    pub replays: Vec<Replay>,
    pub fences: Vec<Fence>,
    pub keeper: bool,
    pub sink: bool,
}

/// One turn under the mutex.
pub(super) struct Step<'a> {
    pub node: &'a Arc<Node>,
    pub state: &'a mut State,
    pub now: Instant,
    pub wakeups: Wakeups,
}

impl<'a> Step<'a> {
    #[inline]
    pub fn new(node: &'a Arc<Node>, state: &'a mut State) -> Step<'a> {
        Step { node, state, now: clock::now(), wakeups: Wakeups::default() }
    }

    /// The core, unless it has not started or has ended.
    #[inline]
    pub fn host(&mut self) -> Option<&mut Host> {
        self.state.host.as_deref_mut().filter(|_| self.state.outcome.is_none())
    }

    /// Gives the core an event, and carries out what it then asks.
    pub fn tell(&mut self, event: impl FnOnce(&mut Host, Instant)) {
        let now = self.now;
        if let Some(host) = self.host() {
            event(host, now);
            self.drain(None);
        }
    }

    /// Carries out every action. An answer for `caller` is returned instead of being posted.
    #[inline]
    pub fn drain(&mut self, caller: Option<Handle>) -> Option<Answer> {
        let mut callers = None;
        while let Some(action) = self.host().and_then(Host::poll_action) {
            let (handle, answer) = match action {
                Action::Granted(handle, grant) => {
                    self.node.demands.renew(handle);
                    self.node.meters().grants[grant.route as usize].record(grant.waited);
                    (handle, Answer::Granted(grant))
                }
                Action::Refused(handle, refusal) => {
                    self.node.meters().count_refusal(refusal);
                    (handle, Answer::Refused(refusal))
                }
                Action::ValueSet(handle) => (handle, Answer::ValueSet),
                Action::Released(handle) => (handle, Answer::Released),
                other => {
                    self.carry_out(other);
                    continue;
                }
            };
            if caller == Some(handle) {
                callers = Some(answer);
            } else if !self.emit(|| Event::Answer(handle, answer)) {
                self.post(handle, answer);
            }
        }
        callers
    }

    fn carry_out(&mut self, action: Action) {
        let node = self.node;
        match action {
            Action::Io(purpose, io) => {
                node.site.counters.count_io(purpose, &io);
                self.queue_io(purpose, io);
            }
            Action::Tenure(tenure) => self.state.lanes.push(Job::Record(tenure)),
            Action::Send(peer, message) => self.send(peer, &message),
            Action::WaitingForSlot => {
                self.note(Note::WaitingForSlot);
                self.emit(|| Event::WaitingForSlot);
            }
            Action::Deadline(deadline) => {
                if let Some(leash) = &self.state.leash {
                    leash.deadline(deadline);
                }
                node.deadline.store(deadline.0, Release);
                node.service.iter().for_each(|service| service.page.show_deadline(deadline));
            }
            Action::Joined(me) => self.joined(me),
            Action::MarksCleared => self.wakeups.wakers.extend(node.marks_cleared.set(())),
            Action::Detached(row) => self.detached(row),
            Action::Report(report) => self.report(report),
            Action::Replay(dead) => {
                self.state.replays += 1;
                self.note(Note::Replaying(named(dead.host, &dead.name)));
                self.wakeups.replays.push(*dead);
            }
            Action::Fence(fence) => self.begin_fence(*fence),
            Action::Reserve(command) => self.state.lanes.push(Job::Reserve(command)),
            Action::Lapsed(why) => {
                node.meters().lapses.add_one();
                self.note(Note::Lapsed(why));
                self.lose(Error::Lost(why));
            }
            Action::Ended(outcome) => {
                let outcome = outcome.map_err(|error| self.explain(error));
                self.end(outcome);
            }
            Action::Granted(..)
            | Action::Refused(..)
            | Action::ValueSet(_)
            | Action::Released(_) => {
                unreachable!("answers are posted")
            }
        }
    }

    pub fn wanted(&mut self, handle: Handle, demand: Demand) {
        if !self.emit(|| Event::Wanted(handle, demand)) {
            self.wakeups.wakers.extend(self.node.demands.tell(handle, demand));
            self.kill_if_evicted(handle);
        }
    }

    /// The guard kills only at the end of a lease, and the process's other locks would not outlive
    /// it anyway. The actions are left for the caller to drain.
    pub fn kill_if_evicted(&mut self, handle: Handle) {
        let now = self.now;
        if self.state.deadly_holds.contains(&handle)
            && self.node.demands.has(handle, Demand::Eviction)
            && let Some(host) = self.host()
        {
            host.give_up(now, Lapse::Evicted);
        }
    }

    fn send(&mut self, peer: HostId, message: &Message) {
        let Some(host) = &mut self.state.host else { return };
        match (&self.state.links, host.roster().contact(peer)) {
            (Some(links), Some(contact)) => {
                self.node.site.counters.messages_sent.add_one();
                links.send(peer, contact, message);
            }
            _ => host.handle_link_closed(self.now, peer),
        }
    }

    pub fn start_links(&mut self, me: HostId) {
        let site = &self.node.site;
        let inbox = Arc::new(NodeInbox(self.node.clone()));
        if let (Some(links), Some(superblock)) = (&self.state.links, site.superblock.get())
            && let Err(error) = links.start(superblock.uuid, me, inbox)
        {
            self.state.links = None;
            self.note(Note::Unlinked(error));
        }
    }

    fn joined(&mut self, me: HostId) {
        self.start_links(me);
        self.node.site.counters.joins.add_one();
        self.note(Note::Joined(me));
        self.emit(|| Event::Joined(me));
        self.wakeups.wakers.extend(self.node.joined.set(Ok(me)));
    }

    /// Tells every holder and every waiter that this host is of no more use.
    fn lose(&mut self, loss: Error) {
        if let Some(service) = &self.node.service {
            let why = if let Error::Lost(why) = loss { why } else { Lapse::DaemonLost };
            service.page.show_lapse(why);
            self.emit(|| Event::Lapsed(why));
        }
        // A lease can end before its deadline, and the guard must not wait for that.
        if let Some(leash) = &self.state.leash
            && (self.state.holds + self.state.replays > 0 || self.node.service.is_some())
        {
            leash.deadline(self.now.min(Instant(self.node.deadline.load(Relaxed))));
        }
        self.wakeups.wakers.extend(self.node.lost.set(loss.clone()));
        self.wakeups.wakers.extend(self.node.joined.set(Err(loss)));
        for call in self.state.calls.values_mut().filter(|call| call.answer.is_none()) {
            call.answer = Some(Answer::Refused(Refusal::NoLease));
            self.wakeups.wakers.extend(call.waker.take());
        }
    }

    /// Lets every thread go. The keeper does the rest.
    pub fn end(&mut self, outcome: Result<()>) {
        self.state.outcome.get_or_insert(outcome);
        self.wakeups.keeper = true;
        self.node.arm_timer(self.now);
        self.state.lanes.dismiss(&mut self.wakeups);
    }

    fn explain(&self, error: JoinError) -> Error {
        let path = self.node.site.settings.path.clone();
        match error {
            JoinError::NoSlot { live, stuck, damaged } => {
                let name = |slot| {
                    let heartbeat = self.state.host.as_ref()?.roster().heartbeat(slot)?;
                    Some(String::from_utf8_lossy(&heartbeat.profile.name).into_owned())
                };
                let crashed = stuck.into_iter().map(|slot| (slot, name(slot).unwrap_or_default()));
                Error::NoSlot { path, live, crashed: crashed.collect(), damaged }
            }
            JoinError::Storage => {
                let cause =
                    self.state.last_failure.as_deref().unwrap_or("it gives no sound answer");
                Error::Storage { path, cause: cause.into() }
            }
            JoinError::Orphans(slot) => FenceError::Orphans { space: path, slot }.into(),
            JoinError::SpaceReplaced => Error::Replaced { path },
        }
    }

    /// After a panic under the mutex the core cannot be trusted, so the host falls silent as if it
    /// had crashed. It never ends, for it may still have holders and writes.
    #[cold]
    pub fn break_down(&mut self) {
        self.state.host = None;
        self.lose(Error::Internal);
    }

    pub fn note(&mut self, note: Note) {
        if self.state.notes.len() < NOTES_MAX {
            self.state.notes.push(note);
            self.wakeups.keeper = true;
        }
    }

    pub fn tick(&mut self) -> ControlFlow<()> {
        self.state.timer_due = None;
        self.tell(|host, now| {
            host.set_wall_clock(now, clock::unix_ms());
            host.handle_timer(now);
        });
        if self.state.leash.as_ref().is_some_and(|leash| leash.is_lost()) {
            // If the lease has run out since this step began, that is why the guard has fired.
            self.now = clock::now();
            self.give_up(Lapse::GuardLost);
        }
        match self.host() {
            Some(_) => ControlFlow::Continue(()),
            None => ControlFlow::Break(()),
        }
    }

    /// Ends the lease if its deadline has passed and the timer thread has not got to it yet.
    #[inline]
    pub fn catch_up(&mut self) {
        let is_due = |step: &Step<'_>| step.now >= Instant(step.node.deadline.load(Relaxed));
        if is_due(self) {
            self.tell(Host::handle_timer);
            if is_due(self) {
                self.give_up(Lapse::Paused);
            }
        }
    }

    pub fn give_up(&mut self, why: Lapse) {
        if self.node.lost.get().is_none() {
            self.tell(|host, now| host.give_up(now, why));
        }
    }

    pub fn leave(&mut self) -> usize {
        if !std::mem::replace(&mut self.state.is_leaving, true) {
            self.wakeups.wakers.extend(self.node.joined.set(Err(Error::Closed)));
            if self.state.host.is_none() {
                // Nothing has been written and nothing will be, even if setting up hangs.
                self.wakeups.wakers.extend(self.node.ended.set(Ok(())));
            } else if self.node.lost.get().is_none() {
                self.tell(Host::leave);
            }
        }
        self.state.holds
    }

    #[inline]
    pub fn finish(mut self) -> Wakeups {
        if let Some(due) = self.host().map(|host| host.next_timer())
            && due < self.state.timer_due.unwrap_or(Instant::NEVER)
        {
            self.state.timer_due = Some(due);
            self.node.arm_timer(due);
        }
        self.state.lanes.summon(&mut self.wakeups);
        self.wakeups
    }
}
