//! Accepted connections that have not yet proved which host they are.
//!
//! Each stage has its own room, so a flood that stalls at one stage evicts nobody from another. A
//! full room evicts from the address that has most in it, oldest first, so newcomers always get in
//! and a flood from elsewhere evicts only its own.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use hylock_core::{HostId, Uuid};
use mio::Token;

use super::connection::{Connection, Turn};
use super::wire::{Hello, VERSION};
use super::{Inbox, PeerKey, Shared, invalid, tls};

/// The most connections at each of the three stages.
pub(super) const ROOM: usize = 64;

pub(super) struct Lobby {
    shared: Arc<Shared>,
    inbox: Arc<dyn Inbox>,
    space: Uuid,
    me: HostId,
    /// Oldest first, since tokens only rise.
    callers: BTreeMap<Token, Caller>,
}

struct Caller {
    connection: Connection,
    source: IpAddr,
    deadline: Instant,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// It has not yet begun a handshake.
    Silent,
    /// Its hello is still to come.
    Shaking,
    /// It says that it is this host, which no scan has shown. Nothing more is read from it.
    Stranger(HostId),
}

/// What became of a connection's turn.
pub(super) enum Progress {
    /// It waits for an event, or is gone.
    Resting,
    /// It needs another turn.
    Busy,
    /// It is a link to this host.
    Proven(HostId, Box<Connection>),
}

impl Lobby {
    pub fn new(shared: Arc<Shared>, inbox: Arc<dyn Inbox>, space: Uuid, me: HostId) -> Lobby {
        Lobby { shared, inbox, space, me, callers: BTreeMap::new() }
    }

    pub fn admit(&mut self, now: Instant, connection: Connection, source: IpAddr) {
        let deadline = now + self.shared.patience;
        self.seat(Caller { connection, source, deadline, stage: Stage::Silent });
    }

    pub fn has(&self, token: Token) -> bool {
        self.callers.contains_key(&token)
    }

    pub fn serve(&mut self, turn: Turn) -> Progress {
        let is_heard = |it: &Caller| !matches!(it.stage, Stage::Stranger(_));
        if !self.callers.get(&turn.token).is_some_and(is_heard) {
            return Progress::Resting;
        }
        let mut caller = self.callers.remove(&turn.token).expect("just found");
        match self.hear(&mut caller, turn) {
            Ok((_, Some(peer))) => self.identify(caller, peer),
            Ok((is_busy, None)) => {
                self.seat(caller);
                if is_busy { Progress::Busy } else { Progress::Resting }
            }
            Err(error) => turn_away(&caller, &error),
        }
    }

    /// Asks again about each stranger, and returns those that are now links.
    pub fn retry_strangers(&mut self) -> Vec<(HostId, Connection)> {
        let is_stranger = |_: &Token, it: &mut Caller| matches!(it.stage, Stage::Stranger(_));
        let strangers: Vec<_> = self.callers.extract_if(.., is_stranger).collect();
        self.shared.has_strangers.store(false, Ordering::SeqCst);
        let retry = |(_, caller): (Token, Caller)| {
            let Stage::Stranger(peer) = caller.stage else { return None };
            let Progress::Proven(peer, link) = self.identify(caller, peer) else { return None };
            Some((peer, *link))
        };
        strangers.into_iter().filter_map(retry).collect()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.callers.values().next().map(|oldest| oldest.deadline)
    }

    pub fn handle_timer(&mut self, now: Instant) {
        while let Some(oldest) = self.callers.first_entry().filter(|it| it.get().deadline <= now) {
            turn_away(&oldest.remove(), &io::ErrorKind::TimedOut.into());
        }
    }

    /// Returns whether there is more to read, and who the caller says that it is.
    fn hear(&self, caller: &mut Caller, turn: Turn) -> io::Result<(bool, Option<HostId>)> {
        let connection = &mut caller.connection;
        let is_busy = connection.receive(turn.must_drain)?;
        connection.flush();
        if connection.tls.negotiated_cipher_suite().is_some() {
            caller.stage = Stage::Shaking;
        }
        match connection.frames.next::<Hello>()? {
            None => Ok((is_busy, None)),
            Some(Hello { version, .. }) if version != VERSION => {
                Err(invalid(format!("it speaks version {version} of the protocol, not {VERSION}")))
            }
            Some(Hello { space, from, to, .. }) => {
                match space == self.space && to == self.me && from != self.me {
                    true => Ok((is_busy, Some(from))),
                    false => Err(invalid("its hello is for another host or lockspace")),
                }
            }
        }
    }

    fn identify(&mut self, mut caller: Caller, peer: HostId) -> Progress {
        // Set before asking, or a scan that ends just after the answer would wake nobody.
        self.shared.has_strangers.store(true, Ordering::SeqCst);
        match self.inbox.key_of(peer) {
            PeerKey::Known(key) if tls::has_proved(&caller.connection.tls, &key) => {
                Progress::Proven(peer, Box::new(caller.connection))
            }
            PeerKey::Known(_) => turn_away(&caller, &invalid(format!("it lacks {peer}'s key"))),
            PeerKey::Never => turn_away(&caller, &invalid(format!("{peer} is not a member"))),
            PeerKey::NotYet => {
                caller.stage = Stage::Stranger(peer);
                self.seat(caller);
                Progress::Resting
            }
        }
    }

    fn seat(&mut self, caller: Caller) {
        let stage = std::mem::discriminant(&caller.stage);
        let room = || self.callers.values().filter(|it| std::mem::discriminant(&it.stage) == stage);
        if room().count() >= ROOM {
            let crowd = |source| room().filter(|it| it.source == source).count();
            let evicted = room().min_by_key(|it| std::cmp::Reverse(crowd(it.source)));
            let token = evicted.expect("the room is full").connection.token;
            self.callers.remove(&token);
        }
        self.callers.insert(caller.connection.token, caller);
    }
}

/// Anyone can cause this, so it is not logged by default.
fn turn_away(caller: &Caller, error: &io::Error) -> Progress {
    tracing::debug!(source = %caller.source, %error, "dropped a connection");
    Progress::Resting
}
