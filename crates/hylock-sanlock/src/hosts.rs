//! Other hosts, as sanlock's clients judge them.
//!
//! A join takes no time here, so what this host last saw may be older than all that a caller has
//! done since. lvmlockd removes a volume group when it is told that no other host is live. So the
//! heartbeats are read afresh, and a host that has yet to be seen to pulse is given time to.

use std::collections::BTreeMap;
use std::time::Duration;

use hylock::clock;
use hylock::hosting::{Place, SlotView};
use hylock_core::format::{Heartbeat, SlotState};
use hylock_core::{HostId, Instant, Slot, Standing};
use serde::{Deserialize, Serialize};
use tracing::warn;
use zerocopy::IntoBytes;

use crate::calls::{Heard, LATER, Origin, Reply, Work};
use crate::codes;
use crate::disk_calls::OpenSpace;
use crate::front::{Key, State};
use crate::spaces::{LEASE_TIMEOUTS, Space};
use crate::wire::{self, flag};

/// Two of the longest beats, and a little.
const PULSE_WAIT: Duration = Duration::from_secs(5);
/// After this, a call is answered from memory, as sanlock answers all.
const READ_WAIT: Duration = Duration::from_secs(1);

/// A call that lists hosts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Census {
    space: Key,
    /// 0 for all that have joined.
    host_id: u64,
    is_reading: bool,
    until: Instant,
}

/// A slot as one read shows it.
pub(crate) fn on_disk(slot: Slot, heartbeat: &Heartbeat, usual_timeout: u32) -> wire::Host {
    let state = match heartbeat.state {
        SlotState::Clear => flag::HOST_FREE,
        SlotState::InUse => flag::HOST_UNKNOWN,
        SlotState::Stopped => flag::HOST_DEAD,
    };
    wire::Host {
        host_id: u64::from(slot) + 1,
        generation: heartbeat.generation,
        timestamp: if state == flag::HOST_FREE { 0 } else { (heartbeat.written_at / 1000).max(1) },
        io_timeout: heartbeat
            .lease
            .map_or(usual_timeout, |it| it.as_secs() as u32 / LEASE_TIMEOUTS),
        state,
    }
}

/// A slot as this host has watched it.
pub(crate) fn watched(space: &Space, view: &SlotView) -> wire::Host {
    let host = on_disk(view.host.slot, &view.heartbeat, space.io_timeout);
    let lease = view.heartbeat.lease.unwrap_or(space.lease());
    let state = match view.standing {
        _ if Some(view.host) == space.me => flag::HOST_LIVE,
        Standing::Dead | Standing::Breaking | Standing::Broken => flag::HOST_DEAD,
        Standing::Unproven | Standing::Pulsing if view.silence > lease => flag::HOST_FAIL,
        Standing::Pulsing => flag::HOST_LIVE,
        _ => host.state,
    };
    wire::Host { state, ..host }
}

/// Whether it has missed several beats, and is not dead yet.
fn is_silent(host: &wire::Host, view: &SlotView, place: &Place) -> bool {
    !matches!(host.state, flag::HOST_FREE | flag::HOST_DEAD)
        && view.silence >= PULSE_WAIT.min(place.superblock().timings.beat * 5)
}

impl State {
    pub fn get_hosts(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        let space = self.joined(&asked.name)?;
        let own_id = self.space(space).host_id;
        let host_id = if origin.header.has(flag::GET_HOST_LOCAL) { own_id } else { asked.host_id };
        let census = Census { space, host_id, is_reading: false, until: clock::now() + PULSE_WAIT };
        let call = self.open_call(origin, None, Work::Census(census), None);
        match host_id == own_id {
            true => self.count(call, Vec::new(), true),
            false => self.mind_census(call, clock::now()),
        }
        LATER
    }

    fn census(&mut self, call: Key) -> Option<&mut Census> {
        match &mut self.tables.calls.get_mut(&call)?.work {
            Work::Census(census) => Some(census),
            _ => None,
        }
    }

    pub fn mind_census(&mut self, call: Key, now: Instant) {
        let census = self.census(call).expect("it is under way");
        let (key, was_reading) = (census.space, std::mem::replace(&mut census.is_reading, true));
        let Some(space) = self.tables.spaces.get(&key) else {
            return self.finish(call, codes::NOT_FOUND);
        };
        if !was_reading && !space.has_lapsed {
            let asked = space.described();
            self.tables.calls.entry(call).and_modify(|call| call.due = now + READ_WAIT);
            let read = move || OpenSpace::new(&asked)?.heartbeats();
            self.errand(read, move |state, read| {
                state.count(call, read.unwrap_or_default(), false)
            });
        } else if space.has_lapsed || now >= self.tables.calls[&call].due {
            self.count(call, Vec::new(), true);
        }
    }

    fn count(&mut self, call: Key, fresh: Vec<Option<Heartbeat>>, is_final: bool) {
        let Some(census) = self.census(call) else { return };
        census.is_reading = false;
        let Census { space: key, host_id, until, .. } = *census;
        let Some(space) = self.tables.spaces.get(&key).filter(|space| space.is_joined()) else {
            return self.finish(call, codes::NOT_FOUND);
        };
        let (live, mut is_unsettled) = (&self.hosts[&key], false);
        let mut views: BTreeMap<_, _> =
            live.hosted.slots().into_iter().map(|it| (it.host.slot, it)).collect();
        let mut hosts = Vec::new();
        for slot in 0..live.place.superblock().geometry.slots {
            let id = u64::from(slot) + 1;
            if host_id != 0 && host_id != id {
                continue;
            }
            let view = views.remove(&slot);
            let age = |it: &Heartbeat| (it.generation, it.pulse, it.state != SlotState::InUse);
            let seen = view.as_ref().map_or((0, 0, true), |it| age(&it.heartbeat));
            let newer =
                fresh.get(usize::from(slot)).and_then(Option::as_ref).filter(|it| age(it) > seen);
            let host = match (newer.map(|it| on_disk(slot, it, space.io_timeout)), view) {
                (Some(host), _) if host.state == flag::HOST_UNKNOWN => {
                    wire::Host { state: flag::HOST_LIVE, ..host }
                }
                (Some(host), _) => host,
                (None, Some(view)) => {
                    let host = watched(space, &view);
                    is_unsettled |=
                        host.state == flag::HOST_UNKNOWN && !is_silent(&host, &view, &live.place);
                    host
                }
                (None, None) => on_disk(slot, &Heartbeat::default(), space.io_timeout),
            };
            hosts.extend((host_id != 0 || host.state != flag::HOST_FREE).then_some(host));
        }
        if is_final || !is_unsettled || clock::now() >= until {
            self.finish(call, Reply::with(hosts.len(), hosts.as_bytes()));
        }
    }

    pub fn silent_hosts(&self, key: Key) -> Vec<HostId> {
        let (space, views) = (&self.tables.spaces[&key], self.hosts[&key].hosted.slots());
        let others = views.iter().filter(|view| Some(view.host) != space.me);
        others
            .filter(|view| is_silent(&watched(space, view), view, &self.hosts[&key].place))
            .map(|view| view.host)
            .collect()
    }

    /// The host, and then its name.
    pub fn describe_owner(&self, key: Key, owner: HostId) -> Vec<u8> {
        let view = self.hosts[&key].hosted.slots().into_iter().find(|view| view.host == owner);
        let described = view.map(|view| {
            let name: wire::RawName = wire::padded(&view.heartbeat.profile.name);
            [watched(&self.tables.spaces[&key], &view).as_bytes(), &name].concat()
        });
        described.unwrap_or_default()
    }

    /// The caller vouches that it has fenced that host off the storage.
    pub fn set_host(&mut self, origin: &Origin, asked: wire::Lockspace, host: wire::Host) -> Heard {
        let space = self.joined(&asked.name).map(|key| &self.tables.spaces[&key])?;
        if origin.header.data != flag::SET_HOST_DEAD_EXT || host.host_id == space.host_id {
            return Err(codes::INVALID);
        }
        let wire::Host { host_id, generation, .. } = host;
        warn!(space = ?space.name, host_id, generation, "a client says that it has fenced a host");
        let asked = space.described();
        self.answer_by_errand(origin, move || {
            let open = OpenSpace::new(&asked)?;
            open.declare_stopped(open.slot(host_id).or(Err(codes::INVALID))?, generation)
        })
    }
}
