//! The lock protocol. This file routes each event to its row, and keeps the rows' timers.
//!
//! A client holds a lock in some mode only while the host's *allowance* from every other slot
//! covers that mode. `allowance` has the rules that make that exclusive; everything else decides
//! when to use them.

mod allowance;
mod approach;
mod asking;
mod beside;
mod damage;
mod demand;
mod floors;
mod holding;
mod lock;
mod own_cell;
mod patrol;
mod queue;
mod row;
mod sighting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::lock::Lock;
use self::patrol::Patrol;
use self::row::Row;
use crate::context::Context;
use crate::format::WantedRows;
use crate::{
    Action, COUNTER_MAX, Ending, Handle, Holder, HostId, Instant, IoResult, Message, Mode, Rank,
    Refusal, Says, Stamp, Value, Waiting,
};

/// With many rows to poll, a host reads about one in this time.
const POLL_SPACING: Duration = Duration::from_millis(2);

/// This host's private table of the locks that it holds, keeps or wants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Table {
    rows: BTreeMap<u32, Row>,
    timers: BTreeSet<(Instant, u32)>,
    /// Rows in which something may wait for a scan or a pulse.
    attentive: BTreeSet<u32>,
    /// The rows that other hosts flagged in the last scan.
    flagged: WantedRows,
    /// The row whose dead marks are being cleared.
    clearing: Option<u32>,
    patrol: Patrol,
}

impl Table {
    pub fn lock(
        &mut self,
        cx: &mut Context,
        name: &[u8],
        mode: Mode,
        is_try: bool,
        rank: Rank,
        holder: Holder,
    ) -> Option<Handle> {
        let handle = Handle { row: cx.row_of(name)?, serial: cx.next_serial() };
        self.in_row(cx, handle.row, |row, cx| {
            let index = row.find_or_add(name);
            row.change(cx, index, |lock, cx| lock.request(cx, handle, mode, is_try, rank, holder));
        });
        Some(handle)
    }

    pub fn convert(&mut self, cx: &mut Context, handle: Handle, mode: Mode, is_try: bool) {
        self.call(cx, handle, |lock, cx| lock.convert(cx, handle, mode, is_try));
    }

    pub fn set_value(&mut self, cx: &mut Context, handle: Handle, value: Value) {
        self.call(cx, handle, |lock, _| lock.set_value(handle, value));
    }

    pub fn cancel(&mut self, cx: &mut Context, handle: Handle) {
        self.on_handle(cx, handle, |lock, cx| lock.refuse(cx, handle, Refusal::Cancelled));
    }

    pub fn release(&mut self, cx: &mut Context, handle: Handle, ending: Ending) {
        self.on_handle(cx, handle, |lock, cx| lock.release(cx, handle, ending));
    }

    pub fn handle_message(&mut self, cx: &mut Context, from: HostId, message: Message) {
        let Message::Lock { name, request, time, stamp, says } = message else { return };
        let highest = match &says {
            Says::Ask { ticket, .. } => ticket.time,
            Says::Granted { clock, facts } => {
                facts.dead.max(facts.clean).max(facts.value_token).max(*clock)
            }
            _ => 0,
        };
        if time.max(highest) >= COUNTER_MAX {
            return;
        }
        cx.lamport = cx.lamport.max(time);
        let find = |number| Some((number, self.rows.get(&number)?.find_claimed(name.as_bytes())?));
        match cx.row_of(name.as_bytes()).and_then(find) {
            Some((number, index)) => self.in_row(cx, number, |row, cx| {
                row.floors.raise(from, stamp.version);
                row.change(cx, index, |lock, cx| lock.hear(cx, from, request, says));
            }),
            None if matches!(says, Says::Ask { .. }) => {
                let (time, stamp) = (cx.lamport, Stamp { pulse: cx.completed_pulse, version: 0 });
                cx.send(from, Message::Lock { name, request, time, stamp, says: Says::NotOwner });
            }
            None => {}
        }
    }

    pub fn read_ended(&mut self, cx: &mut Context, row: u32, result: IoResult<'_>) {
        // A leaver drops its rows without waiting for reads.
        if self.rows.contains_key(&row) {
            self.in_row(cx, row, |row, cx| row.read_ended(cx, result));
        }
    }

    pub fn write_ended(&mut self, cx: &mut Context, row: u32, succeeded: bool) {
        self.patrol.add(row);
        self.in_row(cx, row, |row, cx| row.write_ended(cx, succeeded));
    }

    pub fn patrol_ended(&mut self, cx: &mut Context, result: IoResult<'_>) {
        let Some(visit) = self.patrol.visit.take() else { return };
        self.in_row(cx, visit.row, |row, cx| {
            if let Ok(bytes) = result {
                row.visit_ended(cx, visit, bytes);
            }
        });
        if result.is_ok() {
            self.go_on_patrol(cx, true);
        }
    }

    fn go_on_patrol(&mut self, cx: &mut Context, only_in_a_hurry: bool) {
        let has_claims = |row| self.rows[&row].has_claims();
        if let Some(row) = self.patrol.next(cx, only_in_a_hurry, has_claims) {
            self.patrol.visit = Some(self.rows[&row].start_visit(cx));
        }
    }

    pub fn mend(&mut self, cx: &mut Context, row: u32) {
        if row < cx.layout.row_count() && !cx.is_leaving {
            cx.flag_damage(row);
            self.in_row(cx, row, |row, cx| row.inspect(cx));
        }
    }

    pub fn after_scan(&mut self, cx: &mut Context) {
        let (mut flagged, mut damaged) = (WantedRows::default(), WantedRows::default());
        for (host, heartbeat) in cx.roster.members() {
            if host != cx.me && cx.roster.silence(host.slot) <= cx.timings.lease {
                flagged.extend(&heartbeat.wanted);
                if heartbeat.wants_repair {
                    damaged.extend(&heartbeat.wanted);
                }
            }
        }
        self.flagged = flagged;
        if !flagged.is_empty() {
            self.attentive.extend(self.rows.keys().filter(|&&row| flagged.contains(row)));
        }
        let beat = cx.timings.beat;
        cx.poll_period = (POLL_SPACING * self.attentive.len() as u32).clamp(beat / 10, beat);
        if !damaged.is_empty() && !cx.is_leaving {
            let rows = (0..cx.layout.row_count()).chain(cx.attachments.numbers());
            for number in rows.filter(|&row| damaged.contains(row)).collect::<Vec<_>>() {
                self.in_row(cx, number, |row, cx| row.inspect(cx));
            }
        }
        self.revisit(cx, false);
        self.go_on_patrol(cx, false);
    }

    /// Has everything that waits look again, and with `hurry` read again at once if it needs to.
    pub fn revisit(&mut self, cx: &mut Context, hurry: bool) {
        for number in std::mem::take(&mut self.attentive) {
            self.in_row(cx, number, |row, cx| row.revisit(cx, hurry));
        }
    }

    /// Makes each open request to these rivals anew, with its ticket, as it or its answer is lost.
    pub fn ask_again(&mut self, cx: &mut Context, is_concerned: impl Fn(HostId) -> bool) {
        for number in &self.attentive {
            self.rows.get_mut(number).expect("it is attentive").forget_asks(&is_concerned);
        }
        self.revisit(cx, false);
    }

    pub fn next_timer(&self) -> Instant {
        self.timers.first().map_or(Instant::NEVER, |(at, _)| *at)
    }

    pub fn advance(&mut self, cx: &mut Context) {
        while let Some(&(at, number)) = self.timers.first()
            && at <= cx.now
        {
            self.timers.pop_first();
            self.rows.get_mut(&number).expect("a timer has its row").timer = Instant::NEVER;
            self.in_row(cx, number, |row, cx| row.revisit(cx, false));
        }
        while let Some(number) = self.clearing
            && self.rows[&number].has_cleared_marks()
        {
            self.clear_marks_from(cx, number + 1);
        }
    }

    pub fn clear_marks(&mut self, cx: &mut Context) {
        self.clear_marks_from(cx, 0);
    }

    fn clear_marks_from(&mut self, cx: &mut Context, number: u32) {
        self.clearing = (number < cx.layout.row_count() && !cx.is_leaving).then_some(number);
        match self.clearing {
            Some(number) => self.in_row(cx, number, |row, cx| row.clear_marks(cx)),
            None if cx.is_leaving => {}
            None => cx.actions.push_back(Action::MarksCleared),
        }
    }

    pub fn is_writing(&self, handle: Handle) -> bool {
        self.rows.get(&handle.row).is_some_and(|row| row.is_writing(handle))
    }

    pub fn crowd(&self, row: u32, name: &[u8]) -> usize {
        self.rows.get(&row).map_or(0, |row| row.crowd(name))
    }

    pub fn held(&self, cx: &Context, name: &[u8]) -> Mode {
        let row = cx.row_of(name).and_then(|number| self.rows.get(&number));
        row.map_or(Mode::Null, |row| row.held(name))
    }

    pub fn is_read_for_holders(&self, row: u32) -> bool {
        self.rows.get(&row).is_some_and(Row::is_read_for_holders)
    }

    pub fn is_awaited(&self, row: u32) -> bool {
        self.rows.get(&row).is_some_and(Row::is_awaited)
    }

    pub fn has_waiters(&self) -> bool {
        self.attentive.iter().any(|number| self.rows[number].has_waiters())
    }

    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = Waiting<'_>> {
        let is_busy =
            |(number, row): &(&u32, &Row)| self.attentive.contains(number) || row.is_reading();
        self.rows.iter().filter(is_busy).flat_map(move |(_, row)| row.waiting(now))
    }

    pub fn leave(&mut self, cx: &mut Context) {
        for number in self.rows.keys().copied().collect::<Vec<_>>() {
            self.in_row(cx, number, |row, cx| row.revisit(cx, false));
        }
    }

    /// Whether the disk shows no claim of this host, and no write is owed.
    pub fn is_withdrawn(&self) -> bool {
        self.rows.values().all(Row::is_withdrawn)
    }

    /// Refuses every call that waits, and returns the holds whose holders may still be running.
    pub fn lapse(self, cx: &mut Context) -> BTreeSet<Handle> {
        let mut holds = BTreeSet::new();
        for lock in self.rows.into_values().flat_map(Row::into_locks) {
            lock.lapse(cx, &mut holds);
        }
        holds.retain(|handle| !cx.is_breakers_row(handle.row));
        holds
    }

    fn call(
        &mut self,
        cx: &mut Context,
        handle: Handle,
        call: impl FnOnce(&mut Lock, &mut Context) -> Result<(), Refusal>,
    ) {
        let mut result = Err(Refusal::BadHandle);
        self.on_handle(cx, handle, |lock, cx| result = call(lock, cx));
        if let Err(refusal) = result {
            cx.answer(handle, Action::Refused(handle, refusal));
        }
    }

    fn on_handle(
        &mut self,
        cx: &mut Context,
        handle: Handle,
        event: impl FnOnce(&mut Lock, &mut Context),
    ) {
        if let Some(index) = self.rows.get(&handle.row).and_then(|row| row.find_handle(handle)) {
            self.in_row(cx, handle.row, |row, cx| row.change(cx, index, event));
        }
    }

    fn in_row(
        &mut self,
        cx: &mut Context,
        number: u32,
        event: impl FnOnce(&mut Row, &mut Context),
    ) {
        let row = self.rows.entry(number).or_insert_with(|| Row::new(cx, number));
        row.is_flagged = self.flagged.contains(number);
        event(row, cx);
        let (wake_at, is_attentive) = row.start_io(cx);
        row.wake_by(wake_at, &mut self.timers);
        if is_attentive {
            self.attentive.insert(number);
        }
        if let Some(spent_at) = self.detach_if_spent(cx, number) {
            self.rows.get_mut(&number).expect("it stays").wake_by(spent_at, &mut self.timers);
        }
    }
}
