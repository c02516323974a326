//! Fences, the data disk that keys protect, and machines that only a fence makes safe.

use std::collections::BTreeSet;
use std::time::Duration;

use hylock_core::format::{Fencing, Profile, Stage};
use hylock_core::{Ending, Fence, Host, HostId, Instant, Io, Lapse, Proof, may_have_holders};

use crate::checker::Violation;
use crate::clients::ClientId;
use crate::node::{Life, Node, NodeId};
use crate::rare::Rare;
use crate::world::{Event, Input, MachineId, Sim};

/// How a machine's nodes must be fenced, and fence others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    /// Which data disks it has a key on, or 0.
    pub disks: u32,
    /// What its command proves, if it has one.
    pub command: Option<Proof>,
    /// The longest that a fence takes.
    pub time: Duration,
    pub failure_odds: f64,
}

/// One try at a fence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FenceRun {
    pub fence: Fence,
    pub by: NodeId,
    /// `None` while it runs.
    pub succeeded: Option<bool>,
}

#[derive(Default)]
pub struct Fences {
    pub runs: Vec<FenceRun>,
    /// Those registered on the data disks.
    keys: BTreeSet<u64>,
    boots: u16,
    /// A machine that comes back while it is being fenced is struck again. That is safe, but a fault.
    pub(crate) spares_newcomers: bool,
}

impl Sim {
    /// Stops the node's machine and its clock, as a hypervisor does, and resumes them `span` later.
    pub fn freeze(&mut self, node: NodeId, span: Duration) {
        self.pause(node, span);
        self.nodes[node].is_frozen = true;
        self.machines[self.nodes[node].machine].lose_time(span);
        self.checker.something_died();
    }

    /// The same for good: its holders are a danger until it is fenced or restarted.
    pub fn freeze_for_good(&mut self, node: NodeId) {
        self.nodes[node].is_frozen |= self.nodes[node].life == Life::Member;
        self.vanish(node);
    }

    /// Whether a write of the client's would reach the data disks.
    pub fn can_write(&self, client: ClientId) -> bool {
        self.fences.keys.contains(&self.nodes[self.clients[client].node].profile.fencing.key())
    }

    /// Does what `hylock fence` does, on a machine with these means. `meanwhile` passes between
    /// its first look at the lockspace and the fence's taking effect.
    pub fn fence_now(&mut self, node: NodeId, means: Means, meanwhile: Duration) {
        let Profile { name, fencing, .. } = self.nodes[node].profile;
        let needed = Fencing { disks: means.disks, by_command: means.command.is_some(), ..fencing };
        let fence = Fence { host: self.nodes[node].id(), name, means: needed };
        self.run_for(meanwhile);
        let proof = self.strike(&fence, means);
        if let Some(Io::Write { offset, bytes }) =
            fence.verdict(proof, &self.layout(), &self.disk.bytes)
        {
            self.overwrite(offset, &bytes);
            if self.could_have_holders(fence.host) {
                self.require(Err(Violation::EarlyDeath(fence.host)));
            }
        }
    }

    pub(crate) fn new_boot(&mut self, machine: MachineId) {
        self.fences.boots += 1;
        self.machines[machine].boots = self.fences.boots;
    }

    pub(crate) fn fencing_of(&self, machine: MachineId) -> Fencing {
        let machine = &self.machines[machine];
        let [high, low] = machine.boots.to_be_bytes();
        let Means { disks, command, .. } = machine.means;
        Fencing { boot: [0, 0, 0, 0, high, low], disks, by_command: command.is_some() }
    }

    /// Registers the key of a node that starts, as the library does. Says whether it may join.
    pub(crate) fn register(&mut self, node: NodeId) -> bool {
        let fencing = self.nodes[node].profile.fencing;
        if fencing.disks == 0 || self.fences.keys.contains(&fencing.key()) {
            return true;
        }
        let stopped = &self.machines[self.nodes[node].machine].stopped_owners;
        let mut users = self.nodes.iter().filter(|it| it.profile.fencing == fencing);
        let is_held_back = users.clone().any(|user| {
            let Some(tenure) = user.tenure.filter(|it| !stopped.contains(&it.owner)) else {
                return false;
            };
            user.host.is_some()
                || may_have_holders(
                    &self.layout(),
                    tenure.host.slot,
                    tenure.owner,
                    &self.disk.bytes,
                )
        });
        if !is_held_back {
            let ghost = users.find(|user| user.has_fenced_holders).map(|user| user.id());
            self.require(ghost.map_or(Ok(()), |host| Err(Violation::Unfenced(host))));
            self.fences.keys.insert(fencing.key());
        }
        !is_held_back
    }

    /// What the library does every beat for a node that relies on a fence.
    pub(crate) fn tend_fencing(&mut self, node: NodeId) {
        let fencing = self.nodes[node].profile.fencing;
        if !fencing.is_required() {
            return;
        }
        let machine = &self.machines[self.nodes[node].machine];
        let (former, stopped) = (machine.former_owners.clone(), machine.stopped_owners.clone());
        let is_cut_off = fencing.disks != 0 && !self.fences.keys.contains(&fencing.key());
        self.drive(node, |host: &mut Host, now: Instant| {
            host.handle_exits(former, stopped);
            if is_cut_off {
                host.give_up(now, Lapse::Fenced);
            }
        });
    }

    /// Whether `host` may rightly be found dead while it has holders, as long as that frees nothing.
    pub(crate) fn awaits_fence(&self, host: HostId) -> bool {
        let node = self.by_host.get(&host).map(|&node| &self.nodes[node]);
        let verdict = self.verdict(host.slot);
        node.is_some_and(|it| it.is_frozen && it.profile.fencing.is_required())
            && (verdict.generation, verdict.stage) == (host.generation, Stage::Breaking)
    }

    pub(crate) fn start_fence(&mut self, by: NodeId, fence: Fence) {
        if fence.strikes(&self.nodes[by].profile) {
            self.require(Err(Violation::FencedItself));
        }
        let longest = self.machines[self.nodes[by].machine].means.time;
        let ends_at = self.now + self.dice.up_to(longest);
        self.schedule(ends_at, Event::FenceEnds(self.fences.runs.len()));
        self.fences.runs.push(FenceRun { fence, by, succeeded: None });
    }

    pub(crate) fn finish_fence(&mut self, number: usize) {
        let FenceRun { fence, by, succeeded: None } = self.fences.runs[number].clone() else {
            return;
        };
        let (own, means) =
            (self.nodes[by].profile.fencing, self.machines[self.nodes[by].machine].means);
        let is_able = self.nodes[by].host.is_some()
            && (fence.means.disks == 0 || self.fences.keys.contains(&own.key()));
        let is_struck = |node: &Node| node.host.is_some() && fence.strikes(&node.profile);
        let is_spared = self.fences.spares_newcomers && self.nodes.iter().any(is_struck);
        let works = is_able && !is_spared && !self.dice.chance(means.failure_odds);
        let proof = works.then(|| self.strike(&fence, means));
        self.end_fence(number, proof);
    }

    /// The lease of `node` is over.
    pub(crate) fn stop_fences(&mut self, node: NodeId) {
        for number in 0..self.fences.runs.len() {
            let run = &self.fences.runs[number];
            if run.by == node && run.succeeded.is_none() {
                self.end_fence(number, None);
            }
        }
    }

    fn end_fence(&mut self, number: usize, proof: Option<Proof>) {
        let run = &mut self.fences.runs[number];
        run.succeeded = Some(proof.is_some());
        let (by, dead) = (run.by, run.fence.host);
        self.note(Some(by), format_args!("fence of {dead} ends: {proof:?}"));
        self.tally.count_if(proof.is_none(), Rare::FenceFailed);
        self.input(by, Input::FenceEnded(dead, proof));
    }

    /// Only what the fencer has the means for takes effect, whatever it was asked.
    fn strike(&mut self, fence: &Fence, means: Means) -> Proof {
        let command = means.command.filter(|_| fence.means.by_command);
        let preempts = means.disks != 0 && means.disks == fence.means.disks;
        if preempts {
            self.fences.keys.remove(&fence.means.key());
        }
        for node in 0..self.nodes.len() {
            let Profile { name, fencing, .. } = self.nodes[node].profile;
            let is_named = command.is_some() && name == fence.name;
            let loses_key = preempts && fencing.disks != 0 && fencing.boot == fence.means.boot;
            if self.nodes[node].life == Life::Ended {
                continue;
            } else if is_named && command == Some(Proof::PoweredOff) {
                self.tally.count_if(true, Rare::PoweredOff);
                self.vanish(node);
                self.reboot(self.nodes[node].machine);
            } else if self.nodes[node].is_frozen && (is_named || loses_key) {
                self.disarm(node);
            }
        }
        command.unwrap_or(Proof::CutOff)
    }

    /// The holders of a frozen node live on, and no longer count.
    fn disarm(&mut self, node: NodeId) {
        self.tally.count_if(true, Rare::FrozenFenced);
        self.nodes[node].has_fenced_holders = true;
        if self.nodes[node].host.is_none() {
            self.stop_replays(node);
            return self.lose_clients(node);
        }
        for &client in self.nodes[node].clients.values() {
            self.checker.ended(&self.clients[client].name, client, Ending::Abandoned);
        }
    }
}
