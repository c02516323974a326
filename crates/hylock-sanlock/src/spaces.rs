//! Lockspaces: joining them, losing them and leaving them.
//!
//! Invariant: a host gives its slot back, or is marked STOPPED, only once it has released every
//! lease. So a lease that no signal can end is kept until other hosts' timeouts have run out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use hylock::areas::Name;
use hylock::client::wire::Failure;
use hylock::clock;
use hylock::hosting::{Event, Hosted, Place};
use hylock_core::saved::pairs;
use hylock_core::{Handle, HostId, Instant, Lapse};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use zerocopy::IntoBytes;

use crate::calls::{DONE, Heard, LATER, Origin, Reply, Work, patience, timed_out};
use crate::clients::Seating;
use crate::codes::{self, Code};
use crate::connections::Phase;
use crate::disk_calls::OpenSpace;
use crate::front::{Key, State};
use crate::leases::Lease;
use crate::notices::Notices;
use crate::wire::{self, RawName, Spot, command, flag};
use crate::{Risk, Seat, Tie};

/// A lease lasts this many I/O timeouts.
pub(crate) const LEASE_TIMEOUTS: u32 = 8;
/// So that a lease is no longer than hylock allows.
pub const IO_TIMEOUT_MAX: u32 = 3 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Joining,
    Member,
    /// It grants nothing, and waits for its leases to end. Its orphans end at this time.
    Draining {
        orphans_until: Instant,
    },
    Leaving,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Space {
    pub name: Name,
    pub host_id: u64,
    pub spot: Spot,
    pub io_timeout: u32,
    pub stage: Stage,
    /// Set once it has joined.
    pub me: Option<HostId>,
    /// When joining has taken too long, unless it waits for its slot's last host.
    join_due: Instant,
    /// Why it will not join.
    failure: Option<Code>,
    pub has_lapsed: bool,
    /// Its orphans keep it from being left, and have the machine reset if it is lost.
    pub is_used_by_orphans: bool,
    #[serde(with = "pairs")]
    pub leases: HashMap<Name, Lease>,
    /// How many of them killing a process does not end.
    pub unfenced: usize,
    /// The guard's seat for those.
    anchor: Option<Seat>,
    pub seats: BTreeMap<Key, Seating>,
    /// The calls that wait for its host's answers.
    #[serde(with = "pairs")]
    pub waiting: BTreeMap<Handle, Key>,
    /// The connections that want its events.
    pub listeners: BTreeSet<Key>,
    pub notices: Notices,
}

/// The live part of a lockspace, from when it has been opened.
pub(crate) struct Host {
    pub place: Place,
    pub hosted: Hosted,
    pub tie: Option<Arc<dyn Tie>>,
}

impl Host {
    pub fn tie(&self) -> &dyn Tie {
        self.tie.as_deref().expect("a host is tied before it joins")
    }
}

impl Space {
    pub fn is_member(&self) -> bool {
        self.stage == Stage::Member
    }

    pub fn is_joined(&self) -> bool {
        matches!(self.stage, Stage::Member | Stage::Draining { .. })
    }

    pub fn fail(&mut self, code: Code) {
        self.failure.get_or_insert(code);
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.io_timeout.into()) * LEASE_TIMEOUTS
    }

    pub fn described(&self) -> wire::Lockspace {
        let flags = match self.stage {
            Stage::Joining => flag::LSF_ADD,
            Stage::Member | Stage::Draining { .. } => 0,
            Stage::Leaving => flag::LSF_REM,
        };
        wire::Lockspace { flags, ..wire::Lockspace::new(&self.name, self.host_id, &self.spot) }
    }

    /// A host id of 0 stands for any.
    fn is(&self, asked: &wire::Lockspace) -> bool {
        self.name == wire::name(&asked.name)
            && self.spot == Spot::from(&asked.disk)
            && (asked.host_id == 0 || asked.host_id == self.host_id)
    }
}

impl State {
    pub fn space(&mut self, key: Key) -> &mut Space {
        self.tables.spaces.get_mut(&key).expect("a lockspace outlasts its leases and calls")
    }

    /// The lockspace of this name, even if it is being drained.
    pub fn joined(&self, name: &RawName) -> Result<Key, Code> {
        let name = wire::name(name);
        let found = self.tables.spaces.iter().find(|(_, it)| it.name == name && it.is_joined());
        found.map(|(&key, _)| key).ok_or(codes::NOT_FOUND)
    }

    /// The same, only if it grants leases.
    pub fn member(&self, name: &RawName) -> Result<Key, Code> {
        let key = self.joined(name).ok().filter(|key| self.tables.spaces[key].is_member());
        key.ok_or(codes::NO_LOCKSPACE)
    }

    fn exactly(&self, asked: &wire::Lockspace) -> Result<(Key, Stage), Code> {
        let found = self.tables.spaces.iter().find(|(_, space)| space.is(asked));
        found.map(|(&key, space)| (key, space.stage)).ok_or(codes::NOT_FOUND)
    }

    /// A caller's, or else the daemon's.
    pub fn io_timeout(&self, asked: u32) -> Result<u32, Code> {
        let seconds = if asked == 0 { self.settings.io_timeout } else { asked };
        if seconds <= IO_TIMEOUT_MAX { Ok(seconds) } else { Err(codes::INVALID) }
    }

    pub fn add_space(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        let (name, spot) = (wire::name(&asked.name), Spot::from(&asked.disk));
        if name.is_empty() || asked.host_id == 0 || spot.bytes().is_empty() {
            return Err(codes::INVALID);
        }
        let spaces = &self.tables.spaces;
        match self.exactly(&asked) {
            Ok((_, Stage::Joining)) => return Err(codes::IN_PROGRESS),
            Ok((_, Stage::Leaving)) => return Err(codes::AGAIN),
            Ok(_) => return Err(codes::EXISTS),
            _ if spaces.values().any(|it| it.name == name || it.spot == spot) => {
                return Err(codes::INVALID);
            }
            _ if self.is_stopping => return Err(codes::SHUTTING_DOWN),
            _ if spaces.len() >= self.settings.lockspaces_max => {
                return Err(codes::over_limit("lockspaces", self.settings.lockspaces_max));
            }
            _ => {}
        }
        let io_timeout = self.io_timeout(origin.header.data)?;
        let space = Space {
            name,
            host_id: asked.host_id,
            spot,
            io_timeout,
            stage: Stage::Joining,
            me: None,
            join_due: clock::now() + patience(io_timeout.max(self.settings.io_timeout)),
            failure: None,
            has_lapsed: false,
            is_used_by_orphans: false,
            leases: HashMap::new(),
            unfenced: 0,
            anchor: None,
            seats: BTreeMap::new(),
            waiting: BTreeMap::new(),
            listeners: BTreeSet::new(),
            notices: Notices::default(),
        };
        let (key, options, lease) = (self.next_key(), self.settings.options.clone(), space.lease());
        self.tables.spaces.insert(key, space);
        let open = move || {
            let open = OpenSpace::new(&asked)?;
            let slot = open.slot(asked.host_id)?;
            Place::fixed(&options, open.disk, open.superblock, slot, lease)
                .map_err(codes::of_library)
        };
        self.errand(open, move |state, place| state.join(key, place));
        if origin.header.has(flag::ADD_ASYNC) { DONE } else { self.await_space(origin, key) }
    }

    fn await_space(&mut self, origin: &Origin, key: Key) -> Heard {
        self.open_call(origin, None, Work::Lockspace(key), None);
        LATER
    }

    fn join(&mut self, key: Key, place: Result<Place, Code>) {
        let is_wanted = self.space(key).stage == Stage::Joining;
        match place {
            Ok(place) if is_wanted => {
                match Hosted::start(&place, key, self.office.clone(), false, None) {
                    Ok(hosted) => {
                        self.hosts.insert(key, Host { place, hosted, tie: None });
                        return;
                    }
                    Err(error) => self.space(key).fail(codes::of_library(error)),
                }
                self.dispose(place);
            }
            Ok(place) => self.dispose(place),
            Err(code) => self.space(key).fail(code),
        }
        self.forget_space(key);
    }

    pub fn inquire_space(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        match self.exactly(&asked)? {
            (_, Stage::Member | Stage::Draining { .. }) => DONE,
            (key, _) if origin.header.has(flag::INQ_WAIT) => self.await_space(origin, key),
            _ => Err(codes::IN_PROGRESS),
        }
    }

    pub fn remove_space(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        let is_used = self.joined(&asked.name).is_ok_and(|key| !self.space(key).leases.is_empty());
        if is_used && origin.header.has(flag::REM_UNUSED) {
            return Err(codes::BUSY);
        }
        let (key, stage) = self.exactly(&asked)?;
        if stage == Stage::Leaving {
            return Err(codes::IN_PROGRESS);
        }
        let is_async = origin.header.has(flag::REM_ASYNC);
        let heard = if is_async { DONE } else { self.await_space(origin, key) };
        self.drain(key, clock::now());
        for (client, _) in self.holders(key) {
            let pid = self.tables.clients[&client].process.pid;
            info!(pid, space = ?self.space(key).name, "removing a lockspace ends a holder");
            self.press(client, false);
        }
        heard
    }

    /// The daemon is stopping. Nobody has said that orphans are safe to free, so it waits for them.
    pub fn leave_every_space(&mut self) {
        for key in self.tables.spaces.keys().copied().collect::<Vec<_>>() {
            self.drain(key, Instant::NEVER);
            for (client, seat) in self.holders(key) {
                info!(pid = self.tables.clients[&client].process.pid, "the stop ends a holder");
                self.hosts[&key].tie().end(seat);
            }
            let space = self.space(key);
            if space.unfenced > 0 {
                warn!(space = ?space.name, "the stop waits for leases that no signal ends");
            }
        }
    }

    fn holders(&self, key: Key) -> Vec<(Key, Seat)> {
        let seats = self.tables.spaces[&key].seats.iter();
        let is_there = |key| !self.tables.clients[key].is_gone;
        seats
            .filter(|(key, it)| it.holds > 0 && is_there(key))
            .map(|(&key, it)| (key, it.seat))
            .collect()
    }

    fn drain(&mut self, key: Key, orphans_until: Instant) {
        let space = self.space(key);
        match space.stage {
            Stage::Joining => {
                space.fail(codes::NOT_PERMITTED);
                return self.leave(key);
            }
            Stage::Leaving => return,
            // Whatever anyone says now, they have already been lost.
            Stage::Draining { .. } if space.has_lapsed => {}
            Stage::Member | Stage::Draining { .. } => {
                space.stage = Stage::Draining { orphans_until }
            }
        }
        let is_here = |work: &Work| matches!(work, Work::Attempt(it) if it.involves(key));
        let calls = self.tables.calls.iter().filter(|(_, call)| is_here(&call.work));
        for call in calls.map(|(&call, _)| call).collect::<Vec<_>>() {
            self.give_up(call, codes::NO_LOCKSPACE);
        }
        self.tend(key);
    }

    /// Tells the guard what no signal can end here. False if that is more, and the lease is over.
    pub fn weigh_anchor(&self, key: Key) -> bool {
        let space = &self.tables.spaces[&key];
        let Some(anchor) = space.anchor else { return false };
        let risk = match space.unfenced {
            // A socket can outlive every process that the guard knows of.
            _ if space.has_lapsed && !self.holders(key).is_empty() => Risk::Reset,
            0 => Risk::Nothing,
            _ if space.is_used_by_orphans => Risk::Reset,
            _ => Risk::Timeout,
        };
        let tie = self.hosts[&key].tie();
        tie.set(anchor, risk);
        risk == Risk::Nothing || tie.raise(anchor, risk)
    }

    pub fn mind_join(&mut self, key: Key, now: Instant) {
        let space = self.space(key);
        if space.stage == Stage::Joining && now >= space.join_due {
            let code = timed_out(command::ADD_LOCKSPACE);
            self.answer_waiters(key, |_| code);
            self.leave(key);
        }
    }

    /// Leaves a lockspace that is being drained, once it may.
    pub fn tend(&mut self, key: Key) {
        let space = self.space(key);
        let Stage::Draining { orphans_until } = space.stage else { return };
        let may_end_orphans = !space.is_used_by_orphans && clock::now() >= orphans_until;
        if may_end_orphans && space.leases.values().all(Lease::is_orphan) || space.leases.is_empty()
        {
            space.stage = Stage::Leaving;
            for name in space.leases.keys().copied().collect::<Vec<_>>() {
                self.drop_lease(key, &name);
            }
            self.leave(key);
        }
        self.weigh_anchor(key);
    }

    fn leave(&mut self, key: Key) {
        let space = self.space(key);
        space.stage = Stage::Leaving;
        let due = clock::now() + patience(space.io_timeout);
        for call in self.tables.calls.values_mut() {
            if matches!(call.work, Work::Lockspace(it) if it == key) {
                call.due = due;
            }
        }
        self.hosts.get(&key).inspect(|host| host.hosted.leave());
    }

    pub fn hear_host(&mut self, key: Key, event: Event) {
        let Some(space) = self.tables.spaces.get_mut(&key) else { return };
        match event {
            Event::Answer(handle, answer) => {
                if let Some(call) = space.waiting.remove(&handle) {
                    self.hear_answer(call, answer);
                }
            }
            Event::Joined(me) if space.stage == Stage::Joining => {
                space.anchor = self.hosts[&key].tie().admit(None);
                if space.anchor.is_none() {
                    space.fail(codes::OVER_LIMIT);
                    return self.leave(key);
                }
                (space.me, space.stage) = (Some(me), Stage::Member);
                self.answer_waiters(key, |_| 0);
            }
            Event::WaitingForSlot => space.join_due = Instant::NEVER,
            Event::Joined(_) | Event::Wanted(..) => {}
            Event::Lapsed(why) => self.lapse(key, why),
            Event::Ended(outcome) => {
                if let Err(failure) = outcome {
                    let Space { name, host_id, .. } = *space;
                    let (code, cause) = explain(failure);
                    warn!(space = ?name, host_id, "cannot add a sanlock lockspace: {cause}");
                    space.fail(code);
                }
                self.close_space(key);
            }
        }
    }

    /// The guard stops the holders.
    fn lapse(&mut self, key: Key, why: Lapse) {
        let grace = self.hosts[&key].place.superblock().timings.grace;
        let space = self.space(key);
        // Other hosts count from the last heartbeat, which is a lease ago only if time ran out.
        let has_run_out = matches!(why, Lapse::Paused | Lapse::StorageLost | Lapse::Unwitnessed);
        let rest = if has_run_out { Duration::ZERO } else { space.lease() };
        let orphans_until = clock::now() + rest + grace;
        if space.is_joined() {
            space.stage = Stage::Draining { orphans_until };
        }
        space.has_lapsed = true;
        space.fail(codes::IO);
        self.drain(key, orphans_until);
    }

    fn answer_waiters(&mut self, key: Key, result: impl Fn(u32) -> Code) {
        let calls = self.tables.calls.iter();
        let waiters =
            calls.filter(|(_, call)| matches!(call.work, Work::Lockspace(it) if it == key));
        let results = waiters.map(|(&key, call)| (key, result(call.origin.header.command)));
        for (call, result) in results.collect::<Vec<_>>() {
            self.finish(call, result);
        }
    }

    /// Its host has ended, which it does only with no lock left. Whoever removed it may want its
    /// device next, and so is answered only once that is closed.
    fn close_space(&mut self, key: Key) {
        let Host { place, hosted, tie } = self.hosts.remove(&key).expect("it has just been heard");
        let space = self.space(key);
        space.stage = Stage::Leaving;
        let seats = std::mem::take(&mut space.seats).into_values().map(|it| it.seat);
        for seat in seats.chain(space.anchor.take()) {
            tie.iter().for_each(|tie| tie.dismiss(seat));
        }
        let close = move || {
            drop(hosted);
            place.close();
            tie.iter().for_each(|tie| tie.outwait_guard());
        };
        self.errand(close, move |state, ()| state.forget_space(key));
    }

    fn forget_space(&mut self, key: Key) {
        let space = self.tables.spaces.remove(&key).expect("it is forgotten once");
        self.answer_waiters(key, |command| match command {
            command::ADD_LOCKSPACE => space.failure.unwrap_or(codes::IO),
            command::REM_LOCKSPACE => 0,
            _ => codes::NOT_FOUND,
        });
        space.listeners.into_iter().for_each(|it| self.set_phase(it, Phase::Closing));
        self.close_if_stopped();
    }

    pub fn list_spaces(&self) -> Heard {
        let spaces: Vec<_> = self.tables.spaces.values().map(Space::described).collect();
        Ok(Some(Reply::with(spaces.len(), spaces.as_bytes())))
    }

    pub fn configure_space(&mut self, setting: u32, asked: wire::Lockspace) -> Heard {
        let key = self.joined(&asked.name)?;
        let space = self.space(key);
        match setting {
            flag::CONFIG_USED => return Err(codes::unsupported("SANLK_CONFIG_USED")),
            flag::CONFIG_UNUSED => {}
            flag::CONFIG_USED_BY_ORPHANS if !space.is_member() => return Err(codes::NO_LOCKSPACE),
            flag::CONFIG_USED_BY_ORPHANS => space.is_used_by_orphans = true,
            flag::CONFIG_UNUSED_BY_ORPHANS => space.is_used_by_orphans = false,
            _ => return Err(codes::INVALID),
        }
        self.weigh_anchor(key);
        DONE
    }
}

fn explain(failure: Failure) -> (Code, String) {
    match failure {
        Failure::NoSlot { damaged, .. } if !damaged.is_empty() => (
            codes::DAMAGED,
            "its slot is damaged\nhelp: use another id, or write the lockspace anew".into(),
        ),
        Failure::NoSlot { .. } => (
            codes::HOST_ID_IN_USE,
            "another host is using that id\nhelp: give each host an id of its own".into(),
        ),
        Failure::Replaced => (codes::OTHER_LOCKSPACE, "it was written anew meanwhile".into()),
        Failure::Other(cause) | Failure::Storage(cause) => (codes::IO, cause),
        Failure::Lost(why) => (codes::IO, why.to_string()),
        Failure::Limit { what, .. } => (codes::OVER_LIMIT, format!("too many {what}")),
    }
}
