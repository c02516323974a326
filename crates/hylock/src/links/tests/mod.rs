//! Real links on loopback, with a roster and an inbox that the test controls.

mod addresses;
mod bad_peers;
mod delivery;
mod namespaces;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use hylock_core::format::Contact;
use hylock_core::{HostId, LockName, Message, Says, Slot, Uuid};

use super::tls::Identity;
use super::wire::{self, Hello};
use super::{Inbox, Links, PeerKey};

const SPACE: Uuid = Uuid([7; 16]);

/// Longer than anything should take on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(60);

/// With this patience, nothing that a test sees is the work of a timer.
const ENDLESS: Duration = Duration::from_secs(3600);

/// With this one, timers are seen to work. Nothing needs to succeed within it.
const BRIEF: Duration = Duration::from_millis(100);

fn id(slot: Slot) -> HostId {
    HostId { slot, generation: 1 }
}

fn numbered(request: u64) -> Message {
    let name = LockName::from(&[b'n'; 200][..]);
    Message::Lock { name, request, time: 0, stamp: Default::default(), says: Says::InUse }
}

fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

#[derive(Default)]
struct Record {
    keys: HashMap<HostId, PeerKey>,
    messages: Vec<(HostId, Message)>,
    closed: Vec<HostId>,
    asked: Vec<HostId>,
    /// The thread stops in the inbox, and so reads nothing.
    is_stalled: bool,
}

#[derive(Default)]
struct Recorder {
    record: Mutex<Record>,
    changed: Condvar,
}

impl Recorder {
    fn with<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let result = change(&mut self.record.lock().unwrap());
        self.changed.notify_all();
        result
    }

    #[track_caller]
    fn wait_until(&self, is_done: impl Fn(&Record) -> bool) {
        let record = self.record.lock().unwrap();
        let wait = self.changed.wait_timeout_while(record, TIMEOUT, |it| !is_done(it)).unwrap().1;
        assert!(!wait.timed_out(), "it never happened");
    }
}

impl Inbox for Recorder {
    fn message(&self, from: HostId, message: Message) {
        self.with(|it| it.messages.push((from, message)));
        self.wait_until(|it| !it.is_stalled);
    }

    fn closed(&self, peer: HostId) {
        self.with(|it| it.closed.push(peer));
    }

    fn key_of(&self, peer: HostId) -> PeerKey {
        self.with(|it| {
            it.asked.push(peer);
            it.keys.get(&peer).copied().unwrap_or(PeerKey::NotYet)
        })
    }
}

struct Peer {
    id: HostId,
    links: Links,
    contact: Contact,
    inbox: Arc<Recorder>,
}

impl Peer {
    fn bound(slot: Slot, listen: Option<SocketAddr>, patience: Duration) -> Peer {
        let (links, contact) = Links::bind_with(listen, patience).unwrap();
        Peer { id: id(slot), links, contact, inbox: Arc::default() }
    }

    fn started(self) -> Peer {
        self.links.start(SPACE, self.id, self.inbox.clone()).unwrap();
        self
    }

    fn new(slot: Slot) -> Peer {
        Peer::bound(slot, Some(loopback()), ENDLESS).started()
    }

    fn hasty(slot: Slot) -> Peer {
        Peer::bound(slot, Some(loopback()), BRIEF).started()
    }

    fn learn(&self, id: HostId, key: [u8; 32]) {
        self.inbox.with(|it| it.keys.insert(id, PeerKey::Known(key)));
    }

    fn meet(&self, other: &Peer) {
        self.learn(other.id, other.contact.key);
        other.learn(self.id, self.contact.key);
    }

    fn send(&self, to: &Peer, number: u64) {
        self.links.send(to.id, &to.contact, &numbered(number));
    }

    #[track_caller]
    fn expect(&self, from: HostId, number: u64) {
        let message = (from, numbered(number));
        self.inbox.wait_until(|it| it.messages.contains(&message));
    }

    /// The numbers of all messages so far, once there are `count`.
    #[track_caller]
    fn numbers(&self, count: usize) -> Vec<u64> {
        self.inbox.wait_until(|it| it.messages.len() >= count);
        let number = |(_, message): &(HostId, Message)| match message {
            Message::Lock { request, .. } => *request,
            other => panic!("{other} was never sent"),
        };
        self.inbox.with(|it| it.messages.iter().map(number).collect())
    }

    #[track_caller]
    fn expect_closed(&self, peer: HostId) {
        self.inbox.wait_until(|it| it.closed.contains(&peer));
    }

    /// A plain connection to this peer's listener.
    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.contact.addresses[0]).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }
}

/// Two hosts that know each other's keys.
fn pair() -> (Peer, Peer) {
    let (ada, bob) = (Peer::new(0), Peer::new(1));
    ada.meet(&bob);
    (ada, bob)
}

/// An address that takes connections and never answers.
fn deaf_address() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(loopback()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// An address that refuses connections, and that nobody else can take while the socket is open.
fn refusing_address() -> (std::os::fd::OwnedFd, SocketAddr) {
    use rustix::net::{self, AddressFamily, SocketType};
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &loopback()).unwrap();
    let address = net::getsockname(&socket).unwrap().try_into().unwrap();
    (socket, address)
}

/// A dialler that the test steers byte by byte.
struct Puppet {
    tls: rustls::Connection,
    socket: TcpStream,
}

impl Puppet {
    fn shake_hands(identity: &Identity, with: &Peer) -> Puppet {
        let (mut tls, mut socket) = (identity.call(&with.contact.key).unwrap(), with.connect());
        tls.complete_io(&mut socket).unwrap();
        Puppet { tls, socket }
    }

    /// Says hello as `from`, whom `to` has been told of.
    fn member(from: HostId, to: &Peer) -> Puppet {
        let identity = Identity::generate().unwrap();
        to.learn(from, identity.public_key());
        let mut puppet = Puppet::shake_hands(&identity, to);
        puppet.say(&hello(from, to.id));
        puppet
    }

    fn say(&mut self, value: &impl serde::Serialize) {
        self.write(wire::encode(value, &mut [0; wire::FRAME_MAX]));
    }

    /// May fail unnoticed, if the far end has already hung up.
    fn write(&mut self, bytes: &[u8]) {
        self.tls.writer().write_all(bytes).unwrap();
        while self.tls.wants_write() && self.tls.write_tls(&mut self.socket).is_ok() {}
    }
}

fn hello(from: HostId, to: HostId) -> Hello {
    Hello { version: wire::VERSION, space: SPACE, from, to }
}

#[track_caller]
fn assert_dropped(mut socket: &TcpStream) {
    if let Err(error) = socket.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "it was not dropped");
    }
}
