//! Things that go wrong, and what an operator does about them.

use std::time::Duration;

use hylock_core::{Io, Slot, Traces};

use crate::node::{Life, NodeId};
use crate::rare::Rare;
use crate::world::{MachineId, Notice, Sim};

impl Sim {
    /// Kills the node's process. Its guard lives.
    pub fn kill(&mut self, node: NodeId) {
        if self.nodes[node].host.is_some() {
            self.note(Some(node), format_args!("FAULT: is killed"));
            self.checker.something_died();
            self.exit(node);
        }
    }

    /// The node and its guard fall silent for good. To be as bad as the assumptions allow, their
    /// holders run until a watchdog would have ended them, and their writes may still land.
    pub fn vanish(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        if state.life != Life::Ended {
            (state.life, state.host) = (Life::Vanished, None);
            if state.deadline.is_none() || state.guard_has_fired {
                self.stop_replays(node);
                self.lose_clients(node);
            }
            self.note(Some(node), format_args!("FAULT: vanishes"));
            self.checker.something_died();
            self.notices.push_back(Notice::Node(node));
        }
    }

    /// The node vanishes in one of its next writes, which lands `span` later.
    pub fn strand(&mut self, node: NodeId, span: Duration) {
        self.nodes[node].strands_for = Some(span);
    }

    /// The machine starts afresh: nothing of its vanished nodes runs or can land any more.
    pub fn reboot(&mut self, machine: MachineId) {
        let boot = self.fencing_of(machine).boot;
        for node in 0..self.nodes.len() {
            if self.nodes[node].machine == machine && self.nodes[node].life == Life::Vanished {
                self.note(Some(node), format_args!("is rebooted"));
                self.disk.flights.retain(|_, flight| flight.node != node);
                self.stop_replays(node);
                self.lose_clients(node);
                self.guard_exits(node);
                // Nodes that run on stand for a machine on which only the holders were ended.
                let fencing = self.nodes[node].profile.fencing;
                if self.nodes.iter().any(|it| it.host.is_some() && it.profile.fencing == fencing) {
                    let owner = self.nodes[node].tenure.map(|it| it.owner);
                    self.machines[machine].stopped_owners.extend(owner);
                } else if fencing.boot == boot {
                    self.new_boot(machine);
                }
            }
        }
    }

    /// Freezes the node's process, but not its guard, its holders or its clock.
    pub fn pause(&mut self, node: NodeId, span: Duration) {
        self.note(Some(node), format_args!("FAULT: pauses for {span:?}"));
        let until = &mut self.nodes[node].paused_until;
        *until = (self.now + span).max(*until);
    }

    /// Holds all of a machine's I/O, and then lets it land.
    pub fn stall_storage(&mut self, machine: MachineId, span: Duration) {
        self.note(None, format_args!("FAULT: storage of machine {machine} stalls for {span:?}"));
        let storage = &mut self.machines[machine].storage;
        (storage.writes_held_until, storage.reads_held_until) = (self.now + span, self.now + span);
    }

    /// Fails all of a machine's I/O. Some of the writes land all the same.
    pub fn fail_storage(&mut self, machine: MachineId, span: Duration) {
        self.note(None, format_args!("FAULT: storage of machine {machine} fails for {span:?}"));
        self.machines[machine].storage.failing_until = self.now + span;
    }

    /// Has a machine's kernel report the highest load of every kind.
    pub fn saturate(&mut self, machine: MachineId, span: Duration) {
        self.note(None, format_args!("FAULT: machine {machine} is saturated for {span:?}"));
        self.machines[machine].saturated_until = self.now + span;
    }

    /// Loses the messages of one machine to another, but not the other way.
    pub fn cut_one_way(&mut self, from: MachineId, to: MachineId, span: Duration) {
        self.note(None, format_args!("FAULT: machine {from} cannot reach {to} for {span:?}"));
        self.machines[from].cut_until.insert(to, self.now + span);
    }

    /// Loses every message to and from a machine.
    pub fn isolate(&mut self, machine: MachineId, span: Duration) {
        self.note(None, format_args!("FAULT: machine {machine} has no network for {span:?}"));
        self.machines[machine].isolated_until = self.now + span;
    }

    /// Writes to the disk behind every host's back.
    pub fn overwrite(&mut self, offset: u64, bytes: &[u8]) {
        self.disk.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Whether an operator could truthfully say that nothing runs or writes in `slot`.
    pub fn may_forget(&self, slot: Slot) -> bool {
        self.nodes.iter().enumerate().all(|(id, node)| {
            let is_gone = matches!(node.life, Life::Vanished | Life::Ended);
            node.tenure.is_none_or(|tenure| tenure.host.slot != slot)
                || (is_gone
                    && node.clients.is_empty()
                    && !(node.is_frozen && node.life == Life::Vanished)
                    && !self.replays.is_running_on(id)
                    && !self.disk.is_writing(id))
        })
    }

    /// Does what `hylock forget` does, and says whether the slot needed it.
    pub fn forget(&mut self, slot: Slot) -> bool {
        let (layout, mut traces) = (self.layout(), Traces::default());
        for row in 0..layout.row_count() {
            self.row_image(row).cells().for_each(|cell| traces.note(&cell));
        }
        let writes = hylock_core::rebuild(&layout, slot, &self.disk.bytes, &traces);
        self.tally.count_if(writes.is_some(), Rare::Rebuilt);
        let writes = writes.unwrap_or_else(|| {
            hylock_core::forget(&layout, slot, &self.disk.bytes).expect("a sound heartbeat")
        });
        for write in &writes {
            if let Io::Write { offset, bytes } = write {
                self.note(None, format_args!("slot {slot} is forgotten: {write}"));
                self.overwrite(*offset, bytes);
            }
        }
        self.replays.override_slot(slot);
        !writes.is_empty()
    }

    /// Has a machine's nodes see a wrong time of day from their next timer on.
    pub fn jump_wall_clock(&mut self, machine: MachineId, milliseconds: i64) {
        self.machines[machine].wall_error += milliseconds;
    }
}
