//! The thread that accepts, dials and reads.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hylock_core::{HostId, Message, Uuid};
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::connection::{Connection, Switchboard, Turn};
use super::dialler::Dialler;
use super::lobby::{Lobby, Progress};
use super::wire::{self, Hello};
use super::{Cork, Inbox, LISTENER, Shared, WAKER, lock};
use crate::spin;

/// Connections accepted before everyone else has a turn. Well under the lobby's room, so that each
/// is heard before a flood can evict it.
const ACCEPTS_PER_ROUND: usize = 4;

/// The wait after a failure to accept, as when the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Worker {
    poll: Poll,
    shared: Arc<Shared>,
    inbox: Arc<dyn Inbox>,
    space: Uuid,
    me: HostId,
    switchboard: Switchboard,
    lobby: Lobby,
    dialler: Dialler,
    /// Whose each link in the table is.
    peers: BTreeMap<Token, HostId>,
    /// Who has a turn in the next round. Readiness is reported once, so it is remembered here.
    ready: Vec<Turn>,
    next_accept: Option<Instant>,
    /// Read under the table's lock, to be delivered outside it.
    messages: Vec<Message>,
}

impl Worker {
    pub fn new(
        poll: Poll,
        shared: Arc<Shared>,
        space: Uuid,
        me: HostId,
        inbox: Arc<dyn Inbox>,
    ) -> io::Result<Worker> {
        let listener = shared.listener.as_raw_fd();
        poll.registry().register(&mut SourceFd(&listener), LISTENER, Interest::READABLE)?;
        Ok(Worker {
            switchboard: Switchboard::new(poll.registry().try_clone()?, LISTENER, shared.patience),
            lobby: Lobby::new(shared.clone(), inbox.clone(), space, me),
            dialler: Dialler::new(shared.clone()),
            peers: BTreeMap::new(),
            ready: Vec::new(),
            next_accept: None,
            messages: Vec::new(),
            poll,
            shared,
            inbox,
            space,
            me,
        })
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(256);
        let mut round = Vec::new();
        loop {
            match self.wait(&mut events) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => {
                    tracing::error!(%error, "peer links have failed; the disk carries on alone");
                    return lock(&self.shared.table).close();
                }
            }
            let now = Instant::now();
            for event in &events {
                let must_drain = event.is_read_closed() || event.is_error();
                self.schedule(Turn { token: event.token(), must_drain });
            }
            std::mem::swap(&mut round, &mut self.ready);
            for turn in round.drain(..) {
                match turn.token {
                    WAKER if lock(&self.shared.table).is_closed() => return,
                    WAKER => self.take_requests(now),
                    LISTENER => self.next_accept = Some(now),
                    _ => self.serve(now, turn),
                }
            }
            self.handle_timers(now);
        }
    }

    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        let (timeout, mut outcome) = (self.timeout(), Ok(()));
        spin::wait(|attempt| {
            outcome = self.poll.poll(events, attempt.within(timeout));
            outcome.is_err() || !events.is_empty() || timeout == Some(Duration::ZERO)
        });
        outcome
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.ready.is_empty() {
            return Some(Duration::ZERO);
        }
        let timers = [self.next_accept, self.lobby.next_timer(), self.dialler.next_timer()];
        Some(timers.into_iter().flatten().min()?.saturating_duration_since(Instant::now()))
    }

    fn schedule(&mut self, turn: Turn) {
        match self.ready.iter_mut().find(|it| it.token == turn.token) {
            Some(earlier) => earlier.must_drain |= turn.must_drain,
            None => self.ready.push(turn),
        }
    }

    fn take_requests(&mut self, now: Instant) {
        if self.shared.should_retry_strangers.swap(false, Ordering::SeqCst) {
            for (peer, link) in self.lobby.retry_strangers() {
                self.add_link(peer, link);
            }
        }
        for (peer, contact) in lock(&self.shared.table).wanted() {
            self.dialler.want(now, peer, contact);
        }
    }

    fn handle_timers(&mut self, now: Instant) {
        self.lobby.handle_timer(now);
        for peer in self.dialler.handle_timer(now, &mut self.switchboard) {
            lock(&self.shared.table).give_up(peer);
            self.inbox.closed(peer);
        }
        if self.next_accept.is_some_and(|due| due <= now) {
            self.next_accept = match (0..ACCEPTS_PER_ROUND).try_for_each(|_| self.accept(now)) {
                Ok(()) => Some(now),
                Err(error) if error.kind() == ErrorKind::WouldBlock => None,
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    Some(now + ACCEPT_PAUSE)
                }
            };
        }
    }

    fn accept(&mut self, now: Instant) -> io::Result<()> {
        let (socket, source) = self.shared.listener.accept()?;
        socket.set_nonblocking(true)?;
        let tls = self.shared.identity.answer()?;
        let connection = self.switchboard.plug(TcpStream::from_std(socket), tls)?;
        self.lobby.admit(now, connection, source.ip());
        Ok(())
    }

    fn serve(&mut self, now: Instant, turn: Turn) {
        let progress = match self.peers.get(&turn.token) {
            Some(&peer) => self.read_link(peer, turn),
            None if self.lobby.has(turn.token) => self.lobby.serve(turn),
            None => self.dialler.serve(now, turn),
        };
        match progress {
            Progress::Resting => {}
            Progress::Busy => self.schedule(turn),
            Progress::Proven(peer, link) => self.add_link(peer, *link),
        }
    }

    fn add_link(&mut self, peer: HostId, mut link: Connection) {
        let is_mine = matches!(link.tls, rustls::Connection::Client(_));
        if is_mine {
            let hello =
                Hello { version: wire::VERSION, space: self.space, from: self.me, to: peer };
            let mut buffer = [0; wire::FRAME_MAX];
            let written = link.tls.writer().write_all(wire::encode(&hello, &mut buffer));
            written.expect("a new connection has room for a hello");
        }
        let token = link.token;
        self.dialler.hang_up(peer);
        self.peers.insert(token, peer);
        let replaced = lock(&self.shared.table).add(peer, is_mine == (self.me < peer), link);
        if let Some(replaced) = replaced {
            self.peers.remove(&replaced.token);
        }
        // Anything may have arrived behind the hello, the end of the stream included.
        self.schedule(Turn { token, must_drain: true });
    }

    fn read_link(&mut self, peer: HostId, turn: Turn) -> Progress {
        let mut table = lock(&self.shared.table);
        let Some(link) = table.link(peer, turn.token) else { return Progress::Resting };
        let outcome = read_messages(link, turn, &mut self.messages);
        let was_last = outcome.is_err() && table.remove(peer, turn.token);
        drop(table);
        let cork = Cork::insert();
        for message in self.messages.drain(..) {
            self.inbox.message(peer, message);
        }
        drop(cork);
        match outcome {
            Ok(true) => return Progress::Busy,
            Ok(false) => return Progress::Resting,
            Err(error) => tracing::debug!(%peer, %error, "a link closed"),
        }
        self.peers.remove(&turn.token);
        if was_last {
            self.inbox.closed(peer);
        }
        Progress::Resting
    }
}

/// Returns whether there is more to read.
fn read_messages(link: &mut Connection, turn: Turn, into: &mut Vec<Message>) -> io::Result<bool> {
    let is_busy = link.receive(turn.must_drain);
    // Even after a failure: frames that came with the hello are still here.
    while let Some(message) = link.frames.next()? {
        into.push(message);
    }
    link.flush();
    is_busy
}
