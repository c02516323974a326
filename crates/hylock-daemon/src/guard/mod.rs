//! The daemon's guard: one process for all lockspaces, which outlives the daemon.
//!
//! It ends holders when their lease ends, when the daemon dies and when the daemon asks; says when
//! their processes are gone; frees a dead daemon's slots; and keeps the watchdog.
//!
//! ```text
//! daemon                                   guard
//! server ---- seats: who holds ----------- process/   ends holders, frees slots
//! nodes ----- boards: the deadlines ------ watchdog/  pets for as long as that is safe
//! warden ---- notes: hosts, descriptors -->
//! ```
//!
//! Invariants:
//! - A client's seat says that it holds before it hears of a grant, and a host's board is looked at
//!   after that. The guard fires the board and then reads the seats. So either the grant is never
//!   sent, or the guard sees its holder.
//! - A guard knows nothing that the daemon, the seats and the notebook cannot tell the next. So one
//!   that dies, freezes or is out of date is simply replaced.
//! - Only the guard that the seats name as on duty acts.

mod bell;
mod ledger;
mod notes;
mod process;
mod resident;
mod saved;
mod seats;
mod tie;
mod warden;
mod watchdog;

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hylock::disk::Disk;
use hylock::guard::{Board, Member};
use hylock::{Error, Result, clock};
use hylock_core::format::Superblock;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::config::Watchdog;
use bell::Bell;
use ledger::{Entry, Ledger};
use notes::Charge;
pub use process::main_if_asked;
pub use saved::Saved;
pub use seats::{Client, Holding, SEATS, Seat};
use seats::{Phase, Seats};
pub use tie::Tie;
use watchdog::Device;

/// How long the daemon waits for a guard to take in its news.
const PATIENCE: Duration = Duration::from_secs(20);

/// The daemon's handle on its guard. Only `start`, `tie` and `finish` wait.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    watchdog: Watchdog,
    seats: Seats,
    seats_file: OwnedFd,
    /// The descendants that guards have seen.
    notebook: OwnedFd,
    ledger: Mutex<Ledger>,
    /// Signals that the guard has taken in more of the ledger.
    heard: Condvar,
    warden_bell: Bell,
    guard_bell: Bell,
    gone_bell: Bell,
}

impl Guard {
    /// Starts this program again as the guard, and opens the watchdog.
    pub fn start(watchdog: &Watchdog) -> Result<Guard> {
        let ledger = Ledger::new(Device::choose(watchdog, true)?);
        let guard = Seats::file()
            .and_then(|seats| {
                let notebook = memfd_create("hylock-notebook", MemfdFlags::CLOEXEC)?;
                Guard::with(watchdog, seats, notebook, ledger)
            })
            .map_err(cannot_start)?;
        guard.0.publish(|_| {})?;
        Ok(guard)
    }

    fn with(
        watchdog: &Watchdog,
        seats_file: OwnedFd,
        notebook: OwnedFd,
        ledger: Ledger,
    ) -> io::Result<Guard> {
        if !process::can_be_started() {
            return Err(io::Error::other("this program cannot act as a guard"));
        }
        // With another namespace's `/proc`, it would take live holders for gone.
        Member::this_process()?;
        resident::lock_memory();
        let shared = Arc::new(Shared {
            watchdog: watchdog.clone(),
            seats: Seats::map(seats_file.as_fd())?,
            seats_file,
            notebook,
            ledger: Mutex::new(ledger),
            heard: Condvar::new(),
            warden_bell: Bell::new()?,
            guard_bell: Bell::new()?,
            gone_bell: Bell::new()?,
        });
        warden::spawn(shared.clone())?;
        Ok(Guard(shared))
    }

    /// Has the guard watch a host that is about to join.
    ///
    /// Only a trusted lockspace gets the watchdog and real-time threads. Whoever made another could
    /// use its timings to reset the machine or to hog a core.
    pub fn tie(&self, disk: &Disk, superblock: &Superblock, is_trusted: bool) -> Result<Arc<Tie>> {
        let has_watchdog = is_trusted && self.watchdog_fits(disk, superblock)?;
        let file = Board::file().map_err(cannot_start)?;
        let board = Board::map(file.as_fd()).map_err(cannot_start)?;
        board.set_guard_due(clock::now() + PATIENCE);
        let disk = Arc::new(disk.as_fd().try_clone_to_owned().map_err(cannot_start)?);
        let id = self.0.seats.next_serial();
        let charge = Charge { id, superblock: *superblock, is_trusted, has_watchdog };
        let tie = Tie::new(self.clone(), charge, board);
        let entry = Entry { charge, board: Arc::new(file), disk, tenure: None };
        match self.0.publish(|ledger| drop(ledger.hosts.insert(id, entry))) {
            Ok(()) => Ok(Arc::new(tie)),
            Err(error) => {
                self.0.forget(id);
                Err(error)
            }
        }
    }

    /// The same for a sanlock lockspace, whose clients count on a watchdog unless it is off.
    pub fn tie_fenced(&self, disk: &Disk, superblock: &Superblock) -> Result<Arc<Tie>> {
        if self.0.watchdog != Watchdog::Off && !self.watchdog_fits(disk, superblock)? {
            let help =
                "stop wdmd, which may have the device; or load softdog; or use --watchdog off";
            let action = format!("fence {:?} with a watchdog", disk.path());
            return Err(failure(action, "there is none to be had", help));
        }
        self.tie(disk, superblock, true)
    }

    fn watchdog_fits(&self, disk: &Disk, superblock: &Superblock) -> Result<bool> {
        if self.0.watchdog == Watchdog::Auto && self.0.ledger().device.is_none() {
            // The last daemon's guard may have had it, or its driver may have come since.
            if let Some(device) = Device::choose(&Watchdog::Auto, false)? {
                self.0.ledger().device.get_or_insert(Arc::new(device));
            }
        }
        let Some(device) = self.0.ledger().device.clone() else { return Ok(false) };
        if device.ladder.fits(&superblock.timings) {
            return Ok(true);
        }
        let (space, shortest) = (disk.path(), device.ladder.shortest());
        let cause = format!("its shortest timeout, {shortest:?}, is too long for the timings");
        let help = "format the lockspace with a longer --grace or --lease, or use --watchdog off";
        if self.0.watchdog != Watchdog::Auto {
            return Err(failure(format!("use the watchdog for {space:?}"), cause, help));
        }
        tracing::warn!(?space, "the watchdog cannot fence this lockspace: {cause}; {help}");
        Ok(false)
    }

    /// The client has released its last lock.
    pub fn hold_nothing(&self, seat: Seat) {
        self.0.seats.set_holding(seat, Holding::Nothing);
    }

    /// Ends a client's process tree. Its seat comes out of [`Guard::take_gone`] after that.
    pub fn end(&self, seat: Seat) {
        self.0.seats.begin_ending(seat, clock::now());
        self.0.guard_bell.ring();
    }

    /// The seats whose trees are gone, after [`Guard::end`] or the end of their lease. Their holds
    /// can now be released. The guard's descriptor is readable while there may be new ones.
    pub fn take_gone(&self) -> HashSet<Seat> {
        self.0.gone_bell.clear();
        self.0.seats.all().filter(|it| it.phase == Phase::Gone).map(|it| it.seat).collect()
    }

    /// Forgets a client that holds nothing more.
    pub fn dismiss(&self, seat: Seat) {
        self.0.seats.vacate(seat);
    }

    /// Stops the watchdog and the guard, if every host has ended. Otherwise the guard sees to the
    /// rest once this process has exited.
    pub fn finish(&self) {
        let is_due = |ledger: &Ledger| ledger.hosts.is_empty() && !ledger.is_finished;
        if is_due(&self.0.ledger()) {
            let _ = self.0.publish(|ledger| ledger.is_finished = true);
        }
    }
}

impl AsFd for Guard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.gone_bell.as_fd()
    }
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the ledger, and has the warden pass that on. Returns its new version.
    fn post(&self, change: impl FnOnce(&mut Ledger)) -> u64 {
        let mut ledger = self.ledger();
        change(&mut ledger);
        ledger.version += 1;
        self.warden_bell.ring();
        ledger.version
    }

    /// The same, and waits until the guard has acted on it.
    fn publish(&self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let version = self.post(change);
        let is_behind = |ledger: &mut Ledger| ledger.heard < version;
        let waited = self.heard.wait_timeout_while(self.ledger(), PATIENCE, is_behind);
        match waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
            true => Err(cannot_start(io::Error::other("it does not answer"))),
            false => Ok(()),
        }
    }

    fn forget(&self, host: u64) {
        // Closing its disk may wait, so not under the mutex.
        let mut entry = None;
        self.post(|ledger| entry = ledger.hosts.remove(&host));
    }
}

fn cannot_start(cause: io::Error) -> Error {
    let help = "check the limits on processes, memory and open files, and that /proc is mounted";
    failure("start the guard process".into(), cause, help)
}

fn failure(action: String, cause: impl ToString, help: &'static str) -> Error {
    Error::Io { action, cause: Arc::new(io::Error::other(cause.to_string())), help }
}
