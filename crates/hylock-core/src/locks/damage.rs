//! Tells damage in other slots' cells from reads that were merely torn.
//!
//! A slot that looks vacant may have a new host, busy writing. Its cell is damaged for sure only
//! if the slot was vacant both before a read that found it unsound and in a scan after that.

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::{HostId, Instant, Slot};

/// A read that races a write may be torn. This many in a row are damage.
pub(super) const BAD_READS_FOR_DAMAGE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Suspect {
    /// The slot's latest host, and whether it had ended, when the first bad read started.
    state: (HostId, bool),
    bad_reads: u8,
    /// When the first of them ended, and the last.
    span: (Instant, Instant),
    /// Scans numbered above this started after the first bad read.
    scan: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Suspects(Vec<Suspect>);

impl Suspects {
    /// Takes the slots whose cells were unsound in a read that started at `observations`.
    pub fn update(&mut self, cx: &Context, unsound: impl Iterator<Item = Slot>, observations: u64) {
        let suspect = |slot| {
            let host = cx.roster.latest(slot);
            let state = (host, cx.roster.had_died(host, observations));
            match self.0.iter().find(|known| known.state == state) {
                Some(known) => Suspect {
                    bad_reads: known.bad_reads.saturating_add(1),
                    span: (known.span.0, cx.now),
                    ..*known
                },
                None => Suspect {
                    state,
                    bad_reads: 1,
                    span: (cx.now, cx.now),
                    scan: cx.scans.started(),
                },
            }
        };
        self.0 = unsound.map(suspect).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_lasts(&self) -> bool {
        self.0.iter().any(|suspect| suspect.bad_reads >= BAD_READS_FOR_DAMAGE)
    }

    /// Whether the cell of `slot` is damaged, given that `scan` has completed. A dead host's last
    /// write could tear a few reads in quick succession, and hide a value from them.
    pub fn is_certain(&self, cx: &Context, slot: Slot, scan: u64) -> bool {
        self.0.iter().filter(|it| it.state.0.slot == slot).any(|it| {
            it.bad_reads >= BAD_READS_FOR_DAMAGE
                && scan > it.scan
                && it.span.1 - it.span.0 >= cx.timings.beat
        })
    }
}
