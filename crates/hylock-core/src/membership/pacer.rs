//! Follows this host's load and its peers', and switches its pace.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::{Action, Load, Pace, Report, Thresholds};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Pacer {
    pub pace: Pace,
    pub load: Load,
    /// How long the last pulse took.
    pub latency: Duration,
    /// For display: how often its state or channel has changed, and when it last did.
    pub switches: u32,
    pub switched_at: u64,
    thresholds: Thresholds,
}

impl Pacer {
    pub fn new(thresholds: Thresholds) -> Pacer {
        Pacer {
            pace: Pace::default(),
            load: Load::default(),
            latency: Duration::ZERO,
            switches: 0,
            switched_at: 0,
            thresholds,
        }
    }

    /// `waited` is the age of the pulse in flight. Says whether peers should hear of a change.
    pub fn review(&mut self, cx: &mut Context, waited: Duration) -> bool {
        let before = self.pace;
        let latency = self.latency.max(waited);
        let is_overloaded = self.thresholds.judge(before.is_overloaded, latency, &self.load);
        self.pace = before.next(is_overloaded, cx.roster.is_any_peer_overloaded(cx.me, cx.now));
        if self.pace != before {
            cx.actions.push_back(Action::Report(Report::Switched(self.pace)));
        }
        let has_switched =
            (is_overloaded, self.pace.channel) != (before.is_overloaded, before.channel);
        if has_switched {
            (self.switches, self.switched_at) = (self.switches.wrapping_add(1), cx.unix_ms(cx.now));
            cx.wants_pulse = true;
        }
        has_switched
    }
}
