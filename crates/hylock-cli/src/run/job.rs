//! Process groups and the terminal.
//!
//! If `run` leads its process group, as an interactive shell's job does, the command shares that
//! group and the terminal needs no help. Otherwise the group is the caller's, which the tripwire
//! must never kill. Then the command gets a group of its own, and is lent the terminal when it
//! first needs it.

use std::os::fd::OwnedFd;

use hylock::guard::Member;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// Where `run` stands among process groups.
#[derive(Clone, Copy)]
pub struct Job {
    /// `run`'s group, unless that began outside this namespace.
    pub group: Option<Pid>,
    /// Whether `run` leads it.
    pub is_shared: bool,
}

impl Job {
    pub fn of(run: &Member) -> Job {
        Job { group: run.group, is_shared: run.group == Some(run.pid) }
    }

    /// The group in which the command starts.
    pub fn first_group(&self, command: Pid) -> Pid {
        self.group.filter(|_| self.is_shared).unwrap_or(command)
    }

    /// The group that the command is in now, if that is not `run`'s.
    pub fn separate_group(&self, command: Pid) -> Option<Pid> {
        Member::read(command)?.group.filter(|&group| Some(group) != self.group)
    }

    /// Passes the terminal to `group`, if `run`'s group has it.
    pub fn lend_terminal(&self, group: Pid) -> bool {
        self.group.is_some_and(|own| pass_terminal(own, group))
    }

    /// Takes the terminal back, if `group` has it.
    pub fn reclaim_terminal(&self, group: Pid) -> bool {
        self.group.is_some_and(|own| pass_terminal(group, own))
    }
}

/// Signals a group. To kill(2), group 1 would mean every process.
pub fn signal_group(group: Pid, signal: Signal) {
    if !group.is_init() {
        let _ = kill_process_group(group, signal);
    }
}

/// Whether a signal asks a job to stop, in the way that a program may catch.
pub fn is_job_stop(signal: Signal) -> bool {
    [Signal::TSTP, Signal::TTIN, Signal::TTOU].contains(&signal)
}

/// This works from the background too, since the caller blocks SIGTTOU.
fn pass_terminal(from: Pid, to: Pid) -> bool {
    terminal().is_some_and(|tty| tcgetpgrp(&tty) == Ok(from) && tcsetpgrp(&tty, to).is_ok())
}

fn terminal() -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).ok()
}
