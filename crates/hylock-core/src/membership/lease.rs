//! This host's pulses, and the deadline that they earn.
//!
//! Invariants: the deadline only moves forward, and never once it has passed. It is never later
//! than the *start* of the last completed pulse plus the ride-through, because peers may have
//! begun to count silence as soon as that write landed. One pulse is in flight at a time, and no
//! two have the same number, so a heartbeat that looks unchanged is unchanged.

use crate::context::Context;
use crate::format::{Heartbeat, Profile, SlotState, WantedRows};
use crate::{Action, Instant, Lapse, Purpose, Tenure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Pulse {
    number: u64,
    started: Instant,
    ceiling: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub tenure: Tenure,
    heartbeat: Heartbeat,
    deadline: Instant,
    next_beat: Instant,
    /// No pulse starts before this.
    retry_at: Instant,
    writing: Option<Pulse>,
    completed: Option<Pulse>,
    /// The pulse that the scan in flight must show, or a later one.
    completed_before_scan: u64,
}

impl Lease {
    /// The first pulse must complete within a lease too, or a host that had been broken while
    /// that write hung could come back with a retry.
    pub fn new(cx: &mut Context, tenure: Tenure, profile: Profile) -> Lease {
        cx.wants_pulse = true;
        Lease {
            tenure,
            heartbeat: Heartbeat {
                owner: tenure.owner,
                generation: tenure.host.generation,
                state: SlotState::InUse,
                dead_ceiling: tenure.dead_ceiling,
                profile,
                ..Heartbeat::default()
            },
            deadline: cx.now + cx.timings.lease,
            next_beat: cx.now + cx.timings.beat,
            retry_at: cx.now,
            writing: None,
            completed: None,
            completed_before_scan: 0,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.completed.is_some()
    }

    pub fn expired(&self, cx: &Context) -> Option<Lapse> {
        (cx.now >= self.deadline).then(|| match self.completed {
            Some(pulse) if self.deadline < pulse.started + cx.timings.ride_through => Lapse::Paused,
            _ => Lapse::StorageLost,
        })
    }

    pub fn next_timer(&self, cx: &Context) -> Instant {
        let pulse = if self.wants_pulse(cx) { self.retry_at } else { Instant::NEVER };
        self.deadline.min(self.next_beat).min(pulse)
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if cx.now >= self.next_beat {
            self.beat(cx);
        }
        if self.wants_pulse(cx) && cx.now >= self.retry_at {
            self.pulse(cx);
        }
    }

    fn wants_pulse(&self, cx: &Context) -> bool {
        self.writing.is_none() && (cx.wants_pulse || cx.tokens.is_near_ceiling())
    }

    fn beat(&mut self, cx: &mut Context) {
        self.next_beat = cx.now + cx.timings.beat;
        cx.wants_pulse = true;
        if let Some(pulse) = self.completed {
            cx.scans.request(Default::default());
            // A host that names no witnesses is its own majority.
            self.extend(
                cx,
                (cx.now + cx.timings.lease).min(pulse.started + cx.timings.ride_through),
            );
        }
    }

    fn pulse(&mut self, cx: &mut Context) {
        let now = cx.now;
        cx.wants_pulse = false;
        cx.wanted_rows.retain(|_, until| *until > now);
        self.heartbeat.wanted = WantedRows::default();
        cx.wanted_rows.keys().for_each(|&row| self.heartbeat.wanted.insert(row));
        self.heartbeat.wants_repair = cx.wants_repair_until > now;
        let ceiling = cx.tokens.next_ceiling();
        self.write(cx, SlotState::InUse, ceiling);
    }

    /// The last write of a host that leaves. It is never repeated: if it failed but landed, the
    /// slot may have another host by the time of a second try.
    pub fn write_clear(&mut self, cx: &mut Context) {
        self.heartbeat.wanted = WantedRows::default();
        let ceiling = cx.tokens.clock();
        self.write(cx, SlotState::Clear, ceiling);
    }

    fn write(&mut self, cx: &mut Context, state: SlotState, ceiling: u64) {
        let heartbeat = &mut self.heartbeat;
        (heartbeat.state, heartbeat.ceiling) = (state, ceiling);
        heartbeat.pulse += 1;
        heartbeat.written_at = cx.unix_ms(cx.now);
        self.writing = Some(Pulse { number: heartbeat.pulse, started: cx.now, ceiling });
        cx.start_io(Purpose::Pulse, heartbeat.write(&cx.layout, cx.me.slot));
    }

    pub fn pulse_ended(&mut self, cx: &mut Context, succeeded: bool) {
        let pulse = self.writing.take().expect("a pulse was in flight");
        if !succeeded {
            (cx.wants_pulse, self.retry_at) = (true, cx.retry_at());
            return;
        }
        if self.completed.replace(pulse).is_none() {
            cx.actions.push_back(Action::Deadline(self.deadline));
        }
        cx.tokens.pulse_completed(pulse.ceiling);
        self.extend(cx, pulse.started + cx.timings.lease);
    }

    fn extend(&mut self, cx: &mut Context, until: Instant) {
        if until > self.deadline {
            self.deadline = until;
            cx.actions.push_back(Action::Deadline(until));
        }
    }

    pub fn scan_started(&mut self) {
        self.completed_before_scan = self.completed.map_or(0, |pulse| pulse.number);
    }

    /// Looks for signs, in a scan that the roster has seen, that the slot is not this host's.
    pub fn check_scan(&self, cx: &mut Context, scan: &[u8]) -> Result<(), Lapse> {
        let me = cx.me;
        if cx.roster.verdict(me.slot).generation >= me.generation {
            return Err(Lapse::Broken);
        }
        // A damaged heartbeat mends with the next pulse.
        let Ok(seen) = Heartbeat::decode(&cx.layout, me.slot, (cx.layout.start(), scan)) else {
            return Ok(());
        };
        let is_mine = seen.owner == self.tenure.owner;
        if seen.generation < me.generation || (is_mine && seen.pulse < self.completed_before_scan) {
            Err(Lapse::RolledBack)
        } else if !is_mine || seen.state != SlotState::InUse {
            Err(Lapse::SlotTaken)
        } else {
            Ok(())
        }
    }
}
