//! One TCP connection and its TLS state. Nothing here blocks.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::net::{SendAncillaryBuffer, SendFlags, sockopt};

use super::invalid;
use super::wire::{FRAME_MAX, Frames};

/// The most bytes kept for a peer beyond what the kernel takes. One that falls further behind has
/// stopped reading.
pub(super) const UNSENT_MAX: usize = 1 << 20;

/// Probes find a vanished peer when there is nothing to send it.
const PROBE_AFTER: Duration = Duration::from_secs(2);
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    pub token: Token,
    pub tls: rustls::Connection,
    pub frames: Frames,
    /// Frames to send, not yet encrypted.
    pub queued: Vec<u8>,
    socket: TcpStream,
}

/// Readiness, as a connection needs to know it.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub token: Token,
    /// No further event may come for an end of stream that lies behind the data.
    pub must_drain: bool,
}

/// Sets connections up, each under a token that is never used again.
pub(super) struct Switchboard {
    registry: Registry,
    last_token: Token,
    patience: Duration,
}

impl Switchboard {
    pub fn new(registry: Registry, last_token: Token, patience: Duration) -> Switchboard {
        Switchboard { registry, last_token, patience }
    }

    /// `socket` may still be connecting: until it has, reads and writes only say "would block".
    pub fn plug(
        &mut self,
        mut socket: TcpStream,
        mut tls: rustls::Connection,
    ) -> io::Result<Connection> {
        socket.set_nodelay(true)?;
        sockopt::set_tcp_user_timeout(&socket, self.patience.as_millis() as u32)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        tls.set_buffer_limit(Some(UNSENT_MAX));
        self.last_token.0 += 1;
        let token = self.last_token;
        self.registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Connection { token, tls, frames: Frames::default(), queued: Vec::new(), socket })
    }
}

impl Connection {
    /// Encrypts the queue and writes what the kernel takes. A failure shuts the socket down, which
    /// the thread then reads as the end of the stream, after whatever the peer had sent.
    pub fn send_queued(&mut self) {
        match self.tls.writer().write(&self.queued) {
            Ok(length) if length == self.queued.len() => self.flush(),
            _ => self.shut_down(),
        }
        self.queued.clear();
        self.queued.shrink_to(FRAME_MAX);
    }

    pub fn flush(&mut self) {
        while self.tls.wants_write() {
            match self.tls.write_tls(&mut Quiet(&self.socket)) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => return self.shut_down(),
            }
        }
    }

    /// Reads once, so that no connection can starve the others, and adds to `frames`, which the
    /// caller must empty before it calls again. Returns whether it must call again.
    pub fn receive(&mut self, must_drain: bool) -> io::Result<bool> {
        let mut socket = Gauged { socket: &self.socket, was_filled: false };
        match self.tls.read_tls(&mut socket) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        let state = self.tls.process_new_packets().map_err(invalid)?;
        self.tls.reader().read_exact(self.frames.extend(state.plaintext_bytes_to_read()))?;
        // A short read has emptied the socket (epoll(7)), which saves a system call a message.
        Ok(socket.was_filled || must_drain || state.peer_has_closed())
    }

    fn shut_down(&self) {
        // It fails only if the connection has already ended.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Drop for Connection {
    /// Closing alone would tell the peer nothing while a forked child has the descriptor too.
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// Notes whether a read filled its buffer.
struct Gauged<'a> {
    socket: &'a TcpStream,
    was_filled: bool,
}

impl Read for Gauged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.socket.read(buffer)?;
        self.was_filled = length == buffer.len();
        Ok(length)
    }
}

/// Writes without raising SIGPIPE, which the program around this library may not ignore.
struct Quiet<'a>(&'a TcpStream);

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut no_control = SendAncillaryBuffer::default();
        Ok(rustix::net::sendmsg(self.0, slices, &mut no_control, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
