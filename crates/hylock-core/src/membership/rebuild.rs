//! Writes a slot's heartbeat anew, where it is damaged or older than the rest of the disk.
//!
//! What was lost is bounded from the traces that the slot's hosts left elsewhere, so that neither
//! a generation nor a token is ever given out twice.

use std::collections::BTreeMap;

use crate::format::{Admission, Cell, Heartbeat, Knock, Layout, Profile, SlotState, Verdict};
use crate::tokens::lost_ceiling;
use crate::{Io, Slot, Uuid};

/// How many generations may have passed without writing a cell, where no admission sector is left.
const UNTRACED_GENERATIONS: u64 = 1 << 20;

/// What the table shows of the hosts that have written to it.
#[derive(Clone, Debug, Default)]
pub struct Traces {
    generations: BTreeMap<Slot, u64>,
    clock: u64,
}

impl Traces {
    /// Learns from a cell. Give it every one.
    pub fn note(&mut self, cell: &Cell<'_>) {
        for sector in cell.sound_sectors() {
            self.raise(cell.slot, sector.header.generation, sector.header.clock);
        }
    }

    fn raise(&mut self, slot: Slot, generation: u64, clock: u64) {
        if generation != 0 {
            let known = self.generations.entry(slot).or_default();
            (*known, self.clock) = (generation.max(*known), clock.max(self.clock));
        }
    }

    /// Learns all that `other` has.
    pub fn merge(&mut self, other: &Traces) {
        for (&slot, &generation) in &other.generations {
            self.raise(slot, generation, other.clock);
        }
    }

    /// Whether a heartbeat that was read after the table is older than a cell of its slot.
    pub fn outdate(&self, slot: Slot, heartbeat: &Heartbeat) -> bool {
        self.generation(slot) > heartbeat.generation
    }

    /// Whether nobody has ever come to the door of `slot`, given a [`Layout::survey`].
    pub fn is_unused(&self, layout: &Layout, slot: Slot, survey: &[u8]) -> bool {
        let sector = |knock| Admission::decode(layout, slot, knock, (layout.start(), survey));
        self.generation(slot) == 0
            && [Knock::X, Knock::Y].map(sector) == [Ok(Admission::default()); 2]
    }

    fn generation(&self, slot: Slot) -> u64 {
        self.generations.get(&slot).copied().unwrap_or(0)
    }
}

/// What to write instead of [`forget`](super::forget), and on the same terms, if the heartbeat of
/// `slot` may not be its last. `survey` must be newer than `traces`.
///
/// A door that a race has shut looks the same as one that a lost host came through. Its generation
/// is skipped too, since peers that saw that host end would take the next one's claims for void.
pub fn rebuild(layout: &Layout, slot: Slot, survey: &[u8], traces: &Traces) -> Option<Vec<Io>> {
    let read = (layout.start(), survey);
    let found = Heartbeat::decode(layout, slot, read).ok();
    if found.is_none() && traces.is_unused(layout, slot, survey) {
        return Some(vec![Heartbeat::default().write(layout, slot)]);
    }
    let knocked = |knock| Admission::decode(layout, slot, knock, read).ok();
    let admitted = Knock::ALL.into_iter().filter_map(knocked).map(|it| it.generation).max();
    let judged = Verdict::decode(layout, slot, read).map_or(0, |it| it.generation);
    let traced = traces.generation(slot).max(judged);
    let generation = admitted.unwrap_or(0).max(traced);

    let heartbeat = match found.filter(|found| found.generation >= traced) {
        Some(found) => {
            let is_open = knocked(Knock::Y).is_some_and(|door| door.owner == found.owner);
            if is_open || generation <= found.generation {
                return None;
            }
            let has_died = found.state != SlotState::Clear;
            Heartbeat {
                generation,
                state: if has_died { SlotState::Stopped } else { SlotState::Clear },
                ceiling: found.ceiling,
                dead_ceiling: found.dead_ceiling,
                profile: Profile { name: found.profile.name, ..Profile::default() },
                ..Heartbeat::default()
            }
        }
        None => Heartbeat {
            generation: generation + if admitted.is_some() { 0 } else { UNTRACED_GENERATIONS },
            state: SlotState::Stopped,
            ceiling: lost_ceiling(highest_ceiling(layout, survey).max(traces.clock)),
            ..Heartbeat::default()
        },
    };
    // Under an owner that no door has named, the slot stays shut until the second write.
    let generation = heartbeat.generation + 1;
    let owner = Uuid((u128::from(generation) << 64 | u128::from(u64::MAX)).to_be_bytes());
    Some(vec![
        Heartbeat { owner, generation, ..heartbeat }.write(layout, slot),
        Admission { owner, generation }.write(layout, slot, Knock::Y),
    ])
}

fn highest_ceiling(layout: &Layout, survey: &[u8]) -> u64 {
    let read = (layout.start(), survey);
    let of_slot = |slot| {
        let heartbeat = Heartbeat::decode(layout, slot, read).unwrap_or_default();
        let verdict = Verdict::decode(layout, slot, read).unwrap_or_default();
        heartbeat.ceiling.max(heartbeat.dead_ceiling).max(verdict.ceiling)
    };
    (0..layout.geometry().slots).map(of_slot).max().unwrap_or(0)
}
