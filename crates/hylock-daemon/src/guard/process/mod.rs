//! The guard's own process. Its main thread leaves the storage alone, so nothing there can hang it.

mod log;
mod notebook;
mod wards;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hylock::clock;
use hylock::disk::Disk;
use hylock::guard::{Alarm, Board, Member, mark_stopped, notes};
use hylock_core::{Instant, Tenure};
use hylock_sys::signal::Mask;
use rustix::process::{Pid, getpid};

use super::bell::Bell;
use super::notes::{Charge, Note};
use super::resident;
use super::seats::{Holding, Occupant, Phase, Seats, Stopping};
use super::watchdog::{Device, Fenced, Keeper};
pub(super) use log::Log;
use notebook::Notebook;
use wards::Wards;

/// The name by which the program knows that it is to be the guard.
pub(super) const NAME: &str = "hylock-guard";

/// The longest pause between rounds, and so before a new holder's descendants are first looked for.
const ROUND: Duration = Duration::from_millis(250);
/// The same, while a dead daemon's clients are being waited for.
const ROUND_AFTER_DEATH: Duration = Duration::from_millis(20);
/// LVM removes a lockspace's device as soon as it has been left, so the guard first waits this long
/// for its own copy to close. Such a lockspace has a grace of at least a second.
const CLOSE_PATIENCE: Duration = Duration::from_millis(50);

static CAN_BE_STARTED: AtomicBool = AtomicBool::new(false);

/// Acts as the guard, if that is what this process was started for. A program that runs a daemon
/// calls it first of all.
pub fn main_if_asked() -> Option<ExitCode> {
    CAN_BE_STARTED.store(true, SeqCst);
    std::env::args_os().next().filter(|name| name == NAME)?;
    Mask::block_all();
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"hylock-guard");
    resident::lock_memory();
    resident::favour_this_process();
    let Ok(log) = Log::start() else { return Some(ExitCode::FAILURE) };
    let outcome = Post::take_up(log.clone()).and_then(Post::run);
    if let Err(error) = &outcome {
        log.say(error);
    }
    log.flush();
    Some(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn can_be_started() -> bool {
    CAN_BE_STARTED.load(SeqCst)
}

struct Host {
    charge: Charge,
    board: Arc<Board>,
    disk: OwnedFd,
    /// While its record is open, no other process of this machine takes the slot as its own.
    tenure: Option<(Tenure, Option<OwnedFd>)>,
}

struct Post {
    /// `None` once the daemon has exited, or become another program.
    line: Option<OwnedFd>,
    daemon: OwnedFd,
    knows_of_death: bool,
    seats: Arc<Seats>,
    bell: Bell,
    gone_bell: Bell,
    alarm: Alarm,
    log: Log,
    hosts: BTreeMap<u64, Host>,
    /// Both wait until this guard is on duty.
    before_duty: Option<(Notebook, Option<Pid>)>,
    device: Option<Device>,
    keeper: Option<Keeper>,
    /// Whether the keeper has yet to hear of a change.
    has_news: bool,
    stoppers: Vec<JoinHandle<()>>,
}

impl Post {
    fn take_up(log: Log) -> io::Result<Post> {
        let (line, alarm) = (io::stdin().as_fd().try_clone_to_owned()?, Alarm::new()?);
        alarm.wait([Some(line.as_fd())], Instant::NEVER);
        let Some((Note::Start { daemon: pid }, fds)) = notes::take(line.as_fd())? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let [daemon, seats, notebook, bell, gone_bell] = all_of(fds)?;
        Ok(Post {
            line: Some(line),
            daemon,
            knows_of_death: false,
            seats: Arc::new(Seats::map(seats.as_fd())?),
            bell: Bell(bell),
            gone_bell: Bell(gone_bell),
            alarm,
            log,
            hosts: BTreeMap::new(),
            before_duty: Some((Notebook::new(notebook.into()), Pid::from_raw(pid))),
            device: None,
            keeper: None,
            has_news: false,
            stoppers: Vec::new(),
        })
    }

    fn run(mut self) -> io::Result<()> {
        let (mut wards, mut has_died) = (None, false);
        loop {
            // After the death is seen, so that the daemon's last notes are taken in.
            let echo = self.receive()?;
            let mut until = Instant::NEVER;
            if self.seats.guard_on_duty() == Some(getpid()) {
                if let Some((notebook, daemon)) = self.before_duty.take() {
                    wards = Some(Wards::new(notebook, daemon, self.log.clone()));
                    // The last guard may have died before it rang.
                    self.gone_bell.ring();
                }
                until = self.round(wards.as_mut().expect("it is on duty"), has_died)?;
            } else if wards.is_some() || has_died || self.line.is_none() {
                return Ok(());
            }
            if let (Some(line), Some(echo)) = (&self.line, echo) {
                let _ = notes::send(line.as_fd(), &echo, &[]);
            }
            let is_unfenced = !self.hosts.values().any(|host| host.charge.has_watchdog);
            if has_died
                && is_unfenced
                && self.keeper.as_ref().is_none_or(Keeper::let_go)
                && self.hosts.is_empty()
            {
                self.stoppers.into_iter().for_each(|stopper| drop(stopper.join()));
                return Ok(());
            }
            let fds = [
                (!has_died).then(|| self.daemon.as_fd()),
                self.line.as_ref().map(AsFd::as_fd),
                wards.is_some().then(|| self.bell.as_fd()),
            ];
            has_died |= self.alarm.wait(fds, until)[0];
        }
    }

    /// Returns the echo that the daemon waits for, if any.
    fn receive(&mut self) -> io::Result<Option<u64>> {
        let (mut echo, (closing, closed)) = (None, mpsc::channel::<()>());
        while let Some(line) = &self.line {
            let (note, mut fds) = match notes::take(line.as_fd()) {
                Ok(Some(message)) => message,
                Ok(None) => break,
                Err(_) => {
                    self.line = None;
                    break;
                }
            };
            self.has_news = true;
            match note {
                Note::Start { .. } => return Err(io::ErrorKind::InvalidData.into()),
                Note::Watchdog(ladder) => {
                    let [file] = all_of(fds)?;
                    self.device = Some(Device { file, ladder });
                }
                Note::Host(charge) => {
                    let [board, disk] = all_of(fds)?;
                    let board = Arc::new(Board::map(board.as_fd())?);
                    self.hosts.insert(charge.id, Host { charge, board, disk, tenure: None });
                }
                Note::Tenure(id, tenure) => {
                    self.hosts.entry(id).and_modify(|it| it.tenure = Some((tenure, fds.pop())));
                }
                Note::Ended(id) => {
                    let Some(Host { charge, disk, .. }) = self.hosts.remove(&id) else { continue };
                    let sign = charge.superblock.layout().is_fixed().then(|| closing.clone());
                    // Closing it may wait for the storage.
                    let _ = thread::Builder::new().spawn(move || drop((disk, sign)));
                }
                Note::Echo(version) => echo = Some(version),
            }
        }
        drop(closing);
        let _ = closed.recv_timeout(CLOSE_PATIENCE);
        Ok(echo)
    }

    /// Returns when the next is due.
    fn round(&mut self, wards: &mut Wards, has_died: bool) -> io::Result<Instant> {
        self.bell.clear();
        self.seats.guard_rounds().fetch_add(1, SeqCst);
        let now = clock::now();
        if has_died && !std::mem::replace(&mut self.knows_of_death, true) {
            self.hosts.values().for_each(|host| host.board.fire());
            if !self.hosts.is_empty() {
                self.log.say("the daemon has died, so its holders are stopped and its slots freed");
            }
        }
        let next_deadline = self.watch_leases(now);
        let timings_of = |id| self.hosts.get(&id).map(|it| it.charge.superblock.timings);
        let (gone, next_step) =
            wards.tend(&self.seats, |id| timings_of(id).unwrap_or_default(), now);
        if !gone.is_empty() {
            gone.into_iter().for_each(|seat| self.seats.mark_gone(seat));
            self.gone_bell.ring();
            self.has_news = true;
        }
        if has_died {
            self.free_slots(now);
        }
        if std::mem::take(&mut self.has_news) {
            self.tell_keeper()?;
        }
        let is_waiting = has_died && !self.hosts.is_empty();
        let pause = if is_waiting { ROUND_AFTER_DEATH } else { ROUND };
        Ok(next_deadline.min(next_step).min(now + pause))
    }

    /// Begins to end the deadly holders of each lease that is over. Returns when the next one ends.
    fn watch_leases(&mut self, now: Instant) -> Instant {
        let mut next = Instant::NEVER;
        for host in self.hosts.values() {
            let lease = host.board.fire_if_due(now);
            host.board.set_guard_due(now + host.charge.superblock.timings.lease.max(ROUND * 4));
            if !lease.has_fired() {
                next = next.min(lease.deadline());
            }
        }
        for holder in self.seats.all().filter(|it| it.is_a_danger() && it.phase == Phase::Live) {
            let lease = self.hosts.get(&holder.host).map(|host| host.board.lease());
            if let Some(lease) = lease.filter(|lease| lease.has_fired()) {
                // sanlock's clients are promised their whole lease, whatever becomes of the daemon.
                let may_wait = self.knows_of_death && matches!(holder.stopping, Stopping::Asked(_));
                let latest = if may_wait { Instant::NEVER } else { now };
                self.seats.begin_ending(holder.seat, lease.deadline().min(latest));
                self.has_news = true;
            }
        }
        next
    }

    /// Marks STOPPED the slot of each of a dead daemon's hosts whose holders have stopped.
    fn free_slots(&mut self, now: Instant) {
        let is_free = |host: &mut Host| {
            // A client that is paused learns of the death only later, and trusts its deadline.
            let grace_ends = host.board.lease().deadline() + host.charge.superblock.timings.grace;
            let may_hold = |it: Occupant| match it.stopping {
                Stopping::Never => it.is_a_danger() && host.charge.has_watchdog,
                _ if it.holding == Holding::Plain => now < grace_ends && may_run(&it),
                _ => it.is_a_danger(),
            };
            !self.seats.all().filter(|it| it.host == host.charge.id).any(may_hold)
        };
        for (_, host) in self.hosts.extract_if(.., |_, host| is_free(host)) {
            self.has_news = true;
            let mut seats = self.seats.all().filter(|it| it.host == host.charge.id);
            let is_unfenced =
                seats.any(|it| it.stopping == Stopping::Never && it.holding != Holding::Nothing);
            if is_unfenced {
                self.log.say("no signal ends some sanlock leases, so they are left to time out");
            }
            let stopper = thread::Builder::new().spawn(move || {
                if let Some((tenure, record)) = host.tenure.filter(|_| !is_unfenced) {
                    mark_stopped(
                        &Disk::from(host.disk),
                        &host.charge.superblock,
                        tenure,
                        host.board.lease().deadline(),
                        record.as_ref(),
                    );
                }
            });
            self.stoppers.extend(stopper.ok());
        }
    }

    fn tell_keeper(&mut self) -> io::Result<()> {
        let fenced = |host: &Host| {
            let Charge { id, superblock, has_watchdog, .. } = host.charge;
            let (board, grace) = (host.board.clone(), superblock.timings.grace);
            has_watchdog.then_some(Fenced { id, board, grace })
        };
        let hosts = self.hosts.values().filter_map(fenced).collect();
        if let Some(device) = self.device.take() {
            self.keeper = Some(Keeper::start(device, self.seats.clone(), self.log.clone(), hosts)?);
        } else if let Some(keeper) = &self.keeper {
            keeper.update(hosts);
        }
        Ok(())
    }
}

/// Whether a client's own process may still be running.
fn may_run(client: &Occupant) -> bool {
    let find = |pid| Member::read_as_of(pid, client.admitted_at);
    client.pid.is_none_or(|pid| find(pid).is_some_and(|process| !process.is_dead))
}

/// Fewer come if this process has run out of descriptors.
fn all_of<const N: usize>(fds: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    fds.try_into().or(Err(io::Error::other("too many open files")))
}
