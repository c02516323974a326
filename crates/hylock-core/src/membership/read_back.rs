//! Bounds the lease of a host whose heartbeat cannot be read, so that peers may break it.
//!
//! Pulses prove nothing to a peer that sees only damage. So the lease ends a ride-through and a
//! lease after the last scan in which its own host could read the heartbeat. That scan counts only
//! if a whole lease without damage came before it: damage that keeps returning could show one scan
//! a sound sector, and all of a peer's none.

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::context::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ReadBack {
    legible_at: Instant,
    damaged_at: Instant,
}

impl ReadBack {
    pub fn new(now: Instant) -> ReadBack {
        ReadBack { legible_at: now, damaged_at: Instant::default() }
    }

    /// `met_pulse` says whether one was written during the scan, and so may have torn it.
    pub fn after_scan(&mut self, cx: &Context, met_pulse: bool) {
        let started = cx.roster.last_shown(cx.me.slot);
        match cx.roster.bad_reads(cx.me.slot) {
            0 if started - self.damaged_at >= cx.timings.lease => self.legible_at = started,
            0 => {}
            1 if met_pulse => {}
            _ => self.damaged_at = cx.now,
        }
    }

    /// The lease cannot go past this.
    pub fn limit(&self, cx: &Context) -> Instant {
        self.legible_at + cx.timings.ride_through + cx.timings.lease
    }
}
