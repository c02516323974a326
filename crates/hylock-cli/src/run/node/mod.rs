//! The node: the member of the lockspace, and the command's parent.
//!
//! This thread watches processes and never touches the storage. An [`Attempt`] deals with the lock.
//! It is told to release only when this process has no child left, and since this is a subreaper
//! that means that the command's whole tree has ended, and that of any replay.

mod replaying;

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::thread::{self, Scope};
use std::time::Duration;

use hylock::clock;
use hylock::guard::{Alarm, Instant, Leash, Member, Schedule, Tree};
use hylock::{Error, Lapse};
use hylock_sys::signal::{self, Inherited, SignalFd};
use rustix::io::Errno;
use rustix::process::{
    Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper, setpgid, wait,
};

use super::Plan;
use super::attempt::{Attempt, Event, Work};
use super::gate::{Gate, Grant};
use super::job::{self, Job};
use super::line::{HungUp, Line, Order, Outcome, Report};
use super::replay::{self, Minder};
use super::tell::{LEASE_OVER, NODE_FAILED};
use crate::exit;

/// How often to look whether a host that is leaving has left.
const HOST_POLL: Duration = Duration::from_millis(2);
/// The longest wait for the library to say why a lease has ended.
const REASON_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    /// The lock is held, and the guard is getting ready.
    Granted(Grant),
    Running,
}

struct Node<'a, 'env> {
    scope: &'a Scope<'a, 'env>,
    plan: &'a Plan,
    job: Job,
    leash: &'a Leash,
    line: &'a Line<Report, Order>,
    gate: Gate,
    tree: Tree,
    children: SignalFd,
    alarm: Alarm,
    attempt: Option<Attempt>,
    phase: Phase,
    is_command_stopped: bool,
    /// How the command's first process ended.
    status: Option<Outcome>,
    /// What `run` ends with instead.
    verdict: Option<Outcome>,
    /// Whether the library has said that the holder's lock is lost, and so why.
    is_loss_explained: bool,
    /// Set once the tree must go.
    kill_at: Option<Instant>,
    is_guard_gone: bool,
    signals: Inherited,
    /// Those that have not begun.
    replays: VecDeque<replay::Request>,
    minder: Option<Minder>,
    /// A minder that was killed, so that its replay is over only when no child is left.
    unminded: Option<Minder>,
    is_guard_watching_replay: bool,
}

/// The whole life of the node's process.
pub fn main(
    plan: &Plan,
    job: Job,
    signals: Inherited,
    leash: Leash,
    line: Line<Report, Order>,
) -> io::Result<u8> {
    set_child_subreaper(Some(getpid()))?;
    let mut line = Some(line);
    let gate = Gate::spawn(plan, signals, || drop(line.take()))?;
    let line = line.expect("only the child takes it");
    // It fails only if a signal has ended the child already.
    let _ = setpgid(Some(gate.pid), Some(job.first_group(gate.pid)));
    // What kills `run`'s whole group must leave this process to clear up.
    setpgid(None, None)?;
    line.send(&Report::Forked(gate.pid.as_raw_pid()));
    let _ = rustix::thread::set_name(c"hylock-node");
    hylock_sys::close_all_except(&[
        io::stderr().as_fd(),
        line.as_fd(),
        leash.as_fd(),
        gate.as_fd(),
    ])?;
    let (tree, children) = (Tree::new(Member::this_process()?), SignalFd::only(Signal::CHILD)?);
    let alarm = Alarm::new()?;
    thread::scope(|scope| {
        let mut node = Node {
            scope,
            plan,
            job,
            leash: &leash,
            line: &line,
            gate,
            tree,
            children,
            alarm,
            attempt: None,
            phase: Phase::Waiting,
            is_command_stopped: false,
            status: None,
            verdict: None,
            is_loss_explained: false,
            kill_at: None,
            is_guard_gone: false,
            signals,
            replays: VecDeque::new(),
            minder: None,
            unminded: None,
            is_guard_watching_replay: false,
        };
        node.watch();
        node.finish();
    });
    // A host that gave up while it was joining is still backing out.
    let since = clock::now();
    while leash.is_in_use() && clock::now() < since + plan.timings.lease {
        // Usually it is only a thread that has yet to exit.
        thread::sleep((clock::now() - since).min(HOST_POLL));
    }
    Ok(0)
}

impl Node<'_, '_> {
    /// Returns once no child is left.
    fn watch(&mut self) {
        while self.reap() {
            self.hear_attempt();
            self.hear_guard();
            self.tend_replays();
            let now = clock::now();
            let until = match (self.kill_at, self.phase) {
                (Some(kill_at), _) => self.tree.press(now, kill_at),
                (None, Phase::Running) => self.check_lease(now),
                (None, _) if self.is_replaying() => self.seek(now).min(self.check_lease(now)),
                (None, _) => self.seek(now),
            };
            let fds = [
                Some(self.children.as_fd()),
                (!self.is_guard_gone).then(|| self.line.as_fd()),
                self.attempt.as_ref().map(AsFd::as_fd),
            ];
            self.alarm.wait(fds, until);
        }
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        while self.children.take().is_some() {}
        loop {
            let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            let status = match wait(options) {
                Ok(Some((pid, status))) if pid == self.gate.pid && self.status.is_none() => status,
                Ok(Some((pid, status))) => {
                    let is_minder = self.minder.as_ref().is_some_and(|minder| minder.pid == pid);
                    if is_minder && (status.exited() || status.signaled()) {
                        self.end_replay();
                    }
                    continue;
                }
                Ok(None) => return true,
                Err(errno) => return errno != Errno::CHILD,
            };
            self.is_command_stopped = status.stopped();
            if let Some(code) = status.exit_status() {
                self.status = Some(Outcome::Exited(code as u8));
            } else if let Some(number) = status.terminating_signal() {
                self.status = Some(Outcome::Signalled(number));
            } else if self.kill_at.is_none() {
                self.line
                    .send(&status.stopping_signal().map_or(Report::Continued, Report::Stopped));
            }
        }
    }

    /// Keeps asking for the lock, but not for a `run` that could not use it. Says when to look again.
    fn seek(&mut self, now: Instant) -> Instant {
        let guard_due = self.leash.guard_due();
        if self.is_command_stopped || now >= guard_due {
            self.withdraw();
            return now + self.plan.timings.beat;
        }
        if self.attempt.is_none() {
            if self.leash.is_in_use() {
                return now + HOST_POLL;
            }
            match Attempt::start(self.scope, self.plan, self.leash.clone(), self.line.as_fd()) {
                Ok(attempt) => self.attempt = Some(attempt),
                Err(error) => self.abort(Outcome::Exited(super::cannot_start(error))),
            }
        }
        guard_due.min(now + self.plan.timings.beat)
    }

    /// Gives up the request, or a lock that has not been used, and leaves the lockspace.
    fn withdraw(&mut self) {
        if let Some(attempt) = &self.attempt {
            attempt.stop(Work::Untouched);
        }
        if matches!(self.phase, Phase::Granted(_)) {
            self.phase = Phase::Waiting;
            self.line.send(&Report::Withdrawn);
        }
    }

    fn check_lease(&mut self, now: Instant) -> Instant {
        let (expiry, guard_due) = (self.leash.expiry(), self.leash.guard_due());
        if now >= expiry {
            self.lose(LEASE_OVER);
        } else if now >= guard_due {
            self.lose("`hylock run` was frozen for a whole lease");
        } else {
            return expiry.min(guard_due).min(now + self.plan.timings.beat);
        }
        now
    }

    fn hear_attempt(&mut self) {
        while let Some(event) = self.attempt.as_ref().and_then(Attempt::take) {
            let is_wanted = !self.attempt.as_ref().is_some_and(Attempt::is_stopped);
            self.is_loss_explained |= matches!(event, Event::Lost(_)) && self.has_holder();
            match event {
                Event::Granted(grant) if is_wanted && self.kill_at.is_none() => {
                    self.phase = Phase::Granted(grant);
                    self.line.send(&Report::Granted(grant.token));
                }
                Event::Granted(_) => {}
                Event::Lost(loss) if self.has_holder() => match loss {
                    // The guard fires in the same instant as a lease runs out, and may be first.
                    Error::Lost(Lapse::GuardLost) => self.lose(LEASE_OVER),
                    Error::Lost(lapse) => {
                        self.verdict
                            .take_if(|it| matches!(it, Outcome::Lost(why) if why == LEASE_OVER));
                        self.lose(&lapse.to_string());
                    }
                    _ => self.lose(NODE_FAILED),
                },
                Event::Lost(_) => self.withdraw(),
                Event::Replay(request) => self.replays.push_back(request),
                Event::Failed(code) if self.is_replaying() => {
                    self.verdict.get_or_insert(Outcome::Exited(code));
                    self.end_tree();
                }
                Event::Failed(code) => self.abort(Outcome::Exited(code)),
                Event::Over => {
                    self.attempt = None;
                    match self.phase {
                        Phase::Running => self.lose(NODE_FAILED),
                        _ => self.withdraw(),
                    }
                }
            }
        }
    }

    fn hear_guard(&mut self) {
        while !self.is_guard_gone {
            match (self.line.take(), self.phase) {
                (Ok(None), _) => return,
                (Ok(Some(Order::Start(token))), Phase::Granted(grant)) if token == grant.token => {
                    self.start(grant);
                }
                (Ok(Some(Order::Start(_))), _) => {}
                (Ok(Some(Order::Replay(pid))), _) => self.start_replay(pid),
                (Ok(Some(Order::Relay { signal, to_group })), _) => {
                    if let Some(signal) = signal::from_number(signal) {
                        self.deliver(signal, to_group);
                    }
                    if signal == Signal::CONT.as_raw() {
                        self.line.send(&Report::ContinueRelayed);
                    }
                }
                (Err(HungUp), _) => {
                    self.is_guard_gone = true;
                    self.abort(Outcome::Lost("`hylock run` was killed".into()));
                }
            }
        }
    }

    fn has_holder(&self) -> bool {
        self.phase == Phase::Running || self.is_replaying()
    }

    fn is_lease_sound(&self) -> bool {
        !self.leash.is_lost() && clock::now() < self.leash.expiry().min(self.leash.guard_due())
    }

    fn start(&mut self, grant: Grant) {
        let is_ready = self.kill_at.is_none() && self.status.is_none() && !self.is_command_stopped;
        if !is_ready || !self.is_lease_sound() {
            return self.withdraw();
        }
        self.phase = Phase::Running;
        self.leash.kill_holder(true);
        // Only now would the guard strike, so a pause since the last check must be caught here.
        if !self.is_lease_sound() {
            return self.lose(LEASE_OVER);
        }
        self.gate.open(grant);
    }

    /// Does with a signal what would have happened if the command had been in `run`'s place.
    fn deliver(&mut self, signal: Signal, to_group: bool) {
        // No group has both this process and the probe: the sender picked each out, as pkill does.
        let to_group = !signal::take_pending(signal) && to_group;
        if self.status.is_some() || Member::read(self.gate.pid).is_some_and(|it| it.is_dead) {
            // What the command left behind is all that `run` still stands for.
            self.tree.look();
            let holders = self.tree.holders();
            holders
                .filter(|it| !to_group || it.group != self.job.group)
                .for_each(|it| it.signal(signal));
            if job::is_job_stop(signal) {
                self.line.send(&Report::Stopped(signal.as_raw()));
            }
        } else if !to_group {
            let _ = kill_process(self.gate.pid, signal);
        } else if let Some(group) = self.job.separate_group(self.gate.pid) {
            job::signal_group(group, signal);
        }
    }

    fn lose(&mut self, cause: &str) {
        self.verdict.get_or_insert_with(|| Outcome::Lost(cause.into()));
        self.end_tree();
    }

    /// Ends the tree inside grace.
    fn end_tree(&mut self) {
        if self.kill_at.is_none() {
            let now = clock::now();
            let since = now.min(self.leash.expiry());
            let kill_at = Schedule::after(since, self.plan.timings.grace).kill;
            self.kill_at = Some(kill_at);
            if now < kill_at && self.leash.claim_warning() {
                self.tree.warn();
            }
        }
    }

    /// Ends the tree at once.
    fn abort(&mut self, outcome: Outcome) {
        self.verdict.get_or_insert(outcome);
        if !self.has_holder() && self.status.is_none() {
            // There is only the process at the gate, so spare the search for others.
            let _ = kill_process(self.gate.pid, Signal::KILL);
            self.kill_at = Some(clock::now() + self.plan.timings.beat);
        } else {
            self.kill_at = Some(clock::now());
        }
    }

    /// The tree is gone: releases and leaves.
    fn finish(mut self) {
        self.hear_attempt();
        self.hear_guard();
        let mut work = Work::Untouched;
        self.leash.kill_holder(false);
        self.unminded.take().into_iter().for_each(|minder| minder.finish(None));
        if self.phase == Phase::Running {
            // The guard may have ended the command, whose own status would then mislead.
            if self.leash.is_lost() || clock::now() >= self.leash.expiry() {
                self.lose(LEASE_OVER);
                // The library ends the lease first, and says why a moment later.
                if let Some(attempt) = self.attempt.as_ref().filter(|_| !self.is_loss_explained) {
                    let patience = (self.plan.timings.grace / 4).min(REASON_WAIT_MAX);
                    self.alarm.wait([Some(attempt.as_fd())], clock::now() + patience);
                    self.hear_attempt();
                }
            }
            work = match (&self.verdict, &self.status) {
                _ if self.gate.has_failed() => Work::Untouched,
                (None, Some(Outcome::Exited(0))) => Work::Finished,
                // A script that fails half way, or whose child is killed, leaves its journal open.
                (None, Some(Outcome::Exited(_))) if self.plan.journal.is_none() => Work::Finished,
                _ => Work::Broken,
            };
        }
        if let Some(attempt) = &self.attempt {
            attempt.stop(work);
        }
        let outcome = self.verdict.or(self.status).unwrap_or(Outcome::Exited(exit::SOFTWARE));
        let is_fuse_lit = self.phase == Phase::Running || matches!(outcome, Outcome::Lost(_));
        self.line.send(&Report::Finished(outcome));
        let is_guard_frozen = !self.is_guard_gone && clock::now() >= self.leash.guard_due();
        if is_guard_frozen && is_fuse_lit {
            // Left stopped, it would die of its fuse without a word.
            let _ = getppid().map(|guard| kill_process(guard, Signal::CONT));
        }
        if self.is_guard_gone && !self.job.is_shared {
            self.job.reclaim_terminal(self.gate.pid);
        }
    }
}
