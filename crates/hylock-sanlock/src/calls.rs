//! Which command goes where, and the calls that cannot be answered at once.

use std::time::Duration;

use hylock::clock;
use hylock_core::Instant;
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

use crate::attempts::Attempt;
use crate::codes::{self, Code};
use crate::front::{Key, State};
use crate::hosts::Census;
use crate::wire::{self, Body, Header, command};

/// Whom to answer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub connection: Key,
    pub header: Header,
    /// The body of a reply that fails.
    pub echo: Vec<u8>,
}

impl Origin {
    pub fn new(connection: Key, header: Header, body: &[u8]) -> Origin {
        let echo = match header.command {
            // The library reads it over the caller's own, whatever the result.
            command::READ_RESOURCE => wire::padded::<{ size_of::<wire::Resource>() }>(body).into(),
            _ => Vec::new(),
        };
        Origin { connection, header, echo }
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    pub result: Code,
    pub data2: u32,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn with(data2: usize, body: impl Into<Vec<u8>>) -> Reply {
        Reply { result: 0, data2: data2 as u32, body: body.into() }
    }
}

impl From<Code> for Reply {
    fn from(result: Code) -> Reply {
        Reply { result, ..Reply::default() }
    }
}

/// A reply, a failure, or [`LATER`].
pub(crate) type Heard = Result<Option<Reply>, Code>;

pub(crate) const DONE: Heard = Ok(Some(Reply { result: 0, data2: 0, body: Vec::new() }));
/// A [`Call`] has been opened, and answers.
pub(crate) const LATER: Heard = Ok(None);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub origin: Origin,
    /// The client that it acts for, which takes no other call meanwhile.
    pub client: Option<Key>,
    pub work: Work,
    /// When it has waited too long.
    pub due: Instant,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Work {
    /// An errand's sequel answers.
    Errand,
    /// It waits for a lockspace to be joined or left.
    Lockspace(Key),
    Attempt(Box<Attempt>),
    /// It waits for so many leases' last writes.
    Release {
        pending: usize,
        result: Code,
    },
    Census(Census),
}

impl State {
    pub fn hear(&mut self, origin: Origin, mut body: Body<'_>) {
        match self.dispatch(&origin, &mut body) {
            Ok(None) => {}
            Ok(Some(reply)) => self.reply(&origin, reply),
            Err(code) => {
                debug!(command = origin.header.command, code, "a sanlock client's call failed");
                self.reply(&origin, code.into());
            }
        }
    }

    fn dispatch(&mut self, origin: &Origin, body: &mut Body<'_>) -> Heard {
        if self.tables.clients.get(&origin.connection).is_some_and(|client| client.is_muted) {
            return Err(codes::NOT_PERMITTED);
        }
        match origin.header.command {
            command::REGISTER => self.register(origin.connection),
            command::RESTRICT => self.restrict(origin),
            command::KILLPATH => self.set_killpath(origin, body),
            command::ACQUIRE => self.acquire(origin, origin.header.data, body),
            command::ACQUIRE2 => self.acquire(origin, 1, body),
            command::CONVERT => self.convert(origin, body.take()?),
            command::RELEASE => self.release(origin, body),
            command::INQUIRE => self.inquire(origin),
            command::GET_LVB => self.get_block(body.take()?),
            command::SET_LVB => self.set_block(body.take()?, body.0),

            command::ADD_LOCKSPACE => self.add_space(origin, body.take()?),
            command::INQ_LOCKSPACE => self.inquire_space(origin, body.take()?),
            command::REM_LOCKSPACE => self.remove_space(origin, body.take()?),
            command::GET_LOCKSPACES => self.list_spaces(),
            command::SET_CONFIG => self.configure_space(origin.header.data, body.take()?),
            command::GET_HOSTS => self.get_hosts(origin, body.take()?),
            command::SET_HOST => self.set_host(origin, body.take()?, body.take()?),

            command::ALIGN => self.align(origin, body.take()?),
            command::WRITE_LOCKSPACE => self.write_space(origin, body.take()?),
            command::READ_LOCKSPACE | command::READ_LOCKSPACE_HOST => {
                self.read_space(origin, body.take()?)
            }
            command::INIT_LOCKSPACE_HOST => self.mend_slot(origin, body.take()?),
            command::WRITE_RESOURCE => self.write_resource(origin, body.take_placed()?),
            command::READ_RESOURCE => self.read_resource(origin, body.take_placed()?),
            command::READ_RESOURCE_OWNERS => self.read_owners(origin, body.take_placed()?),

            command::REQUEST => self.request(origin, body.take_placed()?),
            command::REG_EVENT => self.listen_for_events(origin, body.take()?),
            command::END_EVENT => self.joined(&body.take::<wire::Lockspace>()?.name).and(DONE),
            command::SET_EVENT => self.set_event(origin, body.take()?, body.take()?),

            command::VERSION => Ok(Some(Reply::with(u32::from_be_bytes(wire::RELEASE) as _, []))),
            command::STATUS => self.status(),
            command::HOST_STATUS => self.host_status(body.take()?),
            other => Err(codes::unsupported(&format!("command {other}"))),
        }
    }

    /// With no patience, it never times out.
    pub fn open_call(
        &mut self,
        origin: &Origin,
        client: Option<Key>,
        work: Work,
        patience: Option<Duration>,
    ) -> Key {
        let key = self.next_key();
        let due = patience.map_or(Instant::NEVER, |it| clock::now() + it);
        if let Some(client) = client.and_then(|it| self.tables.clients.get_mut(&it)) {
            client.call = Some(key);
        }
        self.tables.calls.insert(key, Call { origin: origin.clone(), client, work, due });
        key
    }

    /// Does nothing if it has already ended.
    pub fn finish(&mut self, key: Key, reply: impl Into<Reply>) {
        let Some(call) = self.tables.calls.remove(&key) else { return };
        self.reply(&call.origin, reply.into());
        if let Some(client) = call.client {
            self.tables.clients.entry(client).and_modify(|client| client.call = None);
            self.bury(client);
        }
    }

    /// Answers with what `work` gives on another thread, unless the storage takes too long.
    pub fn answer_by_errand(
        &mut self,
        origin: &Origin,
        work: impl FnOnce() -> Result<Reply, Code> + Send + 'static,
    ) -> Heard {
        let call =
            self.open_call(origin, None, Work::Errand, Some(patience(self.settings.io_timeout)));
        self.errand(work, move |state, reply| {
            state.finish(call, reply.unwrap_or_else(Reply::from))
        });
        LATER
    }

    pub fn mind_calls(&mut self, now: Instant) {
        for key in self.tables.calls.keys().copied().collect::<Vec<_>>() {
            let Some(call) = self.tables.calls.get(&key) else { continue };
            match call.work {
                Work::Attempt(_) => self.mind_attempt(key, now),
                Work::Census(_) => self.mind_census(key, now),
                _ if now >= call.due => {
                    let code = timed_out(call.origin.header.command);
                    self.finish(key, code);
                }
                _ => {}
            }
        }
    }
}

/// How long the few I/Os of one call may take together.
pub(crate) fn patience(io_timeout: u32) -> Duration {
    Duration::from_secs(io_timeout.into()) * 4
}

pub(crate) fn timed_out(command: u32) -> Code {
    warn!(command, "a sanlock client's call has timed out\nhelp: check the storage");
    codes::TIMED_OUT
}
