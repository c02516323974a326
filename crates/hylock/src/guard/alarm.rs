//! Sleeping until a descriptor is ready or a time has come.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hylock_core::Instant;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::clock;

/// A timer that runs through a suspend of the machine, as `poll`'s own timeout does not.
#[derive(Debug)]
pub struct Alarm(OwnedFd);

impl Alarm {
    /// One that is not set.
    pub fn new() -> io::Result<Alarm> {
        Ok(Alarm(timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?))
    }

    /// Sleeps until `until` at the latest, and says which of `fds` have input or have hung up.
    pub fn wait<const N: usize>(
        &self,
        fds: [Option<BorrowedFd<'_>>; N],
        until: Instant,
    ) -> [bool; N] {
        // Zero would disarm it.
        let it_value = clock::timespec(until.max(Instant(1)));
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting)
            .expect("a live timer takes any valid time");
        let watched = fds.into_iter().flatten().chain([self.0.as_fd()]);
        let mut polled: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // After a failure nothing is ready, and the caller comes round again.
        let _ = poll(&mut polled, None);
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        fds.map(|fd| fd.is_some() && ready.next() == Some(true))
    }
}
