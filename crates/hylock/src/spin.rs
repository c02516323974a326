//! Looking again for a moment before going to sleep, since waking an idle core takes longer than
//! a whole hand-off does.
//!
//! - A thread spins only while its waits are short, so an idle or slow one never does.
//! - It yields between looks, so it uses only time that no other thread wants.
//! - A yield that does not come straight back shows that the machine is busy. A sleeper would have
//!   been woken sooner, so the whole process rests from spinning, for longer each time.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hylock_core::Instant;

use crate::clock;

/// The longest spin, and the longest wait that counts as short.
const SPIN_MAX: Duration = Duration::from_micros(400);
/// How many waits in a row must have been short.
const STREAK: u8 = 3;
/// Longer than any of hylock's threads runs for one event, and shorter than a time slice.
const YIELD_MAX: Duration = Duration::from_millis(1);
/// Each rest is this many times the last, until this many yields in a row have been prompt.
const REST_FACTOR: u64 = 8;
const PROBATION: u64 = 100;
const REST_MAX: Duration = Duration::from_secs(10);

static REST: Rest = Rest::none();

thread_local! {
    static SHORT_WAITS: Cell<u8> = const { Cell::new(0) };
}

/// How one attempt of a [`wait`] is to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// Without blocking.
    Look,
    /// Blocking. It is the last.
    Sleep,
}

impl Attempt {
    /// The timeout for it, in a wait that has this one.
    pub fn within(self, timeout: Option<Duration>) -> Option<Duration> {
        if self == Attempt::Look { Some(Duration::ZERO) } else { timeout }
    }
}

/// Makes attempts until one says that the wait is over, or one has slept.
pub fn wait(attempt: impl FnMut(Attempt) -> bool) {
    wait_by(clock::now, &REST, attempt);
}

fn wait_by(now: impl Fn() -> Instant, rest: &Rest, mut attempt: impl FnMut(Attempt) -> bool) {
    let began = now();
    let (streak, until) = (SHORT_WAITS.get(), began + SPIN_MAX);
    let mut latest = began;
    while streak == STREAK && (rest.until()..until).contains(&latest) {
        if attempt(Attempt::Look) {
            return;
        }
        std::thread::yield_now();
        let before = std::mem::replace(&mut latest, now());
        rest.judge_yield(before, latest);
    }
    attempt(Attempt::Sleep);
    SHORT_WAITS.set(if now() < until { STREAK.min(streak + 1) } else { 0 });
}

/// Threads may race on it, which at worst makes one rest too long or too short.
struct Rest {
    until: AtomicU64,
    nanoseconds: AtomicU64,
    /// How many prompt yields are still wanted.
    probation: AtomicU64,
}

impl Rest {
    const fn none() -> Rest {
        Rest {
            until: AtomicU64::new(0),
            nanoseconds: AtomicU64::new(0),
            probation: AtomicU64::new(0),
        }
    }

    fn until(&self) -> Instant {
        Instant(self.until.load(Relaxed))
    }

    fn judge_yield(&self, began: Instant, ended: Instant) {
        let probation = self.probation.load(Relaxed);
        if ended - began <= YIELD_MAX {
            probation.checked_sub(1).inspect(|&left| self.probation.store(left, Relaxed));
        } else if began >= self.until() {
            let last = if probation > 0 { self.nanoseconds.load(Relaxed) } else { 0 };
            let next = (last * REST_FACTOR).max(ended.0 - began.0).min(REST_MAX.as_nanos() as u64);
            self.nanoseconds.store(next, Relaxed);
            self.until.store(ended.0 + next, Relaxed);
            self.probation.store(PROBATION, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_micros(50);
    const LONG: Duration = Duration::from_secs(1);

    struct Waiter {
        time: Cell<Instant>,
        rest: Rest,
    }

    impl Waiter {
        fn new() -> Waiter {
            Waiter { time: Cell::default(), rest: Rest::none() }
        }

        /// Waits for what comes after `delay`, with looks that each take `turn`. Counts those.
        fn looks(&self, delay: Duration, turn: Duration) -> usize {
            let (due, mut looks) = (self.time.get() + delay, 0);
            let attempt = |attempt| {
                let now = self.time.get();
                looks += usize::from(attempt == Attempt::Look);
                self.time.set(if attempt == Attempt::Look { now + turn } else { now.max(due) });
                now >= due
            };
            wait_by(|| self.time.get(), &self.rest, attempt);
            looks
        }

        fn all<const N: usize>(&self, delays: [Duration; N]) -> [usize; N] {
            delays.map(|delay| self.looks(delay, Duration::from_micros(10)))
        }
    }

    #[test]
    fn a_thread_spins_only_while_its_waits_are_short() {
        let waiter = Waiter::new();
        assert_eq!(waiter.all([LONG, SHORT, SHORT, LONG, SHORT, LONG]), [0; 6]);
        assert_eq!(waiter.all([SHORT; 5]), [0, 0, 0, 6, 6]);
        assert_eq!(waiter.all([LONG; 3]), [40, 0, 0]);
    }

    #[test]
    fn a_busy_machine_costs_few_time_slices_and_one_stall_is_soon_forgotten() {
        let (waiter, slice) = (Waiter::new(), Duration::from_millis(3));
        let slices_lost: usize = (0..200_000).map(|_| waiter.looks(SHORT, slice)).sum();
        assert_eq!(slices_lost, 5);

        waiter.all([REST_MAX]);
        assert_eq!(waiter.all([SHORT; 30])[29], 6);
        assert_eq!(waiter.looks(SHORT, slice), 1);
        let after = waiter.all([SHORT; 70]);
        assert_eq!((after[0], after[69]), (0, 6));
    }
}
