//! The front end's state, and the threads that may change it.
//!
//! All that it knows is one `State` under one mutex, which comes after the daemon's and before any
//! node's. Hosts and errands leave mail, and whichever thread finds the mutex free delivers it.
//! Nothing under the mutex blocks or touches storage.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hylock::disk::Disk;
use hylock::guard::Tether;
use hylock::hosting::{Cork, Event, HostKey, Sink, locked, spawn};
use hylock::{Error, Options, Result, clock, spin};
use hylock_core::Instant;
use hylock_core::format::Superblock;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use serde::{Deserialize, Serialize};

use crate::calls::Call;
use crate::clients::Client;
use crate::connections::{Connection, Socket};
use crate::errands::{Pool, Sequel};
use crate::listener::Listener;
use crate::spaces::{Host, Space};
use crate::{Guardian, codes};

/// Names a connection and its client, a call, a hold or a lockspace. It is never used twice.
pub(crate) type Key = u64;

/// In the epoll set, where every other number is a connection's.
pub(crate) const LISTENER: Key = 0;
/// The most sockets that one turn serves.
const TURN_MAX: usize = 256;
/// How often timeouts and other hosts' notices are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How often to look whether a reload has failed.
const GLANCE: Duration = Duration::from_millis(1);

/// How to serve.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the socket is.
    pub run_dir: PathBuf,
    /// Who may use it, besides the daemon's user.
    pub group: Option<String>,
    /// What to join lockspaces with.
    pub options: Options,
    /// For `sanlock client status`.
    pub host_name: String,
    /// Likewise.
    pub uses_watchdog: bool,
    /// In seconds, for callers that give none.
    pub io_timeout: u32,
    /// How long holders have to stop, in the lockspaces that this daemon writes.
    pub grace: Duration,
    /// The most threads that wait for storage.
    pub workers_max: usize,
    pub connections_max: usize,
    pub leases_max: usize,
    pub lockspaces_max: usize,
}

/// Serves sanlock's clients, on a thread of its own.
pub struct Front(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    state: Mutex<State>,
    pub office: Arc<Office>,
}

/// What can be used without the state's mutex.
pub(crate) struct Office {
    front: Weak<Shared>,
    pub mail: Mutex<VecDeque<Mail>>,
    /// Level-triggered, so that any thread can ask what is ready.
    pub epoll: OwnedFd,
    pub guardian: Box<dyn Guardian>,
    pub pool: Pool,
    /// A reload is waiting for things to come to rest, so no request is read.
    pub is_held: AtomicBool,
    has_stopped: AtomicBool,
}

pub(crate) enum Mail {
    Host(HostKey, Event),
    Errand(Sequel),
}

/// The part of the state that is plain data.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tables {
    pub last_key: Key,
    pub connections: BTreeMap<Key, Connection>,
    pub clients: BTreeMap<Key, Client>,
    pub calls: BTreeMap<Key, Call>,
    pub spaces: BTreeMap<Key, Space>,
}

pub(crate) struct State {
    pub office: Arc<Office>,
    pub settings: Settings,
    pub tables: Tables,
    /// `None` once it has stopped.
    pub listener: Option<Listener>,
    pub sockets: BTreeMap<Key, Socket>,
    /// Under their lockspaces' keys.
    pub hosts: BTreeMap<Key, Host>,
    /// How many errands are under way.
    pub errands: usize,
    /// Connections that may have something to be heard or sent.
    pub unsettled: Vec<Key>,
    pub is_stopping: bool,
    tick_due: Instant,
}

impl Front {
    /// Takes the run directory, and serves.
    pub fn start(settings: Settings, guardian: Box<dyn Guardian>) -> Result<Front> {
        let listener = Listener::bind(&settings.run_dir, settings.group.as_deref())?;
        Front::new(settings, guardian, listener)?.serve()
    }

    pub(crate) fn new(
        settings: Settings,
        guardian: Box<dyn Guardian>,
        listener: Listener,
    ) -> Result<Front> {
        let failed = |errno| Error::io("wait for sanlock's clients", errno);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?;
        epoll::add(&epoll, &listener.socket, EventData::new_u64(LISTENER), EventFlags::IN)
            .map_err(failed)?;
        Ok(Front(Arc::new_cyclic(|front| {
            let (mail, pool, is_held, has_stopped) = Default::default();
            let front = front.clone();
            let office =
                Arc::new(Office { front, mail, epoll, guardian, pool, is_held, has_stopped });
            let state = State {
                office: office.clone(),
                settings,
                tables: Tables::default(),
                listener: Some(listener),
                sockets: BTreeMap::new(),
                hosts: BTreeMap::new(),
                errands: 0,
                unsettled: Vec::new(),
                is_stopping: false,
                tick_due: Instant(0),
            };
            Shared { state: Mutex::new(state), office }
        })))
    }

    pub(crate) fn serve(self) -> Result<Front> {
        let shared = self.0.clone();
        spawn("hylock-sanlock", move || {
            // Leases that nobody serves must not be renewed for good.
            let run = std::panic::AssertUnwindSafe(|| shared.run());
            std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
        })?;
        Ok(self)
    }

    /// How many leases this machine has.
    pub fn held(&self) -> usize {
        self.0.with(|state| state.lease_count())
    }

    /// Takes no more lockspaces, stops holders, and leaves each lockspace once it has no lease.
    pub fn stop(&self) {
        self.0.with(|state| {
            state.is_stopping = true;
            state.leave_every_space();
            state.close_if_stopped();
        });
    }

    /// Whether it has left every lockspace since [`Front::stop`].
    pub fn has_stopped(&self) -> bool {
        self.0.office.has_stopped.load(SeqCst)
    }
}

impl Shared {
    fn run(&self) {
        let mut ready = Vec::with_capacity(TURN_MAX);
        loop {
            while self.office.is_held.load(SeqCst) {
                std::thread::sleep(GLANCE);
            }
            self.with(|state| {
                ready.drain(..).for_each(|event| state.serve(event));
                if clock::now() >= state.tick_due {
                    state.tick();
                }
            });
            spin::wait(|attempt| {
                self.office.wait(&mut ready, attempt.within(Some(TICK)).unwrap_or(TICK));
                !ready.is_empty()
            });
        }
    }

    /// Runs `event` under the mutex, and then all that follows from it.
    pub fn with<T>(&self, event: impl FnOnce(&mut State) -> T) -> T {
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
            let _cork = Cork::insert();
            let Ok(mut state) = self.state.try_lock() else { return };
            state.settle();
        }
    }
}

impl Office {
    pub fn post(&self, mail: Mail) {
        locked(&self.mail).push_back(mail);
    }

    fn wait(&self, ready: &mut Vec<epoll::Event>, timeout: Duration) {
        let timeout = Timespec::try_from(timeout).ok();
        // After a failure nothing is ready, and the caller comes round again.
        let _ = epoll::wait(&self.epoll, spare_capacity(ready), timeout.as_ref());
    }
}

impl Sink for Office {
    fn push(&self, host: HostKey, event: Event) {
        self.post(Mail::Host(host, event));
    }

    fn flush(&self) {
        self.front.upgrade().inspect(|front| front.flush());
    }

    /// A release has its reply, but an exit has none.
    fn catch_up(&self) {
        self.front.upgrade().inspect(|front| front.with(State::hear_hang_ups));
    }

    fn tether(
        &self,
        host: HostKey,
        disk: &Disk,
        superblock: &Superblock,
    ) -> Result<Option<Arc<dyn Tether>>> {
        let front = self.front.upgrade().ok_or(Error::Closed)?;
        let tie = self.guardian.tie(disk, superblock);
        front.with(|state| match &tie {
            Ok(tie) => state.hosts.get_mut(&host).map(|host| host.tie = Some(tie.clone())),
            Err(_) => state.tables.spaces.get_mut(&host).map(|it| it.fail(codes::NO_WATCHDOG)),
        });
        Ok(Some(tie?))
    }
}

impl State {
    pub fn next_key(&mut self) -> Key {
        self.tables.last_key += 1;
        self.tables.last_key
    }

    fn serve(&mut self, event: epoll::Event) {
        match event.data.u64() {
            LISTENER => self.accept(),
            key => self.serve_socket(key, event.flags),
        }
        self.settle();
    }

    /// Lets go of the leases of every client that has exited before now.
    pub fn hear_hang_ups(&mut self) {
        let mut ready = Vec::with_capacity(self.sockets.len() + 1);
        self.office.wait(&mut ready, Duration::ZERO);
        for epoll::Event { flags, data, .. } in ready {
            if flags.contains(EventFlags::HUP) && self.tables.clients.contains_key(&data.u64()) {
                self.close(data.u64());
            }
        }
    }

    /// Acts on the mail, hears whatever is complete, and sends what clients are owed.
    pub fn settle(&mut self) {
        loop {
            let mail = locked(&self.office.mail).pop_front();
            match mail {
                Some(Mail::Host(key, event)) => self.hear_host(key, event),
                Some(Mail::Errand(sequel)) => {
                    self.errands -= 1;
                    sequel(self);
                }
                None => match self.unsettled.pop() {
                    Some(key) => self.settle_connection(key),
                    None => return,
                },
            }
        }
    }

    fn tick(&mut self) {
        let now = clock::now();
        self.tick_due = now + TICK;
        self.listen_for(EventFlags::IN);
        self.mind_calls(now);
        for key in self.tables.spaces.keys().copied().collect::<Vec<_>>() {
            self.mind_join(key, now);
            self.mind_notices(key, now);
            self.tend(key);
        }
    }

    pub fn close_if_stopped(&mut self) {
        let is_done = self.is_stopping && self.tables.spaces.is_empty();
        if let Some(listener) = self.listener.take_if(|_| is_done) {
            let _ = epoll::delete(&self.office.epoll, &listener.socket);
            listener.close(&self.settings.run_dir);
            self.office.has_stopped.store(true, SeqCst);
            self.office.guardian.stopped();
        }
    }
}
