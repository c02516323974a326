//! One host: the core's state machine, and the threads that serve it.
//!
//! The state machine sits under one mutex. Whichever thread has an event steps it and carries out
//! the actions, so a lock that needs no I/O costs no thread switch and no system call.
//!
//! - Nothing blocks under the mutex: no disk I/O, no log, no waker.
//! - The clock is read under the mutex, so time never goes backwards.
//!
//! | Thread | Job | May hang on |
//! |---|---|---|
//! | keeper | sets up, logs, tears down | the state folder, a log; the storage, while it sets up |
//! | path | checks that the path still names the lockspace | the storage |
//! | timer | extends or ends the lease | nothing |
//! | load | reads the kernel's signals, if any is watched | a kernel short of memory |
//! | replay | the caller's replayer, for one dead host | anything |
//! | fence | fences one dead host | the data disks, a command |
//! | fenced | sees whether this machine has lost its key | the data disks |
//! | pulse, scan, lock I/O, reserve | one [lane](lanes) each | the storage |

mod calls;
mod fences;
pub(crate) mod hosting;
mod inbox;
mod keeper;
mod lanes;
mod log;
mod observed;
mod replays;
pub(crate) mod resources;
mod setup;
mod state;
pub(crate) mod suspend;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::task::Waker;
use std::time::Duration;

use hylock_core::format::Superblock;
use hylock_core::{Handle, HostId, Instant, Lapse, Load, Timings};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use crate::demands::Demands;
use crate::disk::Disk;
use crate::latch::{Latch, MUST_NOT_WAIT, block_for, spawn, wake_all};
use crate::links::Cork;
use crate::options::Settings;
use crate::stats::Counters;
use crate::{Error, Peer, Result, clock, overload};

pub(crate) use calls::Asked;
use hosting::Service;
use resources::Lodging;
pub(crate) use setup::random_seed;
use state::{State, Step};

/// What the successive hosts of one [`Space`](crate::Space) share.
pub(crate) struct Site {
    pub settings: Settings,
    pub counters: Counters,
    /// The lockspace that the first of them found at the path.
    pub superblock: OnceLock<Superblock>,
    /// The daemon's hosts are given theirs, and open nothing.
    disk: Option<Arc<Disk>>,
    /// False if the path belongs to another mount namespace.
    checks_path: bool,
    /// Set where slots are fixed.
    lodging: Option<Lodging>,
}

impl Site {
    pub fn new(settings: Settings) -> Site {
        let (counters, superblock) = Default::default();
        Site { settings, counters, superblock, disk: None, checks_path: true, lodging: None }
    }

    pub fn timings(&self) -> Timings {
        let timings = self.superblock.get().map(|superblock| superblock.timings);
        timings.unwrap_or_default().with_lease(self.lodging.map(|it| it.lease))
    }
}

/// One membership of a lockspace, from before it joins until after it has ended.
pub(crate) struct Node {
    site: Arc<Site>,
    /// Tells the process that started this node from its forked children.
    process: u64,
    service: Option<Service>,
    state: Mutex<State>,
    timer: OwnedFd,
    keeper_bell: Condvar,
    /// When the lease ends, for holders to read without the mutex.
    deadline: AtomicU64,
    /// How the attempt to join came out.
    pub joined: Latch<Result<HostId>>,
    /// Why holders must stop.
    pub lost: Latch<Error>,
    pub demands: Demands<Handle>,
    marks_cleared: Latch<()>,
    /// Set once no I/O is left, and the guard and the port are free.
    pub ended: Latch<Result<()>>,
}

impl Node {
    /// Begins to join, once `predecessor` is out of the way. It never waits for the storage.
    pub fn start(
        site: Arc<Site>,
        predecessor: Option<Arc<Node>>,
        service: Option<Service>,
    ) -> Result<Arc<Node>> {
        let node = Node::new(site, service)?;
        node.spawn("hylock-keeper", |node| node.keep(predecessor))?;
        Ok(node)
    }

    fn new(site: Arc<Site>, service: Option<Service>) -> Result<Arc<Node>> {
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)
            .map_err(|errno| Error::io("make a timer", errno))?;
        hylock_sys::count_forks().map_err(|error| Error::io("watch for forks", error))?;
        Ok(Arc::new(Node {
            site,
            process: hylock_sys::fork_count(),
            service,
            state: Mutex::default(),
            timer,
            keeper_bell: Condvar::new(),
            deadline: AtomicU64::new(0),
            joined: Latch::default(),
            lost: Latch::default(),
            demands: Demands::default(),
            marks_cleared: Latch::default(),
            ended: Latch::default(),
        }))
    }

    fn spawn(
        self: &Arc<Node>,
        name: &str,
        run: impl FnOnce(Arc<Node>) + Send + 'static,
    ) -> Result<()> {
        let node = self.clone();
        spawn(name, move || run(node))
    }

    /// Whether this is a copy in a forked child, which has none of the threads and holds nothing.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.process != hylock_sys::fork_count()
    }

    /// Whether this host will never take another request.
    pub fn is_over(&self) -> bool {
        self.lost.get().is_some()
            || self.ended.get().is_some()
            || matches!(self.joined.get(), Some(Err(_)))
    }

    /// Whether holders may go on. It reads the clock itself, so it is right just after a pause.
    pub fn check(self: &Arc<Node>) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::Forked);
        }
        if self.lost.get().is_none() && clock::now() >= Instant(self.deadline.load(Acquire)) {
            // Settle it under the mutex, so that no later call can answer otherwise.
            self.step(|step| step.catch_up());
        }
        self.loss()
    }

    /// Waits until [`Node::check`] fails.
    pub async fn until_lost(self: Arc<Node>) -> Error {
        match self.check() {
            Ok(()) => self.lost.wait().await.clone(),
            Err(loss) => loss,
        }
    }

    /// Every other host that has not ended, while this one is a member.
    pub fn peers(&self) -> Vec<Peer> {
        let (Some(Ok(me)), Some(superblock)) = (self.joined.get(), self.site.superblock.get())
        else {
            return Vec::new();
        };
        let state = self.state();
        let Some(host) = state.host.as_ref().filter(|_| !self.is_over()) else { return Vec::new() };
        let (slots, now) = (0..superblock.geometry.slots, clock::now());
        let others = slots.filter(|&slot| slot != me.slot);
        others.filter_map(|slot| Peer::in_slot(host.roster(), slot, now)).collect()
    }

    /// Runs `event` under the mutex, carries out what the core then asks, and wakes whoever that
    /// concerns.
    #[inline]
    fn step<T>(self: &Arc<Node>, event: impl FnOnce(&mut Step<'_>) -> T) -> T {
        let cork = Cork::insert();
        let (mut state, is_sound) = match self.state.lock() {
            Ok(state) => (state, true),
            Err(poisoned) => (poisoned.into_inner(), false),
        };
        let mut step = Step::new(self, &mut state);
        if !is_sound {
            step.break_down();
        }
        let output = event(&mut step);
        let wakeups = step.finish();
        drop(state);
        drop(cork);
        wakeups.idle_workers.into_iter().for_each(Waker::wake);
        wake_all(wakeups.wakers, wakeups.spent);
        if wakeups.keeper {
            self.keeper_bell.notify_one();
        }
        for lane in wakeups.new_workers {
            // On failure the I/O stays queued, and the next step tries again.
            let _ = self.hire(lane);
        }
        for fence in &wakeups.fences {
            self.start_fence(fence);
        }
        for dead in &wakeups.replays {
            self.start_replay(dead);
        }
        if let Some(service) = self.service.as_ref().filter(|_| wakeups.sink) {
            service.sink.flush();
        }
        output
    }

    /// For bookkeeping that leaves the core alone.
    fn state(&self) -> MutexGuard<'_, State> {
        crate::latch::locked(&self.state)
    }

    fn arm_timer(&self, when: Instant) {
        clock::set_timer(&self.timer, when);
    }

    /// Makes this thread real-time, where the guard and the system allow it. It is only for those
    /// that a client cannot keep busy.
    fn hasten(&self) {
        if self.state().leash.as_ref().is_some_and(|leash| leash.is_urgent()) {
            let _ = hylock_sys::make_real_time(1);
        }
    }

    fn run_timer(self: Arc<Node>) {
        self.hasten();
        loop {
            // However the read ends, an early tick is harmless.
            let _ = rustix::io::read(&self.timer, &mut [0; 8]);
            if self.step(|step| step.tick()).is_break() {
                return;
            }
        }
    }

    fn watch_load(self: Arc<Node>, watched: Load, beat: Duration) {
        while block_for(beat, self.ended.wait()).is_none() {
            // A reading that fails leaves the last one standing.
            if let Ok(load) = overload::read(&watched) {
                self.step(|step| step.tell(|host, now| host.handle_load(now, load)));
            }
        }
    }

    fn give_up(self: &Arc<Node>, why: Lapse) {
        self.step(|step| step.give_up(why));
    }

    /// Refuses waiters, and leaves once every lock is released. Returns how many are still held.
    pub fn leave(self: &Arc<Node>) -> usize {
        self.step(|step| step.leave())
    }

    /// How the leave came out.
    pub async fn left(&self) -> Result<()> {
        self.ended.wait().await.clone()
    }

    /// Waits for the leave for as long as it gets somewhere within every `patience`, or a replay
    /// holds it up under a sound lease.
    pub fn wait_until_left(&self, patience: Duration) -> Result<()> {
        if MUST_NOT_WAIT.get() {
            return Ok(());
        }
        loop {
            let (before, was_replaying) = {
                let state = self.state();
                (state.lock_writes_done, state.replays > 0 && self.lost.get().is_none())
            };
            if let Some(outcome) = block_for(patience, self.left()) {
                return outcome;
            }
            if !was_replaying && self.state().lock_writes_done == before {
                let cause = format!("leaving it made no progress for {patience:?}");
                return Err(Error::Storage { path: self.site.settings.path.clone(), cause });
            }
        }
    }
}
