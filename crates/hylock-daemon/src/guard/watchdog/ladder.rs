//! The timeouts that a device takes, and which of them to use when.

use std::time::Duration;

use hylock::guard::Schedule;
use hylock_core::{Instant, Timings};
use serde::{Deserialize, Serialize};

/// How long before the last safe moment the last pet is planned.
const LEEWAY: Duration = Duration::from_millis(30);

/// One timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rung {
    /// The seconds to ask for, unless the device has one timeout only.
    pub asked: Option<u16>,
    /// The most seconds that it then takes to reset the machine.
    pub taken: u32,
}

impl Rung {
    pub fn span(self) -> Duration {
        Duration::from_secs(self.taken.into())
    }
}

/// At least one timeout, shortest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ladder(Vec<Rung>);

impl Ladder {
    pub fn new(mut rungs: Vec<Rung>) -> Option<Ladder> {
        rungs.retain(|rung| rung.taken > 0);
        rungs.sort_by_key(|rung| rung.taken);
        rungs.dedup_by_key(|rung| rung.taken);
        (!rungs.is_empty()).then_some(Ladder(rungs))
    }

    pub fn shortest(&self) -> Duration {
        self.0[0].span()
    }

    /// Whether a host with these timings can be fenced, with room to spare for a late renewal.
    pub fn fits(&self, timings: &Timings) -> bool {
        let spare = Schedule::after(Instant(0) + timings.lease / 2, timings.grace).guard_fuse;
        Instant(0) + self.shortest() + LEEWAY <= spare
    }

    /// What to pet with, for a device that is set to fire at `reset_at` and must by `limit`. The
    /// longest timeout lets the machine stand still longest, as it may while it is migrated.
    pub fn choose(&self, now: Instant, limit: Instant, reset_at: Instant) -> Option<Rung> {
        match self.0.iter().rfind(|rung| now + rung.span() <= limit) {
            // One that has never been petted may be running all the same.
            Some(&rung) if reset_at == Instant::NEVER => Some(rung),
            Some(&rung) => (now + rung.span() > reset_at || reset_at > limit).then_some(rung),
            // A lease that was cut short gets as early a reset as can be had.
            None => (now + self.shortest() < reset_at).then_some(self.0[0]),
        }
    }

    /// When to pet for the last time, so that holders have as long as they may.
    pub fn last_chance(&self, limit: Instant) -> Instant {
        Instant(limit.0.saturating_sub((self.shortest() + LEEWAY).as_nanos() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ladder(seconds: &[u32]) -> Ladder {
        Ladder::new(seconds.iter().map(|&taken| Rung { asked: None, taken }).collect()).unwrap()
    }

    fn at(millis: u64) -> Instant {
        Instant(0) + Duration::from_millis(millis)
    }

    #[test]
    fn with_a_holder_that_stays_the_reset_comes_just_before_the_limit() {
        for seconds in [&[1, 2, 3, 4, 6, 8, 60][..], &[6, 8, 12], &[3], &[2, 60]] {
            let (ladder, limit) = (ladder(seconds), at(13_500));
            let (mut now, mut reset_at) = (at(0), Instant::NEVER);
            while now < reset_at {
                if let Some(rung) = ladder.choose(now, limit, reset_at) {
                    reset_at = now + rung.span();
                }
                assert!(reset_at <= limit, "{seconds:?} at {now}");
                let (next, last) = (now + super::super::PERIOD, ladder.last_chance(limit));
                now = if now < last { next.min(last) } else { next };
            }
            assert!(limit - reset_at <= LEEWAY, "{seconds:?} fired at {reset_at}");
        }
    }

    #[test]
    fn a_limit_that_comes_nearer_brings_the_reset_nearer_and_never_puts_it_off() {
        let ladder = ladder(&[2, 4, 8]);
        let taken =
            |limit, reset_at| ladder.choose(at(0), at(limit), at(reset_at)).map(|it| it.taken);
        assert_eq!(taken(5000, 8000), Some(4));
        assert_eq!(taken(1000, 8000), Some(2));
        assert_eq!(taken(1000, 1500), None);
    }

    #[test]
    fn a_device_that_cannot_be_stopped_is_petted_before_any_host_has_joined() {
        let rung = ladder(&[2, 60]).choose(at(0), Instant::NEVER, Instant::NEVER);
        assert_eq!(rung.map(|it| it.taken), Some(60));
    }

    #[test]
    fn a_device_fits_only_timings_that_leave_room_for_its_shortest_timeout() {
        assert!(ladder(&[6]).fits(&Timings::default()));
        assert!(!ladder(&[30]).fits(&Timings::default()));
        assert!(Ladder::new(vec![Rung { asked: None, taken: 0 }]).is_none());
    }
}
