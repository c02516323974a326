//! The process that becomes the command.
//!
//! It is forked first, and waits at a gate until the lock is held. So it has the caller's
//! descriptors and none of the node's, and it takes signals during the wait exactly as the command
//! would: one that the caller ignores does nothing, and any other ends or suspends the wait.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

use hylock::{HostId, journal_of};
use hylock_sys::signal::Inherited;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::line::{self, Line};
use crate::exit;

/// What the command is told of its lock.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub token: u64,
    pub abandoned: bool,
    pub host: HostId,
}

/// Sent back if the program cannot be run.
#[derive(Serialize, Deserialize)]
enum Failure {
    NotRun,
}

/// The node's handle on that process.
pub struct Gate {
    pub pid: Pid,
    line: Line<Grant, Failure>,
}

impl Gate {
    /// Forks it. It first calls `let_go`, to close what it must not keep open while it waits.
    pub fn spawn(plan: &Plan, signals: Inherited, let_go: impl FnOnce()) -> io::Result<Gate> {
        let words = &plan.words;
        let (line, far_end) = line::pair::<Grant, Failure>()?;
        let mut line = Some(line);
        let near_end = &mut line;
        let pid = hylock_sys::fork(move || {
            let_go();
            drop(near_end.take());
            let _ = rustix::thread::set_name(c"hylock-waiting");
            signals.restore();
            let Ok(grant) = far_end.wait() else { return exit::SOFTWARE };
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]).env("HYLOCK_TOKEN", grant.token.to_string());
            command.env("HYLOCK_ABANDONED", if grant.abandoned { "1" } else { "0" });
            if let Some(pointer) = &plan.journal {
                let journal = journal_of(pointer.as_bytes(), grant.host);
                command.env("HYLOCK_JOURNAL", OsString::from_vec(journal));
            }
            let error = signals.exec(&mut command);
            far_end.send(&Failure::NotRun);
            explain(&words[0], &error)
        })?;
        Ok(Gate { pid, line: line.expect("only the child takes it") })
    }

    /// Lets the command start.
    pub fn open(&self, grant: Grant) {
        self.line.send(&grant);
    }

    /// Whether the process, which has exited, could not become the command.
    pub fn has_failed(&self) -> bool {
        matches!(self.line.take(), Ok(Some(Failure::NotRun)))
    }
}

impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}

fn explain(program: &OsString, error: &io::Error) -> u8 {
    let (code, help) = match error.kind() {
        io::ErrorKind::NotFound => {
            (exit::UNAVAILABLE, "check its name and PATH; for a line of shell, use -c")
        }
        io::ErrorKind::OutOfMemory => (exit::OS, "free some memory"),
        _ => (exit::UNAVAILABLE, "check that it is a program, and that this user may run it"),
    };
    exit::say(format_args!("cannot run {program:?}: {error}\nhelp: {help}"));
    code
}
