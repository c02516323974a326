//! The watchdog, which resets the machine if a holder outlives the grace of its lease.
//!
//! ```text
//! deadline        + 1/2 grace      + 7/8 grace                       + grace
//! SIGTERM         SIGKILL          the reset, unless all are gone    peers may take over
//! ```
//!
//! Invariant: the device is never set to fire later than any host's *limit*, which is 7/8 of its
//! grace after its deadline. So the reset is on time even if the guard dies or freezes too.

mod device;
mod ladder;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hylock::clock;
use hylock::guard::{Alarm, Board, Schedule};
use hylock_core::Instant;

use super::process::Log;
use super::seats::Seats;
pub(super) use device::Device;
pub(super) use ladder::Ladder;

/// Well below the shortest timeout that a device can have.
const PERIOD: Duration = Duration::from_millis(400);
/// Above that of the threads that keep leases.
const PRIORITY: i32 = 2;

/// A host that the watchdog fences.
pub(super) struct Fenced {
    pub id: u64,
    pub board: Arc<Board>,
    pub grace: Duration,
}

/// Pets the device, from a thread that neither the storage nor `/proc` can hold up.
pub(super) struct Keeper(Arc<Mutex<Option<Kept>>>);

struct Kept {
    device: Device,
    seats: Arc<Seats>,
    log: Log,
    hosts: Vec<Fenced>,
    /// `None` at first, when the last guard may have left it either way.
    is_running: Option<bool>,
    /// What was said last, so that it is said once.
    complaint: String,
}

impl Keeper {
    pub fn start(
        device: Device,
        seats: Arc<Seats>,
        log: Log,
        hosts: Vec<Fenced>,
    ) -> std::io::Result<Keeper> {
        let kept = Kept { device, seats, log, hosts, is_running: None, complaint: String::new() };
        let keeper = Keeper(Arc::new(Mutex::new(Some(kept))));
        let (threads, alarm) = (Keeper(keeper.0.clone()), Alarm::new()?);
        keeper.with(Kept::tend);
        std::thread::Builder::new().name("hylock-watchdog".into()).spawn(move || {
            let _ = hylock_sys::make_real_time(PRIORITY);
            while let Some(next) = threads.with(Kept::tend) {
                alarm.wait([], next);
            }
        })?;
        Ok(keeper)
    }

    fn with<T>(&self, act: impl FnOnce(&mut Kept) -> T) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(act)
    }

    /// Acts at once on a change in the hosts, or in their holders.
    pub fn update(&self, hosts: Vec<Fenced>) {
        self.with(|kept| {
            kept.hosts = hosts;
            kept.tend();
        });
    }

    /// Closes the device for the next daemon, if it has stopped. Returns whether it is closed.
    pub fn let_go(&self) -> bool {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|kept| kept.is_running == Some(false));
        kept.is_none()
    }
}

impl Kept {
    /// Returns when to do so again.
    fn tend(&mut self) -> Instant {
        let now = clock::now();
        if self.seats.guard_on_duty() != Some(rustix::process::getpid()) {
            return now + PERIOD;
        }
        if self.hosts.is_empty() && (self.is_running == Some(false) || self.device.stop().is_ok()) {
            self.is_running = Some(false);
            self.seats.set_reset_at(None);
            return now + PERIOD;
        }
        let limit = self.hosts.iter().map(|host| self.limit(host, now)).min();
        let limit = limit.unwrap_or(Instant::NEVER);
        let reset_at = self.seats.reset_at().unwrap_or(Instant::NEVER);
        if let Some(rung) = self.device.ladder.choose(now, limit, reset_at) {
            // A successor must never take the reset for later than it is.
            self.seats.set_reset_at(Some(reset_at.min(now + rung.span())));
            match self.device.pet(rung, self.is_running != Some(true)) {
                Ok(()) => {
                    self.is_running = Some(true);
                    self.seats.set_reset_at(Some(now + rung.span()));
                }
                Err(error) => self.complain(format!("cannot pet the watchdog: {error}")),
            }
        }
        if limit - now < PERIOD {
            self.complain(
                "a holder has outlived SIGKILL, so the watchdog resets the machine".into(),
            );
        }
        let last_chance = self.device.ladder.last_chance(limit);
        if now < last_chance { last_chance.min(now + PERIOD) } else { now + PERIOD }
    }

    fn limit(&self, host: &Fenced, now: Instant) -> Instant {
        let after = |deadline| Schedule::after(deadline, host.grace).guard_fuse;
        let lease = host.board.fire_if_due(now);
        let soonest = now + self.device.ladder.shortest();
        if lease.deadline() == Instant::NEVER {
            // A first deadline leaves at least this long.
            return after(now).max(soonest + PERIOD);
        }
        let limit = after(lease.deadline());
        if lease.has_fired() {
            let has_holder = self.seats.all().any(|it| it.host == host.id && it.is_a_danger());
            return if has_holder { limit } else { Instant::NEVER };
        }
        // A device whose timeouts are all above grace can miss a renewal that comes very late. Its
        // holders must then go early, or the machine would be reset under a sound lease.
        if limit < soonest && self.seats.reset_at().is_some_and(|at| at < after(now)) {
            host.board.fire();
        }
        limit
    }

    fn complain(&mut self, complaint: String) {
        if self.complaint != complaint {
            self.log.say(&complaint);
            self.complaint = complaint;
        }
    }
}
