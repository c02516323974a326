//! When a host counts as overloaded, and how it then beats.
//!
//! An overloaded host spares the disk: it continues its sequence in memory and sends it to every
//! peer, and all hosts slow to the slow beat. They return together, once none is overloaded.
//! None of this touches the rules of the lease.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timings;

/// How loaded a machine is. Each reading is in hundredths, and `None` where it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Load {
    /// The percentage of time in which some task waited for a processor.
    pub cpu: Option<u32>,
    /// The same for memory.
    pub memory: Option<u32>,
    /// The same for I/O.
    pub io: Option<u32>,
    /// The load average over a minute.
    pub average: Option<u32>,
}

/// The signals that a host watches, each with its threshold. It turns overloaded when all are
/// above theirs, and normal when none is. With no signal, as by default, it is always normal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thresholds {
    /// How long a pulse takes to write.
    pub latency: Option<Duration>,
    /// What the driver reads from the kernel.
    pub load: Load,
}

impl Thresholds {
    /// What a host watches unless it is told otherwise: pulses that take longer than a beat.
    pub fn usual(timings: &Timings) -> Thresholds {
        Thresholds { latency: Some(timings.beat), load: Load::default() }
    }

    pub(crate) fn judge(&self, was_overloaded: bool, latency: Duration, load: &Load) -> bool {
        let above = |threshold: Option<u32>, reading| threshold.map(|it| reading > Some(it));
        let signals = [
            self.latency.map(|threshold| latency > threshold),
            above(self.load.cpu, load.cpu),
            above(self.load.memory, load.memory),
            above(self.load.io, load.io),
            above(self.load.average, load.average),
        ];
        signals.contains(&Some(true)) && (was_overloaded || !signals.contains(&Some(false)))
    }
}

/// The way that a host's sequence travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    /// In a pulse every beat.
    #[default]
    Disk,
    /// In a message to every peer, with only the pulses that its lease needs.
    Network,
}

/// How a host beats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pace {
    /// By its own signals.
    pub is_overloaded: bool,
    /// Some host is overloaded, so it keeps the slow beat.
    pub is_slow: bool,
    /// The network from when it is overloaded until nobody is.
    pub channel: Channel,
}

impl Pace {
    pub(crate) fn next(self, is_overloaded: bool, is_any_peer_overloaded: bool) -> Pace {
        let is_slow = is_overloaded || is_any_peer_overloaded;
        let is_off_disk = is_overloaded || (is_slow && self.channel == Channel::Network);
        let channel = if is_off_disk { Channel::Network } else { Channel::Disk };
        Pace { is_overloaded, is_slow, channel }
    }

    /// The time between its beats.
    pub fn period(&self, timings: &Timings) -> Duration {
        if self.is_slow { timings.slow_beat() } else { timings.beat }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Channel::Disk { "disk" } else { "network" })
    }
}
