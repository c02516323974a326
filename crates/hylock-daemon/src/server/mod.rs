//! The daemon's server: many clients on one socket, and one host for each of their lockspaces.
//!
//! All that it knows is one `State` under one mutex, which comes before any node's. Hosts and
//! errands leave `Mail`, and whichever thread finds the mutex free delivers it. So a grant goes
//! from the thread that caused it straight to the client's socket, and no pulse waits for a client.
//!
//! Nothing under the mutex blocks or touches storage: that is what `errands` are for.

mod connections;
mod errands;
mod holders;
mod holds;
mod limits;
mod listener;
mod sanlock;
mod saved;
mod sessions;
mod spaces;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hylock::client::wire::Tell;
use hylock::disk::Disk;
use hylock::guard::Tether;
use hylock::hosting::{Cork, Event, HostKey, Sink, locked};
use hylock::{Error, Options, Result, clock, spin};
use hylock_core::Instant;
use hylock_core::format::Superblock;
use hylock_sanlock::Front;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use serde::{Deserialize, Serialize};

pub use limits::Limits;
pub use saved::{Obstacle, SavedServer};

use self::connections::Connection;
use self::errands::Report;
use self::holds::SecondTry;
use self::limits::Ledger;
use self::listener::Listener;
use self::sessions::Session;
use self::spaces::{Host, Space, SpaceKey};
use crate::config::{Config, Lockspace};
use crate::guard::Guard;

/// Names a connection, and the session that it may have. It is never used twice.
pub type Key = u64;

/// A user's number.
pub type User = u32;

/// The most sockets that one turn serves.
const TURN_MAX: usize = 256;

/// An operator's request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Whom to [reply](Server::reply) to.
    pub caller: Key,
    /// Whether it comes from root or from the daemon's own user.
    pub is_trusted: bool,
    /// What is asked.
    pub verb: String,
    /// Whatever the verb takes.
    pub body: Vec<u8>,
}

/// Why [`Server::next`] returned.
#[derive(Debug)]
pub enum Wake {
    /// An operator asks something.
    Call(Call),
    /// A [watched](Server::watch) descriptor has input.
    Ready(u64),
    /// After [`Server::stop`], every host has left.
    Stopped,
}

/// Serves clients while some thread is in [`Server::next`]. Clones are the same server.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    office: Arc<Office>,
}

/// What can be used without the state's mutex.
struct Office {
    server: std::sync::Weak<Shared>,
    mail: Mutex<VecDeque<Mail>>,
    /// Level-triggered, so that any thread can ask what is ready, and a busy client gets one read
    /// in each turn.
    epoll: OwnedFd,
    /// Wakes [`Server::next`].
    bell: OwnedFd,
    guard: Guard,
    /// Serves sanlock's clients, beside the rest. Its mutex comes after the state's.
    front: OnceLock<Front>,
}

enum Mail {
    Host(HostKey, Event),
    Errand(Report),
}

struct State {
    office: Arc<Office>,
    options: Options,
    fenced: Vec<Lockspace>,
    socket: PathBuf,
    /// `None` once the server is stopping.
    listener: Option<Listener>,
    ledger: Ledger,
    /// How long a host stays in a lockspace that nobody uses.
    linger: Duration,
    last_key: u64,
    connections: BTreeMap<Key, Connection>,
    sessions: BTreeMap<Key, Session>,
    spaces: BTreeMap<SpaceKey, Space>,
    hosts: BTreeMap<HostKey, Host>,
    /// The lockspaces of the configuration.
    pins: BTreeMap<PathBuf, spaces::Pin>,
    /// How many errands are under way.
    errands: usize,
    /// Connections with something new to send.
    unsent: Vec<Key>,
    second_tries: Vec<SecondTry>,
    wakes: VecDeque<Wake>,
    /// When [`State::tick`] next has something to do.
    tick_due: Instant,
}

/// What a descriptor in the epoll set stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Bell,
    Listener,
    Socket(Key),
    Process(Key),
    Watched(u64),
    Guard,
}

impl From<Token> for EventData {
    fn from(token: Token) -> EventData {
        let (kind, key) = match token {
            Token::Bell => (0, 0),
            Token::Listener => (1, 0),
            Token::Socket(key) => (2, key),
            Token::Process(key) => (3, key),
            Token::Watched(tag) => (4, tag),
            Token::Guard => (5, 0),
        };
        EventData::new_u64(key << 3 | kind)
    }
}

impl From<EventData> for Token {
    fn from(data: EventData) -> Token {
        let key = data.u64() >> 3;
        match data.u64() & 7 {
            0 => Token::Bell,
            1 => Token::Listener,
            2 => Token::Socket(key),
            3 => Token::Process(key),
            5 => Token::Guard,
            _ => Token::Watched(key),
        }
    }
}

impl Server {
    /// Listens, and begins to join the configured lockspaces.
    pub fn start(config: &Config) -> Result<Server> {
        let server = Server::new(config, |socket| {
            Ok((Listener::bind(socket)?, Guard::start(&config.watchdog)?))
        })?;
        server.start_front(config)?;
        server.0.with(|state| state.configure(config));
        Ok(server)
    }

    fn new(
        config: &Config,
        find: impl FnOnce(&Path) -> Result<(Listener, Guard)>,
    ) -> Result<Server> {
        let options = config.socket.iter().fold(config.options(), Options::socket);
        options.check()?;
        let socket = options.sockets().pop().expect("there is always one");
        let failed = |errno| Error::io("wait for clients", errno);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(failed)?;
        let (listener, guard) = find(&socket)?;
        for (fd, token) in [
            (bell.as_fd(), Token::Bell),
            (listener.as_fd(), Token::Listener),
            (guard.as_fd(), Token::Guard),
        ] {
            epoll::add(&epoll, fd, token.into(), EventFlags::IN).map_err(failed)?;
        }
        Ok(Server(Arc::new_cyclic(|server| {
            let (mail, front) = Default::default();
            let office =
                Arc::new(Office { server: server.clone(), mail, epoll, bell, guard, front });
            let state = State {
                office: office.clone(),
                options,
                fenced: config.fenced(),
                socket,
                listener: Some(listener),
                ledger: Ledger::default(),
                linger: Duration::ZERO,
                last_key: 0,
                connections: BTreeMap::new(),
                sessions: BTreeMap::new(),
                spaces: BTreeMap::new(),
                hosts: BTreeMap::new(),
                pins: BTreeMap::new(),
                errands: 0,
                unsent: Vec::new(),
                second_tries: Vec::new(),
                wakes: VecDeque::new(),
                tick_due: Instant::NEVER,
            };
            Shared { state: Mutex::new(state), office }
        })))
    }

    /// Where it listens.
    pub fn socket(&self) -> PathBuf {
        self.0.with(|state| state.socket.clone())
    }

    /// Has [`Server::next`] return `tag` for as long as `fd` has input. Closing `fd` ends that.
    pub fn watch(&self, fd: impl AsFd, tag: u64) -> Result<()> {
        epoll::add(&self.0.office.epoll, fd, Token::Watched(tag).into(), EventFlags::IN)
            .map_err(|errno| Error::io("watch a descriptor", errno))
    }

    /// Serves clients until there is something for the caller.
    pub fn next(&self) -> Wake {
        let mut ready = Vec::with_capacity(TURN_MAX);
        loop {
            let (wake, due) = self.0.with(|state| {
                for event in ready.drain(..) {
                    state.serve(event);
                }
                if state.tick_due != Instant::NEVER && clock::now() >= state.tick_due {
                    state.tick();
                }
                (state.next_wake(), state.tick_due)
            });
            if let Some(wake) = wake {
                if let Wake::Stopped = wake {
                    self.0.office.guard.finish();
                }
                return wake;
            }
            let timeout = (due != Instant::NEVER).then(|| due - clock::now());
            spin::wait(|attempt| {
                self.0.office.wait(&mut ready, attempt.within(timeout));
                !ready.is_empty()
            });
        }
    }

    /// Answers an operator with a body, or the text of an error, from any thread and any number of
    /// times. False if the caller has gone, or was hung up on for not reading.
    pub fn reply(&self, caller: Key, reply: Result<Vec<u8>, String>) -> bool {
        self.0.with(|state| state.tell_operator(caller, &Tell::Reply(reply)))
    }

    /// How many locks clients hold.
    pub fn held(&self) -> usize {
        let own: usize = self.0.with(|state| state.sessions.values().map(|it| it.held).sum());
        own + self.front().map_or(0, Front::held)
    }

    /// Takes no more clients or requests, and tells holders that their locks are lost. Each host keeps
    /// its lease until they have released or are gone. [`Server::next`] says when all have left.
    pub fn stop(&self) {
        self.0.with(State::stop);
        self.front().inspect(|front| front.stop());
        self.0.office.ring();
    }
}

impl Shared {
    /// Runs `event` under the mutex, and then all that follows from it.
    fn with<T>(&self, event: impl FnOnce(&mut State) -> T) -> T {
        let cork = Cork::insert();
        // After a panic the tables cannot be trusted, and the guard must take over.
        let mut state = self.state.lock().unwrap_or_else(|_| std::process::abort());
        let output = event(&mut state);
        state.settle();
        drop(state);
        drop(cork);
        self.flush();
        output
    }

    /// Every thread that lets go of the mutex comes here, so no mail is left lying.
    fn flush(&self) {
        while !locked(&self.office.mail).is_empty() {
            let Ok(mut state) = self.state.try_lock() else { return };
            state.settle();
        }
    }
}

impl Office {
    fn post(&self, mail: Mail) {
        locked(&self.mail).push_back(mail);
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn wait(&self, ready: &mut Vec<epoll::Event>, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
        // After a failure nothing is ready, and the caller comes round again.
        let _ = epoll::wait(&self.epoll, spare_capacity(ready), timeout.as_ref());
    }
}

impl Sink for Office {
    fn push(&self, host: HostKey, event: Event) {
        self.post(Mail::Host(host, event));
    }

    fn flush(&self) {
        self.server.upgrade().inspect(|server| server.flush());
    }

    fn catch_up(&self) {
        self.server.upgrade().inspect(|server| server.with(State::sweep));
    }

    fn tether(
        &self,
        host: HostKey,
        disk: &Disk,
        superblock: &Superblock,
    ) -> Result<Option<Arc<dyn Tether>>> {
        let server = self.server.upgrade().ok_or(Error::Closed)?;
        let tie = self.guard.tie(disk, superblock, server.with(|state| state.is_trusted(host)))?;
        server
            .with(|state| _ = state.hosts.entry(host).and_modify(|it| it.tie = Some(tie.clone())));
        Ok(Some(tie))
    }
}

impl State {
    fn configure(&mut self, config: &Config) {
        self.options = config.options();
        self.fenced = config.fenced();
        self.ledger.set_limits(config.limits);
        self.linger = config.linger.unwrap_or(spaces::LINGER);
        self.pin(config.lockspaces.iter().map(|space| &*space.path));
    }

    fn next_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    fn serve(&mut self, event: epoll::Event) {
        match event.data.into() {
            Token::Bell => _ = rustix::io::read(&self.office.bell, &mut [0; 8]),
            Token::Listener => self.accept(),
            Token::Socket(key) => self.serve_socket(key, event.flags),
            Token::Process(key) => self.process_exited(key),
            Token::Guard => self.hear_guard(),
            Token::Watched(tag) => self.wakes.push_back(Wake::Ready(tag)),
        }
        self.deliver();
    }

    /// Reads every client that has sent something, and so all the releases made before now.
    fn sweep(&mut self) {
        let mut ready = Vec::with_capacity(self.connections.len() * 2 + TURN_MAX);
        self.office.wait(&mut ready, Some(Duration::ZERO));
        for event in ready {
            if let Token::Socket(_) | Token::Process(_) = event.data.into() {
                self.serve(event);
            }
        }
    }

    /// Acts on the mail, and sends what clients are owed.
    fn deliver(&mut self) {
        loop {
            let Some(mail) = locked(&self.office.mail).pop_front() else { break };
            match mail {
                Mail::Host(key, event) => self.hear_host(key, event),
                Mail::Errand(report) => self.hear_errand(report),
            }
        }
        self.send_unsent();
    }

    fn settle(&mut self) {
        self.deliver();
        let tries = std::mem::take(&mut self.second_tries);
        if !tries.is_empty() {
            self.sweep();
            tries.into_iter().for_each(|second| self.try_again(second));
            self.deliver();
            // Those that the sweep found wait for the next turn, so that this one ends.
            if !self.second_tries.is_empty() {
                self.office.ring();
            }
        }
    }

    fn next_wake(&mut self) -> Option<Wake> {
        let has_stopped = self.listener.is_none()
            && self.hosts.is_empty()
            && self.office.front.get().is_none_or(Front::has_stopped);
        self.wakes.pop_front().or(has_stopped.then_some(Wake::Stopped))
    }

    fn tick_by(&mut self, due: Instant) {
        if due < self.tick_due {
            self.tick_due = due;
            self.office.ring();
        }
    }

    fn tick(&mut self) {
        self.tick_due = Instant::NEVER;
        self.listen_again();
        self.open_pins();
        for key in self.spaces.keys().copied().collect::<Vec<_>>() {
            self.tend(key);
        }
    }

    fn stop(&mut self) {
        if let Some(listener) = self.listener.take() {
            let _ = epoll::delete(&self.office.epoll, &listener);
            listener.close(Path::new(&self.socket));
        }
        self.pins.clear();
        self.end_every_holder();
        self.tick();
    }
}
