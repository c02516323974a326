//! The end of every run: the faults stop, and everything must work again.

use std::time::Duration;

use hylock_core::format::SlotState;
use hylock_core::{Mode, Refusal};

use crate::chaos::Chaos;
use crate::checker::Violation;
use crate::disk::Storage;
use crate::network::Weather;
use crate::node::{Life, NodeId};
use crate::world::{Notice, Sim};

fn demand(sim: &mut Sim, holds: bool, what: &str) {
    sim.require(if holds { Ok(()) } else { Err(Violation::NoProgress(what.into())) });
}

impl Chaos {
    pub(crate) fn heal_and_demand_progress(&mut self, sim: &mut Sim) {
        let calm_at = self.heal(sim);
        self.run_until(sim, calm_at, |_, _| false);
        // A journal needs a member that can replay it, and writers can still die and leave more.
        let all_answered = (0..4).any(|_| {
            Chaos::forget_the_illegible(sim);
            self.demand_members(sim);
            let limit = sim.now + sim.patience();
            self.run_until(sim, limit, |chaos, sim| chaos.workload.is_idle(sim))
        });
        demand(sim, all_answered, "a request was never answered");
        self.demand_members(sim);

        Chaos::forget_the_illegible(sim);
        if sim.dice.chance(0.1) && !sim.is_fixed() {
            return self.end_in_catastrophe(sim);
        }

        let nodes: Vec<NodeId> = self.nodes.iter().copied().take(4).collect();
        let name = self.workload.names[0].clone();
        // A host in whose cell values have taken all the room cannot play.
        let mut players = Vec::new();
        for &node in &nodes {
            let client = sim.request(node, &name, Mode::Exclusive);
            sim.wait(client);
            if sim.clients[client].refusal != Some(Refusal::RowFull) {
                sim.granted(client);
                players.push(node);
            }
            sim.release(client);
            sim.wait(client);
        }
        Chaos::demand_tries(sim, &players, &name);

        nodes.iter().for_each(|&node| sim.leave(node));
        sim.run_until("hosts left", |sim| {
            nodes.iter().all(|&it| sim.nodes[it].life == Life::Ended)
        });
        for node in nodes {
            let host = sim.nodes[node].id();
            let is_clear = sim.heartbeat(host.slot).state == SlotState::Clear;
            let has_claim = |name: &String| {
                sim.claims(name).iter().any(|(it, claim)| *it == host && claim.active != Mode::Null)
            };
            let has_claims = self.workload.names.iter().any(has_claim);
            demand(sim, is_clear && !has_claims, "a host that left did not tidy up");
        }
    }

    /// Returns when the last fault, and the last I/O or message that it delayed, will be over.
    fn heal(&mut self, sim: &mut Sim) -> hylock_core::Instant {
        sim.note(None, format_args!("HEALING"));
        (self.is_healed, self.workload.requests_left) = (true, 0);
        let delayed = |odds: f64, span: Duration| if odds > 0.0 { span } else { Duration::ZERO };
        let mut straggle = delayed(sim.weather.straggle_odds, sim.weather.straggle);
        sim.weather = Weather::default();
        sim.fences.spares_newcomers = true;
        let mut ends = vec![sim.now];
        for machine in &mut sim.machines {
            let it = machine.storage;
            machine.storage = Storage { straggle_odds: 0.0, error_odds: 0.0, ..it };
            straggle = straggle.max(delayed(it.straggle_odds, it.straggle));
            ends.extend([it.writes_held_until, it.reads_held_until, it.answers_held_until]);
            ends.extend([it.failing_until, machine.isolated_until, machine.saturated_until]);
            (machine.replay_failure_odds, machine.means.failure_odds) = (0.0, 0.0);
            ends.extend(machine.cut_until.values());
        }
        ends.extend(sim.nodes.iter().map(|node| node.paused_until));
        sim.nodes.iter_mut().for_each(|node| node.strands_for = None);
        sim.strands_breaker = None;
        // A host trusts its heartbeat again only after a lease without damage, and may lapse first.
        ends.extend(
            sim.harmed_at.map(|at| at + sim.setup.timings.lease + sim.setup.timings.slow_beat()),
        );
        self.restarting.clear();
        (0..sim.machines.len()).for_each(|machine| sim.reboot(machine));
        (0..sim.machines.len()).for_each(|machine| self.restart(sim, machine));
        ends.into_iter().fold(sim.now, Ord::max) + straggle + sim.setup.timings.beat
    }

    /// Hosts that never saw a dead host's heartbeat cannot break it.
    fn forget_the_illegible(sim: &mut Sim) {
        for slot in 0..sim.setup.geometry.slots {
            if sim.legible_heartbeat(slot).is_none() && sim.may_forget(slot) {
                sim.forget(slot);
            }
        }
    }

    /// Every machine gets a slot. Where others have crashed in those that are left, it needs
    /// the operator.
    fn demand_members(&mut self, sim: &mut Sim) {
        let all_joined = |chaos: &Chaos, sim: &Sim| {
            (0..chaos.nodes.len())
                .all(|machine| Chaos::member(&chaos.nodes, sim, machine).is_some())
        };
        let timings = sim.setup.timings;
        for _ in 0..if sim.is_fixed() { 8 } else { 3 } {
            if self.run_until(sim, sim.now + timings.death() + timings.lease * 2, all_joined) {
                return;
            }
            for slot in 0..sim.setup.geometry.slots {
                if sim.may_forget(slot) && !sim.is_fixed() {
                    sim.forget(slot);
                }
            }
            // A node learns only when it starts which of its machine's earlier ones have exited.
            for (machine, &node) in self.nodes.iter().enumerate() {
                let is_astray = sim.is_fixed()
                    && sim.nodes[node].life == Life::Member
                    && sim.nodes[node].id().slot != Chaos::own_slot(sim, machine);
                if is_astray {
                    sim.leave(node);
                    sim.notices.push_back(Notice::Node(node));
                } else if sim.nodes[node].life == Life::Joining {
                    sim.leave(node);
                }
            }
        }
        demand(sim, false, "a machine never got a slot");
    }

    fn demand_tries(sim: &mut Sim, players: &[NodeId], name: &str) {
        let Some(&first) = players.first() else { return };
        // What is published through the disk may be a poll or two behind.
        sim.run_for(sim.setup.timings.beat / 4);
        let lone = sim.request_try(first, name, Mode::Exclusive);
        sim.wait(lone);
        demand(sim, sim.clients[lone].refusal != Some(Refusal::Busy), "an idle lock failed a try");
        sim.release(lone);
        sim.wait(lone);

        let tries: Vec<_> =
            players.iter().map(|&it| sim.request_try(it, name, Mode::Exclusive)).collect();
        tries.iter().for_each(|&client| sim.wait(client));
        let is_busy = |&client: &usize| sim.clients[client].refusal == Some(Refusal::Busy);
        demand(sim, !tries.iter().all(is_busy), "every one of simultaneous tries failed");
        tries.into_iter().for_each(|client| sim.release(client));
    }
}
