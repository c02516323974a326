//! Clients' sockets: frames in, frames out, and knowing when a client has gone.
//!
//! Invariants:
//! - A client that does not read is not read, so it is owed no more than its locks can add.
//! - Only a client's own close or exit ends its session. One that talks nonsense is told so and
//!   ignored, but it may still be using its locks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hylock::client::wire::{self, ASK_MAX, Ask, EVERYTHING, Failure, Tell, VERSION};
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::limits::Item;
use super::{Call, Key, State, Token, User, Wake};

/// A client that is owed this many bytes is not read until it has caught up.
const BACKLOG_MAX: usize = 16 << 10;
/// An operator that is owed this many is hung up on.
const STREAM_MAX: usize = 1 << 20;
/// The most operators' requests that wait for the caller of the loop.
const CALLS_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    New,
    Greeted,
    /// It has been told why nothing more that it says counts.
    Ignored,
}

pub(super) struct Connection {
    pub socket: OwnedFd,
    /// A child may keep the socket open after the client has exited. `None` once that has
    /// happened, or if the process is outside the daemon's namespace.
    pub process: Option<OwnedFd>,
    pub pid: Option<Pid>,
    pub user: User,
    pub phase: Phase,
    pub inbox: Vec<u8>,
    pub outbox: Vec<u8>,
    /// The descriptor for an `Open` that has not been read in full.
    pub passed: Option<OwnedFd>,
    pub interest: EventFlags,
}

impl State {
    pub(super) fn connect(&mut self, socket: OwnedFd) {
        let Ok((pid, user)) = hylock_sys::peer_of(&socket) else { return };
        let (key, user) = (self.next_key(), user.as_raw());
        if let Err(failure) = self.ledger.charge(user, Item::Connection) {
            return self.turn_away(socket, user, failure);
        }
        let watch = |fd: BorrowedFd<'_>, token: Token| {
            epoll::add(&self.office.epoll, fd, token.into(), EventFlags::IN)
        };
        let process = pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())).transpose();
        let process = process.and_then(|process| {
            process.iter().try_for_each(|it| watch(it.as_fd(), Token::Process(key)))?;
            watch(socket.as_fd(), Token::Socket(key)).map(|()| process)
        });
        match process {
            Ok(process) => {
                let (inbox, outbox, passed) = Default::default();
                let (phase, interest) = (Phase::New, EventFlags::IN);
                let connection = Connection {
                    socket,
                    process,
                    pid,
                    user,
                    phase,
                    inbox,
                    outbox,
                    passed,
                    interest,
                };
                self.connections.insert(key, connection);
            }
            Err(errno) => {
                self.ledger.refund(user, Item::Connection);
                self.turn_away(socket, user, hylock::Error::io("watch a client", errno).into());
            }
        }
    }

    fn turn_away(&mut self, socket: OwnedFd, user: User, failure: Failure) {
        let mut outbox = Vec::new();
        wire::put(&mut outbox, &Tell::Failed { id: EVERYTHING, failure });
        let _ = wire::send(socket.as_fd(), &mut outbox, None);
        let _ = shutdown(&socket, Shutdown::Both);
        // What it has sent may carry descriptors.
        self.dispose(user, socket);
    }

    pub(super) fn serve_socket(&mut self, key: Key, ready: EventFlags) {
        if ready.contains(EventFlags::OUT) {
            self.unsent.push(key);
        }
        if ready.intersects(EventFlags::IN | EventFlags::HUP | EventFlags::ERR) {
            self.read(key);
        }
    }

    /// Its last releases may be unread, so it goes the way of a client that has hung up.
    pub(super) fn process_exited(&mut self, key: Key) {
        let Some(connection) = self.connections.get_mut(&key) else { return };
        if let Some(process) = connection.process.take() {
            let _ = epoll::delete(&self.office.epoll, process);
            let _ = shutdown(&connection.socket, Shutdown::Both);
        }
    }

    fn read(&mut self, key: Key) {
        let Some(connection) = self.connections.get_mut(&key) else { return };
        let (mut inbox, mut passed) = (std::mem::take(&mut connection.inbox), Vec::new());
        let is_open = wire::receive(connection.socket.as_fd(), &mut inbox, &mut passed);
        if passed.len() == 1 && connection.passed.is_none() && !self.sessions.contains_key(&key) {
            connection.passed = passed.pop();
        } else if !passed.is_empty() {
            let user = connection.user;
            self.dispose(user, passed);
            self.ignore(key, nonsense("it passed descriptors that were not asked for"));
        }
        let mut rest = &*inbox;
        while self.connections[&key].phase != Phase::Ignored {
            let outcome = match wire::take(&mut rest, ASK_MAX) {
                Ok(Some(ask)) => self.hear(key, ask),
                Ok(None) => break,
                Err(wire::Garbled) => {
                    Err(nonsense("it sent a message that is too long or garbled"))
                }
            };
            if let Err(failure) = outcome {
                self.ignore(key, failure);
            }
        }
        let connection = self.connections.get_mut(&key).expect("only a read closes it");
        if connection.phase != Phase::Ignored {
            connection.inbox = rest.into();
        }
        if !is_open {
            self.close(key);
        }
    }

    fn hear(&mut self, key: Key, ask: Ask<'_>) -> Result<(), Failure> {
        let connection = self.connections.get_mut(&key).expect("it is being read");
        let (user, pid) = (connection.user, connection.pid);
        match (connection.phase, ask) {
            (Phase::New, Ask::Hello { version: 1..=VERSION }) => connection.phase = Phase::Greeted,
            (Phase::New, Ask::Hello { version }) => {
                return Err(Failure::Other(format!(
                    "it speaks version {VERSION} of the protocol, and this client {version}\n\
                     help: upgrade hylock, and then run `hylock reload`"
                )));
            }
            (Phase::New, _) => return Err(nonsense("it did not begin with a greeting")),
            (_, Ask::Open { wait_for_slot, minder }) => {
                let disk = connection.passed.take().ok_or_else(|| {
                    Failure::Other(
                        "no descriptor came with the lockspace\n\
                         help: raise the daemon's limit on open files"
                            .into(),
                    )
                })?;
                self.open(key, user, pid, disk, wait_for_slot, minder);
            }
            (_, Ask::Sync { id }) => {
                self.deliver();
                self.tell(key, &Tell::Synced { id });
            }
            (_, Ask::Operate { verb, body }) if self.wakes.len() < CALLS_MAX => {
                let is_trusted = self.ledger.is_trusted(user);
                let call = Call { caller: key, is_trusted, verb: verb.into(), body: body.into() };
                self.wakes.push_back(Wake::Call(call));
                self.office.ring();
            }
            (_, Ask::Operate { .. }) => {
                return Err(Failure::Limit {
                    what: "operators' requests".into(),
                    limit: CALLS_MAX,
                });
            }
            (_, ask) => self.hear_session(key, ask)?,
        }
        Ok(())
    }

    fn ignore(&mut self, key: Key, failure: Failure) {
        self.tell(key, &Tell::Failed { id: EVERYTHING, failure });
        self.connections.entry(key).and_modify(|connection| connection.phase = Phase::Ignored);
        self.withdraw_all(key);
    }

    fn close(&mut self, key: Key) {
        let Some(connection) = self.connections.remove(&key) else { return };
        // A fork of the daemon would keep them in the set.
        for fd in connection.process.iter().chain([&connection.socket]) {
            let _ = epoll::delete(&self.office.epoll, fd);
        }
        self.ledger.refund(connection.user, Item::Connection);
        if let Some(passed) = connection.passed {
            self.dispose(connection.user, passed);
        }
        self.client_gone(key);
    }

    /// Queues a message, which is sent before the mutex is let go.
    pub(super) fn tell(&mut self, key: Key, tell: &Tell) {
        if let Some(connection) = self.connections.get_mut(&key)
            && connection.phase != Phase::Ignored
        {
            if self.unsent.last() != Some(&key) {
                self.unsent.push(key);
            }
            wire::put(&mut connection.outbox, tell);
        }
    }

    /// Sends a message with a descriptor, early in a connection, when its socket has room.
    pub(super) fn tell_with(&mut self, key: Key, tell: &Tell, fd: BorrowedFd<'_>) {
        self.tell(key, tell);
        if let Some(connection) = self.connections.get_mut(&key) {
            // Without the descriptor, the client gives up.
            let _ = wire::send(connection.socket.as_fd(), &mut connection.outbox, Some(fd));
        }
    }

    pub(super) fn tell_operator(&mut self, key: Key, tell: &Tell) -> bool {
        let Some(connection) = self.connections.get(&key) else { return false };
        let is_reading = connection.outbox.len() < STREAM_MAX;
        if is_reading {
            self.tell(key, tell);
        } else {
            self.ignore(key, Failure::Other("its replies were not read in time".into()));
        }
        is_reading
    }

    pub(super) fn send_unsent(&mut self) {
        for key in self.unsent.drain(..) {
            let Some(connection) = self.connections.get_mut(&key) else { continue };
            let Connection { socket, outbox, .. } = connection;
            if !outbox.is_empty()
                && matches!(
                    wire::send(socket.as_fd(), outbox, None),
                    Err(Errno::PIPE | Errno::CONNRESET)
                )
            {
                *outbox = Vec::new();
            }
            let mut interest = EventFlags::empty();
            interest.set(EventFlags::OUT, !outbox.is_empty());
            interest.set(
                EventFlags::IN,
                outbox.len() < BACKLOG_MAX && connection.phase != Phase::Ignored,
            );
            if std::mem::replace(&mut connection.interest, interest) != interest {
                epoll::modify(&self.office.epoll, socket, Token::Socket(key).into(), interest)
                    .expect("a descriptor that was added");
            }
        }
    }
}

pub(super) fn nonsense(what: &str) -> Failure {
    Failure::Other(format!(
        "it has stopped listening to this client, as {what}\n\
         help: use hylock's own library, and keep other code away from its socket"
    ))
}
