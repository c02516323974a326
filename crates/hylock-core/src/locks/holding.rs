//! What a hold owes the next holder: values, dead marks and clean marks.
//!
//! Invariant: a hold lasts until the writes made under it have completed. Nothing is granted and
//! no claim is weakened before then, so whoever comes next is sure to learn of them.

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Needs, Room};
use super::queue::{Hold, Then};
use crate::context::Context;
use crate::format::StoredValue;
use crate::{Action, Change, Ending, Facts, Grant, Handle, LockName, Mode, Refusal, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Duty {
    Set,
    /// Rewrites the value too, which a dead host's late write might otherwise outrank.
    Clean,
    MarkDead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Recording {
    handle: Handle,
    duty: Duty,
    sector: u8,
    is_in_flight: bool,
}

/// What this slot's cell records of one lock, beyond any claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Records {
    /// Its copy of the value, and that entry's sector.
    pub value: Option<(u8, Box<StoredValue>)>,
    /// Its dead mark, which lives in the claim's entry, or 0.
    pub dead: u64,
    /// The change to either that is not durable yet.
    recording: Option<Recording>,
}

impl Records {
    pub fn facts(&self) -> Facts {
        Facts {
            dead: self.dead,
            ..self.value.as_ref().map(|(_, it)| it.facts()).unwrap_or_default()
        }
    }

    pub fn write_started(&mut self, sector: u8) {
        if let Some(recording) = &mut self.recording {
            recording.is_in_flight = recording.sector == sector;
        }
    }
}

impl Lock {
    pub fn set_value(&mut self, handle: Handle, value: Value) -> Result<(), Refusal> {
        let hold = self.ready_hold(handle)?;
        if !hold.mode.is_sole_writer() {
            return Err(Refusal::NotSoleWriter);
        }
        hold.setting = Some(value);
        Ok(())
    }

    pub fn release(&mut self, cx: &mut Context, handle: Handle, ending: Ending) {
        self.refuse(cx, handle, Refusal::Cancelled);
        let Some(hold) = self.queue.hold(handle) else { return };
        match hold.then {
            Some(Then::End(_)) => return,
            Some(Then::Lower(_)) => cx.answer(handle, Action::Refused(handle, Refusal::Cancelled)),
            None => {}
        }
        hold.then = Some(Then::End(ending));
    }

    pub fn learn(&mut self, cx: &mut Context, facts: &Facts) {
        // So that a clean mark drawn later is above the dead mark.
        cx.tokens.raise(facts.dead);
        // Under a sole writer, a newer value can only be a dead host's late write. Tidying up
        // must keep the one that the writer was shown.
        let value_token = if self.queue.held().is_sole_writer() { 0 } else { facts.value_token };
        self.facts.merge(&Facts { value_token, ..*facts });
    }

    /// Puts the hold in the mode of `grant`, and tells its holder that and the facts.
    pub fn enter(&mut self, cx: &mut Context, handle: Handle, grant: Grant, needs: &mut Needs) {
        let mode = grant.mode;
        // Dead breakers leave nothing to tidy up.
        let abandoned = self.facts.abandoned() && !LockName::is_reserved(self.name.as_bytes());
        let hold = self.queue.hold(handle).expect("it has been admitted");
        (hold.mode, hold.was_told, hold.demand, hold.then) = (mode, abandoned, None, None);
        let holder = hold.holder;
        self.show(cx, holder);
        self.shown.held = Some(mode);
        self.last_token = grant.token;

        // Only now is a newer value known to be complete, and not the late write of a dead host.
        let is_current = mode.conflicts_with(Mode::ProtectedWrite) && !abandoned;
        let is_outdated =
            |(_, own): &mut (u8, Box<StoredValue>)| own.token < self.facts.value_token;
        if let Some((sector, _)) = self.records.value.take_if(|own| is_current && is_outdated(own))
        {
            needs.stale |= 1 << sector;
        }
        let grant = Grant { abandoned, value: self.facts.value, ..grant };
        if !cx.is_breakers_row(handle.row) {
            cx.traffic.count(grant.route);
        }
        self.announce(cx, mode, holder, Change::Granted(grant));
        cx.answer(handle, Action::Granted(handle, grant));
    }

    /// Starts the next write that a hold owes, and lowers or ends those that owe none.
    pub fn settle_holds(&mut self, cx: &mut Context, needs: &mut Needs) -> Option<Room> {
        let mut index = 0;
        while let Some(&hold) = self.queue.holds.get(index) {
            index += 1;
            if hold.setting.is_none() && hold.then.is_none() {
                continue;
            }
            let duty = duty(&hold);
            let recording = self.records.recording;
            if recording.is_some_and(|it| duty.is_some() || it.handle == hold.handle) {
                continue;
            }
            if matches!(duty, Some(Duty::Set | Duty::Clean)) && self.records.value.is_none() {
                return Some(Room::Value);
            }
            if duty.is_none() && matches!(hold.then, Some(Then::End(_))) {
                index -= 1;
                self.end_hold(cx, index);
                continue;
            }
            match (cx.tokens.draw(), duty, hold.then) {
                (Some(token), Some(duty), _) => self.record(&hold, duty, token, needs),
                (Some(token), None, Some(Then::Lower(mode))) => {
                    self.enter(cx, hold.handle, Grant { mode, token, ..Grant::default() }, needs);
                }
                _ => needs.attention = true,
            }
        }
        None
    }

    fn end_hold(&mut self, cx: &mut Context, index: usize) {
        let Hold { handle, mode, holder, .. } = self.queue.holds.remove(index);
        cx.holds -= usize::from(!cx.is_breakers_row(handle.row));
        self.announce(cx, mode, holder, Change::Released { is_abandoned: self.facts.abandoned() });
        if self.queue.holds.is_empty() {
            self.show(cx, holder);
        }
        (self.idle_since, self.shown.is_stale) = (cx.now, true);
        cx.answer(handle, Action::Released(handle));
    }

    fn record(&mut self, hold: &Hold, duty: Duty, token: u64, needs: &mut Needs) {
        let Facts { value, clean, .. } = self.facts;
        let sector = match (duty, &mut self.records.value) {
            (Duty::Set | Duty::Clean, Some((sector, stored))) => {
                let clean = if duty == Duty::Clean { token } else { clean };
                **stored = StoredValue { value: hold.setting.unwrap_or(value), token, clean };
                *sector
            }
            _ => {
                self.records.dead = token;
                self.sector.expect("a held lock has a claim")
            }
        };
        needs.urgent |= 1 << sector;
        let handle = hold.handle;
        self.records.recording = Some(Recording { handle, duty, sector, is_in_flight: false });
    }

    /// The cell's write in flight has succeeded.
    pub fn records_written(&mut self, cx: &mut Context) {
        let Some(Recording { handle, duty, .. }) =
            self.records.recording.take_if(|it| it.is_in_flight)
        else {
            return;
        };
        self.facts.merge(&self.records.facts());
        let index = self.queue.holds.iter().position(|hold| hold.handle == handle);
        let index = index.expect("a hold outlasts its writes");
        match duty {
            Duty::Set => {
                self.queue.holds[index].setting = None;
                cx.answer(handle, Action::ValueSet(handle));
            }
            Duty::Clean => self.queue.holds[index].was_told = false,
            Duty::MarkDead => self.end_hold(cx, index),
        }
    }

    /// The cell has no room for the value. A clean mark is skipped: the lock stays abandoned.
    pub fn do_without_value(&mut self, cx: &mut Context) {
        for hold in &mut self.queue.holds {
            if hold.setting.take().is_some() {
                cx.answer(hold.handle, Action::Refused(hold.handle, Refusal::RowFull));
            } else if hold.then.is_some() {
                hold.was_told = false;
            }
        }
    }

    /// Drops a dead mark that a clean mark has overtaken.
    pub fn drop_spent_mark(&mut self, needs: &mut Needs) {
        if self.records.dead != 0 && self.records.dead <= self.facts.clean {
            needs.stale |= self.drop_mark();
        }
    }

    /// Returns the bit of the sector that changes.
    pub fn drop_mark(&mut self) -> u8 {
        let changed = self.sector.map_or(0, |sector| 1 << sector);
        self.records.dead = 0;
        self.sector.take_if(|_| self.stake.is_none());
        changed
    }
}

fn duty(hold: &Hold) -> Option<Duty> {
    // Concurrent writers never clean: another could die meanwhile, and nobody would be told.
    let must_clean = hold.was_told && hold.mode.is_sole_writer();
    match hold.then {
        _ if hold.setting.is_some() => Some(Duty::Set),
        Some(Then::End(Ending::Abandoned | Ending::Unrepaired)) => {
            hold.mode.writes().then_some(Duty::MarkDead)
        }
        Some(Then::End(Ending::Normal)) => must_clean.then_some(Duty::Clean),
        Some(Then::Lower(mode)) => (must_clean && !mode.is_sole_writer()).then_some(Duty::Clean),
        None => None,
    }
}
