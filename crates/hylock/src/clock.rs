//! The two clocks: one for leases, one for display.

use std::os::fd::AsFd;
use std::time::{SystemTime, UNIX_EPOCH};

use hylock_core::Instant;
use rustix::time::{
    ClockId, Itimerspec, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_settime,
};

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

/// Has a timerfd of this clock ring at `when`, in place of any earlier setting.
pub fn set_timer(timer: impl AsFd, when: Instant) {
    // Zero would disarm it.
    let it_value = timespec(when.max(Instant(1)));
    let setting = Itimerspec { it_interval: Timespec::default(), it_value };
    timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &setting)
        .expect("a live timer takes any valid time");
}

/// A reading of [`now`], as the kernel's timers want it.
pub fn timespec(instant: Instant) -> Timespec {
    Timespec {
        tv_sec: (instant.0 / NANOS_PER_SECOND) as _,
        tv_nsec: (instant.0 % NANOS_PER_SECOND) as _,
    }
}
