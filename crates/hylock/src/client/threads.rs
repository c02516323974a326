//! Who waits on a client's socket: a caller that is blocked anyway, or else the listener.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use hylock_core::{Instant, Lapse};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use super::socket::silent;
use super::wire::{Ask, EVERYTHING};
use super::{Client, PATIENCE};
use crate::disk::{Access, Disk};
use crate::latch::{block_for, locked, race};
use crate::{Error, clock, spin};

/// A daemon that is running gets to say why its lease ran out, in this part of a grace.
const EXPLAINING: u32 = 32;
/// A daemon is silent once it has said nothing for this many times [`PATIENCE`]. Counting, unlike
/// the clock, does not blame it for a pause of this process.
const SILENCES_MAX: u32 = 10;

pub(super) struct Ears {
    /// The listener's.
    epoll: OwnedFd,
    timer: OwnedFd,
    /// The reading caller's.
    bell: Arc<Bell>,
}

impl Ears {
    pub fn new(socket: &OwnedFd) -> io::Result<Ears> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        for fd in [socket, &timer] {
            epoll::add(&epoll, fd, EventData::new_u64(0), EventFlags::IN)?;
        }
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Ears { epoll, timer, bell: Arc::new(Bell { fd, state: AtomicU8::new(AWAKE) }) })
    }

    /// Changes what wakes the listener, without waking it.
    pub fn turn_to(&self, socket: &OwnedFd, interest: EventFlags) {
        epoll::modify(&self.epoll, socket, EventData::new_u64(0), interest)
            .expect("a descriptor that was added");
    }
}

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

/// Wakes the caller that reads. It costs no system call when that caller rings it itself.
struct Bell {
    fd: OwnedFd,
    state: AtomicU8,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if self.state.swap(RUNG, SeqCst) == ASLEEP {
            let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
        }
    }
}

/// Gives the socket back to the listener.
struct Reading<'a>(&'a Client);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.step(|step| step.state.has_reader = false);
    }
}

impl Client {
    /// Runs `future` on this thread, or drops it once `timeout` has passed.
    pub fn block_for<T>(&self, timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
        if self.is_inherited()
            || self.step(|step| std::mem::replace(&mut step.state.has_reader, true))
        {
            return block_for(timeout, future);
        }
        // Dropping the future may itself have to wait for the daemon, so it comes last.
        let mut future = pin!(future);
        let _reading = Reading(self);
        let waker = Waker::from(self.ears.bell.clone());
        let deadline = (timeout != Duration::MAX).then(|| clock::now() + timeout);
        loop {
            self.ears.bell.state.store(AWAKE, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            match deadline.map(|deadline| deadline - clock::now()) {
                Some(Duration::ZERO) => return None,
                left => self.sleep(left),
            }
        }
    }

    fn sleep(&self, timeout: Option<Duration>) {
        let bell = &self.ears.bell;
        let watched = if locked(&self.state).is_down { 1 } else { 2 };
        let mut fds = [&bell.fd, &self.socket].map(|fd| PollFd::new(fd, PollFlags::IN));
        if bell.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok() {
            spin::wait(|attempt| {
                let timeout = attempt.within(timeout).and_then(|it| Timespec::try_from(it).ok());
                // After a failure nothing is ready, and the caller comes round again.
                poll(&mut fds[..watched], timeout.as_ref()) != Ok(0)
            });
            bell.state.store(AWAKE, SeqCst);
        }
        if !fds[0].revents().is_empty() {
            let _ = rustix::io::read(&bell.fd, &mut [0; 8]);
        }
        if !fds[1].revents().is_empty() {
            self.step(|step| step.read());
        }
    }

    /// Waits while the socket is full, for as long as the daemon reads within every `patience`.
    pub(super) fn flush(&self, patience: Duration) {
        let must_wait = || {
            let state = locked(&self.state);
            !state.outbox.is_empty() && !state.is_stalled
        };
        while must_wait() {
            let socket = &mut [PollFd::new(&self.socket, PollFlags::OUT)];
            let is_late = poll(socket, Timespec::try_from(patience).ok().as_ref()) == Ok(0);
            self.step(|step| step.state.is_stalled = is_late);
        }
    }

    pub(super) fn set_alarm(&self, deadline: Instant) {
        let grace = self.site.timings().grace;
        clock::set_timer(&self.ears.timer, deadline + grace / EXPLAINING);
    }

    pub(super) fn listen(&self) {
        loop {
            let _ = epoll::wait(&self.ears.epoll, &mut [MaybeUninit::uninit(); 2], None);
            let (is_down, is_waiting_for_slot) = self.step(|step| {
                step.read();
                step.catch_up();
                let lease = self.lease.get().filter(|_| self.lost.get().is_none());
                self.set_alarm(lease.map_or(Instant::NEVER, |lease| lease.deadline()));
                (step.state.is_down, std::mem::take(&mut step.state.is_waiting_for_slot))
            });
            if is_down {
                return;
            }
            if is_waiting_for_slot {
                self.site.settings.on_waiting_for_slot.iter().for_each(|notify| notify());
            }
        }
    }

    pub(super) fn keep(&self) {
        let opened = Disk::open(&self.site.settings.path, Access::Write)
            .and_then(|disk| Ok((self.site.usable(disk.superblock()?)?, disk)));
        let (superblock, disk) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.step(|step| step.lose(error)),
        };
        if self.failures > 0 {
            std::thread::sleep(Duration::from_millis(10) * self.failures.min(100));
        }
        self.step(|step| step.open(disk.as_fd()));
        let over =
            || race(async { _ = self.lost.wait().await }, async { _ = self.ended.wait().await });
        self.await_join();
        while block_for(superblock.timings.beat, over()).is_none() {
            // The daemon knows the file by another path, which may still lead to it.
            if let Ok(false) = disk.is_at(disk.path()) {
                self.step(|step| {
                    step.ask(&Ask::Replaced);
                    step.lose(Error::Lost(Lapse::SpaceReplaced));
                });
            }
        }
    }

    /// Until there is a lease to watch, only a question tells a frozen daemon from a slow join.
    fn await_join(&self) {
        while block_for(PATIENCE, self.joined.wait()).is_none() {
            self.step(|step| {
                step.state.silences += 1;
                match step.state.silences {
                    1 => step.ask(&Ask::Sync { id: EVERYTHING }),
                    SILENCES_MAX => step.wakers.extend(self.silent.set(silent(&self.socket_path))),
                    _ => {}
                }
            });
        }
    }
}
