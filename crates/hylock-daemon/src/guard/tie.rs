//! One host's line to the daemon's guard.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use hylock::clock;
use hylock::guard::{Board, Tether};
use hylock_core::format::Enforcement;
use hylock_core::{Instant, Tenure};
use hylock_sanlock::{self as sanlock, Risk};

use super::notes::Charge;
use super::seats::Phase;
use super::{Client, Guard, Holding, Seat};

/// Tells the guard of a host's lease and its holders. No call waits.
pub struct Tie {
    guard: Guard,
    charge: Charge,
    board: Board,
}

impl Tie {
    pub(super) fn new(guard: Guard, charge: Charge, board: Board) -> Tie {
        Tie { guard, charge, board }
    }

    /// Names it across a reload.
    pub fn id(&self) -> u64 {
        self.charge.id
    }

    /// Gives a client of this host a seat, unless all are taken.
    pub fn admit(&self, client: Client) -> Option<Seat> {
        self.guard.0.seats.admit(self.charge.id, client, clock::now())
    }

    /// Says what a client holds, before any grant is sent. If it refuses, the lease is over or the
    /// client is being ended: nothing has changed, and no grant may be sent.
    #[must_use]
    pub fn hold(&self, seat: Seat, holding: Holding) -> bool {
        let seats = &self.guard.0.seats;
        let Some(before) = seats.get(seat).filter(|it| it.phase == Phase::Live) else {
            return false;
        };
        let is_over = || self.board.lease().has_fired();
        if is_over() {
            return false;
        }
        seats.set_holding(seat, holding);
        let is_late = is_over();
        if is_late {
            seats.set_holding(seat, before.holding);
        }
        !is_late
    }
}

impl sanlock::Tie for Tie {
    fn id(&self) -> u64 {
        self.charge.id
    }

    fn admit(&self, process: Option<&sanlock::Process>) -> Option<sanlock::Seat> {
        self.guard.0.seats.admit_on_terms(self.charge.id, process).map(Into::into)
    }

    fn raise(&self, seat: sanlock::Seat, risk: Risk) -> bool {
        self.hold(seat.into(), risk.into())
    }

    fn set(&self, seat: sanlock::Seat, risk: Risk) {
        self.guard.0.seats.set_holding(seat.into(), risk.into());
    }

    fn end(&self, seat: sanlock::Seat) {
        self.guard.end(seat.into());
    }

    fn dismiss(&self, seat: sanlock::Seat) {
        self.guard.dismiss(seat.into());
    }

    fn outwait_guard(&self) {
        let _ = self.guard.0.publish(|_| {});
    }
}

impl From<Risk> for Holding {
    fn from(risk: Risk) -> Holding {
        match risk {
            Risk::Nothing => Holding::Nothing,
            Risk::Timeout => Holding::Plain,
            Risk::Reset => Holding::Deadly,
        }
    }
}

impl Tether for Tie {
    fn tenure(&self, tenure: &Tenure, record: Option<BorrowedFd<'_>>) {
        // Without the record, the guard's write could meet this machine's next host in the slot.
        let record = record.map(|fd| fd.try_clone_to_owned().map(Arc::new)).transpose();
        self.guard.0.post(|ledger| {
            if let Some(entry) = ledger.hosts.get_mut(&self.charge.id) {
                entry.tenure = record.ok().map(|record| (*tenure, record));
            }
        });
    }

    fn deadline(&self, deadline: Instant) {
        // The guard wakes by the deadline that it knows, and finds any later one then.
        if deadline < self.board.extend(deadline).deadline() {
            self.guard.0.guard_bell.ring();
        }
    }

    fn ended(&self) {
        self.board.fire();
        self.guard.0.forget(self.charge.id);
    }

    fn is_lost(&self) -> bool {
        self.board.lease().has_fired() || clock::now() >= self.board.guard_due()
    }

    fn enforcement(&self) -> Enforcement {
        if self.charge.has_watchdog { Enforcement::Watchdog } else { Enforcement::Signals }
    }

    fn is_urgent(&self) -> bool {
        self.charge.is_trusted
    }
}
