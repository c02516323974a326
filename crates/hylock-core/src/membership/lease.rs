//! This host's pulses and beats, and the deadline that they earn.
//!
//! The deadline moves forward, never back and never once it has passed, to a lease after
//!
//! - the *start* of a completed pulse, since peers may have seen it long before it returned; or
//! - the *sending* of a beat that its witnesses have acknowledged, but never past a ride-through
//!   after the start of the last completed pulse.
//!
//! Nor does it pass the limit that `read_back` sets.
//!
//! One pulse is in flight at a time, and no two have the same number, so a heartbeat that looks
//! unchanged is unchanged.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pacer::Pacer;
use super::read_back::ReadBack;
use super::testimony::Testimony;
use super::witnesses::Witnesses;
use crate::context::Context;
use crate::format::{Heartbeat, Notice, SlotState, WantedRows};
use crate::{
    Action, Beat, Channel, Condition, Config, HostId, Instant, Lapse, Load, Message, Purpose,
    Report, Tenure,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Pulse {
    number: u64,
    started: Instant,
    ceiling: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub tenure: Tenure,
    /// As last written.
    heartbeat: Heartbeat,
    witnesses: Witnesses,
    testimony: Testimony,
    pacer: Pacer,
    read_back: ReadBack,
    /// Counts beats and pulses alike, on whichever channel.
    sequence: u64,
    began_at: Instant,
    deadline: Instant,
    last_beat: Instant,
    period_began: Instant,
    next_beat: Instant,
    /// The beat is due, and waits for a scan.
    looking_since: Option<Instant>,
    /// When the lease needs a pulse, even of a host that spares the disk.
    pulse_by: Instant,
    /// No pulse starts before this.
    retry_at: Instant,
    writing: Option<Pulse>,
    completed: Option<Pulse>,
    /// The pulse that the scan in flight must show, or a later one.
    completed_before_scan: u64,
    has_switched: bool,
    is_riding_through: bool,
    reported_witnesses: Vec<HostId>,
}

impl Lease {
    /// The first pulse must complete within a lease too, or a host that had been broken while
    /// that write hung could come back with a retry.
    pub fn new(cx: &Context, tenure: Tenure, since: Instant, config: &Config) -> Lease {
        Lease {
            tenure,
            heartbeat: tenure.first_heartbeat(cx, config),
            witnesses: Witnesses::default(),
            testimony: Testimony::default(),
            pacer: Pacer::new(config.overload),
            read_back: ReadBack::new(cx.now),
            sequence: 0,
            began_at: cx.now,
            deadline: since + cx.timings.lease,
            last_beat: cx.now,
            period_began: cx.now,
            looking_since: None,
            next_beat: cx.now + cx.timings.beat,
            pulse_by: cx.now,
            retry_at: cx.now,
            writing: None,
            completed: None,
            completed_before_scan: 0,
            has_switched: false,
            is_riding_through: false,
            reported_witnesses: Vec::new(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.completed.is_some()
    }

    pub fn condition(&self, cx: &Context) -> Option<Condition> {
        Some(Condition {
            as_of: cx.now,
            holds: cx.holds,
            deadline: self.deadline,
            pulsed_at: self.completed?.started,
            is_riding_through: self.is_riding_through,
            pace: self.pacer.pace,
            witnesses: self.reported_witnesses.len(),
        })
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn heartbeat(&self) -> &Heartbeat {
        &self.heartbeat
    }

    pub fn post(&mut self, cx: &mut Context, notice: Notice) {
        (self.heartbeat.notice, cx.wants_pulse) = (notice, true);
    }

    pub fn has_journal(&self) -> bool {
        !self.heartbeat.profile.journal.is_empty()
    }

    pub fn expired(&self, cx: &Context) -> Option<Lapse> {
        if let Some((_, why)) = cx.doom.filter(|(at, _)| *at <= cx.now) {
            return Some(why);
        }
        (cx.now >= self.deadline).then(|| match self.completed {
            Some(_) if cx.now - self.next_beat > cx.timings.beat => Lapse::Paused,
            Some(_) if self.deadline == self.read_back.limit(cx) => Lapse::Illegible,
            Some(it) if self.deadline < it.started + cx.timings.ride_through => Lapse::Unwitnessed,
            _ => Lapse::StorageLost,
        })
    }

    pub fn next_timer(&self, cx: &Context) -> Instant {
        let doom = cx.doom.map_or(Instant::NEVER, |(at, _)| at);
        self.deadline.min(self.beat_due(cx)).min(self.pulse_due(cx)).min(doom)
    }

    /// A slow scan holds a beat up only for a moment.
    fn beat_due(&self, cx: &Context) -> Instant {
        match self.looking_since {
            Some(since) if cx.scans.has_ended_since(since) => since,
            Some(since) => since + cx.timings.beat / 20,
            None => self.next_beat,
        }
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if cx.now >= self.next_beat && self.looking_since.is_none() {
            // Look before pulsing, which would cover any sign that the slot has been overwritten.
            self.looking_since = Some(cx.now);
            cx.scans.request(Duration::ZERO);
        }
        if self.looking_since.is_some() && cx.now >= self.beat_due(cx) {
            self.beat(cx);
        }
        self.pulse_if_due(cx);
    }

    fn pulse_due(&self, cx: &Context) -> Instant {
        match self.writing {
            Some(_) => Instant::NEVER,
            None if cx.wants_pulse || cx.tokens.is_near_ceiling() => self.retry_at,
            None => self.retry_at.max(self.pulse_by),
        }
    }

    fn beat(&mut self, cx: &mut Context) {
        self.review_pace(cx);
        self.last_beat = cx.now;
        self.period_began = self.looking_since.take().unwrap_or(cx.now);
        self.next_beat = self.period_began + self.pacer.pace.period(&cx.timings);
        let Some(completed) = self.completed else { return };
        self.witnesses.review(cx);
        cx.wants_pulse |= self.pacer.pace.channel == Channel::Disk
            || !cx.wanted_rows.is_empty()
            || self.may_witness(cx) != self.heartbeat.may_witness;
        if !self.pulse_if_due(cx) {
            self.sequence += 1;
        }
        let mut audience = self.witnesses.audience(cx);
        audience.extend(&cx.estranged);
        if std::mem::take(&mut self.has_switched) || self.pacer.pace.channel == Channel::Network {
            audience.extend(cx.roster.members().map(|(host, _)| host).filter(|&it| it != cx.me));
        }
        self.send_beat(cx, audience);
        self.extend(cx);

        let is_stalled = self.writing.is_some_and(|it| cx.now - it.started >= cx.timings.beat)
            || self.retry_at > completed.started + cx.timings.lease;
        if is_stalled && !self.is_riding_through && cx.now - completed.started >= cx.timings.lease {
            self.is_riding_through = true;
            cx.actions.push_back(Action::Report(Report::RidingThrough));
        }
    }

    fn send_beat(&self, cx: &mut Context, audience: impl IntoIterator<Item = HostId>) {
        let beat = Beat {
            sequence: self.sequence,
            completed: self.completed.map_or(0, |pulse| pulse.number),
            sent: cx.now,
            is_overloaded: self.pacer.pace.is_overloaded,
            is_off_disk: self.pacer.pace.channel == Channel::Network,
            is_leaving: cx.is_leaving,
        };
        audience.into_iter().for_each(|host| cx.send(host, Message::Beat(beat)));
    }

    pub fn hear_beat(&mut self, cx: &mut Context, from: HostId, beat: Beat) {
        self.testimony.hear_beat(cx, from, beat.completed, beat.sent);
        if beat.is_leaving {
            self.witnesses.hear_leaver(cx, from);
        }
        cx.roster.hear(from, &beat, cx.now);
        if cx.report_peer_switches() {
            self.review_pace(cx);
        }
    }

    pub fn hear_ack(&mut self, cx: &mut Context, from: HostId, sent: Instant) {
        self.witnesses.hear_ack(cx, from, sent.min(self.last_beat));
        self.extend(cx);
    }

    pub fn hear_load(&mut self, cx: &mut Context, load: Load) {
        self.pacer.load = load;
        self.review_pace(cx);
    }

    fn review_pace(&mut self, cx: &mut Context) {
        let waited = self.writing.map_or(Duration::ZERO, |pulse| cx.now - pulse.started);
        self.has_switched |= self.pacer.review(cx, waited);
        let period =
            if self.has_switched { Duration::ZERO } else { self.pacer.pace.period(&cx.timings) };
        self.next_beat = self.period_began + period;
    }

    /// Asks the hosts that name this one as a witness to stop, and says whether there are any.
    pub fn announce_leave(&self, cx: &mut Context) -> bool {
        let namers: Vec<HostId> = cx.roster.naming(cx.me).collect();
        self.send_beat(cx, namers.iter().copied());
        !namers.is_empty()
    }

    /// A host that comes and goes would make others change their witnesses all the time.
    fn may_witness(&self, cx: &Context) -> bool {
        let stays = self.heartbeat.profile.is_daemon || cx.now - self.began_at >= cx.timings.lease;
        stays && !cx.is_leaving && !cx.layout.is_fixed()
    }

    fn pulse_if_due(&mut self, cx: &mut Context) -> bool {
        if cx.now < self.pulse_due(cx) {
            return false;
        }
        let now = cx.now;
        cx.wants_pulse = false;
        cx.wanted_rows.retain(|_, until| *until > now);
        let mut wanted = WantedRows::default();
        cx.wanted_rows.keys().for_each(|&row| wanted.insert(row));
        self.heartbeat = Heartbeat {
            state: SlotState::InUse,
            ceiling: cx.tokens.next_ceiling(),
            pace: self.pacer.pace,
            switches: self.pacer.switches,
            switched_at: self.pacer.switched_at,
            traffic: cx.traffic,
            may_witness: self.may_witness(cx),
            wants_repair: cx.wants_repair_until > now,
            witnesses: self.witnesses.pulse_started(),
            accusations: self.testimony.accusations(cx),
            wanted,
            ..std::mem::take(&mut self.heartbeat)
        };
        self.write(cx);
        true
    }

    /// The last write of a host that leaves. It is never repeated: if it failed but landed, the
    /// slot may have another host by the time of a second try.
    pub fn write_clear(&mut self, cx: &mut Context) {
        let Heartbeat { owner, generation, dead_ceiling, profile, .. } =
            std::mem::take(&mut self.heartbeat);
        let ceiling = cx.tokens.clock();
        self.heartbeat =
            Heartbeat { owner, generation, ceiling, dead_ceiling, profile, ..Heartbeat::default() };
        self.write(cx);
    }

    fn write(&mut self, cx: &mut Context) {
        self.sequence += 1;
        let heartbeat = &mut self.heartbeat;
        (heartbeat.pulse, heartbeat.written_at) = (self.sequence, cx.unix_ms(cx.now));
        self.writing =
            Some(Pulse { number: self.sequence, started: cx.now, ceiling: heartbeat.ceiling });
        cx.start_io(Purpose::Pulse, heartbeat.write(&cx.layout, cx.me.slot));
    }

    pub fn pulse_ended(&mut self, cx: &mut Context, succeeded: bool) {
        let pulse = self.writing.take().expect("a pulse was in flight");
        self.pacer.latency = cx.now - pulse.started;
        self.review_pace(cx);
        if !succeeded {
            (cx.wants_pulse, self.retry_at) = (true, cx.retry_at());
            return;
        }
        match self.completed.replace(pulse) {
            None => cx.actions.push_back(Action::Deadline(self.deadline)),
            Some(last) if std::mem::take(&mut self.is_riding_through) => {
                cx.actions.push_back(Action::Report(Report::RodeThrough(cx.now - last.started)));
            }
            Some(_) => {}
        }
        self.witnesses.pulse_completed(cx);
        cx.tokens.pulse_completed(pulse.ceiling);
        cx.completed_pulse = pulse.number;
        self.extend(cx);
        if self.reported_witnesses != self.heartbeat.witnesses {
            self.reported_witnesses.clone_from(&self.heartbeat.witnesses);
            cx.actions
                .push_back(Action::Report(Report::Witnesses(self.reported_witnesses.clone())));
        }
        if !self.heartbeat.accusations.is_empty() {
            // This may have been the last word needed.
            cx.scans.request(Duration::ZERO);
        }
    }

    fn extend(&mut self, cx: &mut Context) {
        let (Some(pulse), timings) = (self.completed, cx.timings) else { return };
        let by_witnesses = self.witnesses.acknowledged(self.last_beat) + timings.lease;
        let until = by_witnesses
            .min(pulse.started + timings.ride_through)
            .max(pulse.started + timings.lease);
        // No pulse would help a lease that only reading back holds up.
        let earned = until.max(self.deadline);
        let until = until.min(self.read_back.limit(cx));
        if until > self.deadline {
            self.deadline = until;
            cx.actions.push_back(Action::Deadline(until));
        }
        // A beat after the acknowledgements of a slow beat were due, there is still time to pulse.
        let margin = timings.lease.saturating_sub(timings.slow_beat() + timings.beat);
        let running_out = Instant(earned.0 - margin.as_nanos() as u64);
        self.pulse_by = running_out.min(pulse.started + timings.longest_pulse_gap());
    }

    pub fn scan_started(&mut self) {
        self.completed_before_scan = self.completed.map_or(0, |pulse| pulse.number);
    }

    /// Takes a scan that the roster has seen. Fails on any sign that the slot is not this host's.
    pub fn scan_ended(&mut self, cx: &mut Context, scan: &[u8]) -> Result<(), Lapse> {
        let me = cx.me;
        if cx.roster.verdict(me.slot).generation >= me.generation {
            return Err(Lapse::Broken);
        }
        // A damaged heartbeat mends with the next pulse.
        if let Ok(seen) = Heartbeat::decode(&cx.layout, me.slot, (cx.layout.start(), scan)) {
            let is_mine = seen.owner == self.tenure.owner;
            if seen.generation < me.generation
                || (is_mine && seen.pulse < self.completed_before_scan)
            {
                return Err(Lapse::RolledBack);
            } else if !is_mine || seen.state != SlotState::InUse {
                return Err(Lapse::SlotTaken);
            }
        }
        cx.wants_pulse |= cx.roster.bad_reads(me.slot) > 1;
        self.read_back.after_scan(cx, self.heartbeat.pulse != self.completed_before_scan);
        self.testimony.after_scan(cx);
        cx.wants_pulse |= self.testimony.accusations(cx) != self.heartbeat.accusations;
        cx.report_peer_switches();
        self.review_pace(cx);
        Ok(())
    }
}
