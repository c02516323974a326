//! The processes behind sessions: when they must be stopped, and when they count as gone.
//!
//! Invariant: the daemon releases a client's locks for it only once that client has hung up with no
//! deadly one, or the guard has seen its whole tree gone.

use hylock::client::wire::{Failure, Tell};
use hylock::hosting::HostKey;
use hylock_core::Lapse;
use rustix::process::Pid;
use tracing::{info, warn};

use super::{Key, State};
use crate::guard::{Client, Holding, SEATS, Tie};

impl State {
    /// Whether a host's lockspace is one that the operator stands behind.
    pub(super) fn is_trusted(&self, host: HostKey) -> bool {
        let Some(key) = self.hosts.get(&host).map(|host| host.space) else { return false };
        self.pins.values().any(|pin| pin.space == Some(key))
            || self.spaces.get(&key).is_some_and(|space| self.ledger.is_trusted(space.opener))
    }

    fn tie(&self, key: Key) -> Option<&Tie> {
        self.hosts.get(&self.sessions.get(&key)?.host?)?.tie.as_deref()
    }

    /// The session is about to be told that it has joined its host.
    pub(super) fn admit_holder(&mut self, key: Key) -> Result<(), Failure> {
        let session = &self.sessions[&key];
        let pid = Pid::as_raw(session.pid) as u32;
        let client = Client { pid, uid: session.user, minder: session.minder };
        let seat = self.tie(key).and_then(|tie| tie.admit(client));
        self.sessions.entry(key).and_modify(|session| session.seat = seat);
        seat.map(drop).ok_or_else(|| Failure::Limit { what: "sessions".into(), limit: SEATS })
    }

    pub(super) fn check_killable(&self, key: Key) -> Result<(), Failure> {
        let cause = "it cannot see this process, and so could not stop it\n\
                     help: run the daemon in the machine's own PID namespace, or use --no-daemon";
        self.sessions[&key].pid.map(drop).ok_or_else(|| Failure::Other(cause.into()))
    }

    /// Its counts of locks have changed. False if the lease is over, so that no grant may be sent.
    pub(super) fn holding_changed(&mut self, key: Key) -> bool {
        let session = &self.sessions[&key];
        let Some(seat) = session.seat else { return false };
        let holding = match (session.held, session.deadly) {
            (0, _) => {
                self.office.guard.hold_nothing(seat);
                return true;
            }
            (_, 0) => Holding::Plain,
            _ => Holding::Deadly,
        };
        self.tie(key).is_some_and(|tie| tie.hold(seat, holding))
    }

    /// All its locks are lost, though the lease stands. It is killed if it asked to be.
    pub(super) fn end_holder(&mut self, key: Key, why: Lapse) {
        self.tell(key, &Tell::Lapsed(why));
        self.end_tree(key);
    }

    /// Returns whether it has one to end.
    fn end_tree(&self, key: Key) -> bool {
        let session = self.sessions.get(&key).filter(|session| session.deadly > 0);
        session.and_then(|it| it.seat).inspect(|&seat| self.office.guard.end(seat)).is_some()
    }

    /// The daemon is stopping.
    pub(super) fn end_every_holder(&mut self) {
        for holder in self.sessions.values().filter(|session| session.held > 0) {
            let pid = Pid::as_raw(holder.pid);
            match holder.deadly {
                0 => warn!(pid, "the stop waits for a holder to release its locks or to exit"),
                _ => info!(pid, "the stop ends a holder"),
            }
        }
        // The others too: a grant may be on its way to one, and a waiter would only ask again.
        let joined = self.sessions.iter().filter(|(_, session)| session.host.is_some());
        for key in joined.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.end_holder(key, Lapse::DaemonLost);
        }
    }

    /// The client has hung up or exited.
    pub(super) fn holder_hung_up(&mut self, key: Key) {
        if !self.end_tree(key) {
            self.abandon_all(key);
        }
    }

    /// Releases the locks of those whose trees are gone.
    pub(super) fn hear_guard(&mut self) {
        let gone = self.office.guard.take_gone();
        let sessions =
            self.sessions.iter().filter(|(_, it)| it.seat.is_some_and(|seat| gone.contains(&seat)));
        for key in sessions.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.abandon_all(key);
        }
    }

    /// It has no locks left, and is about to be forgotten.
    pub(super) fn dismiss_holder(&mut self, key: Key) {
        self.sessions[&key].seat.into_iter().for_each(|seat| self.office.guard.dismiss(seat));
    }
}
