//! A host between winning its door and leaving: routes events to its lease, locks and breaker.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::Knock;
use crate::locks::Table;
use crate::membership::{Breaker, Copies, Lease};
use crate::{
    Action, Config, HostId, Instant, IoResult, Lapse, Message, Purpose, Report, Slot, Tenure,
};

#[derive(PartialEq)]
pub(crate) enum Progress {
    Member,
    /// CLEAR is on its way, and nothing may follow it.
    Clearing,
}

/// The steps of leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Exit {
    NotYet,
    /// Hosts that name this one as a witness have until then to stop.
    Announced(Instant),
    Withdrawing,
    RetryDoor(Instant),
    OpeningDoor,
    DoorOpen,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub lease: Lease,
    pub table: Table,
    pub breaker: Breaker,
    copies: Copies,
    /// Slots whose heartbeats have been reported as damaged.
    illegible: BTreeSet<Slot>,
    exit: Exit,
}

impl Member {
    pub fn new(cx: &mut Context, tenure: Tenure, since: Instant, config: &Config) -> Member {
        cx.me = tenure.host;
        cx.inherited_mark = if tenure.host.generation > 1 { tenure.ceiling + 1 } else { 0 };
        cx.tokens.raise(tenure.ceiling);
        raise_clock_above_the_dead(cx);
        let lease = Lease::new(cx, tenure, since, config);
        let breaker = Breaker::default();
        Member {
            lease,
            table: Table::default(),
            breaker,
            copies: Copies::default(),
            illegible: BTreeSet::new(),
            exit: Exit::NotYet,
        }
    }

    pub fn next_timer(&self, cx: &Context) -> Instant {
        let exit = match self.exit {
            Exit::Announced(at) | Exit::RetryDoor(at) => at,
            _ => Instant::NEVER,
        };
        let others = self.table.next_timer().min(self.breaker.next_timer()).min(exit);
        self.lease.next_timer(cx).min(self.scan_due(cx)).min(others)
    }

    pub fn advance(&mut self, cx: &mut Context) -> Progress {
        self.table.advance(cx);
        self.breaker.advance(cx, &mut self.table);
        if cx.is_leaving && self.advance_exit(cx) == Progress::Clearing {
            return Progress::Clearing;
        }
        self.lease.advance(cx);
        if self.scan_due(cx) <= cx.now {
            cx.scans.start(cx.now);
            self.lease.scan_started();
            cx.start_io(Purpose::Scan, cx.layout.scan());
        }
        Progress::Member
    }

    fn scan_due(&self, cx: &Context) -> Instant {
        let due = cx.scans.due(cx.timings.beat);
        let must_wait = || !self.lease.has_begun() || cx.is_in_flight(Purpose::Scan);
        if due == Instant::NEVER || must_wait() { Instant::NEVER } else { due }
    }

    fn advance_exit(&mut self, cx: &mut Context) -> Progress {
        if self.exit == Exit::NotYet {
            let is_named = self.lease.announce_leave(cx);
            self.exit = Exit::Announced(if is_named { cx.now + cx.timings.beat } else { cx.now });
        }
        match self.exit {
            Exit::Announced(until)
                if cx.now < until && cx.roster.naming(cx.me).next().is_some() =>
            {
                cx.scans.request(cx.timings.beat / 100);
            }
            Exit::Announced(_) => self.exit = Exit::Withdrawing,
            _ => {}
        }
        let may_open_door = match self.exit {
            Exit::Withdrawing => {
                self.lease.has_begun()
                    && self.breaker.is_idle()
                    && cx.writes_in_flight().all(|purpose| purpose == Purpose::Pulse)
// Last, as it looks at every row.
&& self.table.is_withdrawn()
            }
            Exit::RetryDoor(at) => at <= cx.now,
            Exit::DoorOpen if !cx.is_in_flight(Purpose::Pulse) => {
                self.lease.write_clear(cx);
                return Progress::Clearing;
            }
            _ => false,
        };
        if may_open_door && cx.layout.is_fixed() {
            (self.exit, self.table) = (Exit::DoorOpen, Table::default());
            return self.advance_exit(cx);
        } else if may_open_door {
            (self.exit, self.table) = (Exit::OpeningDoor, Table::default());
            cx.start_io(Purpose::Membership, self.lease.tenure.knock(&cx.layout, Knock::Y));
        }
        Progress::Member
    }

    pub fn handle_message(&mut self, cx: &mut Context, from: HostId, message: Message) {
        if !self.copies.admits(cx, from, &message) {
            return;
        }
        if message.is_answer() {
            cx.unlinked.remove(&from);
        }
        match message {
            Message::Lock { .. } => self.table.handle_message(cx, from, message),
            Message::Beat(beat) => self.lease.hear_beat(cx, from, beat),
            Message::Ack { sent } => self.lease.hear_ack(cx, from, sent),
            Message::Peek { name, request } => {
                let mode = self.table.held(cx, name.as_bytes());
                cx.send(from, Message::Held { request, mode });
            }
            Message::Held { request, mode } => {
                cx.actions.push_back(Action::Report(Report::Held(request, mode)));
            }
            Message::Resumed => self.table.ask_again(cx, |rival| rival == from),
        }
    }

    pub fn handle_io(
        &mut self,
        cx: &mut Context,
        purpose: Purpose,
        result: IoResult<'_>,
    ) -> Result<(), Lapse> {
        let ok = result.is_ok();
        match purpose {
            Purpose::Pulse => {
                let had_begun = self.lease.has_begun();
                self.lease.pulse_ended(cx, ok);
                if ok && !had_begun && !cx.is_leaving {
                    cx.actions.push_back(Action::Joined(cx.me));
                }
                // Some may have waited for a higher ceiling.
                self.table.revisit(cx, false);
            }
            Purpose::Scan => return self.scan_ended(cx, result),
            Purpose::Membership if ok => self.exit = Exit::DoorOpen,
            Purpose::Membership => self.exit = Exit::RetryDoor(cx.retry_at()),
            Purpose::Verdict(slot) => self.breaker.write_ended(cx, &mut self.table, slot, ok),
            Purpose::Patrol(_) => self.table.patrol_ended(cx, result),
            Purpose::RowRead(row) => self.table.read_ended(cx, row, result),
            Purpose::RowWrite(row) => self.table.write_ended(cx, row, ok),
        }
        Ok(())
    }

    fn scan_ended(&mut self, cx: &mut Context, result: IoResult<'_>) -> Result<(), Lapse> {
        let started = cx.scans.end(cx.now, result.is_ok());
        let Ok(scan) = result else {
            cx.scans.request(cx.timings.beat / 2);
            return Ok(());
        };
        cx.roster.observe(started, cx.now, scan).map_err(|_| Lapse::SpaceReplaced)?;
        self.lease.scan_ended(cx, scan)?;
        self.copies.after_scan(cx)?;
        self.review_damage(cx);
        // Hosts whose beats fall together could otherwise tear each other's every scan.
        if cx.roster.slots().any(|slot| cx.roster.bad_reads(slot) == 1) {
            cx.scans.request(cx.timings.beat / 10);
        }
        raise_clock_above_the_dead(cx);
        cx.unlinked.retain(|&peer| cx.roster.contact(peer).is_some());
        self.table.after_scan(cx);
        self.breaker.after_scan(cx, &mut self.table);
        Ok(())
    }

    fn review_damage(&mut self, cx: &mut Context) {
        self.illegible.retain(|&slot| cx.roster.bad_reads(slot) != 0);
        for slot in cx.roster.slots() {
            cx.wants_sweep |= cx.roster.has_just_gone_back(slot);
            if cx.roster.illegible_for(slot) >= cx.timings.lease && self.illegible.insert(slot) {
                cx.actions.push_back(Action::Report(Report::Illegible(slot)));
            }
        }
    }
}

fn raise_clock_above_the_dead(cx: &mut Context) {
    let highest = cx.roster.slots().map(|slot| cx.roster.dead_ceiling(slot)).max();
    cx.tokens.raise(highest.unwrap_or(0));
}
