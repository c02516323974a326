//! What a host shows to the [observer](crate::observe).

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use hylock_core::format::Release;
use hylock_core::{Host, HostId, Roster, Slot, Standing};

use super::Node;
use crate::disk::{Disk, Identity};
use crate::observe::{
    Membership, Meters, News, Origin, PeerVitals, WAITERS_LISTED_MAX, WaiterVitals, observer,
};
use crate::{Peer, clock};

impl Node {
    #[inline]
    pub(super) fn meters(&self) -> &Meters {
        &self.site.counters.meters
    }

    /// Says which lockspace this is, now that it is open. It may hang on the storage.
    pub(super) fn introduce(self: &Arc<Node>, disk: &Disk) {
        if observer().is_some()
            && let Ok(identity) = Identity::of(disk.as_fd())
        {
            let origin = || Arc::new(Origin { path: self.site.settings.path.clone(), identity });
            self.meters().origin.get_or_init(origin);
            self.reconsider_watching();
        }
    }

    pub fn reconsider_watching(&self) {
        if let Some(host) = &mut self.state().host {
            host.watch(self.is_watched());
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        let both = observer().zip(self.meters().origin.get());
        both.is_some_and(|(observer, origin)| observer.is_watching(origin))
    }

    pub(super) fn publish(&self, news: impl FnOnce() -> News) {
        if let (Some(observer), Some(origin)) = (observer(), self.meters().origin.get()) {
            observer.hear(origin, news());
        }
    }

    /// `None` unless this host has a lease.
    pub fn membership(&self) -> Option<Membership> {
        let (&id, superblock) = (self.joined.get()?.as_ref().ok()?, self.site.superblock.get()?);
        let (slots, timings) = (0..superblock.geometry.slots, superblock.timings);
        let state = self.state();
        let host = state.host.as_deref().filter(|_| !self.is_over())?;
        let (condition, roster, now) = (host.condition()?, host.roster(), clock::now());
        let others = slots.clone().filter(|&slot| slot != id.slot);
        let peers = others.clone().filter_map(|slot| Peer::in_slot(roster, slot, now));
        let (waiting, longest_wait, waiters) = waiters(host, now - condition.as_of);
        Some(Membership {
            id,
            lease: timings.lease,
            ride_through: timings.ride_through,
            margin: condition.deadline - now,
            pulse_age: now - condition.pulsed_at,
            is_riding_through: condition.is_riding_through,
            is_overloaded: condition.pace.is_overloaded,
            witnesses: condition.witnesses,
            slots: slots.len(),
            free_slots: others.filter(|&slot| is_free(roster, slot)).count(),
            peers: peers
                .map(|it| PeerVitals { id: it.id, is_online: it.is_online, silence: it.silence })
                .collect(),
            holds: condition.holds,
            waiting,
            longest_wait,
            waiters,
        })
    }
}

/// How many, the longest wait, and the first of them.
fn waiters(host: &Host, since_last_event: Duration) -> (usize, Duration, Vec<WaiterVitals>) {
    let (mut count, mut longest, mut listed) = (0, Duration::ZERO, Vec::new());
    for it in host.waiting() {
        let waited = it.waited + since_last_event;
        (count, longest) = (count + 1, longest.max(waited));
        if count <= WAITERS_LISTED_MAX {
            let [lock, label] = [it.name, &it.holder.label].map(String::from_utf8_lossy);
            let (lock, label) = (lock.into(), label.into());
            listed.push(WaiterVitals { lock, mode: it.mode, pid: it.holder.pid, label, waited });
        }
    }
    (count, longest, listed)
}

fn is_free(roster: &Roster, slot: Slot) -> bool {
    let generation = roster.heartbeat(slot).map_or(0, |heartbeat| heartbeat.generation);
    match roster.standing(slot) {
        Standing::Unused | Standing::Left => true,
        Standing::Stopped => roster.has_ended(HostId { slot, generation }),
        Standing::Broken => roster.verdict(slot).release != Release::Withheld,
        _ => false,
    }
}
