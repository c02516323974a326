//! Finds peers that use another copy of the disk.
//!
//! A copy holds every member's key, so a link proves nothing of it. But beats and lock messages
//! name their sender's last completed pulse, and on one disk every scan that starts afterwards
//! shows that pulse or a later one. A peer whose pulse is missing is *estranged*: it is told this
//! host's pulses, so that it finds out too, and otherwise ignored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::SlotState;
use crate::{Action, Channel, HostId, Instant, Lapse, Message, Report};

/// Hosts on either side can be told apart once the other side's have stood still for this long.
const BEATS_TO_COUNT: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Word {
    /// A pulse that it has named, which scans numbered above this must show.
    unchecked: Option<(u64, u64)>,
    missing: Option<Missing>,
}

/// The last of a peer's pulses that a scan did not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Missing {
    pulse: u64,
    found_at: Instant,
    /// When the first was found.
    since: Instant,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Copies {
    #[serde(with = "crate::saved::pairs")]
    words: BTreeMap<HostId, Word>,
}

impl Copies {
    /// Notes what `message` says of its sender's pulses, and says whether to act on it.
    pub fn admits(&mut self, cx: &mut Context, from: HostId, message: &Message) -> bool {
        let Some(heartbeat) = cx.roster.heartbeat(from.slot) else { return false };
        if let Some(pulse) = message.completed_pulse().filter(|&it| it > heartbeat.pulse) {
            let word = self.words.entry(from).or_default();
            if word.missing.is_none_or(|missing| missing.pulse < pulse) {
                word.unchecked.get_or_insert((pulse, cx.scans.started()));
            }
            // A first word after a long silence waits for a scan. Only a witness cannot wait.
            let gap = match heartbeat.pace.channel {
                Channel::Disk => heartbeat.pace.period(&cx.timings) + cx.timings.beat,
                Channel::Network => cx.timings.longest_pulse_gap(),
            };
            let is_owed =
                matches!(message, Message::Beat(_)) && heartbeat.witnesses.contains(&cx.me);
            if cx.roster.silence(from.slot) > gap && !is_owed {
                cx.scans.request(Default::default());
                return false;
            }
        }
        !cx.estranged.contains(&from)
    }

    pub fn after_scan(&mut self, cx: &mut Context) -> Result<(), Lapse> {
        for (&host, word) in &mut self.words {
            if word.shows_two_disks(cx, host) {
                return Err(Lapse::Diverged);
            }
        }
        self.words.retain(|&host, word| *word != Word::default() && !cx.roster.has_died(host));
        let estranged = self.words.iter().filter(|(_, word)| word.missing.is_some());
        cx.estranged = estranged.map(|(host, _)| *host).collect();
        Ok(())
    }
}

impl Word {
    /// One missing pulse may be one older sector, which its host will see. More, and there are two
    /// disks. The side with most of the members gives the other a lease in which to stop.
    fn shows_two_disks(&mut self, cx: &mut Context, host: HostId) -> bool {
        let (now, timings) = (cx.now, cx.timings);
        let Some(heartbeat) = cx.roster.heartbeat(host.slot) else { return false };
        if heartbeat.generation != host.generation || heartbeat.state != SlotState::InUse {
            return false;
        }
        let is_missing = |pulse| pulse > heartbeat.pulse;
        self.missing.take_if(|it| !is_missing(it.pulse));
        let checked = self.unchecked.take_if(|(_, scan)| cx.scans.completed() > *scan);
        if let Some((pulse, _)) = checked
            && is_missing(pulse)
            && cx.roster.bad_reads(host.slot) == 0
        {
            let earlier = self.missing;
            let since = earlier.map_or(now, |it| it.since);
            self.missing = Some(Missing { pulse, since, found_at: now });
            if earlier.is_none() {
                cx.actions.push_back(Action::Report(Report::Estranged(host)));
            } else if now - since >= timings.lease || is_outnumbered(cx, host) {
                return true;
            }
        }
        // This disk calls it dead, and it may not even have stopped.
        let stopping = timings.slow_beat() + timings.beat + timings.grace;
        cx.roster.has_died(host) && self.missing.is_some_and(|it| now - it.found_at < stopping)
    }
}

/// Whether no more than half of the members have pulsed here since `peer` last did.
fn is_outnumbered(cx: &Context, peer: HostId) -> bool {
    let silence = cx.roster.silence(peer.slot);
    let is_here = |host: &HostId| *host == cx.me || cx.roster.silence(host.slot) < silence / 2;
    let members = || cx.roster.members().map(|(host, _)| host);
    silence >= cx.timings.beat * BEATS_TO_COUNT
        && members().filter(is_here).count() * 2 <= members().count()
}
