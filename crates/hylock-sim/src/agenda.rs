//! Things to do, in order of time and then of arrival.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hylock_core::Instant;

/// The things stay where they are put, since they are large and the heap moves its items a lot.
pub(crate) struct Agenda<T> {
    order: BinaryHeap<Reverse<(Instant, u64, usize)>>,
    things: Vec<Option<T>>,
    vacant: Vec<usize>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Agenda { order: BinaryHeap::new(), things: Vec::new(), vacant: Vec::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Instant, thing: T) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.things.push(None);
            self.things.len() - 1
        });
        self.things[place] = Some(thing);
        self.added += 1;
        self.order.push(Reverse((at, self.added, place)));
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// The first thing, unless it comes after `limit`.
    pub fn take_next(&mut self, limit: Instant) -> Option<(Instant, T)> {
        self.order.peek().filter(|Reverse((at, ..))| *at <= limit)?;
        let Reverse((at, _, place)) = self.order.pop()?;
        self.vacant.push(place);
        Some((at, self.things[place].take()?))
    }
}
