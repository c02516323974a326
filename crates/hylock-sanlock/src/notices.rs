//! Events and requests, which a host shows to the others in its heartbeat.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hylock::areas::Name;
use hylock::clock;
use hylock_core::{Bytes, HostId, Instant, Mode, Slot, Standing};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tracing::info;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::calls::{DONE, Heard, LATER, Origin, Work, patience};
use crate::codes::{self, Code};
use crate::connections::BACKLOG_MAX;
use crate::disk_calls::check_names;
use crate::front::{Key, State};
use crate::leases;
use crate::wire::{self, Header, Spot, flag};

/// A notice is shown for this many I/O timeouts.
const SHOWN_TIMEOUTS: u32 = 6;
/// How long a request is shown while others wait for its place: three of the longest beats.
const TURN: Duration = Duration::from_secs(6);
const REQUESTS_MAX: usize = 64;
const TARGETS_MAX: usize = 16;
/// In place of a host id.
const EVERY_HOST: u16 = u16::MAX;
const DELIVERY: u32 = 1;

/// The bytes in a heartbeat. A serial number tells a new notice from one that is still shown.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Notice {
    event_serial: U16,
    /// The generation, the event and its data.
    event: [U64; 3],
    /// Host ids, and then zeros.
    targets: [U16; TARGETS_MAX],
    request_serial: U16,
    /// Its host id, or 0.
    owner: U16,
    digest: U64,
    version: U64,
    is_graceful: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Request {
    owner: u16,
    /// Of the lease's name.
    digest: u64,
    /// It is for holders of earlier versions.
    version: u64,
    is_graceful: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Notices {
    event: [u64; 3],
    event_serial: u16,
    event_set_at: Instant,
    /// Since when the event has been for each.
    targets: BTreeMap<u16, Instant>,
    /// The first is shown.
    requests: VecDeque<Request>,
    request_serial: u16,
    request_shown_at: Instant,
    /// The generation and both serial numbers last seen in each slot.
    seen: BTreeMap<Slot, (u64, u16, u16)>,
    look_due: Instant,
}

impl Notices {
    fn encode(&self) -> Bytes<80> {
        let mut notice = Notice::new_zeroed();
        (notice.event_serial, notice.event) = (self.event_serial.into(), self.event.map(U64::new));
        notice.targets.iter_mut().zip(self.targets.keys()).for_each(|(field, &id)| field.set(id));
        if let Some(&Request { owner, digest, version, is_graceful }) = self.requests.front() {
            (notice.request_serial, notice.owner) = (self.request_serial.into(), owner.into());
            (notice.digest, notice.version) = (digest.into(), version.into());
            notice.is_graceful = is_graceful.into();
        }
        Bytes::new(notice.as_bytes()).expect("a notice fits")
    }

    fn show_first_request(&mut self, now: Instant) {
        (self.request_serial, self.request_shown_at) = (next(self.request_serial), now);
    }
}

/// Never 0, which stands for none seen.
fn next(serial: u16) -> u16 {
    serial.wrapping_add(1).max(1)
}

fn digest(name: &Name) -> u64 {
    SipHasher13::new().hash(name)
}

fn shown_for(io_timeout: u32) -> Duration {
    TURN.max(Duration::from_secs(io_timeout.into()) * SHOWN_TIMEOUTS)
}

impl State {
    fn post_notices(&self, key: Key) -> Heard {
        self.hosts[&key].hosted.post(self.tables.spaces[&key].notices.encode());
        DONE
    }

    pub fn listen_for_events(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        let key = self.joined(&asked.name)?;
        // Its socket is closed with the lockspace, which must not end a client.
        if self.tables.clients.contains_key(&origin.connection) {
            return Err(codes::INVALID);
        }
        self.space(key).listeners.insert(origin.connection);
        DONE
    }

    pub fn set_event(
        &mut self,
        origin: &Origin,
        asked: wire::Lockspace,
        event: wire::Event,
    ) -> Heard {
        let (header, now) = (origin.header, clock::now());
        let id = u16::try_from(event.host_id).ok().filter(|id| (1..=2000).contains(id));
        let (id, key) = (id.ok_or(codes::INVALID)?, self.joined(&asked.name)?);
        let host = &self.hosts[&key];
        if id > host.place.superblock().geometry.slots {
            return Err(codes::INVALID);
        }
        let mut generation = event.generation;
        if generation == 0 && header.has(flag::SETEV_CUR_GENERATION) {
            let view = host.hosted.slots().into_iter().find(|view| view.host.slot == id - 1);
            generation = view.map_or(0, |view| view.host.generation);
        }
        let space = self.space(key);
        let (notices, shown_for) = (&mut space.notices, shown_for(space.io_timeout));
        if header.has(flag::SETEV_CLEAR_EVENT) {
            notices.event = [0; 3];
        } else if header.has(flag::SETEV_CLEAR_HOSTID) {
            notices.targets.remove(&id);
        } else {
            let (id, shown) =
                (if header.has(flag::SETEV_ALL_HOSTS) { EVERY_HOST } else { id }, notices.event[1]);
            let is_in_the_way = now < notices.event_set_at + shown_for
                && ![0, event.event].contains(&shown)
                && event.event != 0;
            let is_full =
                notices.targets.len() == TARGETS_MAX && !notices.targets.contains_key(&id);
            if is_full || is_in_the_way && !header.has(flag::SETEV_REPLACE_EVENT) {
                return Err(codes::BUSY);
            }
            notices.targets.insert(id, now);
            notices.event = [generation, event.event, event.data];
            (notices.event_serial, notices.event_set_at) = (next(notices.event_serial), now);
        }
        self.post_notices(key)
    }

    /// Asks the host of an exclusive holder to stop it.
    pub fn request(&mut self, origin: &Origin, (asked, spot): (wire::Resource, Spot)) -> Heard {
        let (key, name) = (self.member(&asked.lockspace)?, wire::name(&asked.name));
        let (force, wants_next) = (origin.header.data, origin.header.has(flag::REQUEST_NEXT_LVER));
        let space = self.space(key);
        if asked.version == 0 && force == 0 {
            space.notices.requests.retain(|request| request.digest != digest(&name));
            space.notices.show_first_request(clock::now());
            return self.post_notices(key);
        }
        let (space_name, patience) = (space.name, patience(space.io_timeout));
        let hosted = self.hosts[&key].hosted.clone();
        let find = move || {
            let (resource, failed) =
                (leases::open(&hosted, &spot)?, |it| codes::of_area(&spot, it));
            check_names(&resource, &space_name, &name)?;
            let holders = hosted.holders(&resource).map_err(failed)?;
            let Some((owner, _)) = holders.iter().find(|(_, mode)| *mode != Mode::Shared) else {
                return Ok(None);
            };
            let held = resource.survey().map_err(failed)?.version;
            let version = if asked.version == 0 && wants_next {
                held.saturating_add(1)
            } else {
                asked.version
            };
            if version <= held {
                return Err(codes::REQUEST_OLD);
            }
            let is_graceful = force == flag::REQ_GRACEFUL;
            let request =
                Request { owner: owner.slot + 1, digest: digest(&name), version, is_graceful };
            Ok((is_graceful || force == flag::REQ_FORCE).then_some(request))
        };
        let call = self.open_call(origin, None, Work::Errand, Some(patience));
        self.errand(find, move |state, found| {
            let queued = found.and_then(|it| it.map_or(Ok(()), |it| state.queue_request(key, it)));
            state.finish(call, queued.err().unwrap_or(0));
        });
        LATER
    }

    fn queue_request(&mut self, key: Key, request: Request) -> Result<(), Code> {
        let space = self.tables.spaces.get_mut(&key).filter(|space| space.is_member());
        let notices = &mut space.ok_or(codes::NO_LOCKSPACE)?.notices;
        match notices.requests.iter().position(|it| it.digest == request.digest) {
            Some(index) => notices.requests[index] = request,
            None if notices.requests.len() == REQUESTS_MAX => return Err(codes::BUSY),
            None => notices.requests.push_back(request),
        }
        if notices.requests[0].digest == request.digest {
            notices.show_first_request(clock::now());
        }
        self.post_notices(key).map(drop)
    }

    /// Takes down this host's old notices, and acts on other hosts' new ones.
    pub fn mind_notices(&mut self, key: Key, now: Instant) {
        let space = self.tables.spaces.get_mut(&key).expect("it is being minded");
        let Some(me) = space.me.filter(|_| space.is_member() && now >= space.notices.look_due)
        else {
            return;
        };
        let (notices, shown_for) = (&mut space.notices, shown_for(space.io_timeout));
        notices.look_due = now + Duration::from_millis(100) * space.io_timeout.min(10);
        let before = notices.encode();
        notices.targets.retain(|_, since| now < *since + shown_for);
        let turn = if notices.requests.len() > 1 { TURN } else { shown_for };
        if now >= notices.request_shown_at + turn && notices.requests.pop_front().is_some() {
            notices.show_first_request(now);
        }
        space.listeners.retain(|listener| self.sockets.contains_key(listener));
        let is_concerned = !space.listeners.is_empty() || !space.leases.is_empty();
        if notices.encode() != before {
            let _ = self.post_notices(key);
        }
        let views = if is_concerned { self.hosts[&key].hosted.slots() } else { Vec::new() };
        for view in views.iter().filter(|it| it.standing == Standing::Pulsing && it.host != me) {
            if let Ok(notice) = Notice::read_from_bytes(&view.heartbeat.notice) {
                self.read_notice(key, view.host, &notice);
            }
        }
    }

    fn read_notice(&mut self, key: Key, from: HostId, notice: &Notice) {
        let space = self.tables.spaces.get_mut(&key).expect("it is being minded");
        let own_id = space.host_id as u16;
        let seen = space.notices.seen.entry(from.slot).or_default();
        if seen.0 != from.generation {
            *seen = (from.generation, 0, 0);
        }
        let is_new =
            |seen: &mut u16, serial: U16| std::mem::replace(seen, serial.get()) != serial.get();
        let [generation, event, data] = notice.event.map(U64::get);
        let is_target = notice.targets.iter().any(|id| [own_id, EVERY_HOST].contains(&id.get()));
        if is_target
            && event != 0
            && !space.listeners.is_empty()
            && is_new(&mut seen.1, notice.event_serial)
        {
            let delivery = wire::Delivery {
                header: Header::new(DELIVERY, size_of::<wire::Delivery>() - size_of::<Header>()),
                event: wire::Event { host_id: space.host_id, generation, event, data },
                from_host_id: u64::from(from.slot) + 1,
                from_generation: from.generation,
            };
            for &listener in &space.listeners {
                let connection = self.tables.connections.get_mut(&listener);
                if let Some(connection) = connection.filter(|it| it.outbox.len() < BACKLOG_MAX) {
                    connection.outbox.extend(delivery.as_bytes());
                    self.unsettled.push(listener);
                }
            }
        }
        if notice.owner.get() == own_id && is_new(&mut seen.2, notice.request_serial) {
            let found = space.leases.iter().find(|(name, _)| digest(name) == notice.digest.get());
            let found = found.filter(|(_, it)| !it.is_shared && it.version < notice.version.get());
            if let Some((name, lease)) = found
                && let Some(holder) = lease.holders.first()
            {
                info!(lease = ?name, pid = lease.pid, host_id = from.slot + 1, "a host requests a lease");
                let client = holder.client;
                self.press(client, notice.is_graceful != 0);
            }
        }
    }
}
