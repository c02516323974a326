//! The hosts whose acknowledgements carry this host's lease through a storage stall.
//!
//! Peers judge a host by the witnesses in whichever of its pulses they last read. That may be the
//! last one completed or any started since, so each of those sets must give its own majority.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::{Heartbeat, WITNESSES_MAX};
use crate::{HostId, Instant};

/// How many of `witnesses` make, with the host itself, a majority.
pub(crate) fn acks_needed(witnesses: &[HostId]) -> usize {
    witnesses.len().div_ceil(2)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Ack {
    /// When the latest beat that it acknowledged was sent.
    beat_sent: Instant,
    heard_at: Instant,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Witnesses {
    /// For the next pulse.
    chosen: Vec<HostId>,
    /// Those of the last completed pulse, and then those of the pulses started since, if any.
    published: Vec<Vec<HostId>>,
    is_unsettled: bool,
    #[serde(with = "crate::saved::pairs")]
    acks: BTreeMap<HostId, Ack>,
    leavers: BTreeSet<HostId>,
    /// Moves on while seats are empty, so that hosts out of reach do not hide the others.
    probe_turn: usize,
}

impl Witnesses {
    /// Whom the pulse names. A retry names the same, since each new set adds a majority to keep.
    pub fn pulse_started(&mut self) -> Vec<HostId> {
        if !std::mem::replace(&mut self.is_unsettled, true) {
            self.published.push(self.chosen.clone());
        }
        self.published.last().cloned().unwrap_or_default()
    }

    pub fn pulse_completed(&mut self, cx: &mut Context) {
        self.published.drain(..self.published.len() - 1);
        self.is_unsettled = false;
        cx.wants_pulse |= self.published[0] != self.chosen;
    }

    /// The sending of the latest beat that has every majority. A host that names no witnesses is
    /// its own.
    pub fn acknowledged(&self, last_beat: Instant) -> Instant {
        let of_set = |set: &Vec<HostId>| {
            let sent = |witness| self.acks.get(witness).map_or(Instant(0), |ack| ack.beat_sent);
            let mut beats: Vec<Instant> = set.iter().map(sent).chain([last_beat]).collect();
            beats.sort_unstable_by(|a, b| b.cmp(a));
            beats[acks_needed(set)]
        };
        self.published.iter().map(of_set).min().unwrap_or(Instant(0))
    }

    pub fn hear_ack(&mut self, cx: &mut Context, from: HostId, beat_sent: Instant) {
        let earlier = self.acks.get(&from).map(|ack| ack.beat_sent);
        let beat_sent = beat_sent.max(earlier.unwrap_or_default());
        self.acks.insert(from, Ack { beat_sent, heard_at: cx.now });
        if earlier.is_none() && self.chosen.len() < WITNESSES_MAX {
            self.review(cx);
        }
    }

    pub fn hear_leaver(&mut self, cx: &mut Context, leaver: HostId) {
        if self.leavers.insert(leaver) {
            self.review(cx);
        }
    }

    /// Keeps the witnesses that still answer, and fills their seats from other hosts that do.
    pub fn review(&mut self, cx: &mut Context) {
        let patience = cx.timings.slow_beat() + cx.timings.beat * 2;
        let is_published = |host: &HostId| self.published.iter().flatten().any(|it| it == host);
        self.acks.retain(|host, ack| cx.now - ack.heard_at < patience || is_published(host));
        self.leavers.retain(|&host| cx.roster.contact(host).is_some());

        let answers =
            |host: &HostId| self.acks.get(host).is_some_and(|it| cx.now - it.heard_at < patience);
        let mut others: Vec<HostId> = self.acks.keys().copied().collect();
        others.sort_by_key(|host| host.slot.wrapping_sub(cx.me.slot));
        let mut machines = Vec::new();
        let mut chosen = Vec::new();
        let mut neighbour = None;
        for host in self.chosen.iter().copied().chain(others).filter(answers) {
            let Some(machine) = self.machine_of_candidate(cx, host) else { continue };
            if machine == cx.machine {
                neighbour = neighbour.or(Some(host));
            } else if chosen.len() < WITNESSES_MAX && !machines.contains(&machine) {
                machines.push(machine);
                chosen.push(host);
            }
        }
        // A witness on this machine would die with it.
        chosen.extend(neighbour.filter(|_| chosen.is_empty()));
        cx.wants_pulse |= chosen != self.chosen;
        self.chosen = chosen;
    }

    /// Whom to send a beat: every published witness, and a few candidates if seats are empty.
    pub fn audience(&mut self, cx: &Context) -> BTreeSet<HostId> {
        let mut audience: BTreeSet<HostId> =
            self.published.iter().flatten().chain(&self.chosen).copied().collect();
        let seated: Vec<u64> =
            self.chosen.iter().filter_map(|&it| self.machine_of_candidate(cx, it)).collect();
        let seats = WITNESSES_MAX - self.chosen.len();
        if seats > 0 {
            let is_new = |machine| {
                !seated.contains(&machine) && (machine != cx.machine || seated.is_empty())
            };
            let members = cx.roster.members().map(|(host, _)| host);
            let mut candidates: Vec<HostId> = members
                .filter(|&it| self.machine_of_candidate(cx, it).is_some_and(is_new))
                .collect();
            // Each host starts after itself, which spreads the work.
            candidates.sort_by_key(|host| host.slot.wrapping_sub(cx.me.slot));
            let count = candidates.len().max(1);
            let turn = candidates.into_iter().cycle().skip(self.probe_turn % count);
            audience.extend(turn.take(seats.min(count)));
            self.probe_turn += if count > seats { seats } else { 0 };
        }
        audience
    }

    fn machine_of_candidate(&self, cx: &Context, host: HostId) -> Option<u64> {
        let is_able = host != cx.me && cx.can_dial(host) && !self.leavers.contains(&host);
        let is_willing =
            |heartbeat: &&Heartbeat| heartbeat.may_witness && !cx.roster.has_died(host);
        let heartbeat = cx.roster.heartbeat(host.slot).filter(|it| is_able && is_willing(it))?;
        Some(heartbeat.profile.machine)
    }
}
