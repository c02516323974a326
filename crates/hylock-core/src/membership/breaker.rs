//! Breaks dead hosts: under the slot's reserved lock, BREAKING and then CLEAR.
//!
//! Only CLEAR voids a host's claims. A breaker may die at any step, and the next one starts over.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::context::Context;
use crate::format::{Release, Stage, Verdict};
use crate::locks::Table;
use crate::{Action, Ending, Handle, Holder, Instant, LockName, Mode, Purpose, Slot, Standing};

/// How many hosts take turns before all the rest try at once.
const TURNS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Case {
    Due(Instant),
    Asking(Handle),
    /// The lock is held. A scan numbered above this will show what the last holder left.
    Scanning(Handle, u64),
    Writing(Handle, Verdict),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Breaker {
    cases: BTreeMap<Slot, Case>,
}

impl Breaker {
    pub fn is_idle(&self) -> bool {
        self.cases.is_empty()
    }

    pub fn next_timer(&self) -> Instant {
        let due = |case: &Case| if let Case::Due(at) = case { Some(*at) } else { None };
        self.cases.values().filter_map(due).min().unwrap_or(Instant::NEVER)
    }

    pub fn after_scan(&mut self, cx: &mut Context, table: &mut Table) {
        for slot in cx.roster.slots() {
            match (self.cases.get(&slot).copied(), next_verdict(cx, slot)) {
                (None, Some(_)) if !cx.is_leaving => {
                    self.cases.insert(slot, Case::Due(cx.now + turn(cx, table)));
                }
                (Some(Case::Scanning(handle, scan)), Some(verdict))
                    if cx.scans.completed() > scan =>
                {
                    self.write(cx, slot, handle, verdict);
                }
                (Some(Case::Due(_) | Case::Asking(_) | Case::Scanning(..)), None) => {
                    self.close(cx, table, slot);
                }
                _ => {}
            }
        }
    }

    pub fn advance(&mut self, cx: &mut Context, table: &mut Table) {
        if self.cases.is_empty() {
            return cx.breaker_answers.clear();
        }
        for (slot, case) in self.cases.clone() {
            match case {
                Case::Writing(..) => {}
                _ if cx.is_leaving => self.close(cx, table, slot),
                Case::Due(at) if at <= cx.now => {
                    let (name, holder) = (LockName::for_breaking(slot), Holder::default());
                    let handle = table.lock(cx, name.as_bytes(), Mode::Exclusive, false, holder);
                    self.cases.insert(slot, Case::Asking(handle));
                }
                _ => {}
            }
        }
        while let Some(answer) = cx.breaker_answers.pop_front() {
            let (Action::Granted(handle, _) | Action::Refused(handle, _)) = answer else {
                continue;
            };
            let Some(case) = self.cases.values_mut().find(|it| **it == Case::Asking(handle)) else {
                continue;
            };
            *case = if matches!(answer, Action::Granted(..)) {
                cx.scans.request(Duration::ZERO);
                Case::Scanning(handle, cx.scans.started())
            } else {
                // Too many hosts have died at once for one cell.
                Case::Due(cx.retry_at())
            };
        }
    }

    pub fn write_ended(&mut self, cx: &mut Context, table: &mut Table, slot: Slot, ok: bool) {
        let Some(&Case::Writing(handle, verdict)) = self.cases.get(&slot) else {
            unreachable!("a verdict was in flight");
        };
        if ok && verdict.stage == Stage::Breaking {
            return self.write(cx, slot, handle, Verdict { stage: Stage::Clear, ..verdict });
        }
        // The next scan shows the verdict, or opens the case again.
        self.close(cx, table, slot);
        cx.scans.request(if ok { Duration::ZERO } else { cx.poll_period });
    }

    fn write(&mut self, cx: &mut Context, slot: Slot, handle: Handle, verdict: Verdict) {
        self.cases.insert(slot, Case::Writing(handle, verdict));
        cx.start_io(Purpose::Verdict(slot), verdict.write(&cx.layout, slot));
    }

    fn close(&mut self, cx: &mut Context, table: &mut Table, slot: Slot) {
        if let Some(Case::Asking(handle) | Case::Scanning(handle, _) | Case::Writing(handle, _)) =
            self.cases.remove(&slot)
        {
            table.release(cx, handle, Ending::Normal);
        }
    }
}

/// What the slot's verdict should say next, if anything.
fn next_verdict(cx: &Context, slot: Slot) -> Option<Verdict> {
    let heartbeat = cx.roster.heartbeat(slot)?;
    let verdict = Verdict {
        generation: heartbeat.generation,
        stage: Stage::Breaking,
        release: Release::Withheld,
        ceiling: cx.roster.ceiling(slot),
    };
    let may_release =
        cx.roster.verdict(slot).release == Release::Withheld && cx.roster.is_past_quarantine(slot);
    match cx.roster.standing(slot) {
        // A journal must be replayed before its host's claims are void.
        Standing::Dead | Standing::Breaking if heartbeat.profile.journal.is_empty() => {
            Some(verdict)
        }
        Standing::Broken if may_release => {
            Some(Verdict { stage: Stage::Clear, release: Release::Quarantined, ..verdict })
        }
        _ => None,
    }
}

/// Every host finds a death at about the same time. Those that nothing holds up take turns, in
/// the order of their slots, so that a large lockspace does not stampede.
fn turn(cx: &Context, table: &Table) -> Duration {
    if table.has_waiters() {
        return Duration::ZERO;
    }
    let ahead = cx.roster.members().take_while(|(host, _)| host.slot < cx.me.slot);
    cx.timings.beat * 2 * ahead.take(TURNS as usize).count() as u32
}
