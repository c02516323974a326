//! A session's requests and holds, between the client's numbers and the host's handles.
//!
//! Invariant: a hold is released only on its own client's word, or once that client is gone.

use hylock::client::wire::{Answer, Failure, Id, Order, Tell};
use hylock::hosting::{HostKey, Hosted};
use hylock_core::{Demand, Ending, Handle, Lapse, Mode, Refusal, Value};
use serde::{Deserialize, Serialize};

use super::limits::Item;
use super::{Key, State};

/// Every event of a lock costs time for each of its holders and waiters.
const CROWD_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    Waiting,
    /// Given up, though a grant may be on its way.
    Withdrawn,
    Held {
        was_abandoned: bool,
    },
    Releasing {
        wants_answer: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hold {
    /// `None` for a try that has yet to be made again.
    pub handle: Option<Handle>,
    pub stage: Stage,
    pub is_deadly: bool,
}

/// A try that met a holder whose release may be waiting in a socket. It is made again once every
/// socket has been read, since whoever was told of that release must find the lock idle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum SecondTry {
    /// With its `Order`, encoded.
    Lock(Key, Id, Vec<u8>),
    Convert(Key, Id, Mode),
}

const BUSY: Answer = Answer::Refused(Refusal::Busy);
const NO_LEASE: Answer = Answer::Refused(Refusal::NoLease);

impl State {
    pub(super) fn hosted(&self, key: Key) -> Option<&Hosted> {
        Some(&self.hosts.get(&self.sessions.get(&key)?.host?)?.hosted)
    }

    fn hold(&mut self, key: Key, id: Id) -> Option<&mut Hold> {
        self.sessions.get_mut(&key)?.holds.get_mut(&id)
    }

    /// The host and the handle of a lock that the client has been granted.
    fn held(&self, key: Key, id: Id) -> Option<(&Hosted, Handle)> {
        let hold = self.sessions.get(&key)?.holds.get(&id)?;
        self.hosted(key).zip(hold.handle).filter(|_| matches!(hold.stage, Stage::Held { .. }))
    }

    pub(super) fn lock(&mut self, key: Key, id: Id, order: Order<'_>) {
        let session = &self.sessions[&key];
        let (user, is_deadly) = (session.user, order.is_deadly || session.minder.is_some());
        let is_welcome = if is_deadly { self.check_killable(key) } else { Ok(()) };
        if let Err(failure) = is_welcome
            .and_then(|()| self.check_crowd(key, order.name))
            .and_then(|()| self.ledger.charge(user, Item::Lock))
        {
            return self.tell(key, &Tell::Failed { id, failure });
        }
        let hold = Hold { handle: None, stage: Stage::Waiting, is_deadly };
        self.sessions.entry(key).and_modify(|session| _ = session.holds.insert(id, hold));
        match self.order(key, id, order) {
            Some(BUSY) => {
                let order = postcard::to_stdvec(&order).expect("plain data");
                self.second_tries.push(SecondTry::Lock(key, id, order));
            }
            Some(answer) => self.answer(key, id, answer),
            None => {}
        }
    }

    fn check_crowd(&self, key: Key, name: &str) -> Result<(), Failure> {
        if self.hosted(key).is_some_and(|hosted| hosted.crowd(name) >= CROWD_MAX) {
            let what = "holders and waiters of one lock".into();
            return Err(Failure::Limit { what, limit: CROWD_MAX });
        }
        Ok(())
    }

    /// Puts a request to the host, and gives its answer if that comes at once.
    fn order(&mut self, key: Key, id: Id, order: Order<'_>) -> Option<Answer> {
        let session = self.sessions.get_mut(&key)?;
        let Some(host) = session.host.and_then(|host| self.hosts.get_mut(&host)) else {
            return Some(NO_LEASE);
        };
        match host.hosted.lock(order) {
            Ok((_, Some(Answer::Refused(refusal)))) | Err(refusal) => {
                Some(Answer::Refused(refusal))
            }
            Ok((handle, answer)) => {
                host.handles.insert(handle, (key, id));
                session.holds.entry(id).and_modify(|hold| hold.handle = Some(handle));
                answer
            }
        }
    }

    pub(super) fn convert(&mut self, key: Key, id: Id, mode: Mode, is_try: bool) {
        match self.change(key, id, |hosted, handle| hosted.convert(handle, mode, is_try)) {
            Some(BUSY) => self.second_tries.push(SecondTry::Convert(key, id, mode)),
            Some(answer) => self.answer(key, id, answer),
            None => {}
        }
    }

    pub(super) fn set_value(&mut self, key: Key, id: Id, value: Value) {
        if let Some(answer) = self.change(key, id, |hosted, handle| hosted.set_value(handle, value))
        {
            self.answer(key, id, answer);
        }
    }

    fn change(
        &mut self,
        key: Key,
        id: Id,
        call: impl FnOnce(&Hosted, Handle) -> Option<Answer>,
    ) -> Option<Answer> {
        let Some((hosted, handle)) = self.held(key, id) else {
            self.tell(key, &Tell::Answer { id, answer: Answer::Refused(Refusal::BadHandle) });
            return None;
        };
        call(hosted, handle)
    }

    pub(super) fn try_again(&mut self, second: SecondTry) {
        let (key, id, answer) = match second {
            SecondTry::Lock(key, id, order) => {
                let is_wanted = |hold: &mut Hold| hold.handle.is_none();
                if !self.hold(key, id).is_some_and(is_wanted) {
                    return;
                }
                (key, id, self.order(key, id, postcard::from_bytes(&order).expect("as encoded")))
            }
            SecondTry::Convert(key, id, mode) => {
                (key, id, self.change(key, id, |hosted, handle| hosted.convert(handle, mode, true)))
            }
        };
        if let Some(answer) = answer {
            self.answer(key, id, answer);
        }
    }

    pub(super) fn cancel(&mut self, key: Key, id: Id) {
        if let Some((hosted, handle)) = self.held(key, id) {
            hosted.cancel(handle);
        }
    }

    /// Ends a request whose caller will never see a grant, and so has repaired nothing.
    pub(super) fn withdraw(&mut self, key: Key, id: Id) {
        let Some(hold) = self.hold(key, id) else { return };
        match (hold.stage, hold.handle) {
            (Stage::Waiting, None) => self.forget_hold(key, id),
            (Stage::Waiting, Some(handle)) => {
                hold.stage = Stage::Withdrawn;
                self.hosted(key).inspect(|hosted| hosted.cancel(handle));
            }
            (Stage::Held { was_abandoned }, _) => {
                self.release(key, id, untouched(was_abandoned), false);
            }
            (Stage::Withdrawn | Stage::Releasing { .. }, _) => {}
        }
    }

    pub(super) fn withdraw_all(&mut self, key: Key) {
        for id in self.ids(key, |stage| stage == Stage::Waiting) {
            self.withdraw(key, id);
        }
    }

    /// Releases the locks of a holder that is gone.
    pub(super) fn abandon_all(&mut self, key: Key) {
        let mut ids = self.ids(key, |stage| matches!(stage, Stage::Held { .. }));
        ids.retain(|&id| self.held(key, id).is_some());
        let handles: Vec<_> = ids.iter().filter_map(|&id| Some(self.held(key, id)?.1)).collect();
        self.hosted(key).inspect(|hosted| hosted.abandon(handles));
        for id in ids {
            self.enter(key, id, Stage::Releasing { wants_answer: false });
        }
    }

    fn ids(&self, key: Key, pick: impl Fn(Stage) -> bool) -> Vec<Id> {
        let holds = self.sessions.get(&key).into_iter().flat_map(|session| &session.holds);
        holds.filter(|(_, hold)| pick(hold.stage)).map(|(&id, _)| id).collect()
    }

    pub(super) fn release(&mut self, key: Key, id: Id, ending: Ending, wants_answer: bool) {
        let Some((hosted, handle)) = self.held(key, id) else { return };
        hosted.release(handle, ending);
        self.enter(key, id, Stage::Releasing { wants_answer });
    }

    /// Moves a hold on, and keeps its session's counts. False if the lease is over.
    fn enter(&mut self, key: Key, id: Id, stage: Stage) -> bool {
        let session = self.sessions.get_mut(&key).expect("a hold has its session");
        let hold = session.holds.get_mut(&id).expect("it has just been seen");
        let weight = |stage| isize::from(matches!(stage, Stage::Held { .. }));
        let change = weight(stage) - weight(std::mem::replace(&mut hold.stage, stage));
        session.held = session.held.strict_add_signed(change);
        session.deadly = session.deadly.strict_add_signed(change * isize::from(hold.is_deadly));
        change == 0 || self.holding_changed(key)
    }

    pub(super) fn hear_answer(&mut self, host: HostKey, handle: Handle, answer: Answer) {
        if let Some(&(key, id)) = self.hosts.get(&host).and_then(|it| it.handles.get(&handle)) {
            self.answer(key, id, answer);
        }
    }

    fn answer(&mut self, key: Key, id: Id, answer: Answer) {
        let Some(hold) = self.hold(key, id) else { return };
        match (hold.stage, answer) {
            (stage @ (Stage::Waiting | Stage::Withdrawn), Answer::Granted(grant)) => {
                let is_good = self.enter(key, id, Stage::Held { was_abandoned: grant.abandoned });
                if stage == Stage::Waiting {
                    let answer = if is_good { answer } else { NO_LEASE };
                    self.tell(key, &Tell::Answer { id, answer });
                }
                if stage == Stage::Withdrawn || !is_good {
                    self.withdraw(key, id);
                }
            }
            (Stage::Held { .. }, _) => self.tell(key, &Tell::Answer { id, answer }),
            (Stage::Waiting, _) | (Stage::Releasing { wants_answer: true }, Answer::Released) => {
                self.tell(key, &Tell::Answer { id, answer });
                self.forget_hold(key, id);
            }
            (Stage::Withdrawn, _) | (Stage::Releasing { .. }, Answer::Released) => {
                self.forget_hold(key, id);
            }
            (Stage::Releasing { .. }, _) => {}
        }
    }

    pub(super) fn hear_demand(&mut self, host: HostKey, handle: Handle, demand: Demand) {
        let Some(&(key, id)) = self.hosts.get(&host).and_then(|it| it.handles.get(&handle)) else {
            return;
        };
        if let Some(&mut Hold { stage: Stage::Held { .. }, is_deadly, .. }) = self.hold(key, id) {
            self.tell(key, &Tell::Wanted { id, demand });
            if demand == Demand::Eviction && is_deadly {
                self.end_holder(key, Lapse::Evicted);
            }
        }
    }

    /// Drops a hold of which its host will say no more.
    pub(super) fn forget_hold(&mut self, key: Key, id: Id) {
        self.enter(key, id, Stage::Withdrawn);
        let session = self.sessions.get_mut(&key).expect("a hold has its session");
        let hold = session.holds.remove(&id).expect("it has just been seen");
        if let Some((host, handle)) = session.host.zip(hold.handle) {
            self.hosts.entry(host).and_modify(|host| _ = host.handles.remove(&handle));
        }
        self.ledger.refund(session.user, Item::Lock);
        self.forget_if_spent(key);
    }
}

/// How a hold ends under which nothing was done.
fn untouched(was_abandoned: bool) -> Ending {
    if was_abandoned { Ending::Unrepaired } else { Ending::Normal }
}
