//! The daemon's thread that keeps a guard running, and tells it what the ledger says.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hylock::clock;
use hylock::guard::{Alarm, notes};
use hylock_core::Tenure;
use hylock_sys::signal::Mask;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, getpid, pidfd_open, pidfd_send_signal, waitid,
};

use super::ledger::Ledger;
use super::notes::Note;
use super::{Shared, process};

const CHECK: Duration = Duration::from_millis(500);
/// A guard that stands still for this many checks is frozen. Counting them, and not the time, lets
/// a pause of the whole machine pass.
const CHECKS_MISSED_MAX: u32 = 6;
const CHECKS_AT_START: u32 = 40;
/// The least time between two starts.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn spawn(shared: Arc<Shared>) -> io::Result<()> {
    // After a reload, this is the last program's guard, and still a child of this process.
    let on_duty = shared.seats.guard_on_duty().and_then(|pid| Process::of(pid).ok());
    let warden = Warden { alarm: Alarm::new()?, shared, on_duty, unreaped: Vec::new() };
    let mask = Mask::block_all();
    let spawned = std::thread::Builder::new().name("hylock-warden".into()).spawn(|| warden.run());
    mask.restore();
    spawned.map(drop)
}

struct Warden {
    shared: Arc<Shared>,
    alarm: Alarm,
    on_duty: Option<Process>,
    unreaped: Vec<Process>,
}

struct Process {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Process {
    fn of(pid: Pid) -> io::Result<Process> {
        Ok(Process { pid, pidfd: pidfd_open(pid, PidfdFlags::empty())? })
    }

    /// Returns whether it is gone.
    fn reap(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        !matches!(waitid(WaitId::PidFd(self.pidfd.as_fd()), options), Ok(None))
    }
}

/// The line to one guard, and what that guard has been told.
struct Line {
    socket: OwnedFd,
    hosts: HashMap<u64, Option<Tenure>>,
    has_device: bool,
    is_briefed: bool,
}

impl Warden {
    fn run(mut self) {
        let mut last_failure = String::new();
        loop {
            let started_at = clock::now();
            let Err(error) = self.start().and_then(|line| {
                last_failure.clear();
                self.serve(line)
            }) else {
                return;
            };
            if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
                tracing::warn!("the guard process failed, so another is started: {error}");
            }
            self.alarm.wait([], started_at + RESTART_PAUSE);
        }
    }

    /// Starts a guard, and only once it knows all does it take the place of the last.
    fn start(&mut self) -> io::Result<Line> {
        let (socket, far_end) = notes::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(process::NAME).stdin(far_end).stdout(Stdio::null()).current_dir("/");
        let guard = Process::of(Pid::from_child(&command.spawn()?))?;
        drop(command);
        let mut line = Line { socket, hosts: HashMap::new(), has_device: false, is_briefed: false };
        if let Err(error) = self.brief(&mut line) {
            self.kill(guard);
            return Err(error);
        }
        self.appoint(Some(guard));
        Ok(line)
    }

    fn brief(&self, line: &mut Line) -> io::Result<()> {
        let Shared { seats_file, notebook, guard_bell, gone_bell, .. } = &*self.shared;
        let daemon = Process::of(getpid())?;
        let fds = [&daemon.pidfd, seats_file, notebook, &guard_bell.0, &gone_bell.0];
        self.send(line, &Note::Start { daemon: daemon.pid.as_raw_pid() }, &fds.map(AsFd::as_fd))?;
        let ledger = self.shared.ledger().clone();
        self.tell(line, &ledger)
    }

    fn appoint(&mut self, guard: Option<Process>) {
        self.shared.seats.put_on_duty(guard.as_ref().map(|guard| guard.pid));
        if let Some(last) = std::mem::replace(&mut self.on_duty, guard) {
            self.kill(last);
        }
    }

    fn kill(&mut self, guard: Process) {
        let _ = pidfd_send_signal(&guard.pidfd, Signal::KILL);
        self.unreaped.push(guard);
    }

    /// Returns when the daemon has finished, or with what is wrong with the guard.
    fn serve(&mut self, mut line: Line) -> io::Result<()> {
        let shared = self.shared.clone();
        let (mut told, mut rounds, mut missed) = (0, 0, 0);
        let mut check_at = clock::now() + CHECK;
        loop {
            shared.warden_bell.clear();
            let news = Some(shared.ledger()).filter(|it| it.version != told).map(|it| it.clone());
            if let Some(ledger) = news {
                self.tell(&mut line, &ledger)?;
                if ledger.is_finished {
                    self.finish(&ledger);
                }
                told = ledger.version;
                shared.ledger().heard = told;
                shared.heard.notify_all();
                if ledger.is_finished {
                    return Ok(());
                }
            }
            self.unreaped.retain(|guard| !guard.reap());
            if clock::now() >= check_at {
                let before =
                    std::mem::replace(&mut rounds, shared.seats.guard_rounds().load(SeqCst));
                missed = if rounds == before { missed + 1 } else { 0 };
                check_at = clock::now() + CHECK;
            }
            if missed >= CHECKS_MISSED_MAX {
                return Err(io::Error::other("it is frozen"));
            }
            let fds = [Some(line.socket.as_fd()), Some(shared.warden_bell.as_fd())];
            if let [true, _] = self.alarm.wait(fds, check_at) {
                return Err(io::Error::other("it has exited"));
            }
        }
    }

    fn finish(&mut self, ledger: &Ledger) {
        // A watchdog that cannot be stopped needs its guard for good.
        if ledger.device.as_ref().is_none_or(|device| device.stop().is_ok()) {
            self.appoint(None);
        }
        for guard in &self.unreaped {
            self.alarm.wait([Some(guard.pidfd.as_fd())], clock::now() + CHECK);
            guard.reap();
        }
    }

    /// Sends what the guard does not know yet, and waits until it has acted on that.
    fn tell(&self, line: &mut Line, ledger: &Ledger) -> io::Result<()> {
        let is_new = !std::mem::replace(&mut line.is_briefed, true);
        if let Some(device) = ledger.device.as_ref().filter(|_| !line.has_device) {
            self.send(line, &Note::Watchdog(device.ladder.clone()), &[device.file.as_fd()])?;
            line.has_device = true;
        }
        let ended = line.hosts.extract_if(|id, _| !ledger.hosts.contains_key(id));
        for (id, _) in ended.collect::<Vec<_>>() {
            self.send(line, &Note::Ended(id), &[])?;
        }
        for (&id, entry) in &ledger.hosts {
            let known = line.hosts.insert(id, entry.tenure.as_ref().map(|it| it.0));
            if known.is_none() {
                let fds = [entry.board.as_fd(), entry.disk.as_fd()];
                self.send(line, &Note::Host(entry.charge), &fds)?;
            }
            if let Some((tenure, record)) = &entry.tenure
                && known.flatten() != Some(*tenure)
            {
                let record = record.as_ref().map(AsFd::as_fd);
                self.send(line, &Note::Tenure(id, *tenure), record.as_slice())?;
            }
        }
        self.send(line, &Note::Echo(ledger.version), &[])?;
        // A program can be slow to start on a machine that is short of everything.
        let checks = if is_new { CHECKS_AT_START } else { CHECKS_MISSED_MAX };
        for _ in 0..checks {
            self.alarm.wait([Some(line.socket.as_fd())], clock::now() + CHECK);
            if notes::take::<u64>(line.socket.as_fd())?.is_some() {
                return Ok(());
            }
        }
        Err(io::Error::other("it does not answer"))
    }

    fn send(&self, line: &Line, note: &Note, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        const RETRY: Duration = Duration::from_millis(2);
        let until = clock::now() + CHECK * CHECKS_MISSED_MAX;
        loop {
            match notes::send(line.socket.as_fd(), note, fds) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && clock::now() < until => {
                    self.alarm.wait([], clock::now() + RETRY);
                }
                outcome => return outcome,
            }
        }
    }
}
