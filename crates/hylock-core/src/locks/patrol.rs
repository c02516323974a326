//! Reads back the rows in which this host has claims: one a beat, however many there are.
//!
//! Holding a lock takes no I/O, so nothing else would show a host that the storage has lost its
//! claim, or that another host has taken the lock as a result.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use crate::context::Context;
use crate::format::{Cell, ClaimState, Entry};
use crate::{HostId, Instant};

/// A patrol's read in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Visit {
    pub row: u32,
    pub band: u8,
    /// The version of this host's cell at the start, unless it was being written.
    pub version: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Patrol {
    pub visit: Option<Visit>,
    /// Rows that have been written since they were last found to have no claim.
    rows: BTreeSet<u32>,
    next_row: u32,
    rests_until: Instant,
    /// How many visits are to follow each other without a rest.
    hurried: usize,
}

impl Patrol {
    pub fn add(&mut self, row: u32) {
        self.rows.insert(row);
    }

    pub fn remove(&mut self, row: u32) {
        self.rows.remove(&row);
    }

    /// The row to read now, if it is time.
    pub fn next(
        &mut self,
        cx: &mut Context,
        only_in_a_hurry: bool,
        has_claims: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        // Storage that has gone back in one place may have in others.
        if std::mem::take(&mut cx.wants_sweep) && self.hurried == 0 {
            self.hurried = self.rows.len();
        }
        let is_due = self.hurried > 0 || (!only_in_a_hurry && cx.now >= self.rests_until);
        if self.visit.is_some() || cx.is_leaving || !is_due {
            return None;
        }
        self.hurried = self.hurried.saturating_sub(1);
        loop {
            let row = *self.rows.range(self.next_row..).next().or(self.rows.first())?;
            self.next_row = row + 1;
            if has_claims(row) {
                // Visits follow scans, which come a little early as often as late.
                self.rests_until = cx.now + cx.timings.beat * 9 / 10;
                return Some(row);
            }
            self.rows.remove(&row);
        }
    }
}

/// Whether `cell` proves that its host has held one of `locks` against a holder that is still here.
///
/// What a claim says of its holder may be out of date. But a hold that ended before one of this
/// host's began was written down under a clock below that one's token.
pub(super) fn shows_overlap(cx: &Context, locks: &[Lock], cell: &Cell<'_>) -> bool {
    cell.sound_sectors().any(|sector| {
        let host = HostId { slot: cell.slot, generation: sector.header.generation };
        let overlaps = |(name, entry): &(&[u8], Entry)| {
            let Entry::Claim(claim) = entry else { return false };
            let is_against = |lock: &Lock| {
                lock.name.as_bytes() == *name
                    && lock.queue.held().conflicts_with(claim.held)
                    && sector.header.clock >= lock.last_token
            };
            claim.state == ClaimState::Locked && locks.iter().any(is_against)
        };
        !cx.roster.has_died(host) && sector.entries.iter().any(overlaps)
    })
}
