//! Counts of the I/O and the messages that a lockspace has cost.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hylock_core::{Io, Purpose};
use serde::{Deserialize, Serialize};

use crate::observe::Meters;

/// What a [`Space`](crate::Space) has done since it was opened. I/O is counted when it is asked
/// for. Subtract an earlier reading to see what something cost.
///
/// Through the daemon, it counts for all of its clients, since the daemon opened the lockspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Reads of the rows that hold locks.
    pub lock_reads: u64,
    /// Writes to those rows, including the ones that keep `status` up to date.
    pub lock_writes: u64,
    /// Writes of this host's heartbeat.
    pub pulses: u64,
    /// Reads of every host's heartbeat.
    pub scans: u64,
    /// Reads and writes for joining, leaving and declaring other hosts dead.
    pub membership_io: u64,
    /// Times that the SCSI reservation was taken, in a lockspace that has a primitive.
    pub reservations: u64,
    /// Reads and writes of any kind that failed.
    pub io_errors: u64,
    /// Messages handed to the network.
    pub messages_sent: u64,
    /// Messages from other hosts.
    pub messages_received: u64,
    /// Times joined: one, and one more after each lost lease.
    pub joins: u64,
}

impl std::ops::Sub for Stats {
    type Output = Stats;

    /// What happened between two readings.
    fn sub(self, earlier: Stats) -> Stats {
        let since = |count: fn(&Stats) -> u64| count(&self).saturating_sub(count(&earlier));
        Stats {
            lock_reads: since(|stats| stats.lock_reads),
            lock_writes: since(|stats| stats.lock_writes),
            pulses: since(|stats| stats.pulses),
            scans: since(|stats| stats.scans),
            membership_io: since(|stats| stats.membership_io),
            reservations: since(|stats| stats.reservations),
            io_errors: since(|stats| stats.io_errors),
            messages_sent: since(|stats| stats.messages_sent),
            messages_received: since(|stats| stats.messages_received),
            joins: since(|stats| stats.joins),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// [`Stats`], as the threads of a lockspace's hosts keep them.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    lock_reads: Counter,
    lock_writes: Counter,
    pulses: Counter,
    scans: Counter,
    membership_io: Counter,
    pub reservations: Counter,
    pub io_errors: Counter,
    pub messages_sent: Counter,
    pub messages_received: Counter,
    pub joins: Counter,
    pub meters: Meters,
}

impl Counters {
    pub fn count_io(&self, purpose: Purpose, io: &Io) {
        let counter = match (purpose, io) {
            (Purpose::RowRead(_) | Purpose::RowWrite(_), Io::Read { .. }) => &self.lock_reads,
            (Purpose::RowRead(_) | Purpose::RowWrite(_), Io::Write { .. }) => &self.lock_writes,
            (Purpose::Pulse, _) => &self.pulses,
            (Purpose::Scan | Purpose::Patrol(_), _) => &self.scans,
            (Purpose::Membership | Purpose::Verdict(_), _) => &self.membership_io,
        };
        counter.add_one();
    }

    pub fn set(&self, stats: Stats) {
        for (counter, count) in [
            (&self.lock_reads, stats.lock_reads),
            (&self.lock_writes, stats.lock_writes),
            (&self.pulses, stats.pulses),
            (&self.scans, stats.scans),
            (&self.membership_io, stats.membership_io),
            (&self.io_errors, stats.io_errors),
            (&self.messages_sent, stats.messages_sent),
            (&self.messages_received, stats.messages_received),
            (&self.joins, stats.joins),
        ] {
            counter.0.store(count, Relaxed);
        }
    }

    pub fn read(&self) -> Stats {
        Stats {
            lock_reads: self.lock_reads.get(),
            lock_writes: self.lock_writes.get(),
            pulses: self.pulses.get(),
            scans: self.scans.get(),
            membership_io: self.membership_io.get(),
            reservations: self.reservations.get(),
            io_errors: self.io_errors.get(),
            messages_sent: self.messages_sent.get(),
            messages_received: self.messages_received.get(),
            joins: self.joins.get(),
        }
    }
}
