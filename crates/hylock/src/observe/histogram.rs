//! How long things took, in a fixed few buckets.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// Where each bucket ends. One more takes the rest.
pub const BOUNDS: [Duration; 11] = [
    micros(100),
    micros(1_000),
    micros(10_000),
    micros(50_000),
    micros(250_000),
    micros(500_000),
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(15),
    Duration::from_secs(60),
    Duration::from_secs(300),
];

/// A reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// How many fell in each bucket, and in no earlier one.
    pub counts: [u64; BOUNDS.len() + 1],
    /// How long they took together.
    pub sum: Duration,
}

impl Histogram {
    /// How many there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[derive(Debug, Default)]
pub(crate) struct LiveHistogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl LiveHistogram {
    #[inline]
    pub fn record(&self, took: Duration) {
        let bucket = BOUNDS.iter().position(|&bound| took <= bound).unwrap_or(BOUNDS.len());
        self.counts[bucket].fetch_add(1, Relaxed);
        if !took.is_zero() {
            self.micros.fetch_add(took.as_micros() as u64, Relaxed);
        }
    }

    pub fn read(&self) -> Histogram {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        Histogram { counts, sum: micros(self.micros.load(Relaxed)) }
    }
}
