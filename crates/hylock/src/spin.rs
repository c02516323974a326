//! Looking again for a moment before going to sleep, since waking an idle core takes longer than
//! a whole hand-off does.
//!
//! - A thread spins only while its waits are short, so an idle or slow one never does.
//! - It yields between looks, so it uses only time that no other thread wants.
//! - A yield that does not come straight back shows that the machine is busy. A sleeper would have
//!   been woken sooner, so the whole process stops spinning for a while.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hylock_core::Instant;

use crate::clock;

/// The longest spin, and the longest wait that counts as short.
const SPIN_MAX: Duration = Duration::from_micros(200);
/// How many waits in a row must have been short.
const STREAK: u8 = 3;
/// Longer than any of hylock's threads runs for one event, and shorter than a time slice.
const YIELD_MAX: Duration = Duration::from_micros(600);
/// A rest is this many times what the yield lost, which bounds the loss on a busy machine.
const REST_FACTOR: u32 = 100;
const REST_MAX: Duration = Duration::from_secs(10);

static RESTS_UNTIL: AtomicU64 = AtomicU64::new(0);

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
    wait_by(clock::now, &RESTS_UNTIL, attempt);
}

fn wait_by(
    now: impl Fn() -> Instant,
    rests_until: &AtomicU64,
    mut attempt: impl FnMut(Attempt) -> bool,
) {
    let began = now();
    let (streak, until) = (SHORT_WAITS.get(), began + SPIN_MAX);
    let mut latest = began;
    while streak == STREAK && (Instant(rests_until.load(Relaxed))..until).contains(&latest) {
        if attempt(Attempt::Look) {
            return;
        }
        std::thread::yield_now();
        let before = std::mem::replace(&mut latest, now());
        if latest - before > YIELD_MAX {
            let rest = ((latest - before) * REST_FACTOR).min(REST_MAX);
            rests_until.store((latest + rest).0, Relaxed);
        }
    }
    attempt(Attempt::Sleep);
    SHORT_WAITS.set(if now() < until { STREAK.min(streak + 1) } else { 0 });
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_micros(50);
    const LONG: Duration = Duration::from_secs(1);

    #[derive(Default)]
    struct Waiter {
        time: Cell<Instant>,
        rests_until: AtomicU64,
    }

    impl Waiter {
        /// Waits for what comes after `delay`, with looks that each take `turn`. Counts those.
        fn looks(&self, delay: Duration, turn: Duration) -> usize {
            let (due, mut looks) = (self.time.get() + delay, 0);
            let attempt = |attempt| {
                let now = self.time.get();
                looks += usize::from(attempt == Attempt::Look);
                self.time.set(if attempt == Attempt::Look { now + turn } else { now.max(due) });
                now >= due
            };
            wait_by(|| self.time.get(), &self.rests_until, attempt);
            looks
        }

        fn all<const N: usize>(&self, delays: [Duration; N]) -> [usize; N] {
            delays.map(|delay| self.looks(delay, Duration::from_micros(10)))
        }
    }

    #[test]
    fn a_thread_spins_only_while_its_waits_are_short() {
        let waiter = Waiter::default();
        assert_eq!(waiter.all([LONG, SHORT, SHORT, LONG, SHORT, LONG]), [0; 6]);
        assert_eq!(waiter.all([SHORT; 5]), [0, 0, 0, 6, 6]);
        assert_eq!(waiter.all([LONG; 3]), [20, 0, 0]);
    }

    #[test]
    fn losing_a_time_slice_ends_spinning_for_a_hundred() {
        let (waiter, slice) = (Waiter::default(), Duration::from_millis(3));
        waiter.all([SHORT; 3]);
        assert_eq!(waiter.looks(SHORT, slice), 1);
        waiter.all([slice * 99]);
        assert_eq!(waiter.all([SHORT; 5]), [0; 5]);
        assert_eq!(waiter.all([slice, SHORT, SHORT, SHORT, SHORT]), [0, 0, 0, 0, 6]);
    }
}
