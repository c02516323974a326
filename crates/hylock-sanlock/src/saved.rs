//! The front end as plain data, for the program that takes over from this one.
//!
//! sanlock's clients never connect again, so every socket is handed over, and every call that waits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hylock::hosting::{Hosted, Place, SavedHost, SavedPlace, Surroundings, Suspended, locked};
use hylock::{Error, Result};
use hylock_core::Instant;
use hylock_sys::handover::{Fd, Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use crate::front::{Key, State, Tables};
use crate::listener::Listener;
use crate::spaces::Host;
use crate::{Front, Guardian, Settings, Tie};

/// All that a front end knows.
#[derive(Serialize, Deserialize)]
pub struct Saved<'a> {
    listener: Fd,
    claim: Fd,
    tables: Cow<'a, Tables>,
    sockets: BTreeMap<Key, Fd>,
    hosts: BTreeMap<Key, SavedMember<'a>>,
}

#[derive(Serialize, Deserialize)]
struct SavedMember<'a> {
    place: SavedPlace,
    hosted: SavedHost<'a>,
    tie: Option<u64>,
}

/// Why a front end cannot be handed over now.
#[derive(Debug)]
pub enum Busy {
    /// It has been told to stop.
    Stopping,
    /// This lockspace has I/O under way.
    Storage(PathBuf),
    /// A call is at some storage.
    Errand,
}

impl Front {
    /// When the first lease ends unless it is extended, and the path of its lockspace.
    pub fn earliest_deadline(&self) -> Option<(Instant, PathBuf)> {
        let lease = |host: &Host| Some((host.hosted.deadline()?, host.hosted.path().into()));
        self.0.with(|state| state.hosts.values().filter_map(lease).min())
    }

    /// Lets it go on, after [`Front::suspend`].
    pub fn carry_on(&self) {
        self.0.office.is_held.store(false, SeqCst);
        self.0.with(|state| state.hosts.values().for_each(|host| host.hosted.hold_back(false)));
    }

    /// Keeps new work from starting. If all is still, it gives `hand_over` the state, which cannot
    /// change until that returns.
    pub fn suspend<T>(&self, hand_over: impl FnOnce(Saved<'_>, Outgoing) -> T) -> Result<T, Busy> {
        self.0.office.is_held.store(true, SeqCst);
        self.0.with(|state| {
            // An errand may be waiting for a host's I/O.
            state.hosts.values().for_each(|host| host.hosted.hold_back(state.errands == 0));
            state.settle();
            let hosts = state.hosts.values().map(|host| &host.hosted);
            let suspended: Vec<_> = hosts
                .map(|host| host.suspend().ok_or_else(|| Busy::Storage(host.path().into())))
                .collect::<Result<_, _>>()?;
            if state.errands > 0 || !locked(&state.office.mail).is_empty() {
                return Err(Busy::Errand);
            }
            let mut outgoing = Outgoing::default();
            let saved = state.save(&suspended, &mut outgoing)?;
            Ok(hand_over(saved, outgoing))
        })
    }

    /// Goes on where the last program left off.
    pub fn resume(
        settings: Settings,
        guardian: Box<dyn Guardian>,
        saved: Saved<'_>,
        ties: &[Arc<dyn Tie>],
        incoming: &mut Incoming,
    ) -> Result<Front> {
        let (socket, claim) = (incoming.take(saved.listener), incoming.take(saved.claim));
        let listener =
            Listener { socket: socket.map_err(lacking)?, claim: claim.map_err(lacking)? };
        let front = Front::new(settings, guardian, listener)?;
        // Hosts can be heard as soon as they run, so the tables are whole before the mutex is free.
        front.0.with(|state| state.restore(saved, ties, incoming))?;
        front.serve()
    }
}

impl State {
    fn save<'a>(
        &'a self,
        suspended: &'a [Suspended<'_>],
        outgoing: &mut Outgoing,
    ) -> Result<Saved<'a>, Busy> {
        let listener =
            self.listener.as_ref().filter(|_| !self.is_stopping).ok_or(Busy::Stopping)?;
        let mut hosts = BTreeMap::new();
        for ((&key, host), suspended) in self.hosts.iter().zip(suspended) {
            let (place, hosted) = (host.place.save(outgoing), suspended.save(outgoing));
            hosts.insert(key, SavedMember { place, hosted, tie: host.tie.as_deref().map(Tie::id) });
        }
        Ok(Saved {
            listener: outgoing.carry(&listener.socket),
            claim: outgoing.carry(&listener.claim),
            tables: Cow::Borrowed(&self.tables),
            sockets: self.sockets.iter().map(|(&key, it)| (key, outgoing.carry(&it.fd))).collect(),
            hosts,
        })
    }

    fn restore(
        &mut self,
        saved: Saved<'_>,
        ties: &[Arc<dyn Tie>],
        incoming: &mut Incoming,
    ) -> Result<()> {
        for (key, SavedMember { place, hosted, tie }) in saved.hosts {
            let find = |id| ties.iter().find(|tie| tie.id() == id).cloned().ok_or(Error::Internal);
            let tie = tie.map(find).transpose()?;
            let place = Place::restore(place, incoming, &self.settings.options)?;
            let surroundings = Surroundings {
                place: &place,
                key,
                sink: self.office.clone(),
                tether: tie.clone().map(|tie| tie as _),
                predecessor: None,
            };
            let hosted = Hosted::resume(hosted, incoming, surroundings)?;
            self.hosts.insert(key, Host { place, hosted, tie });
        }
        for (key, socket) in saved.sockets {
            self.watch(key, incoming.take(socket).map_err(lacking)?).map_err(lacking)?;
            self.unsettled.push(key);
        }
        self.tables = saved.tables.into_owned();
        Ok(())
    }
}

fn lacking(cause: impl Into<io::Error>) -> Error {
    Error::io("take sanlock's clients over", cause.into())
}
