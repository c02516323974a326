//! The two clocks: one for leases, one for display.

use std::time::{SystemTime, UNIX_EPOCH};

use hylock_core::Instant;
use rustix::time::{ClockId, Timespec, clock_gettime};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// `CLOCK_BOOTTIME`, which unlike [`std::time::Instant`] runs through a suspend. No syscall.
#[inline]
pub fn now() -> Instant {
    let time = clock_gettime(ClockId::Boottime);
    Instant(time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64)
}

/// Milliseconds since 1970. For display only: it may jump.
pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// A reading of [`now`], as the kernel's timers want it.
pub fn timespec(instant: Instant) -> Timespec {
    Timespec {
        tv_sec: (instant.0 / NANOS_PER_SECOND) as _,
        tv_nsec: (instant.0 % NANOS_PER_SECOND) as _,
    }
}
