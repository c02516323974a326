//! Another end for a run: the storage breaks an assumption under live hosts.
//!
//! A lock can then get two holders for a while, so the usual checks are off. What is demanded
//! instead is that it does not last, and that hosts on two copies of a disk soon stop talking.

use std::time::Duration;

use hylock_core::format::RowLayout;
use hylock_core::{Lapse, Message, Mode, Says};

use crate::chaos::{BEAT, Chaos};
use crate::checker::Violation;
use crate::harm::Part;
use crate::node::{Life, NodeId};
use crate::world::Sim;

/// A peer pulses within a beat of a cloning, and names that pulse in the next. A scan follows.
const BEATS_TO_FIND_A_COPY: u32 = 4;

#[derive(Clone, Copy, Debug)]
enum Catastrophe {
    OlderSector,
    OlderCell,
    RollBack,
    Reformat,
    CloneDisk,
}

use Catastrophe::*;

impl Chaos {
    /// Every machine has a member, and no client holds or waits.
    pub(crate) fn end_in_catastrophe(&mut self, sim: &mut Sim) {
        let timings = sim.setup.timings;
        let kind =
            sim.dice.pick(&[OlderSector, OlderCell, OlderCell, RollBack, Reformat, CloneDisk]);
        if matches!(kind, CloneDisk) {
            sim.run_for(timings.lease + BEAT * 4);
        }
        let snapshot = sim.disk.bytes.clone();
        self.ask_around(sim, BEAT);
        sim.excuse_storage();
        let holder = sim.clients.iter().find(|it| it.holds.is_some()).map(|it| it.node);
        let victim = holder.unwrap_or(self.nodes[0]);
        let (slot, row) = (sim.nodes[victim].id().slot, sim.layout().row_of(self.first_name()));
        match kind {
            OlderSector => {
                let part = sim.dice.pick(&Part::ALL);
                sim.restore_sector(sim.offset_of(part, slot, row), &snapshot);
            }
            OlderCell => (0..sim.setup.geometry.cell_sectors).for_each(|index| {
                sim.restore_sector(sim.offset_of(Part::Cell(index), slot, row), &snapshot);
            }),
            RollBack => sim.overwrite(0, &snapshot),
            Reformat => sim.reformat(),
            CloneDisk => {
                let movers: Vec<_> =
                    (0..self.nodes.len()).filter(|_| sim.dice.chance(0.5)).collect();
                sim.clone_disk(&movers);
            }
        }
        // Haste gets a request in before the victim has looked, and has its writes cover the traces.
        for _ in 0..2 {
            let pause = sim.dice.pick(&[BEAT / 50, BEAT / 50, BEAT]);
            self.ask_around(sim, pause);
        }
        sim.run_for(timings.lease * 2 + timings.grace + BEAT * 6);

        let members =
            || self.nodes.iter().map(|&it| &sim.nodes[it]).filter(|it| it.life == Life::Member);
        let linked = || members().filter(|it| sim.machines[it.machine].has_network);
        let is_on = |side| linked().any(|it| sim.is_on_replica(it.machine) == side);
        let lasting = match kind {
            Reformat => members().next().map(|_| "a host outlived its lockspace"),
            CloneDisk => (self.nodes.len() <= 4 && is_on(true) && is_on(false))
                .then_some("witnesses of each other went on with two copies of the disk"),
            _ => return sim.require_recovery(),
        };
        sim.require(lasting.map_or(Ok(()), |what| Err(Violation::Unrecovered(what.into()))));
    }

    fn first_name(&self) -> &[u8] {
        self.workload.names[0].as_bytes()
    }

    /// Each host asks for a lock, which it keeps or lets go at once.
    fn ask_around(&mut self, sim: &mut Sim, longest_pause: Duration) {
        for &node in self.nodes.iter().take(4) {
            let pause = sim.dice.span(BEAT / 1000, longest_pause * 2);
            sim.run_for(pause);
            let names = &self.workload.names[..self.workload.names.len().min(2)];
            let name = &names[sim.dice.below(names.len())];
            let mode = sim.dice.pick(&[Mode::Exclusive, Mode::Exclusive, Mode::Shared]);
            let client = sim.request(node, name, mode);
            sim.run_for(longest_pause / 5);
            if sim.dice.chance(0.3) {
                sim.release(client);
            }
        }
    }
}

impl Sim {
    /// Demands that no holders conflict, and that a newcomer would find the claim of each.
    pub fn require_recovery(&mut self) {
        let holders = || self.clients.iter().filter_map(|client| Some((client, client.holds?)));
        let fault = holders().enumerate().find_map(|(index, (client, mode))| {
            let (name, host) = (&client.name, self.nodes[client.node].id());
            let image = self.row_image(self.layout().row_of(name.as_bytes()));
            let is_marked =
                (0..RowLayout::band_of(host.slot)).all(|it| image.mark(it) != Ok(false));
            let stands =
                self.claims(name).iter().any(|(by, it)| *by == host && it.active.covers(mode));
            if holders().take(index).any(|(it, held)| it.name == *name && held.conflicts_with(mode))
            {
                Some(format!("{name:?} still has two holders"))
            } else {
                (!is_marked || !stands)
                    .then(|| format!("the claim of {host} on {name:?} is still hidden"))
            }
        });
        self.require(fault.map_or(Ok(()), |what| Err(Violation::Unrecovered(what))));
    }

    /// Nobody grants to a host on another copy of the disk, or vouches for it.
    pub(crate) fn check_crossing(&mut self, sender: NodeId, receiver: NodeId, message: &Message) {
        let [from, to] = [sender, receiver].map(|it| self.is_on_replica(self.nodes[it].machine));
        let is_help = matches!(
            message,
            Message::Ack { .. } | Message::Lock { says: Says::Granted { .. }, .. }
        );
        if from != to
            && is_help
            && self.now > self.cloned_at + self.setup.timings.beat * BEATS_TO_FIND_A_COPY
        {
            self.require(Err(Violation::Crossed(message.to_string())));
        }
    }

    /// Some lapses accuse the storage of what it has not done, unless it has been excused.
    pub(crate) fn check_lapse(&mut self, why: Lapse) {
        let is_needless = self.is_gentle || matches!(why, Lapse::Overlap | Lapse::Diverged);
        self.require(if is_needless { Err(Violation::NeedlessLapse(why)) } else { Ok(()) });
    }
}
