//! Tells holders that someone waits for them. Nothing safe depends on it.

use super::queue::Queue;
use crate::context::Context;
use crate::{Action, Demand, Mode, Rank, Report};

impl Queue {
    pub fn tell_holders(&mut self, cx: &mut Context) {
        if self.waiters.is_empty() && self.deferred.is_empty() && self.disk_wants.is_empty() {
            return;
        }
        // Conversions are few, and must not count against their own holds. The rest are summed up,
        // so that many readers and many waiters cost no more than their number.
        let (mut awaited, mut evicting, mut converting) = (Mode::Null, Mode::Null, Vec::new());
        for (converter, mode, ticket) in self.requests() {
            match (ticket.rank, converter) {
                (Rank::Eviction, _) => evicting = evicting.raised_to(mode),
                (Rank::Conversion, Some(handle)) => converting.push((handle, mode)),
                _ => awaited = awaited.raised_to(mode),
            }
        }
        for hold in self.holds.iter_mut().filter(|hold| hold.then.is_none()) {
            let others = converting.iter().filter(|(handle, _)| *handle != hold.handle);
            let awaited = others.fold(awaited, |sum, (_, mode)| sum.raised_to(*mode));
            let demand = [(evicting, Demand::Eviction), (awaited, Demand::Waiting)]
                .into_iter()
                .find_map(|(mode, demand)| mode.conflicts_with(hold.mode).then_some(demand));
            if let Some(demand) = demand.filter(|&demand| Some(demand) > hold.demand) {
                hold.demand = Some(demand);
                cx.answer(hold.handle, Action::Report(Report::Wanted(hold.handle, demand)));
            }
        }
    }
}
