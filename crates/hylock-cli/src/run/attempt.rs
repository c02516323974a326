//! One go at the lock, on a thread of its own: join, wait, hold, release and leave.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Scope, Thread};
use std::time::Duration;

use hylock::client::Operator;
use hylock::guard::{Instant, Leash, Minder};
use hylock::{Error, Lapse, Lock, Result, Space, clock};
use rustix::event::{EventfdFlags, eventfd};

use super::Plan;
use super::gate::Grant;
use super::{replay, tell};
use crate::exit;

/// No timeout ends a wait sooner, unless the lock or every slot is known to be taken. So a short
/// one gets a free lock, as with flock(1), although that takes I/O.
const FAIR_CHANCE: Duration = Duration::from_secs(1);
/// A wait longer than this is explained, on a terminal.
const NOTICEABLE: Duration = Duration::from_millis(200);
/// How long after a timeout the daemon has to show that it runs.
const PING_MAX: Duration = Duration::from_secs(5);

pub enum Event {
    Granted(Grant),
    Lost(Error),
    Replay(replay::Request),
    /// The user has been told why, and `run` is to exit with this code.
    Failed(u8),
    /// The last event.
    Over,
}

/// What became of the work under the lock.
#[derive(Clone, Copy)]
pub enum Work {
    /// None was done, so an abandoned lock stays so.
    Untouched,
    Finished,
    Broken,
}

/// The node's handle on that thread.
pub struct Attempt {
    events: mpsc::Receiver<Event>,
    shared: Arc<Shared>,
    thread: Thread,
}

struct Shared {
    /// Readable while there may be events.
    bell: OwnedFd,
    stop: OnceLock<Work>,
    events: mpsc::Sender<Event>,
}

impl Shared {
    fn send(&self, event: Event) {
        let _ = self.events.send(event);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Attempt {
    /// Neither the thread nor the library's keep `line` open: they may hang on the storage, and the
    /// guard must learn of this process's death even then.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        plan: &'scope Plan,
        leash: Leash,
        line: BorrowedFd<'scope>,
    ) -> io::Result<Attempt> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (sender, events) = mpsc::channel();
        let shared = Arc::new(Shared { bell, stop: OnceLock::new(), events: sender });
        let seeker = Seeker { plan, shared: shared.clone() };
        let thread = thread::Builder::new().spawn_scoped(scope, move || {
            match hylock_sys::close_in_this_thread(line) {
                Ok(()) => seeker.run(leash),
                Err(error) => seeker.send(Event::Failed(exit::report(&error.into()))),
            }
        })?;
        Ok(Attempt { events, shared, thread: thread.thread().clone() })
    }

    /// The next event, if one has come.
    pub fn take(&self) -> Option<Event> {
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
        self.events.try_recv().ok()
    }

    /// Has it give up the wait or release the lock, and leave. Only the first call counts.
    pub fn stop(&self, work: Work) {
        let _ = self.shared.stop.set(work);
        self.thread.unpark();
    }

    pub fn is_stopped(&self) -> bool {
        self.shared.stop.get().is_some()
    }
}

impl AsFd for Attempt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }
}

struct Seeker<'a> {
    plan: &'a Plan,
    shared: Arc<Shared>,
}

impl Drop for Seeker<'_> {
    fn drop(&mut self) {
        self.send(Event::Over);
    }
}

impl Seeker<'_> {
    fn send(&self, event: Event) {
        self.shared.send(event);
    }

    fn run(&self, leash: Leash) {
        let fair_until = clock::now() + FAIR_CHANCE;
        let space = match self.join(leash.clone(), fair_until) {
            Ok(space) => space,
            Err(error) => return self.fail(error),
        };
        match self.lock(&space, fair_until) {
            Ok(lock) => self.hold(lock, &leash),
            Err(error) => self.fail(error),
        }
        if let Err(error) = space.close() {
            tell::verbose(self.plan, error);
        }
    }

    fn join(&self, leash: Leash, fair_until: Instant) -> Result<Space> {
        let plan = self.plan;
        let is_full = Arc::new(AtomicBool::new(false));
        let (flag, thread) = (is_full.clone(), thread::current());
        let minder = Minder { pid: std::process::id(), parent: plan.sole_ancestor };
        let options = plan.options.clone().guard(leash).minded_by(minder);
        let mut options = options.on_waiting_for_slot(move || {
            flag.store(true, SeqCst);
            thread.unpark();
        });
        if plan.replay.is_some() {
            let shared = self.shared.clone();
            options = options
                .replayer(move |it| replay::ask(it, |request| shared.send(Event::Replay(request))));
        }
        let mut is_told = false;
        self.drive(options.open_async(&plan.space), || {
            if !is_full.load(SeqCst) {
                return plan.give_up_at.max(fair_until);
            }
            if !std::mem::replace(&mut is_told, true) {
                tell::waiting_for_slot(plan);
            }
            plan.give_up_at
        })
    }

    fn lock(&self, space: &Space, fair_until: Instant) -> Result<Lock> {
        let plan = self.plan;
        let request = space.request(&plan.lock, plan.mode);
        if plan.is_try || plan.give_up_at < fair_until {
            let attempt = request.clone().no_wait().wait_async();
            match self.wait(attempt, plan.give_up_at.max(fair_until)) {
                Err(Error::Busy) if !plan.is_try => {}
                answer => return answer,
            }
        }
        self.wait(request.wait_async(), plan.give_up_at)
    }

    /// Waits for the lock, and says who has it if that takes a while.
    fn wait(&self, request: impl Future<Output = Result<Lock>>, until: Instant) -> Result<Lock> {
        let mut request = pin!(request);
        let noticed_at = clock::now() + NOTICEABLE;
        match self.drive(request.as_mut(), || until.min(noticed_at)) {
            Err(Error::TimedOut) if noticed_at < until => tell::waiting_for_lock(self.plan),
            answer => return answer,
        }
        self.drive(request, || until)
    }

    fn hold(&self, lock: Lock, leash: &Leash) {
        let is_daemons = lock.deadline().is_some();
        self.pass_deadline(&lock, leash);
        if self.shared.stop.get().is_none() {
            tell::granted(self.plan, &lock);
            let (token, abandoned) = (lock.token(), lock.was_abandoned());
            self.send(Event::Granted(Grant { token, abandoned, host: lock.host_id() }));
        }
        let mut lost = pin!(lock.lost());
        let loss = loop {
            let again_at = self.pass_deadline(&lock, leash);
            match self.drive(async { Ok(lost.as_mut().await) }, || again_at) {
                Err(Error::TimedOut) => {}
                loss => break loss,
            }
        };
        if let Ok(loss) = loss {
            let is_lease_over = is_daemons && !matches!(loss, Error::Lost(Lapse::Evicted));
            self.send(Event::Lost(loss));
            if is_lease_over {
                leash.deadline(clock::now().min(leash.expiry()));
            }
        }
        // Even a lost lock is kept until the command is gone: its release lets peers take over.
        let released = match self.shared.stop.wait() {
            Work::Finished => lock.release(),
            Work::Untouched => lock.give_back(),
            Work::Broken => lock.abandon(),
        };
        match released {
            Ok(()) => tell::verbose(self.plan, "released the lock"),
            Err(error) => tell::verbose(self.plan, error),
        }
        if is_daemons {
            leash.ended();
        }
    }

    /// Tells the guard the daemon's deadline, as a host of our own would. Says when to do so again.
    fn pass_deadline(&self, lock: &Lock, leash: &Leash) -> Instant {
        let Some(deadline) = lock.deadline() else { return Instant::NEVER };
        leash.deadline(deadline);
        let now = clock::now();
        now + ((deadline - now) / 2).min(self.plan.timings.beat).max(Duration::from_millis(1))
    }

    fn fail(&self, error: Error) {
        // A frozen daemon must not pass for a holder: `-E 0` would hide it for good.
        let error = match error {
            Error::TimedOut => Operator::ping(&self.plan.options, PING_MAX).err().unwrap_or(error),
            _ => error,
        };
        let conflict = match &error {
            // The node starts another attempt if it still wants the lock.
            Error::Cancelled | Error::Lost(Lapse::GuardLost) => return,
            Error::Busy => "failed to get the lock: it is in use",
            Error::TimedOut => "timed out while waiting for the lock",
            Error::NoSlot { crashed, damaged, .. } if crashed.is_empty() && damaged.is_empty() => {
                "failed to get the lock: live hosts fill every slot"
            }
            _ => return self.send(Event::Failed(exit::report(&error.into()))),
        };
        tell::verbose(self.plan, conflict);
        self.send(Event::Failed(self.plan.conflict_code));
    }

    /// Runs `future` until it ends, the node says stop, or the time that `until` gives has come.
    fn drive<T>(
        &self,
        future: impl Future<Output = Result<T>>,
        mut until: impl FnMut() -> Instant,
    ) -> Result<T> {
        let mut future = pin!(future);
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while self.shared.stop.get().is_none() {
            if let Poll::Ready(answer) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return answer;
            }
            match until() - clock::now() {
                Duration::ZERO => return Err(Error::TimedOut),
                left => thread::park_timeout(left),
            }
        }
        Err(Error::Cancelled)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
