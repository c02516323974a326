//! The process that the user started. It guards the node, and stands in for the command.
//!
//! It has one thread, and leaves the storage alone once the node exists, so nothing can hang it.

mod ending;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use hylock::Timings;
use hylock::clock;
use hylock::guard::{Alarm, Instant, Post, Schedule, Tree, Verdict};
use hylock_sys::Fuse;
use hylock_sys::signal::{self, SignalFd};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, wait};

use super::job::Job;
use super::line::{HungUp, Line, Order, Outcome, Report};
use super::probe::Probe;
use super::relay::Relay;
use super::tell::{self, LEASE_OVER, PROCESS_KILLED};
use super::wires::Wires;

/// The pauses between looks for descendants that have left the command's group. They start short,
/// since that is when daemons are usually born.
const LOOK_SHORTEST: Duration = Duration::from_millis(20);
const LOOK_LONGEST: Duration = Duration::from_millis(250);

/// What `run` hands over to [`Guard::new`].
pub struct Parts {
    pub post: Post,
    pub line: Line<Order, Report>,
    pub space: PathBuf,
    pub timings: Timings,
    pub job: Job,
    pub tree: Tree,
    /// Whether `run` had children already, left by a program that it replaced.
    pub has_strangers: bool,
    pub node: Pid,
}

/// What exists only while the command, or a replay, may be running.
struct Hold {
    wires: Wires,
    since: Instant,
    next_look: Instant,
}

pub struct Guard {
    parts: Parts,
    node_pidfd: OwnedFd,
    probe: Option<Probe>,
    signals: SignalFd,
    alarm: Alarm,
    fuse: Fuse,
    relay: Relay,
    command: Option<Pid>,
    hold: Option<Hold>,
    replay: Option<Hold>,
    has_held: bool,
    /// The node's word, which also says that the command's tree is gone.
    outcome: Option<Outcome>,
    is_node_reaped: bool,
    /// When to stop waiting for a finished node to leave.
    patience: Instant,
}

/// Why the guard has to end things itself, and when the right to run ended.
struct Trouble(&'static str, Instant);

impl Guard {
    pub fn new(mut parts: Parts) -> io::Result<Guard> {
        let node_pidfd = pidfd_open(parts.node, PidfdFlags::empty())?;
        let probe = Probe::spawn()?;
        parts.tree.exempt(parts.node);
        parts.tree.exempt(probe.pid);
        let stderr = io::stderr();
        let own = [parts.line.as_fd(), node_pidfd.as_fd(), probe.as_fd()];
        let kept: Vec<_> = parts.post.descriptors().chain(own).chain([stderr.as_fd()]).collect();
        hylock_sys::close_all_except(&kept)?;
        Ok(Guard {
            relay: Relay::new(parts.job)?,
            parts,
            node_pidfd,
            probe: Some(probe),
            signals: SignalFd::all()?,
            alarm: Alarm::new()?,
            fuse: Fuse::new()?,
            command: None,
            hold: None,
            replay: None,
            has_held: false,
            outcome: None,
            is_node_reaped: false,
            patience: Instant::NEVER,
        })
    }

    /// Sees the run through, and gives the code to exit with.
    pub fn run(mut self) -> u8 {
        let Trouble(cause, since) = self.watch();
        let is_foreseen = self.outcome.is_some();
        let is_tree_gone = is_foreseen || self.end_tree(since);
        self.stand_down();
        self.dismiss_probe();
        self.end_node(is_tree_gone);
        let lost = if self.has_held { tell::lost } else { tell::not_run };
        let code = match self.outcome.take() {
            Some(Outcome::Exited(code)) => code,
            Some(Outcome::Signalled(number)) => self.relay.end_by(number),
            Some(Outcome::Lost(nodes)) if nodes != LEASE_OVER || is_foreseen => lost(&nodes),
            Some(Outcome::Lost(_)) | None => lost(cause),
        };
        self.relay.reclaim_terminal();
        code
    }

    /// Returns when the node has exited, or can no longer be left to it.
    fn watch(&mut self) -> Trouble {
        loop {
            self.parts.post.receive();
            if let Err(cause) = self.hear_signals().and_then(|()| self.hear_node()) {
                return match self.parts.post.look(clock::now()) {
                    Verdict::Strike { deadline } => Trouble(cause, deadline),
                    Verdict::Wait { deadline, .. } => Trouble(cause, deadline.min(clock::now())),
                };
            }
            let now = clock::now();
            let (deadline, mut until) = match self.parts.post.look(now) {
                Verdict::Wait { deadline, until } => (deadline, until),
                Verdict::Strike { deadline } if self.outcome.is_none() => {
                    return Trouble(LEASE_OVER, deadline);
                }
                Verdict::Strike { .. } => (Instant::NEVER, Instant::NEVER),
            };
            for hold in self.hold.iter_mut().chain(&mut self.replay) {
                // Frozen, this process could not end the command. Dead, it trips the wires.
                let at = Schedule::after(deadline, self.parts.timings.grace).guard_fuse;
                self.fuse.set((deadline != Instant::NEVER).then(|| clock::timespec(at)));
                if now >= hold.next_look {
                    self.parts.tree.look();
                    hold.wires.follow(&self.parts.tree, self.parts.job.group);
                    let pause = ((now - hold.since) / 4).clamp(LOOK_SHORTEST, LOOK_LONGEST);
                    hold.next_look = clock::now() + pause;
                }
                until = until.min(hold.next_look);
            }
            // A release is waited for while the lease lasts. Nothing else is worth a long wait.
            if self.outcome.is_some() && (!self.has_held || deadline == Instant::NEVER) {
                self.patience = self.patience.min(now + self.parts.timings.grace);
            }
            if now >= self.patience {
                return Trouble(LEASE_OVER, now);
            }
            let fds = [
                Some(self.signals.as_fd()),
                Some(self.parts.line.as_fd()),
                self.probe.as_ref().map(AsFd::as_fd),
                self.parts.post.socket(),
            ];
            self.alarm.wait(fds, until.min(self.patience));
        }
    }

    fn hear_signals(&mut self) -> Result<(), &'static str> {
        while let Some(arrival) = self.signals.take() {
            if arrival.signal == Signal::CHILD {
                self.reap();
            } else if arrival.is_sent() {
                self.relay.note(arrival);
                if let Some(probe) = &self.probe {
                    probe.ask(arrival);
                }
                let is_impatient = [Signal::INT, Signal::TERM].contains(&arrival.signal);
                if is_impatient && self.outcome.is_some() {
                    self.patience = self.patience.min(clock::now() + self.parts.timings.grace);
                }
            }
        }
        while self.outcome.is_none() {
            match self.probe.as_ref().map_or(Err(HungUp), Probe::answer) {
                Ok(Some(sighting)) => self.relay.pass(sighting, &self.parts.line),
                Ok(None) => break,
                Err(HungUp) => return Err(PROCESS_KILLED),
            }
        }
        Ok(())
    }

    fn hear_node(&mut self) -> Result<(), &'static str> {
        while let Some(report) = self.parts.line.take().or(Err("hylock's node was killed"))? {
            match (report, self.command) {
                (Report::Forked(pid), _) => self.command = Pid::from_raw(pid),
                (Report::Granted(token), Some(command)) => {
                    self.hold = self.arm(command, self.parts.job.first_group(command))?;
                    if self.hold.is_some() {
                        self.has_held = true;
                        self.parts.line.send(&Order::Start(token));
                    }
                }
                (Report::Withdrawn, _) => {
                    (self.hold, self.has_held) = (None, false);
                    self.spare_fuse();
                }
                (Report::Replaying(pid), _) => {
                    let Some(minder) = Pid::from_raw(pid) else { continue };
                    self.replay = self.arm(minder, minder)?;
                    if self.replay.is_some() {
                        self.parts.line.send(&Order::Replay(pid));
                    }
                }
                (Report::Replayed, _) => {
                    self.replay = None;
                    self.spare_fuse();
                }
                (Report::Stopped(number), _) => self.relay.note_stop(signal::from_number(number)),
                (Report::Continued, _) => self.relay.note_stop(None),
                (Report::ContinueRelayed, _) => self.relay.note_continue_relayed(),
                (Report::Finished(outcome), _) => self.accept(outcome),
                (Report::Granted(_), None) => unreachable!("the command is forked first"),
            }
        }
        if let (Some(command), Some(probe)) = (self.command, &self.probe) {
            self.relay.follow_stop(command, &self.parts.line, probe, || {
                // The node's own fuse stands in: its death continues this process.
                self.parts.post.excuse();
                self.fuse.set(None);
            });
        }
        Ok(())
    }

    /// Sets the kernel to end a process that is about to become a holder, and its group.
    fn arm(&mut self, first: Pid, group: Pid) -> Result<Option<Hold>, &'static str> {
        let now = clock::now();
        // Without a lease the node is about to give this grant back.
        let Verdict::Wait { deadline, .. } = self.parts.post.look(now) else { return Ok(None) };
        if deadline == Instant::NEVER {
            return Ok(None);
        }
        let wires = match Wires::lay(first, group) {
            Ok(wires) => wires,
            // A signal has just ended the wait, and the node is about to say so.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => return Ok(None),
            Err(_) => return Err("the system refused the sockets that guard it"),
        };
        let at = Schedule::after(deadline, self.parts.timings.grace).guard_fuse;
        self.fuse.set(Some(clock::timespec(at)));
        Ok(Some(Hold { wires, since: now, next_look: now + LOOK_SHORTEST }))
    }

    fn accept(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
        self.stand_down();
        self.dismiss_probe();
    }

    fn stand_down(&mut self) {
        self.fuse.set(None);
        (self.hold, self.replay) = (None, None);
    }

    /// Puts the fuse out, unless something still needs it.
    fn spare_fuse(&mut self) {
        if self.hold.is_none() && self.replay.is_none() {
            self.fuse.set(None);
        }
    }

    fn dismiss_probe(&mut self) {
        if let Some(probe) = self.probe.take() {
            let _ = kill_process(probe.pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(probe.pid), WaitOptions::empty());
            self.parts.tree.unexempt(probe.pid);
        }
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some(child)) => child,
                Ok(None) => return true,
                Err(errno) => return errno != Errno::CHILD,
            };
            let is_probe = self.probe.as_ref().is_some_and(|probe| probe.pid == pid);
            if !status.stopped() {
                self.parts.tree.unexempt(pid);
                self.is_node_reaped |= pid == self.parts.node;
                self.probe.take_if(|_| is_probe);
            } else if is_probe {
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }
}
