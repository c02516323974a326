//! This host as a witness for others: it either acknowledges a host or accuses it, never both.
//!
//! An acknowledgement may extend that host's lease to a lease from now, so no accusation follows
//! until `lease + grace` after the last one. After an accusation there are no more, until the host
//! shows that it has completed a later pulse, which the accusation does not cover.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::{ACCUSATIONS_MAX, Accusation};
use crate::{Action, HostId, Instant, Message, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Record {
    acknowledged_at: Option<Instant>,
    /// The last pulse that was accused, or 0.
    accused: u64,
    is_muted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Testimony {
    #[serde(with = "crate::saved::pairs")]
    records: BTreeMap<HostId, Record>,
}

impl Testimony {
    pub fn hear_beat(&mut self, cx: &mut Context, from: HostId, completed: u64, sent: Instant) {
        let record = self.records.entry(from).or_default();
        record.is_muted &= completed <= record.accused;
        if !record.is_muted {
            record.acknowledged_at = Some(cx.now);
            cx.send(from, Message::Ack { sent });
        }
    }

    pub fn after_scan(&mut self, cx: &mut Context) {
        self.records.retain(|&host, _| !cx.roster.has_ended(host));
        let wait = cx.timings.accusation();
        for (host, heartbeat) in cx.roster.members().filter(|(_, it)| it.witnesses.contains(&cx.me))
        {
            let record = self.records.entry(host).or_default();
            let silence = cx.roster.silence(host.slot);
            let last_shown = cx.roster.last_shown(host.slot);
            let unheard = record.acknowledged_at.map_or(silence, |at| silence.min(last_shown - at));
            if record.accused >= heartbeat.pulse {
                continue;
            } else if unheard >= wait {
                (record.accused, record.is_muted) = (heartbeat.pulse, true);
                cx.wants_pulse = true;
                cx.actions.push_back(Action::Report(Report::Accusing(host)));
            } else {
                cx.scans.request((wait - unheard).max(cx.timings.beat / 10));
            }
        }
    }

    /// Those that could still lead to a death. Any beyond the heartbeat's room wait their turn.
    pub fn accusations(&self, cx: &Context) -> Vec<Accusation> {
        let all = self.records.iter().map(|(&host, it)| Accusation { host, pulse: it.accused });
        let is_current = |it: &Accusation| {
            let heartbeat = cx.roster.heartbeat(it.host.slot);
            let is_breaking = cx.roster.verdict(it.host.slot).generation >= it.host.generation;
            !is_breaking && heartbeat.is_some_and(|heartbeat| heartbeat.pulse == it.pulse)
        };
        all.filter(is_current).take(ACCUSATIONS_MAX).collect()
    }
}
