//! How new each other slot's cell in one row is known to be.
//!
//! An older copy of a cell is sound in itself, and would hide the claims made since. But cells only
//! move forward, so one that is older than an earlier read or its host's own word is damaged.

use serde::{Deserialize, Serialize};

use crate::format::Cell;
use crate::{HostId, Slot};

/// A writer's generation, and the version of its write. The generation comes first, since a host
/// that finds its cell damaged cannot know the versions that were lost.
type Age = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Floor {
    slot: Slot,
    known: Age,
    /// What was known when the read in flight started. Later news may be newer than it shows.
    for_read: Age,
}

/// In order of slots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Floors(Vec<Floor>);

impl Floors {
    /// A write of `host` with this version has landed.
    pub fn raise(&mut self, host: HostId, version: u64) {
        let known = (host.generation, version);
        match self.find(host.slot) {
            _ if version == 0 => {}
            Ok(index) => self.0[index].known = self.0[index].known.max(known),
            Err(index) => self.0.insert(index, Floor { slot: host.slot, known, for_read: (0, 0) }),
        }
    }

    pub fn see(&mut self, cell: &Cell<'_>) {
        let (generation, version) = age(cell);
        self.raise(HostId { slot: cell.slot, generation }, version);
    }

    pub fn read_started(&mut self) {
        self.0.iter_mut().for_each(|floor| floor.for_read = floor.known);
    }

    /// The host whose writes the read in flight should have shown in `cell`, and did not.
    pub fn hidden_writer(&self, cell: &Cell<'_>) -> Option<HostId> {
        let floor = self.0[self.find(cell.slot).ok()?].for_read;
        (age(cell) < floor).then_some(HostId { slot: cell.slot, generation: floor.0 })
    }

    /// Accepts that the writes of `host`, which has ended, are gone.
    pub fn give_up(&mut self, host: HostId) {
        self.0.retain(|floor| floor.slot != host.slot || floor.known.0 > host.generation);
    }

    /// The last slot that has written to the row, whatever the band marks say.
    pub fn last_writer(&self) -> Slot {
        self.0.last().map_or(0, |floor| floor.slot)
    }

    fn find(&self, slot: Slot) -> Result<usize, usize> {
        self.0.binary_search_by_key(&slot, |floor| floor.slot)
    }
}

fn age(cell: &Cell<'_>) -> Age {
    let ages = cell.sound_sectors().map(|it| (it.header.generation, it.header.version));
    ages.max().unwrap_or_default()
}
