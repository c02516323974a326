//! The SCSI reservation of the lockspace's device. It belongs to a machine, and outlives it.

use hylock_core::format::Primitive;
use hylock_core::{Reserve, Reserved};

use crate::node::{Life, NodeId};
use crate::rare::Rare;
use crate::world::{Event, Input, Sim};

impl Sim {
    /// Whether another machine's reservation fails the I/O of `node`.
    pub(crate) fn is_shut_out(&self, node: NodeId) -> bool {
        self.setup.primitive == Primitive::Scsi2 && self.is_reserved_against(node)
    }

    fn is_reserved_against(&self, node: NodeId) -> bool {
        self.reserved_by.is_some_and(|holder| holder != self.nodes[node].machine)
    }

    pub(crate) fn start_reserve(&mut self, node: NodeId, step: Reserve) {
        let storage = self.machines[self.nodes[node].machine].storage;
        let at = self.now.max(storage.writes_held_until) + self.dice.up_to(storage.latency / 2);
        self.schedule(at, Event::Reserve(node, step));
    }

    pub(crate) fn device_reserves(&mut self, node: NodeId, step: Reserve) {
        let machine = self.nodes[node].machine;
        if matches!(self.nodes[node].life, Life::Killed | Life::Ended) {
            return;
        }
        let storage = self.machines[machine].storage;
        let fails = storage.failing_until > self.now || self.dice.chance(storage.error_odds);
        let is_refused = step == Reserve::Take && self.is_reserved_against(node);
        if !is_refused && (!fails || self.dice.chance(0.5)) {
            match (step, self.setup.primitive) {
                (Reserve::Release, _) => self.release_reservation(node),
                (Reserve::Break, Primitive::Scsi2) => self.reserved_by = None,
                (Reserve::Take | Reserve::Break, _) => self.reserved_by = Some(machine),
            }
            self.nodes[node].counts.reservations += u64::from(step == Reserve::Take);
        }
        self.tally.count_if(is_refused, Rare::ReservationRefused);
        self.tally.count_if(step == Reserve::Break, Rare::ReservationBroken);
        let outcome = match (fails, is_refused) {
            (true, _) => Reserved::Failed,
            (_, true) => Reserved::Conflict,
            _ => Reserved::Done,
        };
        self.note(Some(node), format_args!("{step:?} of the reservation: {outcome:?}"));
        let at = self.now.max(storage.answers_held_until) + storage.latency / 2;
        self.schedule(at, Event::Node(node, Input::Reserved(outcome)));
    }

    pub(crate) fn release_reservation(&mut self, node: NodeId) {
        let machine = self.nodes[node].machine;
        self.reserved_by.take_if(|holder| *holder == machine);
    }
}
