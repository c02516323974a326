//! Replayers of dead hosts' journals, and the promises made about them.

use std::time::Duration;

use hylock_core::{HostId, Mode, Slot};

use crate::checker::Violation;
use crate::node::NodeId;
use crate::rare::Rare;
use crate::world::{Event, Input, Sim};

/// One run of a replayer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayRun {
    pub dead: HostId,
    pub by: NodeId,
    /// `None` while it runs.
    pub succeeded: Option<bool>,
}

/// Every run so far.
#[derive(Default)]
pub struct Replays {
    pub runs: Vec<ReplayRun>,
    /// What hosts with journals were writing when they died, until those have been replayed.
    owed: Vec<(HostId, String, Mode)>,
}

impl Replays {
    pub(crate) fn is_running_on(&self, node: NodeId) -> bool {
        self.runs.iter().any(|run| run.by == node && run.succeeded.is_none())
    }

    pub(crate) fn owe(&mut self, host: HostId, name: &str, mode: Mode) {
        self.owed.push((host, name.into(), mode));
    }

    pub(crate) fn override_slot(&mut self, slot: Slot) {
        self.owed.retain(|(host, ..)| host.slot != slot);
    }

    pub(crate) fn check_grant(&self, name: &str, mode: Mode) -> Result<(), Violation> {
        let owed =
            self.owed.iter().find(|(_, lock, held)| lock == name && held.conflicts_with(mode));
        owed.map_or(Ok(()), |(host, ..)| Err(Violation::UnreplayedJournal(*host)))
    }
}

impl Sim {
    pub(crate) fn start_replay(&mut self, by: NodeId, dead: HostId) {
        if self.replays.runs.iter().any(|run| run.dead == dead && run.succeeded.is_none()) {
            self.require(Err(Violation::TwoReplays(dead)));
        }
        if self.could_have_holders(dead) {
            self.require(Err(Violation::EarlyDeath(dead)));
        }
        let is_repeat = self.replays.runs.iter().any(|run| run.dead == dead);
        self.tally.count_if(is_repeat, Rare::ReplayRepeated);
        let longest = self.machines[self.nodes[by].machine].replay_time.expect("it has a replayer");
        let ends_at = self.now + self.dice.span(Duration::from_millis(1), longest);
        self.schedule(ends_at, Event::ReplayEnds(self.replays.runs.len()));
        self.replays.runs.push(ReplayRun { dead, by, succeeded: None });
    }

    pub(crate) fn finish_replay(&mut self, number: usize) {
        let machine = &self.machines[self.nodes[self.replays.runs[number].by].machine];
        let succeeded = !self.dice.chance(machine.replay_failure_odds);
        self.end_replay(number, succeeded);
    }

    /// The guard has ended every replayer of `node`.
    pub(crate) fn stop_replays(&mut self, node: NodeId) {
        for number in 0..self.replays.runs.len() {
            if self.replays.runs[number].by == node {
                self.end_replay(number, false);
            }
        }
    }

    fn end_replay(&mut self, number: usize, succeeded: bool) {
        let ReplayRun { dead, by, succeeded: None } = self.replays.runs[number] else { return };
        self.note(Some(by), format_args!("replay of {dead} ends, succeeded: {succeeded}"));
        self.replays.runs[number].succeeded = Some(succeeded);
        self.tally.count_if(!succeeded, Rare::ReplayCutShort);
        self.replays.owed.retain(|(host, ..)| !succeeded || *host != dead);
        self.input(by, Input::ReplayEnded(dead, succeeded));
    }
}
