//! Counting operations and their times.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// What one round measured, on one host or on all.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// How many operations took each number of nanoseconds.
    pub latencies: Vec<(u64, u64)>,
    /// From the round's start to its end.
    pub elapsed: Duration,
    /// The part of `elapsed` that the benchmark spent on itself.
    pub discount: Duration,
}

impl Sample {
    /// Adds what another host measured in the same round. Their discounts do not overlap while
    /// only one host works at a time.
    pub fn merge(mut self, other: Sample) -> Sample {
        self.latencies.extend(other.latencies);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.discount += other.discount;
        self
    }

    pub fn count(&self) -> u64 {
        self.latencies.iter().map(|(_, count)| count).sum()
    }

    pub fn rate(&self) -> f64 {
        self.count() as f64 / self.elapsed.saturating_sub(self.discount).as_secs_f64()
    }
}

pub struct Meter {
    began: Instant,
    length: Duration,
    /// When the last operation ended, which spares reading the clock again.
    latest: Instant,
    latencies: Histogram<u64>,
    discount: Duration,
}

impl Meter {
    pub fn start(length: Duration) -> Meter {
        let latencies = histogram();
        let began = Instant::now();
        Meter { began, length, latest: began, latencies, discount: Duration::ZERO }
    }

    /// Counts an operation that ends now, less the benchmark's own `overhead` in it.
    pub fn record(&mut self, started: Instant, overhead: Duration) {
        self.latest = Instant::now();
        self.discount += overhead;
        let latency = (self.latest - started).saturating_sub(overhead);
        self.latencies.saturating_record(latency.as_nanos() as u64);
    }

    /// Takes the time from `started` until now off the clock.
    pub fn discount(&mut self, started: Instant) {
        self.discount += started.elapsed();
    }

    /// Never true before the first operation.
    pub fn is_over(&self) -> bool {
        self.latest - self.began >= self.length + self.discount
    }

    pub fn finish(self) -> Sample {
        let elapsed = self.began.elapsed();
        let recorded = self.latencies.iter_recorded();
        let latencies = recorded.map(|it| (it.value_iterated_to(), it.count_at_value())).collect();
        Sample { latencies, elapsed, discount: self.discount }
    }
}

/// For nanoseconds up to an hour, to three digits.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3600 * 1_000_000_000, 3).expect("the bounds are valid")
}
