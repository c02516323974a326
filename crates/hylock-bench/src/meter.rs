//! Counting operations and their times.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// What locks have cost a host. Its heartbeat's I/O is left out, and its beats are not.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Costs {
    pub ios: u64,
    pub messages: u64,
}

impl Costs {
    pub fn plus(self, other: Costs) -> Costs {
        Costs { ios: self.ios + other.ios, messages: self.messages + other.messages }
    }

    pub fn since(self, earlier: Costs) -> Costs {
        Costs { ios: self.ios - earlier.ios, messages: self.messages - earlier.messages }
    }
}

/// What one round measured, on one host or on all.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// How many operations took each number of nanoseconds.
    pub latencies: Vec<(u64, u64)>,
    /// From the round's start to its end.
    pub elapsed: Duration,
    /// The part of `elapsed` that the benchmark spent on itself.
    pub discount: Duration,
    pub costs: Option<Costs>,
    /// Jain's index of the hosts' counts, where they race: 1 if they are equal.
    pub fairness: Option<f64>,
}

impl Sample {
    /// Adds up a round in which the hosts worked one at a time.
    pub fn in_turn(hosts: Vec<Sample>) -> Sample {
        Sample {
            elapsed: hosts.iter().map(|it| it.elapsed).max().unwrap_or_default(),
            discount: hosts.iter().map(|it| it.discount).sum(),
            costs: hosts.iter().filter_map(|it| it.costs).reduce(Costs::plus),
            latencies: hosts.into_iter().flat_map(|it| it.latencies).collect(),
            fairness: None,
        }
    }

    /// Adds up a round in which they all worked at once.
    pub fn at_once(hosts: Vec<Sample>) -> Sample {
        let squares: f64 = hosts.iter().map(|it| (it.count() as f64).powi(2)).sum();
        let (count, sum) = (hosts.len() as u32, Sample::in_turn(hosts));
        let fairness = (sum.count() as f64).powi(2) / (f64::from(count) * squares);
        Sample { discount: sum.discount / count, fairness: Some(fairness), ..sum }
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
    ends: Instant,
    /// When the last operation ended.
    latest: Instant,
    /// When the next begins: as the last ends, which spares reading the clock, unless it must wait.
    pub next_start: Instant,
    latencies: Histogram<u64>,
    discount: Duration,
}

impl Meter {
    pub fn start(length: Duration) -> Meter {
        let latencies = histogram();
        let began = Instant::now();
        let (ends, discount) = (began + length, Duration::ZERO);
        Meter { began, ends, latest: began, next_start: began, latencies, discount }
    }

    /// Counts an operation that ends now, less the benchmark's own `overhead` in it.
    pub fn record(&mut self, started: Instant, overhead: Duration) {
        self.pass(overhead);
        self.count((self.latest - started).saturating_sub(overhead));
    }

    /// Notes that work has ended which is on the clock, less its `overhead`, and is not counted.
    pub fn pass(&mut self, overhead: Duration) {
        self.latest = Instant::now();
        self.next_start = self.latest;
        self.discount += overhead;
    }

    pub fn count(&mut self, latency: Duration) {
        self.latencies.saturating_record(latency.as_nanos() as u64);
    }

    /// Takes the time from `started` until now off the clock.
    pub fn discount(&mut self, started: Instant) {
        self.next_start = Instant::now();
        self.discount += self.next_start - started;
    }

    /// Never true before the first operation.
    pub fn is_over(&self) -> bool {
        self.latest >= self.ends
    }

    pub fn finish(&self) -> Sample {
        let elapsed = self.began.elapsed();
        let recorded = self.latencies.iter_recorded();
        let latencies = recorded.map(|it| (it.value_iterated_to(), it.count_at_value())).collect();
        Sample { latencies, elapsed, discount: self.discount, ..Sample::default() }
    }
}

/// For nanoseconds up to an hour, to three digits.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3600 * 1_000_000_000, 3).expect("the bounds are valid")
}
