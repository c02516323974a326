//! Encrypted links between the hosts of one lockspace.
//!
//! - A message is delivered as from a host only over a connection whose far end has proved that it
//!   holds the key in that host's heartbeat.
//! - Messages may be lost or reordered when a link comes or goes. The core repeats what matters.
//! - Whatever a connection can cost before it has proved itself is bounded, in number and in time.
//!
//! Callers encrypt and write on their own threads. One thread does the rest: it accepts, dials,
//! shakes hands and reads. Only proven links are in the [`Table`] that it shares with callers, so
//! no handshake ever delays a `send`.

mod address;
mod connection;
mod cork;
mod dialler;
mod lobby;
mod probe;
mod saved;
mod table;
#[cfg(test)]
mod tests;
mod tls;
mod wire;
mod worker;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hylock_core::format::Contact;
use hylock_core::{HostId, Message, Uuid};
use mio::{Poll, Token, Waker};

pub use self::cork::Cork;
pub(crate) use self::probe::probe;
pub(crate) use self::saved::SavedLinks;
use self::table::Table;
use self::tls::Identity;
use self::worker::Worker;
use crate::{Error, Result};

/// How long a handshake, a stranger's wait, or data that is not acknowledged may take.
const PATIENCE: Duration = Duration::from_secs(5);

const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);

/// Where links report. It is called from their thread, with none of their locks held.
pub(crate) trait Inbox: Send + Sync {
    /// `from` has said this.
    fn message(&self, from: HostId, message: Message);

    /// The last link to `peer` has closed, or it could not be dialled.
    fn closed(&self, peer: HostId);

    /// What the heartbeats say of a host that a hello names.
    fn key_of(&self, peer: HostId) -> PeerKey;
}

/// The answer to [`Inbox::key_of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PeerKey {
    /// The public key in its heartbeat.
    Known([u8; 32]),
    /// A later scan may show it. The connection waits for [`Links::retry_strangers`].
    NotYet,
    /// It has ended, or cannot exist.
    Never,
}

/// One host's links to its peers.
pub(crate) struct Links {
    shared: Arc<Shared>,
    /// Until `start` gives it to the thread.
    poll: Mutex<Option<Poll>>,
}

struct Shared {
    identity: Identity,
    listener: TcpListener,
    /// This host's network namespace.
    network: u64,
    patience: Duration,
    table: Mutex<Table>,
    waker: Waker,
    /// Spares the thread a wake-up after each scan, when nobody waits for one.
    has_strangers: AtomicBool,
    should_retry_strangers: AtomicBool,
}

impl Links {
    /// Makes a key pair and listens on `listen`, or else on every interface. Returns what the
    /// heartbeat should say. Connections wait in the kernel until [`Links::start`].
    pub(crate) fn bind(listen: Option<SocketAddr>) -> Result<(Links, Contact)> {
        Links::bind_with(listen, PATIENCE).map_err(|cause| {
            let place = listen.map(|address| format!(" on {address}")).unwrap_or_default();
            let help = match cause.kind() {
                io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied if listen.is_some() => {
                    "give --listen or HYLOCK_LISTEN another port, or port 0 for any free one"
                }
                io::ErrorKind::AddrNotAvailable | io::ErrorKind::InvalidInput => {
                    "give --listen or HYLOCK_LISTEN an address of this machine that peers can reach"
                }
                _ => "mend that, or do without the network (--no-network)",
            };
            Error::io_with_help(format!("listen for peers{place}"), cause, help)
        })
    }

    fn bind_with(listen: Option<SocketAddr>, patience: Duration) -> io::Result<(Links, Contact)> {
        let network = address::network()?;
        let identity = Identity::generate()?;
        let (listener, contact) = address::listen(listen, network, identity.public_key())?;
        Ok((Links::new(identity, listener, network, patience)?, contact))
    }

    fn new(
        identity: Identity,
        listener: TcpListener,
        network: u64,
        patience: Duration,
    ) -> io::Result<Links> {
        let poll = Poll::new()?;
        let shared = Shared {
            identity,
            listener,
            network,
            patience,
            table: Mutex::default(),
            waker: Waker::new(poll.registry(), WAKER)?,
            has_strangers: AtomicBool::new(false),
            should_retry_strangers: AtomicBool::new(false),
        };
        Ok(Links { shared: Arc::new(shared), poll: Mutex::new(Some(poll)) })
    }

    /// Starts to accept and to dial, as `me`. Call it once.
    pub(crate) fn start(&self, space: Uuid, me: HostId, inbox: Arc<dyn Inbox>) -> Result<()> {
        let poll = lock(&self.poll).take().expect("links are started once");
        let thread = std::thread::Builder::new().name("hylock-links".into());
        Worker::new(poll, self.shared.clone(), space, me, inbox)
            .and_then(|worker| thread.spawn(|| worker.run()))
            .map_err(|cause| Error::io("start the thread for peer links", cause))?;
        Ok(())
    }

    /// Writes `message` to the link to `to`, or keeps it while one is dialled or this thread has
    /// a [`Cork`]. Never blocks and never calls the inbox.
    pub(crate) fn send(&self, to: HostId, contact: &Contact, message: &Message) {
        let mut buffer = [0; wire::FRAME_MAX];
        let frame = wire::encode(message, &mut buffer);
        let mut table = lock(&self.shared.table);
        let needs_dial = table.queue(to, contact, frame);
        if !cork::takes_over(&self.shared) {
            table.flush();
        }
        drop(table);
        if needs_dial {
            self.shared.wake();
        }
    }

    /// Has the inbox asked again about each host for which it said [`PeerKey::NotYet`].
    pub(crate) fn retry_strangers(&self) {
        if self.shared.has_strangers.load(Ordering::SeqCst) {
            self.shared.should_retry_strangers.store(true, Ordering::SeqCst);
            self.shared.wake();
        }
    }
}

impl Drop for Links {
    /// Does not wait for the thread, which may be in the inbox waiting for a lock that the caller
    /// holds, or may itself be the caller. So the inbox can still hear of what was already read.
    ///
    /// A forked child must forget its copy: dropping it would end the parent's links too.
    fn drop(&mut self) {
        lock(&self.shared.table).close();
        // Frees the port now, for a host that joins again at the same address.
        let _ = rustix::net::shutdown(&self.shared.listener, rustix::net::Shutdown::Both);
        self.shared.wake();
    }
}

impl Shared {
    fn wake(&self) {
        if let Err(error) = self.waker.wake() {
            tracing::error!(%error, "cannot wake the thread that serves peer links");
        }
    }
}

/// A panic elsewhere can at worst have garbled a link, which its far end then drops.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn invalid(what: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
