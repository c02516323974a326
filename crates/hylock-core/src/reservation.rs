//! The SCSI reservation that a lockspace with a primitive takes around joining and around the
//! stake of a free lock.
//!
//! Nothing safe depends on it: the door and the stake exclude by themselves. So it is held only for
//! a moment, and one that lasts is broken, whoever has it.
//!
//! ```text
//! holder:   reserves .. its work, or half the patience .. releases
//! others:      conflict .. conflict .. the patience .. break
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::Primitive;
use crate::{Action, Instant, LockName, Report, Slot, Timings};

const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
/// After these, others are left to break it.
const RELEASE_TRIES: u32 = 3;

/// What to do about the reservation of the lockspace's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reserve {
    /// Take it, unless another machine has it.
    Take,
    /// Give it up, if this machine has it.
    Release,
    /// End it, whoever has it.
    Break,
}

/// How a [`Reserve`] came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reserved {
    /// As asked.
    Done,
    /// Another machine has the reservation.
    Conflict,
    /// It may or may not have been done.
    Failed,
}

/// Who works under the reservation: the stake of a lock, or with `None` the joiner.
pub(crate) type User = Option<LockName>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Grip {
    None,
    /// Whoever waited may enter, during this one event. Later comers wait for the next turn.
    Admitting,
    Held(Instant),
    /// It may be held, and nobody needs it.
    Loose,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reservation {
    primitive: Primitive,
    patience: Duration,
    longest_pause: Duration,
    grip: Grip,
    in_flight: Option<Reserve>,
    inside: BTreeSet<User>,
    is_wanted: bool,
    /// I/O fails, and a try for the reservation will show whether a dead host's is the cause.
    is_suspected: bool,
    conflicts_since: Option<Instant>,
    /// Conflicts or failures in a row.
    setbacks: u32,
    rests_until: Instant,
}

impl Reservation {
    pub fn new(primitive: Primitive, timings: &Timings) -> Reservation {
        Reservation {
            primitive,
            // A SCSI-2 reservation stops pulses, so it must be broken well within a lease.
            patience: (timings.lease / 5).min(timings.beat * 2),
            longest_pause: timings.beat / 50,
            grip: Grip::None,
            in_flight: None,
            inside: BTreeSet::new(),
            is_wanted: false,
            is_suspected: false,
            conflicts_since: None,
            setbacks: 0,
            rests_until: Instant::default(),
        }
    }

    pub fn is_used(&self) -> bool {
        self.primitive != Primitive::Stake
    }

    pub fn is_idle(&self) -> bool {
        self.grip == Grip::None && self.in_flight.is_none()
    }

    pub fn is_admitting(&self) -> bool {
        self.grip == Grip::Admitting
    }

    /// Lets `user` in, or else asks for the reservation.
    pub fn enter(&mut self, user: User) -> bool {
        if self.is_admitting() {
            self.inside.insert(user);
        } else {
            self.is_wanted = true;
        }
        self.is_admitting()
    }

    pub fn leave(&mut self, user: &User) {
        self.inside.remove(user);
    }

    /// Lets go as soon as it can.
    pub fn abandon(&mut self) {
        self.inside.clear();
        (self.is_wanted, self.is_suspected) = (false, false);
    }

    pub fn io_ended(&mut self, is_write: bool, succeeded: bool) {
        // Only under SCSI-2 does any success prove that nobody else has the reservation.
        let is_free = succeeded && self.primitive == Primitive::Scsi2;
        if is_free {
            self.conflicts_since = None;
        }
        if !succeeded || is_write || is_free {
            self.is_suspected = !succeeded && self.is_used();
        }
    }

    pub fn ended(&mut self, now: Instant, outcome: Reserved) {
        let step = self.in_flight.take().expect("a reservation command was in flight");
        self.setbacks = if outcome == Reserved::Done { 0 } else { self.setbacks.saturating_add(1) };
        if outcome != Reserved::Done {
            let pause = SHORTEST_PAUSE * (1 << self.setbacks.min(20));
            self.rests_until = now + pause.min(self.longest_pause);
        }
        let since = self.conflicts_since.take();
        match (step, outcome) {
            (Reserve::Take, Reserved::Done) => {
                (self.grip, self.is_wanted, self.is_suspected) = (Grip::Admitting, false, false);
            }
            (Reserve::Take, Reserved::Conflict) => self.conflicts_since = since.or(Some(now)),
            // A preempt leaves the reservation with whoever broke it.
            (Reserve::Take | Reserve::Break, _) => (self.grip, self.setbacks) = (Grip::Loose, 0),
            (Reserve::Release, Reserved::Failed) if self.setbacks < RELEASE_TRIES => {}
            (Reserve::Release, _) => self.grip = Grip::None,
        }
        if outcome == Reserved::Failed {
            (self.is_suspected, self.rests_until) = (false, now + self.longest_pause * 5);
        }
    }

    pub fn next_timer(&self) -> Instant {
        match self.grip {
            _ if self.in_flight.is_some() => Instant::NEVER,
            Grip::Held(since) => since + self.patience / 2,
            Grip::None if !self.is_wanted && !self.is_suspected => Instant::NEVER,
            _ => self.rests_until,
        }
    }

    /// Says what to do now. Hosts run out of patience in the order of their slots, since the first
    /// break serves them all.
    pub fn advance(&mut self, now: Instant, slot: Slot, actions: &mut impl Extend<Action>) {
        if self.grip == Grip::Admitting {
            self.grip = Grip::Held(now);
        }
        if !self.is_wanted && !self.is_suspected {
            self.conflicts_since = None;
        }
        let patience = self.patience + self.patience * u32::from(slot % 8) / 32;
        let step = match self.grip {
            _ if self.in_flight.is_some() => return,
            Grip::Held(since) if self.inside.is_empty() || now >= self.next_timer() => {
                self.inside.clear();
                // Others get the device for as long as this host had it.
                (self.grip, self.rests_until) =
                    (Grip::Loose, now + (now - since).min(self.patience));
                Reserve::Release
            }
            _ if now < self.next_timer() => return,
            Grip::Loose => Reserve::Release,
            _ if self.conflicts_since.is_some_and(|since| now - since >= patience) => {
                actions.extend([Action::Report(Report::BreakingReservation)]);
                Reserve::Break
            }
            _ => Reserve::Take,
        };
        self.in_flight = Some(step);
        actions.extend([Action::Reserve(step)]);
    }
}
