//! Calls to peers that have not yet finished their handshake.
//!
//! A peer's addresses are tried best first. The next starts when one fails or has had a short
//! head start, and the first to prove the peer's key wins, so a dead address holds up no other.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hylock_core::HostId;
use hylock_core::format::Contact;
use mio::net::TcpStream;

use super::connection::{Connection, Switchboard, Turn};
use super::lobby::Progress;
use super::{Shared, address};

const HEAD_START: Duration = Duration::from_millis(25);

/// The time between dials to one peer doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);

pub(super) struct Dialler {
    shared: Arc<Shared>,
    dials: BTreeMap<HostId, Dial>,
    /// When each peer dialled of late may be dialled again, and the pause that ends then.
    pauses: BTreeMap<HostId, (Instant, Duration)>,
}

struct Dial {
    key: [u8; 32],
    untried: VecDeque<SocketAddr>,
    attempts: Vec<Connection>,
    next_attempt: Instant,
    deadline: Instant,
}

impl Dialler {
    pub fn new(shared: Arc<Shared>) -> Dialler {
        Dialler { shared, dials: BTreeMap::new(), pauses: BTreeMap::new() }
    }

    /// Plans a dial to `peer`, unless there is one.
    pub fn want(&mut self, now: Instant, peer: HostId, contact: &Contact) {
        if self.dials.contains_key(&peer) {
            return;
        }
        self.pauses.retain(|_, (until, _)| now < *until + PAUSE_MAX);
        let (start, pause) = match self.pauses.get(&peer) {
            Some(&(until, pause)) => (until.max(now), PAUSE_MAX.min(pause * 2)),
            None => (now, PAUSE_MIN),
        };
        self.pauses.insert(peer, (start + pause, pause));
        let dial = Dial {
            key: contact.key,
            untried: address::routes(contact, self.shared.network).into(),
            attempts: Vec::new(),
            next_attempt: start,
            deadline: start + self.shared.patience,
        };
        self.dials.insert(peer, dial);
    }

    /// Ends the dial to `peer`, which now has a link.
    pub fn hang_up(&mut self, peer: HostId) {
        self.dials.remove(&peer);
    }

    pub fn serve(&mut self, now: Instant, turn: Turn) -> Progress {
        let found = self.dials.iter_mut().find_map(|(&peer, dial)| {
            let index = dial.attempts.iter().position(|it| it.token == turn.token)?;
            Some((peer, dial, index))
        });
        let Some((peer, dial, index)) = found else { return Progress::Resting };
        let attempt = &mut dial.attempts[index];
        match attempt.receive(turn.must_drain) {
            // The handshake's last flight is left to go out with the hello.
            Ok(_) if !attempt.tls.is_handshaking() => {
                Progress::Proven(peer, Box::new(dial.attempts.swap_remove(index)))
            }
            Ok(is_busy) => {
                attempt.flush();
                if is_busy { Progress::Busy } else { Progress::Resting }
            }
            Err(error) => {
                tracing::debug!(%peer, %error, "a dial failed");
                dial.attempts.swap_remove(index);
                dial.next_attempt = now;
                Progress::Resting
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let timer = |dial: &Dial| match dial.untried.is_empty() && !dial.attempts.is_empty() {
            true => dial.deadline,
            false => dial.next_attempt,
        };
        self.dials.values().map(timer).min()
    }

    /// Starts the attempts that are due, and returns the peers that could not be reached.
    pub fn handle_timer(&mut self, now: Instant, switchboard: &mut Switchboard) -> Vec<HostId> {
        let has_failed = |peer: &HostId, dial: &mut Dial| {
            while dial.next_attempt <= now {
                let Some(address) = dial.untried.pop_front() else {
                    return dial.attempts.is_empty() || dial.deadline <= now;
                };
                match connect(&self.shared, switchboard, address, &dial.key) {
                    Ok(attempt) => {
                        dial.attempts.push(attempt);
                        dial.next_attempt = now + HEAD_START;
                    }
                    Err(error) => tracing::debug!(%peer, %address, %error, "a dial failed"),
                }
            }
            false
        };
        self.dials.extract_if(.., has_failed).map(|(peer, _)| peer).collect()
    }
}

fn connect(
    shared: &Shared,
    switchboard: &mut Switchboard,
    address: SocketAddr,
    key: &[u8; 32],
) -> io::Result<Connection> {
    switchboard.plug(TcpStream::connect(address)?, shared.identity.call(key)?)
}
