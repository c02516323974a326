//! The one counter from which a host draws every fencing token.
//!
//! Tokens are drawn with no I/O, so the disk cannot know the last one that a crashed host drew.
//! It knows a ceiling instead, and no token is drawn above the one in the last completed pulse.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tokens {
    clock: u64,
    ceiling: u64,
    window: u64,
}

impl Tokens {
    pub fn new(window: u64) -> Tokens {
        Tokens { clock: 0, ceiling: 0, window }
    }

    /// At least every token drawn or heard of. It may pass the ceiling.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    pub fn raise(&mut self, heard: u64) {
        self.clock = self.clock.max(heard);
    }

    /// `None` until the next pulse if the ceiling has been reached.
    pub fn draw(&mut self) -> Option<u64> {
        (self.clock < self.ceiling).then(|| {
            self.clock += 1;
            self.clock
        })
    }

    /// The ceiling for a pulse that starts now.
    pub fn next_ceiling(&self) -> u64 {
        self.clock + self.window
    }

    pub fn is_near_ceiling(&self) -> bool {
        self.clock + self.window / 2 >= self.ceiling
    }

    pub fn pulse_completed(&mut self, ceiling: u64) {
        self.ceiling = ceiling;
    }
}

/// A ceiling for a host whose own is lost, given the highest number that can still be read. The
/// step is 30 hours of ten million tokens a second, and leaves room for 8,000 such losses.
pub fn lost_ceiling(highest: u64) -> u64 {
    highest + (1 << 40)
}
