//! Whether this machine and its path to the storage are fit for a lockspace.
//!
//! It looks before it writes. Only if nothing has failed by then does it join, as an ordinary host
//! that takes no lock but its own: on a path that shows stale data, even joining could do harm.

mod block;
mod file_system;
mod finding;
mod hosts;
mod latency;
mod machine;
mod multipath;
mod pair;
mod system;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use hylock_core::format::Superblock;
use hylock_core::{HostId, Lapse, Slot};
use rustix::fs::FileType;

use self::finding::Check;
pub use self::finding::{Finding, Severity};
use super::reader::table_superblock;
use super::watch::Watch;
use crate::disk::{Access, Disk};
use crate::{Cancel, Error, Mode, Options, Result};

const DIRECT_IO: Check = Check("direct-io");
const LOCKSPACE: Check = Check("lockspace");
const WRITING: Check = Check("writing");

/// How to examine a lockspace.
#[derive(Clone)]
pub struct DoctorOptions {
    /// What to join with.
    pub host: Options,
    /// Whether to meet a doctor on another machine, and test that each sees the other's writes.
    pub pair: bool,
    /// How long to wait for that doctor, and for storage that does not answer.
    pub wait: Duration,
    /// Ends the examination early.
    pub cancel: Cancel,
}

impl Default for DoctorOptions {
    fn default() -> DoctorOptions {
        let wait = Duration::from_secs(60);
        DoctorOptions { host: Options::new(), pair: false, wait, cancel: Cancel::new() }
    }
}

/// Examines this machine and the storage at `path`, and tells `report` of each finding as it comes.
/// Gives the worst severity. It is harmless while hosts run, and opens no watchdog.
///
/// It is an error if there is no storage at `path`; whatever else is wrong is a finding. If the
/// storage hangs, a thread is left waiting for it.
pub fn doctor(
    path: impl AsRef<Path>,
    options: &DoctorOptions,
    mut report: impl FnMut(Finding),
) -> Result<Severity> {
    options.host.check()?;
    let (sender, findings) = mpsc::channel();
    let (path, has_failed) = (path.as_ref().into(), Cell::new(false));
    let exam = Exam { path, options: options.clone(), sender, has_failed };
    let thread = std::thread::Builder::new().name("hylock-doctor".into());
    let thread = thread.spawn(move || exam.run()).map_err(|it| Error::io("start a thread", it))?;
    let (mut worst, patience) = (Severity::Ok, options.wait.max(hosts::LONGEST_PAUSE * 2));
    loop {
        match findings.recv_timeout(patience) {
            Ok(None) => {}
            Ok(Some(finding)) => {
                worst = worst.max(finding.severity);
                report(finding);
            }
            Err(RecvTimeoutError::Timeout) => {
                report(latency::CHECK.failure(
                    format!("the storage has not answered for {patience:?}"),
                    "check its server and this machine's paths to it, and the kernel's log",
                ));
                return Ok(Severity::Failure);
            }
            Err(RecvTimeoutError::Disconnected) => {
                let outcome = thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it));
                return outcome.map(|()| worst);
            }
        }
    }
}

/// An examination, on the thread that may hang.
struct Exam {
    path: PathBuf,
    options: DoctorOptions,
    /// `None` only says that the thread is getting on.
    sender: Sender<Option<Finding>>,
    has_failed: Cell<bool>,
}

impl Exam {
    fn run(&self) -> Result<()> {
        let opened = match Disk::open(&self.path, Access::Read) {
            Err(error @ (Error::NotFound { .. } | Error::NotStorage { .. })) => return Err(error),
            other => other,
        };
        machine::examine(self);
        let disk = self.attempt(DIRECT_IO, opened)?;
        let is_finished = match disk {
            Some(disk) => self.examine(&disk)?,
            None => false,
        };
        if !is_finished && self.options.pair {
            self.say(pair::CHECK.failure("the test was not finished", "see to the above first"));
        }
        Ok(())
    }

    /// Says whether it got to the end.
    fn examine(&self, disk: &Disk) -> Result<bool> {
        self.say(DIRECT_IO.ok("the storage accepts it"));
        // Storage can be judged before it is formatted, against the default timings.
        let found = table_superblock(disk);
        let superblock = found.as_ref().ok();
        self.attempt(block::CHECK, self.examine_storage(disk, superblock))?;
        let watch = found.and_then(|superblock| Watch::start(disk, superblock));
        let Some(mut watch) = self.attempt(LOCKSPACE, watch)? else { return Ok(false) };
        self.say(match watch.faults.first() {
            None => LOCKSPACE.ok("its superblocks and heartbeats are sound"),
            Some(fault) => LOCKSPACE.warning(
                format!("{} is damaged: {}", fault.place, fault.damage),
                "`hylock check` names all the damage, and can repair some",
            ),
        });
        let free_slots = self.attempt(hosts::VISIBILITY, hosts::examine(self, &mut watch))?;
        if self.has_failed.get() {
            self.say(WRITING.note("nothing was written", "see to the failures, and try again"));
        } else if free_slots == Some(1) && !self.options.pair {
            self.say(WRITING.note("nothing was written, to spare the last slot", "free another"));
        } else {
            return Ok(self.attempt(WRITING, self.examine_as_host(disk, &mut watch))?.is_some());
        }
        Ok(false)
    }

    fn examine_storage(&self, disk: &Disk, superblock: Option<&Superblock>) -> Result<()> {
        let stat = rustix::fs::fstat(disk).map_err(|it| Error::io("examine the storage", it))?;
        let timings = superblock.map(|it| it.timings).unwrap_or_default();
        let is_device = FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice;
        if let Some(superblock) = superblock {
            self.say(block::sector_size(superblock.geometry.sector_size, is_device));
        }
        match is_device {
            true => block::examine(self, stat.st_rdev, &timings),
            false => file_system::examine(self, disk, &stat, &timings),
        }
        Ok(())
    }

    fn examine_as_host(&self, disk: &Disk, watch: &mut Watch<'_>) -> Result<()> {
        let badge = if self.options.pair { pair::BADGE } else { &[] };
        // An overloaded host would slow every other.
        let options = self.options.host.clone().without_daemon().overload("off".parse()?);
        let options = options.application(badge);
        let options = options.holder(std::process::id(), "hylock doctor").wait_for_slot(false);
        let space = options.cancel_on(&self.options.cancel).open(&self.path)?;
        let me: HostId = space.host_id().ok_or(Error::Lost(Lapse::Paused))?;
        let mut lock = space.lock(&lock_name(me.slot), Mode::Exclusive)?;
        self.say(WRITING.ok(format!("joined as host {me}, and took a lock of its own")));
        self.say(machine::state_folder(space.settings().state_dir.as_deref(), &watch.superblock));
        let outcome = latency::examine(self, disk, &watch.superblock, &mut lock).and_then(|()| {
            if self.options.pair { pair::examine(self, disk, watch, me, &mut lock) } else { Ok(()) }
        });
        let tidied = lock.set_value("").and_then(|()| lock.release());
        outcome.and(tidied)?;
        space.close()
    }

    fn say(&self, finding: Finding) {
        self.has_failed.set(self.has_failed.get() || finding.severity == Severity::Failure);
        // Nobody listens once the storage has been given up.
        let _ = self.sender.send(Some(finding));
    }

    /// Comes between the steps of anything long.
    fn go_on(&self) -> Result<()> {
        let is_unwanted = self.sender.send(None).is_err() || self.options.cancel.is_cancelled();
        if is_unwanted { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Turns an error into a failure of `check`.
    fn attempt<T>(&self, check: Check, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(Error::Cancelled) => Err(Error::Cancelled),
            outcome => Ok(outcome.inspect_err(|error| self.say(check.error(error))).ok()),
        }
    }
}

/// By slot, so that the next doctor there clears up after one that was killed.
fn lock_name(slot: Slot) -> String {
    format!("hylock doctor {slot}")
}
