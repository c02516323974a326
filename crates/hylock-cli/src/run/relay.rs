//! How the guard stands in for the command: it passes signals on, stops when the command stops, and
//! ends as the command ended.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use hylock::guard::Member;
use hylock_sys::signal::{self, Arrival, SignalFd};
use hylock_sys::{Target, signal_on_input};
use rustix::process::{
    DumpableBehavior, Pid, Signal, getpid, kill_current_process_group, kill_process,
    set_dumpable_behavior,
};

use super::job::{self, Job};
use super::line::{Line, Order, Report};
use super::probe::{Probe, Sighting};

pub struct Relay {
    pub job: Job,
    /// Every signal that `run` has been sent.
    received: HashSet<i32>,
    /// Whether `run` has been asked to stop since the command last did.
    is_stop_asked: bool,
    /// Whether the command alone has been passed a stop since the last SIGCONT.
    has_passed_stop: bool,
    /// The signal that stopped the command, until `run` has dealt with that.
    stop: Option<Signal>,
    /// How many SIGCONTs the probe, and the node, have yet to answer for. Each may undo that stop.
    continues_asked: usize,
    continues_relayed: usize,
    /// The group to which `run` has lent the terminal.
    borrower: Option<Pid>,
    continues: SignalFd,
}

/// Whether `run` has been continued, and why.
#[derive(PartialEq)]
enum Continue {
    None,
    /// The node has something to say.
    News,
    Sent,
}

impl Relay {
    pub fn new(job: Job) -> io::Result<Relay> {
        Ok(Relay {
            job,
            received: HashSet::new(),
            is_stop_asked: false,
            has_passed_stop: false,
            stop: None,
            continues_asked: 0,
            continues_relayed: 0,
            borrower: None,
            continues: SignalFd::only(Signal::CONT)?,
        })
    }

    /// Notes a signal as it arrives, which may be before anyone knows whom it was for.
    pub fn note(&mut self, arrival: Arrival) {
        self.received.insert(arrival.signal.as_raw());
        self.is_stop_asked |= job::is_job_stop(arrival.signal);
        self.continues_asked += usize::from(arrival.signal == Signal::CONT);
    }

    /// Notes that a signal has stopped the command, or that it is stopped no longer.
    pub fn note_stop(&mut self, signal: Option<Signal>) {
        self.stop = signal;
    }

    pub fn note_continue_relayed(&mut self) {
        self.continues_relayed -= 1;
    }

    /// Passes a signal on.
    pub fn pass(&mut self, sighting: Sighting, line: &Line<Order, Report>) {
        let Sighting { signal: number, is_from_kernel, is_own, to_group } = sighting;
        let Some(signal) = signal::from_number(number) else { return };
        self.continues_asked -= usize::from(signal == Signal::CONT);
        // A later SIGCONT voids a stop, and has wiped the probe's evidence of it.
        if is_own || job::is_job_stop(signal) && self.continues_asked > 0 {
            return;
        }
        let wants_terminal = is_from_kernel && [Signal::TTIN, Signal::TTOU].contains(&signal);
        if wants_terminal && self.reclaim_terminal() {
            // Another program of the caller's, such as a pager, was stopped for our borrower's sake.
            self.is_stop_asked = false;
            let _ = kill_current_process_group(Signal::CONT);
        } else if is_from_kernel && !to_group && [Signal::HUP, Signal::CONT].contains(&signal) {
            // A hang-up goes to the session's leader, and to the others when that exits. `run`
            // cannot exit before they have.
            self.signal_job(signal, line);
        } else if signal == Signal::TSTP && to_group && is_session_leader() {
            // The command may not report this stop, if only a child that it waits for took it.
            self.signal_job(Signal::CONT, line);
        } else {
            self.send(signal, to_group, line);
        }
    }

    /// Deals with a stop of the command, if there is one. If `run` is to stop too, it first calls `prepare`.
    pub fn follow_stop(
        &mut self,
        command: Pid,
        line: &Line<Order, Report>,
        probe: &Probe,
        prepare: impl FnOnce(),
    ) {
        let is_settled = self.continues_asked + self.continues_relayed == 0;
        let Some(signal) = self.stop.take_if(|_| is_settled) else { return };
        let is_asked = std::mem::take(&mut self.is_stop_asked);
        let wants_terminal = [Signal::TTIN, Signal::TTOU].contains(&signal);
        let separate = self.job.separate_group(command);
        if wants_terminal && let Some(group) = separate.filter(|&it| self.job.lend_terminal(it)) {
            self.borrower = Some(group);
            return job::signal_group(group, Signal::CONT);
        }
        // Some programs answer Ctrl-Z with SIGSTOP. Any other SIGSTOP is no business of the job's.
        if signal == Signal::STOP && !is_asked && self.borrower.is_none() {
            return;
        }
        // Raising a stop would wipe a SIGCONT that has not been read yet.
        if is_session_leader() || self.take_continue(probe) == Continue::Sent {
            return self.signal_job(Signal::CONT, line);
        }
        let is_stopped = || Member::read(command).is_none_or(|command| command.is_stopped);
        if !is_stopped() {
            return;
        }
        let signal = if wants_terminal { signal } else { Signal::TSTP };
        // From here on any news from the node, or its death, continues this process. That also
        // voids the stop while it is still pending, so no news can slip in unseen.
        let _ = signal_on_input(line.as_fd(), Some((Target::Process(getpid()), Signal::CONT)));
        let _ = kill_process(getpid(), signal);
        // A shell's `fg` may have come just before that, and then only the probe still has it.
        let is_due = line.is_quiet() && !probe.has_continue() && is_stopped();
        if is_due {
            if self.reclaim_terminal() || wants_terminal && separate.is_some() {
                // The terminal would have stopped the caller along with the command.
                let _ = kill_current_process_group(signal);
            }
            prepare();
            signal::suffer_pending(signal);
        } else {
            signal::take_pending(signal);
        }
        let _ = signal_on_input(line.as_fd(), None);
        match self.take_continue(probe) {
            // In an orphaned group the stop does nothing. A command that wants the terminal would
            // then only stop again, for ever.
            Continue::None if is_due && wants_terminal => {}
            Continue::None if is_due => self.signal_job(Signal::CONT, line),
            Continue::Sent => self.signal_job(Signal::CONT, line),
            // The node's news may leave the command stopped. If not, it withdraws this.
            Continue::None | Continue::News => self.stop = Some(signal),
        }
    }

    /// Consumes any SIGCONT. One to the group can merge with the node's news, but not at the probe.
    fn take_continue(&mut self, probe: &Probe) -> Continue {
        let own = self.continues.take();
        if probe.has_continue() {
            self.continues_asked += 1;
            probe.forget_continue();
            return Continue::Sent;
        }
        own.map_or(Continue::None, |it| if it.is_sent() { Continue::Sent } else { Continue::News })
    }

    /// Whether the terminal had to be taken back.
    pub fn reclaim_terminal(&mut self) -> bool {
        self.borrower.take().is_some_and(|group| self.job.reclaim_terminal(group))
    }

    /// Ends as flock(1) would: by the signal if `run` was sent it too, or else with 128 + n.
    pub fn end_by(&mut self, number: i32) -> u8 {
        let had_terminal = self.reclaim_terminal();
        if let Some(signal) = signal::from_number(number) {
            // A script must hear of a Ctrl-C that only the borrower was sent, or it would carry on.
            let is_key = had_terminal && [Signal::INT, Signal::QUIT].contains(&signal);
            if is_key && !self.received.contains(&number) {
                let _ = kill_current_process_group(signal);
            }
            if is_key || self.received.contains(&number) {
                // Our core dump would overwrite the command's.
                let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
                let _ = kill_process(getpid(), signal);
                signal::suffer_pending(signal);
            }
        }
        128 + number as u8
    }

    fn signal_job(&mut self, signal: Signal, line: &Line<Order, Report>) {
        if self.job.is_shared {
            let _ = kill_current_process_group(signal);
        }
        self.send(signal, true, line);
    }

    fn send(&mut self, signal: Signal, to_group: bool, line: &Line<Order, Report>) {
        self.has_passed_stop |= job::is_job_stop(signal) && !to_group;
        // A SIGCONT that the command had along with `run` may have overtaken that stop.
        if signal == Signal::CONT && std::mem::take(&mut self.has_passed_stop) && to_group {
            self.send(signal, false, line);
        }
        self.continues_relayed += usize::from(signal == Signal::CONT);
        line.send(&Order::Relay { signal: signal.as_raw(), to_group });
    }
}

/// No shell could continue such a job, so the kernel would not have stopped the command by itself.
fn is_session_leader() -> bool {
    // rustix's `getsid` cannot return the 0 that stands for a leader outside this namespace.
    Member::read(getpid()).is_some_and(|run| run.session == Some(run.pid))
}
