//! Clients' sockets: messages in, replies out, and knowing when a client has gone.
//!
//! Invariants:
//! - A connection has one call at a time, and one that does not read is not heard.
//! - Only its own close ends a registered client. One that talks nonsense may still use its leases.

use std::os::fd::{AsFd, OwnedFd};

use hylock::client::wire::send;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketFlags, accept_with, recv};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use crate::calls::{Origin, Reply};
use crate::codes;
use crate::front::{Key, LISTENER, State};
use crate::wire::{Body, Header, command};

/// Eight resources with four disks each come to half of this.
const MESSAGE_MAX: usize = 64 << 10;
const READ_MIN: usize = 2048;
/// A client that is owed this many bytes is not heard until it has caught up.
pub(crate) const BACKLOG_MAX: usize = 16 << 10;
/// The most clients that one turn lets in.
const ACCEPTS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// It has yet to send a whole message.
    #[default]
    New,
    Ready,
    /// Its call is under way.
    Calling,
    /// Nothing more that it says counts.
    Ignored,
    /// It is closed once it has been sent what it is owed.
    Closing,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub phase: Phase,
    inbox: Vec<u8>,
    pub outbox: Vec<u8>,
    /// It has sent all that it ever will.
    has_ended: bool,
}

pub(crate) struct Socket {
    pub fd: OwnedFd,
    interest: EventFlags,
}

impl State {
    pub fn accept(&mut self) {
        for _ in 0..ACCEPTS_MAX {
            let Some(listener) = &self.listener else { return };
            // Beyond the limit on registered clients, there is as much room again for calls.
            if self.sockets.len() >= self.settings.connections_max.saturating_mul(2) {
                return self.listen_for(EventFlags::empty());
            }
            match accept_with(&listener.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => self.connect(socket),
                Err(Errno::AGAIN) => return,
                // No descriptor or memory is left, so newcomers wait for the next tick.
                Err(_) => return self.listen_for(EventFlags::empty()),
            }
        }
    }

    pub fn listen_for(&self, interest: EventFlags) {
        if let Some(listener) = &self.listener {
            let token = EventData::new_u64(LISTENER);
            epoll::modify(&self.office.epoll, &listener.socket, token, interest)
                .expect("a descriptor that was added");
        }
    }

    fn connect(&mut self, socket: OwnedFd) {
        let key = self.next_key();
        if self.watch(key, socket).is_ok() {
            self.tables.connections.insert(key, Connection::default());
        }
    }

    pub fn watch(&mut self, key: Key, fd: OwnedFd) -> rustix::io::Result<()> {
        let interest = EventFlags::IN;
        epoll::add(&self.office.epoll, &fd, EventData::new_u64(key), interest)?;
        self.sockets.insert(key, Socket { fd, interest });
        Ok(())
    }

    pub fn serve_socket(&mut self, key: Key, ready: EventFlags) {
        if ready != EventFlags::OUT {
            self.receive(key);
        }
        self.unsettled.push(key);
    }

    fn receive(&mut self, key: Key) {
        let Some(connection) = self.tables.connections.get_mut(&key) else { return };
        connection.inbox.reserve(READ_MIN);
        let room = spare_capacity(&mut connection.inbox);
        // Only an end is taken for one: a client's leases are freed on it.
        let outcome = recv(&self.sockets[&key].fd, room, RecvFlags::DONTWAIT);
        connection.has_ended |= matches!(outcome, Ok((0, _)) | Err(Errno::CONNRESET));
    }

    /// Registering has no reply, so a call for that process may be read ahead of it.
    pub fn hear_registrations(&mut self) {
        let new = self.tables.connections.iter().filter(|(_, it)| it.phase == Phase::New);
        for key in new.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.receive(key);
            let first = Header::read_from_prefix(&self.tables.connections[&key].inbox);
            if first.is_ok_and(|(header, _)| header.command == command::REGISTER) {
                self.hear_next(key);
            }
            self.unsettled.push(key);
        }
    }

    /// Returns whether there was a message to hear.
    fn hear_next(&mut self, key: Key) -> bool {
        let Some(connection) = self.tables.connections.get_mut(&key) else { return false };
        match connection.phase {
            Phase::New | Phase::Ready if connection.outbox.len() < BACKLOG_MAX => {}
            Phase::New | Phase::Ready | Phase::Calling => return false,
            Phase::Ignored | Phase::Closing => {
                connection.inbox.clear();
                return false;
            }
        }
        let Ok((header, _)) = Header::read_from_prefix(&connection.inbox) else { return false };
        let Some(length) = header.message_length().filter(|&it| it <= MESSAGE_MAX) else {
            self.reply(&Origin::new(key, header, &[]), Reply::from(codes::GARBLED));
            self.set_phase(key, Phase::Ignored);
            return true;
        };
        if connection.inbox.len() < length {
            return false;
        }
        connection.phase = Phase::Calling;
        let mut inbox = std::mem::take(&mut connection.inbox);
        let body = &inbox[size_of::<Header>()..length];
        self.hear(Origin::new(key, header, body), Body(body));
        inbox.drain(..length);
        self.tables.connections.entry(key).and_modify(|connection| connection.inbox = inbox);
        true
    }

    pub fn set_phase(&mut self, key: Key, phase: Phase) {
        self.tables.connections.entry(key).and_modify(|connection| connection.phase = phase);
        self.unsettled.push(key);
    }

    /// Ends a call. The reply is sent before the mutex is let go.
    pub fn reply(&mut self, origin: &Origin, reply: Reply) {
        let Some(connection) = self.tables.connections.get_mut(&origin.connection) else { return };
        let body =
            if reply.result < 0 && reply.body.is_empty() { &origin.echo } else { &reply.body };
        let Header { command, flags, sequence, .. } = origin.header;
        let (data, data2) = (reply.result as u32, reply.data2);
        let header = Header { flags, sequence, data, data2, ..Header::new(command, body.len()) };
        connection.outbox.extend_from_slice(header.as_bytes());
        connection.outbox.extend_from_slice(body);
        let phase = match command {
            _ if self.tables.clients.contains_key(&origin.connection) => Phase::Ready,
            // These are read to the end of the stream.
            command::STATUS | command::HOST_STATUS | command::RENEWAL => Phase::Closing,
            command::REG_EVENT if reply.result == 0 => Phase::Ignored,
            _ => Phase::Ready,
        };
        self.set_phase(origin.connection, phase);
    }

    pub fn settle_connection(&mut self, key: Key) {
        while self.hear_next(key) {}
        let Some(connection) = self.tables.connections.get_mut(&key) else { return };
        let socket = self.sockets.get_mut(&key).expect("a connection has its socket");
        let Connection { phase, inbox, outbox, has_ended } = connection;
        if !outbox.is_empty() {
            let was_behind = outbox.len() >= BACKLOG_MAX;
            if let Err(Errno::PIPE | Errno::CONNRESET) = send(socket.fd.as_fd(), outbox, None) {
                *outbox = Vec::new();
            }
            if was_behind && outbox.len() < BACKLOG_MAX {
                self.unsettled.push(key);
            }
        }
        if *has_ended || *phase == Phase::Closing && outbox.is_empty() {
            return self.close(key);
        }
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::OUT, !outbox.is_empty());
        interest.set(EventFlags::IN, inbox.len() < MESSAGE_MAX);
        if std::mem::replace(&mut socket.interest, interest) != interest {
            epoll::modify(&self.office.epoll, &socket.fd, EventData::new_u64(key), interest)
                .expect("a descriptor that was added");
        }
    }

    pub fn close(&mut self, key: Key) {
        let Some(socket) = self.sockets.remove(&key) else { return };
        // A fork of the daemon would keep it in the set.
        let _ = epoll::delete(&self.office.epoll, &socket.fd);
        self.tables.connections.remove(&key);
        self.client_gone(key);
    }
}
