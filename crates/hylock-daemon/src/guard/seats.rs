//! The table of clients, in memory that daemon and guard share, so that neither a connection nor a
//! lock costs a system call.
//!
//! A reload reads the table that the last release wrote, so its layout must not change.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use hylock::guard::Minder;
use hylock_core::Instant;
use hylock_sanlock::wire::padded;
use hylock_sanlock::{Killpath, Process, Signals};
use hylock_sys::SharedWords;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

/// The most sessions that a daemon can have.
pub const SEATS: usize = 16_384;

const ROW: usize = 8;
/// After the rows, each seat has a killpath's length and bytes, which few ever touch.
const KILLPATH: usize = 1 + Killpath::LENGTH_MAX / 8;
type Words = SharedWords<{ (SEATS + 1) * ROW + SEATS * KILLPATH }>;

// The words of the first row.
const SEATS_USED: usize = 0;
const LAST_SERIAL: usize = 1;
const GUARD_ON_DUTY: usize = 2;
const GUARD_ROUNDS: usize = 3;
const RESET_AT: usize = 4;

// The words of a seat. Its state is zero while it is free, and its other words change only then.
const STATE: usize = 0;
const HOST: usize = 1;
const PID: usize = 2;
const UID: usize = 3;
const ADMITTED_AT: usize = 4;
/// Zero for no minder, and else one more than the parent's id, or than 0 if that is not known.
const MINDER: usize = 5;
/// Except for this one.
const ENDING_SINCE: usize = 6;
/// Zero, except for sanlock's clients.
const TERMS: usize = 7;

// The bits of the terms.
const NEVER: u64 = 1;
const ASKED: u64 = 2;
const MAY_TERM: u64 = 4;
const MAY_KILL: u64 = 8;

// The bits of a state, below its serial number.
const PLAIN: u64 = 1;
const DEADLY: u64 = 2;
const ENDING: u64 = 4;
const WARNED: u64 = 8;
const GONE: u64 = 16;
const SERIAL_SHIFT: u32 = 16;

/// Names one client of one host. It means nothing once it has been dismissed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    index: u32,
    pub(super) serial: u64,
}

impl From<Seat> for hylock_sanlock::Seat {
    fn from(seat: Seat) -> Self {
        hylock_sanlock::Seat(seat.serial << SERIAL_SHIFT | u64::from(seat.index))
    }
}

impl From<hylock_sanlock::Seat> for Seat {
    fn from(seat: hylock_sanlock::Seat) -> Seat {
        Seat { index: (seat.0 as u16).into(), serial: seat.0 >> SERIAL_SHIFT }
    }
}

/// A process, as the kernel names a socket's peer.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    /// 0 if it is outside the daemon's namespace. It then cannot be ended.
    pub pid: u32,
    /// Nothing is signalled that this user could not.
    pub uid: u32,
    /// What it says of itself, if it is a `hylock run`.
    pub minder: Option<Minder>,
}

/// What the end of the lease would mean for a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// Nothing.
    Nothing,
    /// It has one grace in which to stop by itself.
    Plain,
    /// Its process tree must be gone within grace, or else the machine is reset.
    Deadly,
}

/// Who stops a deadly holder's tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stopping {
    /// The guard, with SIGTERM and then SIGKILL.
    Signals,
    /// The client and its parent, two subreapers that are no holders themselves. The guard only
    /// adds SIGKILL, in case both fail.
    Minded { parent: Option<Pid> },
    /// The guard, on a sanlock client's terms, and only until that client has let go.
    Asked(Signals),
    /// Nobody: it stands for sanlock leases that outlast any process.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Live,
    Ending { since: Instant },
    Gone,
}

/// A seat at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Occupant {
    pub seat: Seat,
    pub host: u64,
    pub pid: Option<Pid>,
    pub uid: u32,
    /// The process that had `pid` then is the client.
    pub admitted_at: Instant,
    pub stopping: Stopping,
    pub holding: Holding,
    pub phase: Phase,
}

impl Occupant {
    /// Whether it may have a process that must not outlive the lease's grace.
    pub fn is_a_danger(&self) -> bool {
        self.holding == Holding::Deadly && self.phase != Phase::Gone
    }
}

pub(super) struct Seats {
    words: Words,
    /// The daemon's: seats that have been used and are free. Taking the lowest keeps scans short.
    free: Mutex<BTreeSet<u32>>,
}

impl Seats {
    pub fn file() -> io::Result<OwnedFd> {
        Words::file("hylock-seats")
    }

    pub fn map(file: BorrowedFd<'_>) -> io::Result<Seats> {
        let seats = Seats { words: Words::map(file)?, free: Mutex::default() };
        let free = seats.used().filter(|&index| seats.row(index)[STATE].load(SeqCst) == 0);
        Ok(Seats { free: Mutex::new(free.collect()), ..seats })
    }

    fn row(&self, index: u32) -> &[AtomicU64] {
        &self.words[(index as usize + 1) * ROW..][..ROW]
    }

    fn killpath_row(&self, index: u32) -> &[AtomicU64] {
        &self.words[(SEATS + 1) * ROW + index as usize * KILLPATH..][..KILLPATH]
    }

    /// That of a sanlock client, if it has one and is still seated.
    pub fn killpath(&self, seat: Seat) -> Option<Killpath> {
        let mut words = self.killpath_row(seat.index).iter().map(|word| word.load(SeqCst));
        let length = words.next()? as usize;
        let killpath = Killpath(words.flat_map(u64::to_ne_bytes).take(length).collect());
        (length > 0 && self.get(seat).is_some()).then_some(killpath)
    }

    fn used(&self) -> std::ops::Range<u32> {
        0..self.words[SEATS_USED].load(SeqCst) as u32
    }

    /// A number that no seat or host has had.
    pub fn next_serial(&self) -> u64 {
        self.words[LAST_SERIAL].fetch_add(1, SeqCst) + 1
    }

    pub fn admit(&self, host: u64, client: Client, now: Instant) -> Option<Seat> {
        self.seat(host, client, now, 0, &[])
    }

    /// A sanlock client or, with `None`, a seat that is never stopped.
    pub fn admit_on_terms(&self, host: u64, process: Option<&Process>) -> Option<Seat> {
        let Some(&Process { pid, uid, registered_at, signals, ref killpath }) = process else {
            return self.seat(
                host,
                Client { pid: 0, uid: 0, minder: None },
                Instant(0),
                NEVER,
                &[],
            );
        };
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        let terms = ASKED | bit(signals.may_term, MAY_TERM) | bit(signals.may_kill, MAY_KILL);
        let killpath = killpath.as_ref().map_or(&[][..], |it| &it.0);
        self.seat(host, Client { pid, uid, minder: None }, registered_at, terms, killpath)
    }

    fn seat(
        &self,
        host: u64,
        client: Client,
        now: Instant,
        terms: u64,
        killpath: &[u8],
    ) -> Option<Seat> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let index = free.pop_first().or(Some(self.used().end).filter(|&it| it < SEATS as u32))?;
        // In another namespace, the client's name for its parent means nothing here.
        let parent = |minder: Minder| if minder.pid == client.pid { minder.parent } else { 0 };
        let minder = client.minder.map_or(0, |minder| u64::from(parent(minder)) + 1);
        let seat = Seat { index, serial: self.next_serial() };
        if terms & ASKED != 0 {
            let words = killpath.chunks(8).map(|it| u64::from_ne_bytes(padded(it)));
            let words = [killpath.len() as u64].into_iter().chain(words);
            self.killpath_row(index)
                .iter()
                .zip(words)
                .for_each(|(to, word)| to.store(word, SeqCst));
        }
        for (word, value) in [
            (HOST, host),
            (PID, client.pid.into()),
            (UID, client.uid.into()),
            (ADMITTED_AT, now.0),
            (MINDER, minder),
            (TERMS, terms),
            (STATE, seat.serial << SERIAL_SHIFT),
        ] {
            self.row(index)[word].store(value, SeqCst);
        }
        self.words[SEATS_USED].fetch_max(u64::from(index) + 1, SeqCst);
        Some(seat)
    }

    pub fn vacate(&self, seat: Seat) {
        if self.change(seat, |_| Some(0)) {
            self.free.lock().unwrap_or_else(PoisonError::into_inner).insert(seat.index);
        }
    }

    /// Returns whether the seat is still `seat`'s, and `change` had a new state for it.
    fn change(&self, seat: Seat, change: impl Fn(u64) -> Option<u64>) -> bool {
        let change = |state| change(state).filter(|_| state >> SERIAL_SHIFT == seat.serial);
        self.row(seat.index)[STATE].try_update(SeqCst, SeqCst, change).is_ok()
    }

    pub fn set_holding(&self, seat: Seat, holding: Holding) {
        let bits = match holding {
            Holding::Nothing => 0,
            Holding::Plain => PLAIN,
            Holding::Deadly => DEADLY,
        };
        self.change(seat, |state| Some(state & !(PLAIN | DEADLY) | bits));
    }

    pub fn begin_ending(&self, seat: Seat, since: Instant) {
        if self.get(seat).is_some_and(|it| it.phase == Phase::Live) {
            self.row(seat.index)[ENDING_SINCE].store(since.0, SeqCst);
            self.change(seat, |state| Some(state | ENDING));
        }
    }

    /// True for the first caller only, so that holders get one SIGTERM however many guards there are.
    pub fn claim_warning(&self, seat: Seat) -> bool {
        self.change(seat, |state| (state & WARNED == 0).then_some(state | WARNED))
    }

    pub fn mark_gone(&self, seat: Seat) {
        self.change(seat, |state| Some(state | GONE));
    }

    pub fn get(&self, seat: Seat) -> Option<Occupant> {
        self.occupant(seat.index).filter(|it| it.seat == seat)
    }

    pub fn all(&self) -> impl Iterator<Item = Occupant> {
        self.used().filter_map(|index| self.occupant(index))
    }

    fn occupant(&self, index: u32) -> Option<Occupant> {
        let word = |word: usize| self.row(index)[word].load(SeqCst);
        let pid = |id: u64| Pid::from_raw(id.try_into().ok()?);
        let state = word(STATE);
        let has = |bit| state & bit != 0;
        let serial = Some(state >> SERIAL_SHIFT).filter(|&serial| serial != 0)?;
        let occupant = Occupant {
            seat: Seat { index, serial },
            host: word(HOST),
            pid: pid(word(PID)),
            uid: word(UID) as u32,
            admitted_at: Instant(word(ADMITTED_AT)),
            stopping: match (word(MINDER).checked_sub(1), word(TERMS)) {
                (Some(parent), _) => Stopping::Minded { parent: pid(parent) },
                (None, 0) => Stopping::Signals,
                (None, NEVER) => Stopping::Never,
                (None, terms) => Stopping::Asked(Signals {
                    may_term: terms & MAY_TERM != 0,
                    may_kill: terms & MAY_KILL != 0,
                }),
            },
            holding: match (has(DEADLY), has(PLAIN)) {
                (true, _) => Holding::Deadly,
                (false, true) => Holding::Plain,
                (false, false) => Holding::Nothing,
            },
            phase: match (has(GONE), has(ENDING)) {
                (true, _) => Phase::Gone,
                (false, true) => Phase::Ending { since: Instant(word(ENDING_SINCE)) },
                (false, false) => Phase::Live,
            },
        };
        // Otherwise the words may be those of two clients.
        (word(STATE) >> SERIAL_SHIFT == serial).then_some(occupant)
    }

    pub fn guard_on_duty(&self) -> Option<Pid> {
        Pid::from_raw(self.words[GUARD_ON_DUTY].load(SeqCst) as i32)
    }

    pub fn put_on_duty(&self, guard: Option<Pid>) {
        self.words[GUARD_ON_DUTY].store(Pid::as_raw(guard) as u64, SeqCst);
    }

    /// Rises for as long as the guard on duty runs.
    pub fn guard_rounds(&self) -> &AtomicU64 {
        &self.words[GUARD_ROUNDS]
    }

    /// When the watchdog fires unless it is petted again.
    pub fn reset_at(&self) -> Option<Instant> {
        Some(Instant(self.words[RESET_AT].load(SeqCst))).filter(|at| at.0 != 0)
    }

    pub fn set_reset_at(&self, at: Option<Instant>) {
        self.words[RESET_AT].store(at.map_or(0, |at| at.0), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    const CLIENT: Client = Client { pid: 7, uid: 8, minder: None };

    #[test]
    fn a_dismissed_seat_has_no_hold_on_its_next_client() {
        let seats = Seats::map(Seats::file().unwrap().as_fd()).unwrap();
        let first = seats.admit(1, CLIENT, Instant(1)).unwrap();
        seats.vacate(first);
        let second = seats.admit(1, CLIENT, Instant(2)).unwrap();
        assert_eq!(first.index, second.index);
        seats.begin_ending(first, Instant(3));
        seats.mark_gone(first);
        seats.vacate(first);
        assert_eq!(seats.get(second).unwrap().phase, Phase::Live);
    }

    #[test]
    fn seats_run_out_and_the_next_program_finds_the_free_ones() {
        let file = Seats::file().unwrap();
        let seats = Seats::map(file.as_fd()).unwrap();
        let taken: Vec<_> = std::iter::from_fn(|| seats.admit(1, CLIENT, Instant(1))).collect();
        assert_eq!(taken.len(), SEATS);
        seats.vacate(taken[5]);
        let next = Seats::map(file.as_fd()).unwrap();
        assert_eq!(next.admit(1, CLIENT, Instant(2)).map(|seat| seat.index), Some(5));
        assert_eq!(next.admit(1, CLIENT, Instant(2)), None);
    }

    #[test]
    fn a_parent_is_believed_only_of_a_client_in_the_daemons_namespace() {
        let seats = Seats::map(Seats::file().unwrap().as_fd()).unwrap();
        for (pid, parent) in [(7, Pid::from_raw(6)), (2, None)] {
            let client = Client { minder: Some(Minder { pid, parent: 6 }), ..CLIENT };
            let seat = seats.admit(1, client, Instant(1)).unwrap();
            assert_eq!(seats.get(seat).unwrap().stopping, Stopping::Minded { parent });
        }
    }
}
