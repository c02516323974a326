//! A session: one process's use of one host, whatever socket and framing it comes by.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use hylock::client::wire::{Ask, EVERYTHING, Failure, Id, Tell};
use hylock::guard::Minder;
use hylock::hosting::HostKey;
use hylock_core::Lapse;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::connections::nonsense;
use super::errands::Opened;
use super::holds::Hold;
use super::spaces::SpaceKey;
use super::{Key, State, User};
use crate::guard::Seat;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub user: User,
    #[serde(with = "super::saved::pid")]
    pub pid: Option<Pid>,
    pub wait_for_slot: bool,
    /// It has been told that the daemon waits for a slot.
    pub knows_of_wait: bool,
    /// Set once its descriptor has been examined.
    pub space: Option<SpaceKey>,
    /// Set once it has been told that it has joined. It never has another.
    pub host: Option<HostKey>,
    /// Its requests and holds, until the host has said its last word on each.
    pub holds: BTreeMap<Id, Hold>,
    /// How many it has been granted, and has not released.
    pub held: usize,
    /// How many of those it is to be killed for losing.
    pub deadly: usize,
    /// What it said of itself, if it is a `hylock run`. All its locks are then deadly.
    pub minder: Option<Minder>,
    /// Its place with the guard, from when it has joined.
    pub seat: Option<Seat>,
    /// The client has hung up or exited.
    pub is_gone: bool,
}

impl State {
    pub(super) fn open(
        &mut self,
        key: Key,
        user: User,
        pid: Option<Pid>,
        disk: OwnedFd,
        wait_for_slot: bool,
        minder: Option<Minder>,
    ) {
        let (space, host, holds) = Default::default();
        let session = Session {
            user,
            pid,
            wait_for_slot,
            knows_of_wait: false,
            space,
            host,
            holds,
            held: 0,
            deadly: 0,
            minder,
            seat: None,
            is_gone: false,
        };
        self.sessions.insert(key, session);
        if let Err(failure) = self.open_passed(key, user, disk) {
            self.fail(key, failure);
        }
    }

    pub(super) fn opened(&mut self, key: Key, user: User, opened: Opened) {
        match opened.map_err(Failure::from).and_then(|opened| self.space_for(user, opened)) {
            Ok(space) => {
                if let Some(session) = self.sessions.get_mut(&key) {
                    session.space = Some(space);
                    self.spaces.entry(space).and_modify(|space| _ = space.arrivals.insert(key));
                }
                self.tend(space);
            }
            Err(failure) => self.fail(key, failure),
        }
    }

    /// Ends an attempt to join.
    pub(super) fn fail(&mut self, key: Key, failure: Failure) {
        self.tell(key, &Tell::Failed { id: EVERYTHING, failure });
    }

    pub(super) fn hear_session(&mut self, key: Key, ask: Ask<'_>) -> Result<(), Failure> {
        let session = self.sessions.get(&key).filter(|session| session.host.is_some());
        let session = session.ok_or_else(|| nonsense("it asked before it had joined"))?;
        match ask {
            Ask::Lock { id, .. } if id == EVERYTHING || session.holds.contains_key(&id) => {
                return Err(nonsense("it gave two requests one number"));
            }
            Ask::Lock { id, order } => self.lock(key, id, order),
            Ask::Convert { id, mode, is_try } => self.convert(key, id, mode, is_try),
            Ask::SetValue { id, value } => self.set_value(key, id, value),
            Ask::Cancel { id } => self.cancel(key, id),
            Ask::Withdraw { id } => self.withdraw(key, id),
            Ask::Release { id, ending, wants_answer } => {
                self.release(key, id, ending, wants_answer)
            }
            Ask::Peers { id } => {
                let peers = self.hosted(key).map(|hosted| hosted.peers()).unwrap_or_default();
                self.tell(key, &Tell::Peers { id, peers });
            }
            Ask::Stats { id } => {
                let space = session.space.and_then(|space| self.spaces.get(&space));
                let stats = space.map(|space| space.place.stats()).unwrap_or_default();
                self.tell(key, &Tell::Stats { id, stats });
            }
            Ask::Replaced => self.end_holder(key, Lapse::SpaceReplaced),
            Ask::Hello { .. } | Ask::Open { .. } | Ask::Sync { .. } | Ask::Operate { .. } => {
                return Err(nonsense("it greeted twice"));
            }
        }
        Ok(())
    }

    pub(super) fn client_gone(&mut self, key: Key) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        session.is_gone = true;
        self.withdraw_all(key);
        self.holder_hung_up(key);
        self.forget_if_spent(key);
    }

    pub(super) fn forget_if_spent(&mut self, key: Key) {
        if !self.sessions.get(&key).is_some_and(|it| it.is_gone && it.holds.is_empty()) {
            return;
        }
        self.dismiss_holder(key);
        let session = self.sessions.remove(&key).expect("just seen");
        if let Some(host) = session.host.and_then(|host| self.hosts.get_mut(&host)) {
            host.sessions.remove(&key);
        }
        if let Some(space) = session.space {
            self.spaces.entry(space).and_modify(|space| _ = space.arrivals.remove(&key));
            self.tend(space);
        }
    }
}
