//! Registered processes: their holds, their seats with the guard, and stopping them.
//!
//! Invariant: the guard knows that a process holds a lease before the process does.

use std::collections::BTreeMap;

use hylock::areas::Name;
use hylock::clock;
use hylock::guard::Member;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::calls::{DONE, Heard, LATER, Origin};
use crate::codes::{self, Code};
use crate::connections::Phase;
use crate::front::{Key, State};
use crate::wire::{Body, THIS_CLIENT, flag};
use crate::{Killpath, Process, Risk, Seat, Signals};

/// It has the key of the connection that registered it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub process: Process,
    /// For display.
    pub name: Name,
    /// Its own socket may ask nothing more.
    pub is_muted: bool,
    /// The lockspace and the name of each, oldest first.
    pub holds: BTreeMap<Key, (Key, Name)>,
    pub call: Option<Key>,
    /// Its socket has closed. It is forgotten once its call has ended.
    pub is_gone: bool,
}

/// A client's place with the guard, in one lockspace.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Seating {
    pub seat: Seat,
    pub holds: usize,
}

impl State {
    /// It has no reply, so a process that is over the limit finds out from its next call.
    pub fn register(&mut self, key: Key) -> Heard {
        self.set_phase(key, Phase::Ready);
        let (clients, limit) = (&mut self.tables.clients, self.settings.connections_max);
        if clients.len() >= limit {
            codes::over_limit("connections", limit);
        } else if let Ok((pid, user)) = hylock_sys::peer_of(&self.sockets[&key].fd) {
            let pid = Pid::as_raw(pid) as u32;
            let process = Process {
                pid,
                uid: user.as_raw(),
                registered_at: clock::now(),
                signals: Signals { may_term: true, may_kill: true },
                killpath: None,
            };
            let (name, holds) = (Name::truncating(&pid.to_string()), BTreeMap::new());
            let client =
                Client { process, name, is_muted: false, holds, call: None, is_gone: false };
            clients.entry(key).or_insert(client);
        }
        LATER
    }

    /// The client that a call is for, if it can take one.
    pub fn target(&mut self, origin: &Origin) -> Result<Key, Code> {
        let key = match origin.header.data2 {
            THIS_CLIENT => origin.connection,
            // libvirt takes no lease for a process of which it is told this.
            pid => (self.with_pid(pid))
                .or_else(|| {
                    self.hear_registrations();
                    self.with_pid(pid)
                })
                .ok_or(codes::UNREGISTERED)?,
        };
        match self.tables.clients.get(&key) {
            Some(client) if client.process.pid == 0 => {
                warn!(
                    "a sanlock client is refused, as the daemon cannot see it and could not stop it\n\
                     help: run the daemon in the machine's own PID namespace"
                );
                Err(codes::BUSY)
            }
            Some(client) if client.call.is_none() => Ok(key),
            _ => Err(codes::BUSY),
        }
    }

    fn with_pid(&self, pid: u32) -> Option<Key> {
        let mut clients = self.tables.clients.iter();
        clients.find(|(_, it)| it.process.pid == pid && !it.is_gone).map(|(&key, _)| key)
    }

    pub fn restrict(&mut self, origin: &Origin) -> Heard {
        let (key, header) = (origin.connection, origin.header);
        let client = self.tables.clients.get_mut(&key).ok_or(codes::BUSY)?;
        client.is_muted = header.has(flag::RESTRICT_ALL);
        client.process.signals = Signals {
            may_term: !header.has(flag::RESTRICT_SIGTERM),
            may_kill: !header.has(flag::RESTRICT_SIGKILL),
        };
        if !client.process.signals.may_kill {
            for (space, name) in client.holds.values().copied().collect::<Vec<_>>() {
                self.mark_unfenced(space, &name)?;
            }
        }
        self.seat_anew(key).and(DONE)
    }

    pub fn set_killpath(&mut self, origin: &Origin, body: &mut Body<'_>) -> Heard {
        let (key, path, arguments) = (self.target(origin)?, body.take()?, body.take()?);
        let process = &mut self.tables.clients.get_mut(&key).expect("just found").process;
        let pid = origin.header.has(flag::KILLPATH_PID).then_some(process.pid);
        process.killpath = Killpath::new(&path, &arguments, pid);
        self.seat_anew(key).and(DONE)
    }

    /// A seat's terms never change. One whose process is being stopped stays as it is.
    fn seat_anew(&mut self, key: Key) -> Result<(), Code> {
        let process = &self.tables.clients[&key].process;
        for (space_key, space) in self.tables.spaces.iter_mut().filter(|it| it.1.is_member()) {
            let Some(seating) = space.seats.get_mut(&key) else { continue };
            let tie = self.hosts[space_key].tie();
            let mut spare = tie.admit(Some(process)).ok_or(codes::OVER_LIMIT)?;
            if seating.holds == 0 || tie.raise(spare, Risk::Reset) {
                std::mem::swap(&mut seating.seat, &mut spare);
            }
            tie.dismiss(spare);
        }
        Ok(())
    }

    /// Tells the guard of one more hold.
    pub fn seat(&mut self, client: Key, space: Key) -> Result<(), Code> {
        let seats = &mut self.tables.spaces.get_mut(&space).expect("it has a lease").seats;
        let tie = self.hosts[&space].tie();
        let seating = match seats.get_mut(&client) {
            Some(seating) => seating,
            None => {
                let seat = tie.admit(Some(&self.tables.clients[&client].process));
                let seating = Seating { seat: seat.ok_or(codes::OVER_LIMIT)?, holds: 0 };
                seats.entry(client).or_insert(seating)
            }
        };
        if !tie.raise(seating.seat, Risk::Reset) {
            return Err(codes::NO_LOCKSPACE);
        }
        seating.holds += 1;
        Ok(())
    }

    /// And of one fewer.
    pub fn unseat(&mut self, client: Key, space: Key) {
        let seats = &mut self.tables.spaces.get_mut(&space).expect("it has a lease").seats;
        let seating = seats.get_mut(&client).expect("a holder has a seat");
        seating.holds -= 1;
        if seating.holds == 0 {
            self.hosts[&space].tie().set(seating.seat, Risk::Nothing);
        }
    }

    pub fn client_gone(&mut self, key: Key) {
        let Some(client) = self.tables.clients.get_mut(&key) else { return };
        client.is_gone = true;
        match client.call {
            Some(call) => self.give_up(call, codes::CLIENT_GONE),
            None => self.bury(key),
        }
    }

    /// If a client has gone, releases or orphans its leases and forgets it.
    pub fn bury(&mut self, key: Key) {
        let Some(client) = self.tables.clients.get(&key).filter(|it| it.is_gone) else { return };
        for hold in client.holds.keys().copied().collect::<Vec<_>>() {
            self.bequeath(key, hold);
        }
        self.tables.clients.remove(&key);
        for (space_key, space) in &mut self.tables.spaces {
            if let Some(seating) = space.seats.remove(&key) {
                self.hosts[space_key].tie().dismiss(seating.seat);
            }
        }
    }

    /// Tells a process, once, to give up its leases. Nothing safe depends on it.
    pub fn press(&mut self, key: Key, is_graceful: bool) {
        let Process { pid, uid, registered_at, signals, ref killpath } =
            self.tables.clients[&key].process;
        if let Some(killpath) = killpath.as_ref().filter(|_| is_graceful) {
            return killpath.run(|complaint| warn!("{complaint}"));
        }
        let signal = match (signals.may_term, signals.may_kill) {
            (true, true) if is_graceful => Signal::TERM,
            (_, true) => Signal::KILL,
            (true, false) => Signal::TERM,
            (false, false) => return,
        };
        let find = move || Member::read_as_of(Pid::from_raw(pid as i32)?, registered_at);
        self.errand(move || find().map(|it| it.signal_for(uid, signal)), |_, _| {});
    }
}
