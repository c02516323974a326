//! The threads that read. Any of them may hang, and the screen and the keys must not.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use hylock::admin::{self, LockState, LockStatus, Status};
use hylock_daemon::observatory::{Lookout, Snapshot};

use crate::lookout::{self, Proofs};

pub enum Reading {
    /// And when it was taken, to judge the age of heartbeats by.
    Hosts(hylock::Result<Status>, SystemTime),
    /// Those most in need of attention first.
    Locks(hylock::Result<Vec<LockStatus>>),
    /// `None` if there is no daemon.
    Daemon(Option<io::Result<Snapshot>>),
}

/// The threads end after this is dropped.
pub struct Readers(Receiver<Reading>);

impl Readers {
    pub fn start(space: &Path, sockets: &[PathBuf], interval: Duration) -> io::Result<Readers> {
        let (sender, receiver) = sync_channel(3);
        let path = space.to_owned();
        repeat(&sender, interval, move || {
            Reading::Hosts(lookout::hosts_only(&path), SystemTime::now())
        })?;
        let path = space.to_owned();
        repeat(&sender, interval, move || Reading::Locks(locks(&path)))?;
        let (path, sockets, mut proofs) = ([space.to_owned()], sockets.to_owned(), None);
        repeat(&sender, interval, move || {
            // Opened once, so that the daemon is still asked while the storage hangs.
            proofs = proofs.take().or_else(|| Proofs::open_unread(&path).ok());
            Reading::Daemon(proofs.as_ref().and_then(|proofs| {
                let mut answers =
                    sockets.iter().map(|it| Lookout::snapshot(it, &proofs.descriptors()));
                answers.find(|it| !it.as_ref().is_err_and(lookout::is_absence))
            }))
        })?;
        Ok(Readers(receiver))
    }

    pub fn arrivals(&self) -> impl Iterator<Item = Reading> {
        self.0.try_iter()
    }
}

fn locks(space: &Path) -> hylock::Result<Vec<LockStatus>> {
    let mut locks = admin::status(space)?.locks;
    let is_troubled = |it: &LockStatus| it.is_abandoned || it.is_damaged;
    locks.sort_by_key(|it| {
        (it.waiters.is_empty(), !is_troubled(it), it.state() != LockState::Locked)
    });
    Ok(locks)
}

fn repeat(
    sender: &SyncSender<Reading>,
    interval: Duration,
    mut read: impl FnMut() -> Reading + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    let run = move || {
        loop {
            let began = Instant::now();
            let reading = read();
            let took =
                if matches!(reading, Reading::Locks(_)) { began.elapsed() } else { Duration::ZERO };
            if sender.send(reading).is_err() {
                return;
            }
            std::thread::sleep(lookout::rest(interval, took));
        }
    };
    std::thread::Builder::new().spawn(run).map(drop)
}
