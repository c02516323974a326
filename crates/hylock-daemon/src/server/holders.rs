//! The processes behind sessions: when they must be stopped, and when they count as gone.

use hylock::client::wire::Failure;
use hylock_core::Lapse;

use super::{Key, State};

impl State {
    /// The session is about to be told that it has joined its host.
    pub(super) fn admit_holder(&mut self, key: Key) -> Result<(), Failure> {
        tracing::debug!(pid = ?self.sessions[&key].pid, "a client has joined");
        Ok(())
    }

    /// Its counts of locks have changed. False if the lease is over, so that no grant may be sent.
    pub(super) fn holding_changed(&mut self, _key: Key) -> bool {
        true
    }

    /// It has been told of a loss that is its alone, and must be killed if it asked to be.
    pub(super) fn end_holder(&mut self, _key: Key, _why: Lapse) {}

    /// The client has hung up or exited.
    pub(super) fn holder_hung_up(&mut self, key: Key) {
        self.abandon_all(key);
    }

    /// It has no locks left, and is about to be forgotten.
    pub(super) fn dismiss_holder(&mut self, _key: Key) {}
}
