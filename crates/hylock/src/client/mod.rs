//! A process's use of one host of the daemon: a connection, from its open until its last release.
//!
//! Invariants:
//! - The daemon frees a connection's locks when it closes, so it stays open while callers have any.
//! - Whether a lock is good is read from the host's page and this process's clock, so it is right
//!   even if the daemon is frozen.
//!
//! | Thread | Job | May hang on |
//! |---|---|---|
//! | keeper | opens the lockspace, checks the path | the storage |
//! | listener | reads while no blocked caller does, and notices the end of the lease | nothing |

mod calls;
mod line;
mod operator;
mod page;
pub(crate) mod socket;
#[cfg(test)]
mod tests;
mod threads;
pub mod wire;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hylock_core::{HostId, Instant, Lapse};

pub use operator::Operator;
pub use page::LeasePage;

use self::line::{State, Step};
use self::page::LeaseView;
use self::threads::Ears;
use self::wire::Id;
use crate::demands::Demands;
use crate::latch::{Latch, locked, spawn, wake_all};
use crate::node::Site;
use crate::{Error, Result, clock};

/// How long a call that should not wait does so, for a daemon that is behind.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Client {
    site: Arc<Site>,
    /// Tells the process that connected from its forked children.
    process: u64,
    socket_path: PathBuf,
    socket: OwnedFd,
    /// How many connections in a row, just before this one, never got as far as joining.
    failures: u32,
    ears: Ears,
    state: Mutex<State>,
    lease: OnceLock<LeaseView>,
    pub demands: Demands<Id>,
    /// How the attempt to join came out.
    pub joined: Latch<Result<HostId>>,
    /// Set if the daemon stops answering before that.
    pub silent: Latch<Error>,
    /// Why holders must stop.
    pub lost: Latch<Error>,
    /// Set once the daemon has been sent all that it needs, and the connection is shut.
    pub ended: Latch<Result<()>>,
}

impl Client {
    /// Begins to open the lockspace through the daemon at `socket`. It never waits.
    pub fn start(
        site: Arc<Site>,
        (socket_path, socket): (&Path, OwnedFd),
        predecessor: Option<&Client>,
    ) -> Result<Arc<Client>> {
        hylock_sys::count_forks().map_err(|error| Error::io("watch for forks", error))?;
        let failed = predecessor.filter(|it| !matches!(it.joined.get(), Some(Ok(_))));
        let client = Arc::new(Client {
            site,
            process: hylock_sys::fork_count(),
            socket_path: socket_path.into(),
            failures: failed.map_or(0, |it| it.failures + 1),
            ears: Ears::new(&socket).map_err(|error| Error::io("wait for the daemon", error))?,
            socket,
            state: Mutex::default(),
            lease: OnceLock::new(),
            demands: Demands::default(),
            joined: Latch::default(),
            silent: Latch::default(),
            lost: Latch::default(),
            ended: Latch::default(),
        });
        let (listener, keeper) = (client.clone(), client.clone());
        // The keeper goes first, as the listener has nothing to hear until the disk is open.
        spawn("hylock-keeper", move || keeper.keep())
            .and_then(|()| spawn("hylock-listener", move || listener.listen()))
            .inspect_err(|_| _ = client.leave())?;
        Ok(client)
    }

    /// Whether this is a copy in a forked child, which has none of the threads and holds nothing.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.process != hylock_sys::fork_count()
    }

    /// Whether holders may go on. It reads the clock itself, so it is right just after a pause.
    pub fn check(&self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::Forked);
        }
        if self.lost.get().is_none() && self.lapse().is_some() {
            self.step(|step| step.catch_up());
        }
        self.loss()
    }

    /// When the daemon's lease ends, unless it is renewed.
    pub fn deadline(&self) -> Option<Instant> {
        self.lease.get().map(LeaseView::deadline)
    }

    fn lapse(&self) -> Option<Lapse> {
        self.lease.get()?.lapse(clock::now())
    }

    fn loss(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |loss| Err(loss.clone()))
    }

    /// Refuses waiters, and hangs up once every lock is released. Returns how many are still held.
    pub fn leave(&self) -> usize {
        self.step(|step| step.leave())
    }

    /// Waits until the daemon has been sent every release.
    pub fn wait_until_left(&self, patience: Duration) -> Result<()> {
        self.flush(patience);
        match locked(&self.state).outbox.is_empty() {
            true => Ok(()),
            false => Err(socket::unwell(&self.socket_path, "it reads nothing")),
        }
    }

    /// Runs `event` under the mutex, sends what it queued, and wakes whoever it concerns.
    fn step<T>(&self, event: impl FnOnce(&mut Step<'_>) -> T) -> T {
        let mut state = locked(&self.state);
        let mut step = Step::new(self, &mut state);
        let output = event(&mut step);
        let (wakers, spent) = step.finish();
        drop(state);
        wake_all(wakers, spent);
        output
    }
}
