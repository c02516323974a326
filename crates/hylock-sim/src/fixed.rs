//! What differs where slots are fixed and rows lie beside their resources.

use std::time::Duration;

use hylock_core::format::{Resource, ResourceArea, RowLayout, Shape};
use hylock_core::{Bytes, Config, Instant, Slot, Uuid};

use crate::chaos::{BEAT, Chaos};
use crate::node::NodeId;
use crate::world::{MachineId, Sim};

impl Sim {
    pub(crate) fn is_fixed(&self) -> bool {
        self.layout().is_fixed()
    }

    /// The row beside the resource that `name` guards. It is made at first need, after the rest
    /// of the disk.
    pub(crate) fn row_beside(&mut self, name: &str) -> RowLayout {
        if !self.resources.contains_key(name) {
            let (geometry, offset) = (self.setup.geometry, self.disk.bytes.len() as u64);
            let (sector_size, slots) = (geometry.sector_size, geometry.slots);
            let length = 4096 + (u32::from(slots) + 16) * sector_size as u32;
            let (space, shape) = (Bytes::default(), Shape { sector_size, length, slots });
            let area = ResourceArea { space, name: space, shape, version: 0, flags: 0 };
            let resource = Resource { id: Uuid::default(), edition: 0, area };
            self.disk.bytes.extend(resource.image(offset, &[]));
            self.resources.insert(name.into(), resource.row(offset));
        }
        self.resources[name]
    }

    /// The one assumption that this arrangement adds: no write lands once the lease of its host,
    /// or the first one that a joiner could have, and the grace are over.
    pub(crate) fn is_too_late_to_land(&self, node: NodeId, started: Instant) -> bool {
        let state = &self.nodes[node];
        let machine = &self.machines[state.machine];
        let first = || machine.clock(started) + state.lease;
        let is_late = machine.clock(self.now)
            >= state.deadline.unwrap_or_else(first) + self.setup.timings.grace;
        self.is_fixed() && is_late
    }
}

impl Chaos {
    /// Machines are spread over the slots, so that they share doors and use later bands.
    pub(crate) fn own_slot(sim: &Sim, machine: MachineId) -> Slot {
        (machine * (usize::from(sim.setup.geometry.slots) / sim.machines.len())) as Slot
    }

    /// Until the run is healed, a machine is now and then given the first one's slot by mistake.
    pub(crate) fn start_fixed(sim: &mut Sim, machine: MachineId, is_healed: bool) -> NodeId {
        let is_mistaken = !is_healed && !sim.is_gentle && sim.dice.chance(0.3);
        let slot = if is_mistaken { 0 } else { Chaos::own_slot(sim, machine) };
        let longer: Duration = BEAT * [0, 4, 1][usize::from(slot) % 3];
        let lease = sim.setup.timings.lease + longer;
        let lodge =
            |config: &mut Config| (config.only_slot, config.lease) = (Some(slot), Some(lease));
        sim.start_with(machine, lodge)
    }
}
