//! The simulator's one source of chance. A seed gives the same run on every platform.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn bits(&mut self) -> u128 {
        self.0.random()
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound as u64) as usize
    }

    pub fn chance(&mut self, odds: f64) -> bool {
        odds > 0.0 && self.0.random_bool(odds)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Evenly up to `most`.
    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_nanos(self.0.random_range(0..=most.as_nanos() as u64))
    }

    /// Up to `most`, with each order of magnitude above `least` as likely as the next.
    pub fn span(&mut self, least: Duration, most: Duration) -> Duration {
        let doublings = (most.as_nanos() / least.as_nanos().max(1)).max(1).ilog2();
        let top = most / (1 << self.below(doublings as usize + 1));
        top / 2 + self.up_to(top / 2)
    }
}
