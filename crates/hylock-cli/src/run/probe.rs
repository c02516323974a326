//! Telling a signal sent to `run` from one sent to its whole process group.
//!
//! The two look the same to their receiver, yet one must be passed on to the command alone, and the
//! other to its group or not at all. So an idle process sits in `run`'s group with every signal
//! blocked. What is pending there too was sent to the group.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use hylock_sys::signal::{self, Arrival};
use procfs::process::Process;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::line::{self, HungUp, Line};
use crate::exit;

/// A signal that `run` received. The probe fills in `to_group`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sighting {
    pub signal: i32,
    pub is_from_kernel: bool,
    pub is_own: bool,
    pub to_group: bool,
}

/// The guard's handle on that process.
pub struct Probe {
    pub pid: Pid,
    line: Line<Sighting, Sighting>,
}

impl Probe {
    /// The caller has blocked every signal.
    pub fn spawn() -> io::Result<Probe> {
        let (line, far_end) = line::pair::<Sighting, Sighting>()?;
        let pid = hylock_sys::fork(move || {
            // Without "hylock" in its name, a signal to all that have it does not pass for a group's.
            let _ = rustix::thread::set_name(c"signal-probe");
            if hylock_sys::close_all_except(&[far_end.as_fd()]).is_err() {
                return exit::OS;
            }
            while let Ok(sighting) = far_end.wait() {
                let to_group =
                    signal::from_number(sighting.signal).is_some_and(signal::take_pending);
                far_end.send(&Sighting { to_group, ..sighting });
            }
            0
        })?;
        Ok(Probe { pid, line })
    }

    /// Asks about a signal. Answers come in order.
    pub fn ask(&self, arrival: Arrival) {
        self.line.send(&Sighting {
            signal: arrival.signal.as_raw(),
            is_from_kernel: arrival.is_from_kernel,
            is_own: arrival.is_from_process && arrival.sender == std::process::id(),
            to_group: false,
        });
    }

    /// Whether the group has been sent a SIGCONT that nobody has asked about.
    pub fn has_continue(&self) -> bool {
        let status = Process::new(self.pid.as_raw_pid()).and_then(|probe| probe.status());
        status.is_ok_and(|status| status.shdpnd & (1 << (Signal::CONT.as_raw() - 1)) != 0)
    }

    /// Has it forget that SIGCONT. The answer is as if `run` had sent it.
    pub fn forget_continue(&self) {
        let signal = Signal::CONT.as_raw();
        self.line.send(&Sighting { signal, is_from_kernel: false, is_own: true, to_group: false });
    }

    /// The next answer, if one has come.
    pub fn answer(&self) -> Result<Option<Sighting>, HungUp> {
        self.line.take()
    }
}

impl AsFd for Probe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}
