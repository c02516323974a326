//! The lockspaces that the daemon has open, and the succession of hosts in each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hylock::client::wire::{Failure, Id, Tell};
use hylock::clock;
use hylock::disk::Identity;
use hylock::hosting::{Event, HostKey, Hosted, Place};
use hylock_core::{Handle, HostId, Instant, Lapse};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::errands::{DAEMON, Opened};
use super::limits::Item;
use super::{Key, Server, State, User};
use crate::guard::Tie;

/// How long the daemon stays in a lockspace that nobody uses, unless it is told otherwise.
pub(super) const LINGER: Duration = Duration::from_secs(60);
/// How long after a failure it tries again to join a lockspace of the configuration.
const RETRY: Duration = Duration::from_secs(2);

/// Names a lockspace while the daemon has it open. It is never used twice.
pub(super) type SpaceKey = u64;

/// In a reload, its place is a saved one.
#[derive(Serialize, Deserialize)]
pub(super) struct Space<P = Place> {
    pub identity: Identity,
    pub place: P,
    /// Whom it is charged to.
    pub opener: User,
    /// The latest, until it has ended.
    pub host: Option<HostKey>,
    /// Sessions that wait for a host to join.
    pub arrivals: BTreeSet<Key>,
    /// Why the last host did not join, if the present one waits for a slot instead.
    pub no_slot: Option<Failure>,
    /// Since when nobody has used it.
    pub idle_since: Option<Instant>,
    /// It takes no newcomers, and is forgotten when its hosts have ended.
    pub is_retired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    Joining,
    WaitingForSlot,
    Member(HostId),
    Leaving,
    Lapsed,
}

pub(super) struct Host {
    pub space: SpaceKey,
    pub hosted: Hosted,
    /// Set before it tries a door.
    pub tie: Option<Arc<Tie>>,
    pub standing: Standing,
    pub sessions: BTreeSet<Key>,
    pub handles: BTreeMap<Handle, (Key, Id)>,
}

/// A lockspace of the configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pin {
    pub space: Option<SpaceKey>,
    /// When to open it, if it is not open and no errand is opening it.
    pub due: Instant,
    /// What the log last said of it.
    pub complaint: String,
}

impl Server {
    /// The lockspaces of the configuration that are not open.
    pub fn unopened(&self) -> Vec<PathBuf> {
        self.0.with(|state| {
            let pins = state.pins.iter().filter(|(_, pin)| pin.space.is_none());
            pins.map(|(path, _)| path.clone()).collect()
        })
    }
}

impl State {
    /// The lockspace that the daemon already has, or else a new one.
    pub(super) fn space_for(
        &mut self,
        user: User,
        (identity, place): (Identity, Place),
    ) -> Result<SpaceKey, Failure> {
        let is_same = |space: &Space| {
            space.identity == identity
                && space.place.superblock() == place.superblock()
                && !space.is_retired
        };
        let outcome = match self.spaces.iter().find(|(_, space)| is_same(space)) {
            _ if self.listener.is_none() => Err(Failure::Lost(Lapse::DaemonLost)),
            _ if self.ledger.barred.contains(&(identity, place.superblock().uuid)) => {
                Err(diverged())
            }
            Some((&key, _)) => Ok(key),
            None => match self.ledger.charge(user, Item::Lockspace) {
                Ok(()) => return Ok(self.add_space(user, identity, place)),
                Err(failure) => Err(failure),
            },
        };
        self.dispose(user, place);
        outcome
    }

    fn add_space(&mut self, opener: User, identity: Identity, place: Place) -> SpaceKey {
        let (key, (host, arrivals, no_slot, idle_since)) = (self.next_key(), Default::default());
        let space = Space {
            identity,
            place,
            opener,
            host,
            arrivals,
            no_slot,
            idle_since,
            is_retired: false,
        };
        self.spaces.insert(key, space);
        key
    }

    /// Does whatever a lockspace needs now: joins it, lets its arrivals in, leaves it or forgets it.
    pub(super) fn tend(&mut self, key: SpaceKey) {
        let Some(space) = self.spaces.get_mut(&key) else { return };
        space.is_retired |= self.listener.is_none();
        if space.is_retired {
            return self.retire(key, Failure::Lost(Lapse::DaemonLost));
        }
        let host = space.host.and_then(|host| self.hosts.get(&host));
        let standing = host.map(|host| host.standing);
        let is_used = !space.arrivals.is_empty()
            || host.is_some_and(|host| !host.sessions.is_empty())
            || self.pins.values().any(|pin| pin.space == Some(key));
        let now = clock::now();
        space.idle_since = (!is_used).then(|| space.idle_since.unwrap_or(now));
        match (standing, space.idle_since) {
            (Some(Standing::Member(_)), Some(since)) if now < since + self.linger => {
                self.tick_by(since + self.linger);
            }
            // It stays known while it leaves, so that a newcomer's host waits for this one's slot.
            (Some(Standing::Joining | Standing::WaitingForSlot | Standing::Member(_)), Some(_)) => {
                let host = space.host.and_then(|host| self.hosts.get_mut(&host));
                host.into_iter().for_each(Host::leave);
            }
            (None, Some(_)) => self.retire(key, Failure::Replaced),
            (Some(Standing::Leaving | Standing::Lapsed), Some(_)) => {}
            (None | Some(Standing::Leaving | Standing::Lapsed), None) => self.join(key),
            (Some(Standing::Member(me)), None) => self.admit_arrivals(key, me),
            (Some(standing @ (Standing::Joining | Standing::WaitingForSlot)), None) => {
                self.refuse_the_impatient(key);
                if standing == Standing::WaitingForSlot {
                    for session in self.spaces[&key].arrivals.clone() {
                        self.tell_of_wait(session);
                    }
                }
            }
        }
    }

    fn join(&mut self, key: SpaceKey) {
        let host = self.next_key();
        let space = self.spaces.get_mut(&key).expect("it is being tended");
        let predecessor = space.host.and_then(|it| self.hosts.get(&it)).map(|it| &it.hosted);
        let (sink, is_patient) = (self.office.clone(), space.no_slot.is_some());
        match Hosted::start(&space.place, host, sink, is_patient, predecessor) {
            Ok(hosted) => {
                space.host = Some(host);
                let (standing, (sessions, handles)) = (Standing::Joining, Default::default());
                self.hosts.insert(
                    host,
                    Host { space: key, hosted, tie: None, standing, sessions, handles },
                );
            }
            Err(error) => self.give_up_on(key, error.into()),
        }
    }

    fn admit_arrivals(&mut self, key: SpaceKey, me: HostId) {
        let space = self.spaces.get_mut(&key).expect("it is being tended");
        let host = space.host.expect("it is a member");
        space.no_slot = None;
        for session in std::mem::take(&mut space.arrivals) {
            self.sessions.entry(session).and_modify(|session| session.host = Some(host));
            if let Err(failure) = self.admit_holder(session) {
                self.sessions.entry(session).and_modify(|session| session.host = None);
                self.fail(session, failure);
                continue;
            }
            let host = self.hosts.get_mut(&host).expect("it is a member");
            host.sessions.insert(session);
            let hosted = host.hosted.clone();
            self.tell_with(session, &Tell::Joined(me), hosted.page());
        }
    }

    fn refuse_the_impatient(&mut self, key: SpaceKey) {
        let space = self.spaces.get_mut(&key).expect("it is being tended");
        let Some(failure) = space.no_slot.clone() else { return };
        let is_impatient = |session: &Key| !self.sessions[session].wait_for_slot;
        for session in space.arrivals.extract_if(.., is_impatient).collect::<Vec<_>>() {
            self.fail(session, failure.clone());
        }
    }

    fn tell_of_wait(&mut self, key: Key) {
        let session = self.sessions.get_mut(&key).expect("an arrival has its session");
        if !std::mem::replace(&mut session.knows_of_wait, true) {
            self.tell(key, &Tell::WaitingForSlot);
        }
    }

    /// Fails those who wait, has every host leave, and forgets the lockspace once they have.
    fn retire(&mut self, key: SpaceKey, failure: Failure) {
        let space = self.spaces.get_mut(&key).expect("it is being tended");
        space.is_retired = true;
        for session in std::mem::take(&mut space.arrivals) {
            self.fail(session, failure.clone());
        }
        let hosts = self.hosts.values_mut().filter(|host| host.space == key);
        if hosts.map(Host::leave).count() == 0 {
            let space = self.spaces.remove(&key).expect("just seen");
            self.ledger.refund(space.opener, Item::Lockspace);
            self.dispose(DAEMON, space.place);
        }
    }

    /// Retires a lockspace that cannot be joined. Whoever still wants it opens it afresh.
    fn give_up_on(&mut self, key: SpaceKey, failure: Failure) {
        let pins = self.pins.iter().filter(|(_, pin)| pin.space == Some(key));
        for path in pins.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.pin_failed(&path, failure.clone());
        }
        self.retire(key, failure);
    }

    pub(super) fn hear_host(&mut self, key: HostKey, event: Event) {
        let Some(host) = self.hosts.get_mut(&key) else { return };
        let (space, was) = (host.space, host.standing);
        let is_joining = matches!(was, Standing::Joining | Standing::WaitingForSlot);
        match event {
            Event::Answer(handle, answer) => return self.hear_answer(key, handle, answer),
            Event::Wanted(handle, demand) => return self.hear_demand(key, handle, demand),
            Event::WaitingForSlot if is_joining => host.standing = Standing::WaitingForSlot,
            Event::Joined(me) if is_joining => {
                host.standing = Standing::Member(me);
                let pins = self.pins.values_mut().filter(|pin| pin.space == Some(space));
                pins.for_each(|pin| pin.complaint.clear());
            }
            Event::WaitingForSlot | Event::Joined(_) => {}
            Event::Lapsed(why) => {
                host.standing = Standing::Lapsed;
                for session in host.sessions.clone() {
                    self.tell(session, &Tell::Lapsed(why));
                }
                if why == Lapse::Diverged {
                    let Space { identity, place, .. } = &self.spaces[&space];
                    self.ledger.barred.push((*identity, place.superblock().uuid));
                    self.give_up_on(space, diverged());
                } else if is_joining || why == Lapse::SpaceReplaced {
                    self.give_up_on(space, Failure::Lost(why));
                }
            }
            Event::Ended(outcome) => {
                self.host_ended(key);
                if is_joining {
                    self.join_failed(space, outcome.err().unwrap_or(Failure::Lost(Lapse::Paused)));
                }
            }
        }
        self.tend(space);
    }

    fn host_ended(&mut self, key: HostKey) {
        let host = self.hosts.remove(&key).expect("it has just been heard");
        let space = self.spaces.get_mut(&host.space).expect("a lockspace outlasts its hosts");
        space.host.take_if(|latest| *latest == key);
        for &session in &host.sessions {
            self.tell(session, &Tell::Lapsed(Lapse::DaemonLost));
        }
        for &(session, id) in host.handles.values() {
            self.forget_hold(session, id);
        }
        self.dispose(DAEMON, host.hosted);
        // That may have been the last.
        self.office.ring();
    }

    /// The first host never waits for a slot, so that those who will not wait get their answer.
    fn join_failed(&mut self, key: SpaceKey, failure: Failure) {
        let Some(space) = self.spaces.get_mut(&key) else { return };
        if matches!(failure, Failure::NoSlot { .. })
            && space.no_slot.is_none()
            && space.arrivals.iter().any(|session| self.sessions[session].wait_for_slot)
        {
            space.no_slot = Some(failure);
            self.refuse_the_impatient(key);
        } else {
            self.give_up_on(key, failure);
        }
    }

    /// Makes these the lockspaces to stay in.
    pub(super) fn pin<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        let mut old = std::mem::take(&mut self.pins);
        self.pins = paths.map(|path| (path.into(), old.remove(path).unwrap_or_default())).collect();
        self.tick();
    }

    pub(super) fn open_pins(&mut self) {
        let now = clock::now();
        let pins: Vec<_> = self.pins.iter().map(|(path, pin)| (path.clone(), pin.due)).collect();
        for (path, due) in pins {
            if now < due {
                self.tick_by(due);
                continue;
            }
            self.pins.entry(path.clone()).and_modify(|pin| pin.due = Instant::NEVER);
            if let Err(failure) = self.open_pin(path.clone()) {
                self.pin_failed(&path, failure);
            }
        }
    }

    pub(super) fn pinned(&mut self, path: &Path, opened: Opened) {
        match opened.map_err(Failure::from).and_then(|opened| self.space_for(DAEMON, opened)) {
            Ok(space) => {
                self.pins.entry(path.into()).and_modify(|pin| pin.space = Some(space));
                self.tend(space);
            }
            Err(failure) => self.pin_failed(path, failure),
        }
    }

    fn pin_failed(&mut self, path: &Path, failure: Failure) {
        let Some(pin) = self.pins.get_mut(path) else { return };
        let complaint = match failure {
            Failure::Other(cause) => cause,
            Failure::Lost(why) => why.to_string(),
            failure => failure.into_error(&self.socket, path).to_string(),
        };
        if pin.complaint != complaint {
            warn!(space = ?path, "cannot join, and will keep trying: {complaint}");
        }
        *pin = Pin { space: None, due: clock::now() + RETRY, complaint };
        let due = pin.due;
        self.tick_by(due);
    }
}

/// A new host on this copy would break those on the other, and take their locks.
fn diverged() -> Failure {
    Failure::Other(format!(
        "{}\nhelp: see that every host's path leads to the same storage, and then restart the daemon",
        Lapse::Diverged
    ))
}

impl Host {
    fn leave(&mut self) {
        if !matches!(self.standing, Standing::Leaving | Standing::Lapsed) {
            self.standing = Standing::Leaving;
            self.hosted.leave();
        }
    }
}
