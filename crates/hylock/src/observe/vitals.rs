//! How one lockspace is doing, as this process knows it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hylock_core::{HostId, Mode, Refusal, Route};
use serde::{Deserialize, Serialize};

use super::{Histogram, LiveHistogram, Origin};
use crate::node::Site;
use crate::stats::Counter;

/// More waiters are counted, but not listed.
pub const WAITERS_LISTED_MAX: usize = 1000;

/// An open lockspace. The counts run from when it was opened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    /// Where it is, for display.
    pub path: String,
    /// `None` until its storage has been read.
    #[serde(skip)]
    pub origin: Option<Arc<Origin>>,
    /// `None` while this process has no lease in it.
    pub membership: Option<Membership>,
    /// How long grants took, for each of [`Route::ALL`].
    pub grants: [Histogram; Route::ALL.len()],
    /// How long the writes of heartbeats took.
    pub pulses: Histogram,
    /// Conversions refused to avoid a deadlock.
    pub deadlocks: u64,
    /// Calls refused for lack of room in a row.
    pub full_rows: u64,
    /// Stalls of the storage that outlasted a lease.
    pub stalls: u64,
    /// Leases lost.
    pub lapses: u64,
    /// Dead hosts whose locks this one has freed.
    pub takeovers: u64,
    /// Reads and writes that failed.
    pub io_errors: u64,
}

/// A host with a lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    /// Its slot and generation.
    pub id: HostId,
    /// The lockspace's.
    pub lease: Duration,
    /// The lockspace's.
    pub ride_through: Duration,
    /// How long its lease would last if nothing more answered.
    pub margin: Duration,
    /// Since the start of the last write of its heartbeat that succeeded.
    pub pulse_age: Duration,
    /// Whether the storage has taken no heartbeat for a lease.
    pub is_riding_through: bool,
    /// By its own signals.
    pub is_overloaded: bool,
    /// How many hosts can carry it through a stall.
    pub witnesses: usize,
    /// How many hosts the lockspace has room for.
    pub slots: usize,
    /// How many more could join.
    pub free_slots: usize,
    /// The other hosts.
    pub peers: Vec<PeerVitals>,
    /// How many locks its clients hold.
    pub holds: usize,
    /// How many requests of theirs wait.
    pub waiting: usize,
    /// How long the oldest has.
    pub longest_wait: Duration,
    /// Up to [`WAITERS_LISTED_MAX`] of them; for each lock, next in turn first.
    pub waiters: Vec<WaiterVitals>,
}

/// Another host, by both channels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerVitals {
    /// Which.
    pub id: HostId,
    /// Whether it was heard within a lease.
    pub is_online: bool,
    /// How long ago it was heard.
    pub silence: Duration,
}

/// A request that waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaiterVitals {
    /// For which lock.
    pub lock: String,
    /// In which mode.
    pub mode: Mode,
    /// Its process.
    pub pid: u32,
    /// Its command.
    pub label: String,
    /// For how long.
    pub waited: Duration,
}

/// The counts of [`Vitals`], as the threads of a lockspace's hosts keep them.
#[derive(Debug, Default)]
pub(crate) struct Meters {
    pub origin: OnceLock<Arc<Origin>>,
    pub grants: [LiveHistogram; Route::ALL.len()],
    pub pulses: LiveHistogram,
    deadlocks: Counter,
    full_rows: Counter,
    pub stalls: Counter,
    pub lapses: Counter,
    pub takeovers: Counter,
    /// The hosts whose accusation is the last that the log has said of them.
    pub accused: Mutex<Vec<(HostId, String)>>,
}

impl Meters {
    pub fn count_refusal(&self, refusal: Refusal) {
        match refusal {
            Refusal::Deadlock => self.deadlocks.add_one(),
            Refusal::RowFull => self.full_rows.add_one(),
            _ => {}
        }
    }
}

impl Vitals {
    pub(super) fn of(site: &Site, membership: Option<Membership>) -> Vitals {
        let meters = &site.counters.meters;
        Vitals {
            path: site.settings.path.to_string_lossy().into(),
            origin: meters.origin.get().cloned(),
            membership,
            grants: meters.grants.each_ref().map(LiveHistogram::read),
            pulses: meters.pulses.read(),
            deadlocks: meters.deadlocks.get(),
            full_rows: meters.full_rows.get(),
            stalls: meters.stalls.get(),
            lapses: meters.lapses.get(),
            takeovers: meters.takeovers.get(),
            io_errors: site.counters.io_errors.get(),
        }
    }
}
