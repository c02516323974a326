//! More short words, for the stories about witnesses, overload and journals.

use std::collections::BTreeSet;
use std::time::Duration;

use hylock_core::format::Stage;
use hylock_core::{Instant, Report, Roster, Standing};
use hylock_sim::{Machine, NodeId, Setup, Sim};

use crate::stage::*;

pub const SLOW_BEAT: Duration = Duration::from_secs(3);

/// Time for a host to drop a witness that has stopped answering.
pub const PATIENCE: Duration = Duration::from_millis(6100);

/// Hosts that are old enough to be witnesses, and have chosen theirs.
pub fn elders<const N: usize>() -> (Story, [NodeId; N]) {
    elders_with(0, |_| {})
}

pub fn elders_with<const N: usize>(take: u64, fit: impl Fn(&mut Machine)) -> (Story, [NodeId; N]) {
    let (sim, nodes) = crowd(N, take, fit);
    (sim, std::array::from_fn(|index| nodes[index]))
}

/// Each take has its hosts beat in another phase.
pub fn crowd(size: usize, take: u64, fit: impl Fn(&mut Machine)) -> (Story, Vec<NodeId>) {
    let mut setup = Setup::default();
    setup.geometry.slots = setup.geometry.slots.max(size as u16 * 2);
    let mut sim = Story::new(setup, Way::Links, take);
    let join = |number| {
        let machine = sim.machine(&format!("host-{number}"));
        fit(&mut sim.machines[machine]);
        sim.run_for(Duration::from_millis((take * 137 + 61) * number as u64 % 1000));
        sim.join(machine)
    };
    let nodes = (0..size).map(join).collect();
    sim.run_for(LEASE + BEAT * 5);
    (sim, nodes)
}

/// A span of a host's own clock, at its longest in true time.
pub fn at_most(span: Duration) -> Duration {
    span + span / 100
}

pub fn set<const N: usize>(nodes: [NodeId; N]) -> BTreeSet<NodeId> {
    nodes.into()
}

/// Whether a verdict has voided the node's claims.
pub fn is_cleared(sim: &Sim, node: NodeId) -> bool {
    let host = sim.nodes[node].id();
    let verdict = sim.verdict(host.slot);
    (verdict.generation, verdict.stage) == (host.generation, Stage::Clear)
}

impl Story {
    /// Cuts the network between two machines, both ways.
    pub fn part(&mut self, one: NodeId, other: NodeId) {
        self.cut_one_way(one, other, FOR_GOOD);
        self.cut_one_way(other, one, FOR_GOOD);
    }

    pub fn reunite(&mut self, one: NodeId, other: NodeId) {
        self.cut_one_way(one, other, Duration::ZERO);
        self.cut_one_way(other, one, Duration::ZERO);
    }

    /// Lets the node's I/O be done, but keeps the news from it.
    pub fn hold_answers(&mut self, node: NodeId, span: Duration) {
        let (machine, until) = (self.nodes[node].machine, self.now() + span);
        self.machines[machine].storage.answers_held_until = until;
    }

    pub fn hold_reads(&mut self, node: NodeId, span: Duration) {
        let (machine, until) = (self.nodes[node].machine, self.now() + span);
        self.machines[machine].storage.reads_held_until = until;
    }

    /// Stops when the node's next pulse has started, and has yet to land.
    pub fn until_pulse(&mut self, node: NodeId) {
        let before = self.nodes[node].counts.pulses;
        self.run_until("a pulse started", |sim| sim.nodes[node].counts.pulses > before);
    }

    pub fn until_scan(&mut self, node: NodeId) {
        let before = self.nodes[node].counts.scans;
        self.run_until("a scan started", |sim| sim.nodes[node].counts.scans > before);
    }

    /// Says how long that took.
    pub fn until_lapse(&mut self, node: NodeId) -> Duration {
        self.time_until("a lease ended", |sim| sim.nodes[node].lapse.is_some())
    }

    pub fn time_until(&mut self, what: &str, has_happened: impl FnMut(&Sim) -> bool) -> Duration {
        let start = self.now();
        self.run_until(what, has_happened);
        self.now() - start
    }

    /// Those that its heartbeat names.
    pub fn witnesses(&self, node: NodeId) -> BTreeSet<NodeId> {
        let named = self.heartbeat_of(node).witnesses;
        (0..self.nodes.len()).filter(|&it| named.contains(&self.nodes[it].id())).collect()
    }

    /// Whether the witness's heartbeat accuses the suspect.
    pub fn accuses(&self, witness: NodeId, suspect: NodeId) -> bool {
        let suspect = self.nodes[suspect].id();
        self.heartbeat_of(witness).accusations.iter().any(|it| it.host == suspect)
    }

    pub fn has_logged(&self, node: NodeId, report: &Report) -> bool {
        self.logged_at(node, report).is_some()
    }

    pub fn logged_at(&self, node: NodeId, report: &Report) -> Option<Instant> {
        self.nodes[node].reports.iter().find(|(_, it)| it == report).map(|(at, _)| *at)
    }

    pub fn roster(&self, watcher: NodeId) -> &Roster {
        self.nodes[watcher].host().expect("it runs").roster()
    }

    /// Fails if the node has lapsed, or anyone has found it dead.
    #[track_caller]
    pub fn assert_unharmed(&self, node: NodeId) {
        let host = self.nodes[node].id();
        assert_eq!(self.nodes[node].lapse, None, "node {node}");
        assert!(self.verdict(host.slot).generation < host.generation, "node {node} has a verdict");
        for watcher in self.nodes.iter().filter_map(|it| it.host()) {
            assert_ne!(watcher.roster().standing(host.slot), Standing::Dead, "node {node}");
        }
    }
}
