//! Steps for telling a story in a test. Each waits for its outcome, and panics if it never comes.

use std::time::Duration;

use hylock_core::{Grant, Mode};

use crate::checker::Violation;
use crate::clients::ClientId;
use crate::node::{Life, NodeId};
use crate::world::Sim;

impl Sim {
    pub fn run_for(&mut self, span: Duration) {
        let limit = self.now + span;
        while self.step(limit) {}
        self.notices.clear();
    }

    /// Runs until `what` has happened, for longer than any takeover needs.
    pub fn run_until(&mut self, what: &str, mut has_happened: impl FnMut(&Sim) -> bool) {
        let limit = self.now + self.patience();
        while !has_happened(self) {
            if !self.step(limit) {
                self.require(Err(Violation::NoProgress(format!("never saw that {what}"))));
            }
        }
        self.notices.clear();
    }

    /// Time for a breaker to die too, and its successor to wait out a quarantine.
    pub(crate) fn patience(&self) -> Duration {
        let timings = self.setup.timings;
        timings.death() * 3 + timings.quarantine.unwrap_or_default() + timings.beat * 30
    }

    /// Starts a node, and waits until it has joined.
    pub fn join(&mut self, machine: usize) -> NodeId {
        let node = self.start(machine);
        self.run_until("a node joined", |sim| sim.nodes[node].life == Life::Member);
        node
    }

    /// Waits until the client's last call has been answered.
    pub fn wait(&mut self, client: ClientId) {
        self.run_until("a client was answered", |sim| !sim.clients[client].is_waiting);
    }

    /// Waits for the answer to the client's last call, which must be a grant.
    pub fn granted(&mut self, client: ClientId) -> Grant {
        self.wait(client);
        let state = &self.clients[client];
        assert!(state.holds.is_some() && state.refusal.is_none(), "not granted: {state:?}");
        state.grant.expect("a holder was granted").0
    }

    /// Takes a lock.
    pub fn acquire(&mut self, node: NodeId, name: &str, mode: Mode) -> ClientId {
        let client = self.request(node, name, mode);
        self.granted(client);
        client
    }

    /// Takes a lock and releases it.
    pub fn touch(&mut self, node: NodeId, name: &str, mode: Mode) -> Grant {
        let client = self.request(node, name, mode);
        let grant = self.granted(client);
        self.release(client);
        self.wait(client);
        grant
    }
}
