//! The server as plain data, for the program that takes over from this one.
//!
//! Each live structure is taken apart here in full, so a field that is added to it does not compile
//! until it is handed over too. What clients send meanwhile waits in their sockets.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hylock::hosting::{
    HostKey, Hosted, Place, SavedHost, SavedPlace, Surroundings, Suspended, locked,
};
use hylock::{Error, Result, clock};
use hylock_core::Instant;
use hylock_sanlock::Front;
use hylock_sys::handover::{Fd, Incoming, Outgoing};
use rustix::event::epoll::{self, EventFlags};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::connections::{Connection, Phase};
use super::holds::SecondTry;
use super::limits::Ledger;
use super::listener::Listener;
use super::sessions::Session;
use super::spaces::{Host, Pin, Space, SpaceKey, Standing};
use super::{Call, Key, Server, State, Token, User, Wake};
use crate::config::Config;
use crate::guard::{self, Guard, Tie};

/// How often to look whether I/O has returned.
const GLANCE: Duration = Duration::from_micros(100);

/// All that a server knows.
#[derive(Serialize, Deserialize)]
pub struct SavedServer<'a> {
    listener: Fd,
    claim: Fd,
    guard: guard::Saved,
    tables: Tables<'a>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sanlock: Option<hylock_sanlock::Saved<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Tables<'a> {
    ledger: Cow<'a, Ledger>,
    last_key: u64,
    connections: BTreeMap<Key, SavedConnection>,
    sessions: Cow<'a, BTreeMap<Key, Session>>,
    spaces: BTreeMap<SpaceKey, Space<SavedPlace>>,
    hosts: BTreeMap<HostKey, SavedMember<'a>>,
    pins: Vec<(OsString, Pin)>,
    second_tries: Vec<SecondTry>,
    calls: Vec<Call>,
}

#[derive(Serialize, Deserialize)]
struct SavedConnection {
    socket: Fd,
    process: Option<Fd>,
    #[serde(with = "pid")]
    pid: Option<Pid>,
    user: User,
    phase: Phase,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    passed: Option<Fd>,
}

#[derive(Serialize, Deserialize)]
struct SavedMember<'a> {
    space: SpaceKey,
    hosted: SavedHost<'a>,
    tie: Option<u64>,
    standing: Standing,
    sessions: BTreeSet<Key>,
}

/// Why a server cannot be handed over now.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// It has been told to stop.
    #[error("it is stopping\nhelp: start it again once it has")]
    Stopping,
    /// An exec would wait for that I/O, while every other lockspace's lease ran out.
    #[error("the storage of {0:?} does not answer\nhelp: reload again when it does")]
    Storage(PathBuf),
    /// The same, for a file that is being opened or closed.
    #[error("opening or closing a lockspace hangs\nhelp: reload again when its storage answers")]
    Errand,
}

impl SavedServer<'_> {
    /// The core of each host that has begun to join.
    pub fn cores(&self) -> impl Iterator<Item = &hylock_core::Host> {
        self.tables.hosts.values().filter_map(|host| host.hosted.core())
    }
}

impl Server {
    /// When the first lease ends unless it is extended, and the path of its lockspace.
    pub fn earliest_deadline(&self) -> Option<(Instant, PathBuf)> {
        let lease = |host: &Host| Some((host.hosted.deadline()?, host.hosted.path().into()));
        let own = self.0.with(|state| state.hosts.values().filter_map(lease).min());
        own.into_iter().chain(self.front().and_then(Front::earliest_deadline)).min()
    }

    /// Stops everything, waiting for I/O until `limit`, and gives `hand_over` the state and its
    /// descriptors. If that returns, the server goes on as if it had only been slow.
    ///
    /// Call it from the thread that serves, so that no new work comes in meanwhile.
    pub fn suspend<T>(
        &self,
        limit: Instant,
        hand_over: impl FnOnce(SavedServer<'_>, Outgoing) -> T,
    ) -> Result<T, Obstacle> {
        self.0.office.guard.await_briefing((limit - clock::now()) / 4);
        let hold_back = |state: &mut State, is_held| {
            state.hosts.values().for_each(|host| host.hosted.hold_back(is_held));
        };
        let mut hand_over = Some(hand_over);
        let outcome = loop {
            // The mutex is let go between attempts, as a thread may need it to come to rest.
            let attempt = self.0.with(|state| {
                hold_back(state, true);
                state.settle();
                let suspended = state.suspend()?;
                self.with_front_suspended(|sanlock, mut outgoing| {
                    let saved = SavedServer { sanlock, ..state.save(&suspended, &mut outgoing)? };
                    Ok(hand_over.take().expect("the loop ends here")(saved, outgoing))
                })
            });
            match attempt {
                Err(Obstacle::Storage(_) | Obstacle::Errand) if clock::now() < limit => {
                    std::thread::sleep(GLANCE);
                }
                outcome => break outcome,
            }
        };
        self.0.with(|state| hold_back(state, false));
        self.front().inspect(|front| front.carry_on());
        outcome
    }

    /// Goes on where the last program left off, with `config` from now on.
    pub fn resume(
        config: &Config,
        saved: SavedServer<'_>,
        incoming: &mut Incoming,
    ) -> Result<Server> {
        let (socket, claim) = (incoming.take(saved.listener), incoming.take(saved.claim));
        let listener =
            Listener { socket: socket.map_err(lacking)?, claim: claim.map_err(lacking)? };
        let (guard, ties) =
            Guard::resume(saved.guard, incoming, &config.watchdog).map_err(lacking)?;
        let server = Server::new(config, |_| Ok((listener, guard)))?;
        // Hosts can be heard as soon as they run, so the tables are whole before the mutex is free.
        server.0.with(|state| {
            state.restore(saved.tables, &ties, incoming)?;
            state.configure(config);
            // The last guard rang the last program's bell.
            state.hear_guard();
            Ok::<_, Error>(())
        })?;
        if let Some(front) = saved.sanlock {
            server.resume_front(config, front, &ties, incoming)?;
        }
        Ok(server)
    }
}

impl State {
    fn suspend(&self) -> Result<Vec<Suspended<'_>>, Obstacle> {
        let hosts = self.hosts.values().map(|host| &host.hosted);
        let suspended: Vec<_> = hosts
            .map(|host| host.suspend().ok_or_else(|| Obstacle::Storage(host.path().into())))
            .collect::<Result<_, _>>()?;
        // Only hosts and errands post mail, so none can come now.
        if self.errands > 0 || !locked(&self.office.mail).is_empty() {
            return Err(Obstacle::Errand);
        }
        Ok(suspended)
    }

    fn save<'a>(
        &'a self,
        suspended: &'a [Suspended<'_>],
        outgoing: &mut Outgoing,
    ) -> Result<SavedServer<'a>, Obstacle> {
        let State {
            office,
            listener,
            ledger,
            last_key,
            connections,
            sessions,
            spaces,
            hosts,
            pins,
            second_tries,
            wakes,
            // The next program makes these from its configuration, or from the rest.
            options: _,
            socket: _,
            linger: _,
            errands: _,
            unsent: _,
            tick_due: _,
            fenced: _,
        } = self;
        let Listener { socket, claim } = listener.as_ref().ok_or(Obstacle::Stopping)?;
        let calls = wakes.iter().filter_map(|wake| match wake {
            Wake::Call(call) => Some(call.clone()),
            Wake::Ready(_) | Wake::Stopped => None,
        });
        let tables = Tables {
            ledger: Cow::Borrowed(ledger),
            last_key: *last_key,
            connections: connections.iter().map(|(&key, it)| (key, it.save(outgoing))).collect(),
            sessions: Cow::Borrowed(sessions),
            spaces: spaces.iter().map(|(&key, it)| (key, it.save(outgoing))).collect(),
            hosts: (hosts.iter().zip(suspended))
                .map(|((&key, host), suspended)| (key, host.save(suspended, outgoing)))
                .collect(),
            pins: pins.iter().map(|(path, pin)| (path.into(), pin.clone())).collect(),
            second_tries: second_tries.clone(),
            calls: calls.collect(),
        };
        let (listener, claim) = (outgoing.carry(socket), outgoing.carry(claim));
        Ok(SavedServer {
            listener,
            claim,
            guard: office.guard.save(outgoing),
            tables,
            sanlock: None,
        })
    }

    fn restore(
        &mut self,
        saved: Tables<'_>,
        ties: &[Arc<Tie>],
        incoming: &mut Incoming,
    ) -> Result<()> {
        (self.ledger, self.sessions) = (saved.ledger.into_owned(), saved.sessions.into_owned());
        (self.last_key, self.second_tries) = (saved.last_key, saved.second_tries);
        self.pins = saved.pins.into_iter().map(|(path, pin)| (path.into(), pin)).collect();
        self.wakes = saved.calls.into_iter().map(Wake::Call).collect();
        for (key, space) in saved.spaces {
            let rest = space.with_place(());
            let place = Place::restore(space.place, incoming, &self.options)?;
            self.spaces.insert(key, rest.with_place(place));
        }
        for (key, host) in saved.hosts {
            self.restore_host(key, host, ties, incoming)?;
        }
        for (key, connection) in saved.connections {
            self.restore_connection(key, connection, incoming).map_err(lacking)?;
        }
        Ok(())
    }

    /// Call it for older hosts first.
    fn restore_host(
        &mut self,
        key: HostKey,
        saved: SavedMember<'_>,
        ties: &[Arc<Tie>],
        incoming: &mut Incoming,
    ) -> Result<()> {
        let SavedMember { space, hosted, tie, standing, sessions } = saved;
        let tie =
            tie.map(|id| ties.iter().find(|it| it.id() == id).cloned().ok_or(Error::Internal));
        let tie = tie.transpose()?;
        let surroundings = Surroundings {
            place: &self.spaces[&space].place,
            key,
            sink: self.office.clone(),
            tether: tie.clone().map(|tie| tie as _),
            predecessor: self.hosts.values().rfind(|it| it.space == space).map(|it| &it.hosted),
        };
        let hosted = Hosted::resume(hosted, incoming, surroundings)?;
        let handles = sessions.iter().flat_map(|&session| {
            let holds = self.sessions[&session].holds.iter();
            holds.filter_map(move |(&id, hold)| Some((hold.handle?, (session, id))))
        });
        let handles = handles.collect();
        self.hosts.insert(key, Host { space, hosted, tie, standing, sessions, handles });
        Ok(())
    }

    fn restore_connection(
        &mut self,
        key: Key,
        saved: SavedConnection,
        incoming: &mut Incoming,
    ) -> io::Result<()> {
        let SavedConnection { socket, process, pid, user, phase, inbox, outbox, passed } = saved;
        let (socket, interest) = (incoming.take(socket)?, EventFlags::IN);
        let process = process.map(|it| incoming.take(it)).transpose()?;
        let passed = passed.map(|it| incoming.take(it)).transpose()?;
        epoll::add(&self.office.epoll, &socket, Token::Socket(key).into(), interest)?;
        if let Some(process) = &process {
            epoll::add(&self.office.epoll, process, Token::Process(key).into(), interest)?;
        }
        let connection =
            Connection { socket, process, pid, user, phase, inbox, outbox, passed, interest };
        self.connections.insert(key, connection);
        // That also works out what to wait for.
        self.unsent.push(key);
        Ok(())
    }
}

impl Connection {
    fn save(&self, outgoing: &mut Outgoing) -> SavedConnection {
        let &Connection {
            ref socket,
            ref process,
            pid,
            user,
            phase,
            ref inbox,
            ref outbox,
            ref passed,
            interest: _,
        } = self;
        let (socket, inbox, outbox) = (outgoing.carry(socket), inbox.clone(), outbox.clone());
        let [process, passed] = [process, passed].map(|fd| Some(outgoing.carry(fd.as_ref()?)));
        SavedConnection { socket, process, pid, user, phase, inbox, outbox, passed }
    }
}

impl Space {
    fn save(&self, outgoing: &mut Outgoing) -> Space<SavedPlace> {
        self.with_place(self.place.save(outgoing))
    }
}

impl<P> Space<P> {
    fn with_place<Q>(&self, place: Q) -> Space<Q> {
        let &Space { identity, opener, host, idle_since, is_retired, .. } = self;
        let (arrivals, no_slot) = (self.arrivals.clone(), self.no_slot.clone());
        Space { identity, place, opener, host, arrivals, no_slot, idle_since, is_retired }
    }
}

impl Host {
    fn save<'a>(&self, suspended: &'a Suspended<'_>, outgoing: &mut Outgoing) -> SavedMember<'a> {
        let &Host { space, hosted: _, ref tie, standing, ref sessions, handles: _ } = self;
        let (hosted, tie) = (suspended.save(outgoing), tie.as_deref().map(Tie::id));
        SavedMember { space, hosted, tie, standing, sessions: sessions.clone() }
    }
}

fn lacking(cause: io::Error) -> Error {
    Error::io("take the clients over", cause)
}

/// For `#[serde(with)]`.
pub(super) mod pid {
    use rustix::process::Pid;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(pid: &Option<Pid>, serializer: S) -> Result<S::Ok, S::Error> {
        Pid::as_raw(*pid).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Pid>, D::Error> {
        i32::deserialize(from).map(|number| Pid::from_raw(number.max(0)))
    }
}
