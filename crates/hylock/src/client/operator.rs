//! An operator's line to the daemon.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::socket::{find, silent, unwell};
use super::wire::{self, Ask, EVERYTHING, Tell};
use crate::{Error, Options, Result};

const PATIENCE: Duration = Duration::from_secs(60);

/// Sends requests whose verbs and bodies are the daemon's business, and takes their replies.
#[derive(Debug)]
pub struct Operator {
    path: PathBuf,
    socket: OwnedFd,
    inbox: Vec<u8>,
    /// How long [`Operator::receive`] waits for a daemon that says nothing.
    pub patience: Duration,
}

impl Operator {
    /// Connects to the daemon that `options` would use.
    pub fn connect(options: &Options) -> Result<Operator> {
        let sockets = options.sockets();
        let Some((path, socket)) = find(&sockets)? else {
            let cause = "none listens there\n\
                         help: start `hylock daemon`, or name its socket in HYLOCK_SOCKET";
            return Err(Error::Daemon { socket: sockets[0].clone(), cause: cause.into() });
        };
        Ok(Operator::greet(path, socket))
    }

    fn greet(path: &Path, socket: OwnedFd) -> Operator {
        let operator =
            Operator { path: path.into(), socket, inbox: Vec::new(), patience: PATIENCE };
        operator.put(&Ask::Hello { version: wire::VERSION });
        operator
    }

    /// Fails if `options` would join through a daemon, and that does not answer within `patience`.
    pub fn ping(options: &Options, patience: Duration) -> Result<()> {
        let sockets = options.sockets_to_try();
        let Some((path, socket)) = find(&sockets)? else { return Ok(()) };
        let operator = Operator { patience, ..Operator::greet(path, socket) };
        operator.put(&Ask::Sync { id: EVERYTHING });
        operator.wait(PollFlags::IN)
    }

    /// Where the daemon listens.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a request. If the daemon has gone, [`Operator::receive`] says so.
    pub fn send(&self, verb: &str, body: &[u8]) {
        self.put(&Ask::Operate { verb, body });
    }

    /// Waits for the next reply. `None` once the daemon has hung up.
    pub fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let mut rest = &*self.inbox;
            let tell = wire::take(&mut rest, usize::MAX);
            self.inbox.drain(..self.inbox.len() - rest.len());
            match tell {
                Ok(Some(Tell::Reply(Ok(body)))) => return Ok(Some(body)),
                Ok(Some(Tell::Reply(Err(cause)))) => {
                    return Err(Error::Daemon { socket: self.path.clone(), cause });
                }
                Ok(Some(Tell::Failed { failure, .. })) => {
                    return Err(failure.into_error(&self.path, &self.path));
                }
                Ok(None) => {}
                _ => return Err(unwell(&self.path, "its answer makes no sense")),
            }
            self.wait(PollFlags::IN)?;
            if !wire::receive(self.socket.as_fd(), &mut self.inbox, &mut Vec::new()) {
                return Ok(None);
            }
        }
    }

    fn put(&self, ask: &Ask<'_>) {
        let mut outbox = Vec::new();
        wire::put(&mut outbox, ask);
        while !outbox.is_empty() && self.wait(PollFlags::OUT).is_ok() {
            if wire::send(self.socket.as_fd(), &mut outbox, None) == Err(rustix::io::Errno::PIPE) {
                return;
            }
        }
    }

    fn wait(&self, until: PollFlags) -> Result<()> {
        let timeout = Timespec::try_from(self.patience).ok();
        match poll(&mut [PollFd::new(&self.socket, until)], timeout.as_ref()) {
            Ok(0) => Err(silent(&self.path)),
            // After a failure the caller comes round again.
            _ => Ok(()),
        }
    }
}

impl AsFd for Operator {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
