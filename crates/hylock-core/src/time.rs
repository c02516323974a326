//! A host's own clock, and the timings that all hosts of a lockspace share.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of one host's `CLOCK_BOOTTIME`, in nanoseconds. No two hosts' readings are compared.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instant(pub u64);

impl Instant {
    /// Later than any reading.
    pub const NEVER: Instant = Instant(u64::MAX);
}

impl Add<Duration> for Instant {
    type Output = Instant;

    fn add(self, span: Duration) -> Instant {
        Instant(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is later.
    fn sub(self, earlier: Instant) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000_000, self.0 / 1000 % 1_000_000)
    }
}

/// The periods of a lockspace. They live in its superblock, so hosts cannot disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timings {
    /// How often a host pulses its heartbeat and reads the others'.
    pub beat: Duration,
    /// How long a host that has stopped running may still have holders.
    pub lease: Duration,
    /// How long holders have to end after their host's lease does.
    pub grace: Duration,
    /// How long a running host keeps its locks while its storage does not answer.
    pub ride_through: Duration,
    /// How long a released lock stays with its last owner, to be reused or handed on with no I/O.
    pub keep: Duration,
    /// If set, a crashed host's slot is reused this long after its death, on the assumption that
    /// no write is delayed for longer.
    pub quarantine: Option<Duration>,
}

impl Default for Timings {
    fn default() -> Timings {
        Timings {
            beat: Duration::from_secs(1),
            lease: Duration::from_secs(10),
            grace: Duration::from_secs(4),
            ride_through: Duration::from_secs(120),
            keep: Duration::from_secs(10),
            quarantine: None,
        }
    }
}

/// Timings that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimingsError {
    /// One period is too short or too long by itself.
    #[error("a {name} of {value:?} is out of range\nhelp: choose between {least:?} and 24h")]
    OutOfRange {
        /// Which period.
        name: &'static str,
        /// What was asked for.
        value: Duration,
        /// The shortest that works.
        least: Duration,
    },
    /// One late beat would end the lease.
    #[error(
        "a lease of {lease:?} is shorter than three beats of {beat:?}, so one late beat would \
         end it\nhelp: lengthen the lease or shorten the beat; ten beats to a lease is usual"
    )]
    LeaseUnderThreeBeats {
        /// The lease asked for.
        lease: Duration,
        /// The beat asked for.
        beat: Duration,
    },
    /// Peers would take over while the lease still ran.
    #[error(
        "a ride-through of {ride_through:?} is shorter than the lease of {lease:?}, which it \
         extends\nhelp: lengthen the ride-through or shorten the lease"
    )]
    RideThroughUnderLease {
        /// The ride-through asked for.
        ride_through: Duration,
        /// The lease asked for.
        lease: Duration,
    },
}

impl Timings {
    /// Refuses timings that are out of range or contradict each other.
    pub fn check(&self) -> Result<(), TimingsError> {
        const SHORTEST: Duration = Duration::from_millis(10);
        const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
        let Timings { beat, lease, grace, ride_through, keep, quarantine } = *self;
        for (name, value, least) in [
            ("beat", beat, SHORTEST),
            ("lease", lease, SHORTEST * 3),
            ("grace", grace, SHORTEST),
            ("ride-through", ride_through, SHORTEST * 3),
            ("keep", keep, Duration::ZERO),
            ("quarantine", quarantine.unwrap_or(SHORTEST), SHORTEST),
        ] {
            if !(least..=LONGEST).contains(&value) {
                return Err(TimingsError::OutOfRange { name, value, least });
            }
        }
        if lease < beat * 3 {
            return Err(TimingsError::LeaseUnderThreeBeats { lease, beat });
        }
        if ride_through < lease {
            return Err(TimingsError::RideThroughUnderLease { ride_through, lease });
        }
        Ok(())
    }

    /// Those of a host in a fixed slot that has a lease of its own.
    #[doc(hidden)]
    pub fn with_lease(self, lease: Option<Duration>) -> Timings {
        lease.map_or(self, |lease| Timings { lease, ride_through: lease, ..self })
    }

    /// The period of every host while one is overloaded: three beats, where the lease has room.
    #[doc(hidden)]
    pub fn slow_beat(&self) -> Duration {
        (self.lease * 3 / 10).clamp(self.beat, self.beat * 3)
    }

    /// The longest that a healthy host goes between pulses, even when it is overloaded.
    #[doc(hidden)]
    pub fn longest_pulse_gap(&self) -> Duration {
        (self.ride_through / 4).max(self.slow_beat() + self.beat)
    }

    /// How long a witness must see a heartbeat stand still, and acknowledge no beat of its host,
    /// before it accuses it.
    ///
    /// ```text
    /// holder:   sends a beat .. lease .. lease ends .. grace .. holders are gone
    /// witness:     acknowledges it .. (lease + grace) * 1.01 .. a read starts .. accuses
    /// ```
    #[doc(hidden)]
    pub fn accusation(&self) -> Duration {
        with_drift(self.lease + self.grace)
    }

    /// How long a heartbeat must stand still before its host is dead on that evidence alone.
    ///
    /// ```text
    /// holder:   pulse starts .. ride-through .. lease ends .. grace .. holders are gone
    /// watcher:     a read shows it .. (ride-through + grace) * 1.01 .. a read starts, shows it
    /// ```
    #[doc(hidden)]
    pub fn death(&self) -> Duration {
        with_drift(self.ride_through + self.grace)
    }

    /// How long a heartbeat must be damaged in every read before its host is dead.
    ///
    /// ```text
    /// holder:   reads it back .. ride-through + lease .. lease ends .. grace .. holders are gone
    /// watcher:     a read fails .. (ride-through + lease + grace) * 1.01 .. a read starts, fails
    /// ```
    #[doc(hidden)]
    pub fn death_unseen(&self) -> Duration {
        self.death() + with_drift(self.lease)
    }
}

/// How long to wait so that `span` has surely passed on a clock up to 1% slower.
fn with_drift(span: Duration) -> Duration {
    span + span / 99
}
