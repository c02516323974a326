//! One row as this host uses it: its locks, and the reads and writes that they share.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::damage::{BAD_READS_FOR_DAMAGE, Suspects};
use super::floors::Floors;
use super::lock::{Lock, Needs, Room};
use super::own_cell::{Condition, OwnCell, Write, all_sectors, find_or_add};
use super::patrol::{Visit, shows_overlap};
use super::sighting::RowView;
use crate::context::Context;
use crate::format::{Cell, RowImage, RowLayout};
use crate::{
    Action, Facts, Handle, HostId, Instant, IoResult, Lapse, LockName, Mode, Purpose, Refusal,
    Report, Waiting,
};

/// Reads that follow each other at once, before the pauses begin to double from the shortest.
const PROMPT_READS: u32 = 2;
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);

/// What was known when the read in flight started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Reading {
    observations: u64,
    scan: u64,
    overlaps_write: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Row {
    number: u32,
    locks: Vec<Lock>,
    cell: OwnCell,
    needs: Needs,
    /// Another host asks for something in this row through the disk.
    pub is_flagged: bool,
    /// When the table will next have it look again.
    pub timer: Instant,
    /// How far to read.
    band: u8,
    reading: Option<Reading>,
    read_ended_at: Instant,
    /// Reads since the last event that was reason to hurry.
    reads: u32,
    /// Reads in a row that found the cell unsound while it was being loaded.
    bad_loads: u8,
    suspects: Suspects,
    pub floors: Floors,
    /// Set while the locks settle after a read that could drop records.
    is_freshly_read: bool,
    /// The cell is to be read and mended, whatever the locks need.
    wants_inspection: bool,
    wants_marks_cleared: bool,
    /// When stale sectors are next written, and the soonest that they may be after that.
    display_at: Instant,
    display_rests_until: Instant,
}

impl Row {
    pub fn new(cx: &Context, number: u32) -> Row {
        let used = cx.roster.slots().rfind(|&slot| cx.roster.latest(slot).generation != 0);
        Row {
            number,
            locks: Vec::new(),
            cell: OwnCell::new(cx),
            needs: Needs::NONE,
            is_flagged: false,
            timer: Instant::NEVER,
            band: RowLayout::band_of(cx.me.slot.max(used.unwrap_or(0)))
                .min(cx.row(number).last_band()),
            reading: None,
            read_ended_at: Instant::default(),
            reads: 0,
            bad_loads: 0,
            suspects: Suspects::default(),
            floors: Floors::default(),
            is_freshly_read: false,
            wants_inspection: false,
            wants_marks_cleared: false,
            display_at: Instant::NEVER,
            display_rests_until: Instant::default(),
        }
    }

    pub fn find_or_add(&mut self, name: &[u8]) -> usize {
        find_or_add(&mut self.locks, name)
    }

    pub fn find_claimed(&self, name: &[u8]) -> Option<usize> {
        self.locks.iter().position(|lock| lock.stake.is_some() && lock.name.as_bytes() == name)
    }

    pub fn crowd(&self, name: &[u8]) -> usize {
        let lock = self.locks.iter().find(|lock| lock.name.as_bytes() == name);
        lock.map_or(0, |lock| lock.queue.holds.len() + lock.queue.waiters.len())
    }

    pub fn held(&self, name: &[u8]) -> Mode {
        let lock = self.locks.iter().find(|lock| lock.name.as_bytes() == name);
        lock.map_or(Mode::Null, |lock| lock.queue.held_for_good())
    }

    pub fn has_clients(&self) -> bool {
        self.locks.iter().any(|lock| lock.queue.has_clients())
    }

    pub fn has_io(&self) -> bool {
        self.reading.is_some() || self.cell.writing.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.cell.owes_write() && self.cell.writing.is_none()
    }

    pub fn withdraw_idle(&mut self) {
        let claimed = self.locks.iter_mut().filter(|lock| lock.stake.is_some());
        claimed.for_each(|lock| lock.withdraw(&mut self.needs));
    }

    /// A timer that fires early costs little, so reusing a lock never touches the set.
    #[inline]
    pub fn wake_by(&mut self, at: Instant, timers: &mut BTreeSet<(Instant, u32)>) {
        if at < self.timer {
            timers.remove(&(self.timer, self.number));
            timers.insert((at, self.number));
            self.timer = at;
        }
    }

    pub fn find_handle(&self, handle: Handle) -> Option<usize> {
        self.locks.iter().position(|lock| lock.queue.has(handle))
    }

    pub fn is_writing(&self, handle: Handle) -> bool {
        let mut holds = self.locks.iter().flat_map(|lock| &lock.queue.holds);
        holds.any(|hold| hold.handle == handle && hold.mode.writes())
    }

    pub fn is_read_for_holders(&self) -> bool {
        self.locks.iter().any(|lock| lock.is_being_read && lock.queue.held() != Mode::Null)
    }

    pub fn has_waiters(&self) -> bool {
        self.locks.iter().any(|lock| !lock.queue.waiters.is_empty())
    }

    pub fn is_awaited(&self) -> bool {
        self.locks.iter().any(|Lock { queue, .. }| {
            queue.requests().next().is_some()
                || !queue.waiters.is_empty()
                || queue.holds.iter().any(|hold| hold.setting.is_some())
        })
    }

    pub fn is_reading(&self) -> bool {
        self.needs.read || self.reading.is_some()
    }

    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = Waiting<'_>> {
        let locks = self.locks.iter().filter(|it| !LockName::is_reserved(it.name.as_bytes()));
        locks.flat_map(move |lock| {
            lock.queue.waiters.iter().map(move |it| Waiting {
                name: lock.name.as_bytes(),
                mode: it.mode,
                holder: it.holder,
                waited: now - it.since,
            })
        })
    }

    pub fn into_locks(self) -> Vec<Lock> {
        self.locks
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is_written() && self.locks.iter().all(|lock| lock.stake.is_none())
    }

    fn is_written(&self) -> bool {
        self.needs.urgent | self.needs.stale == 0 && !self.cell.owes_write()
    }

    pub fn inspect(&mut self, cx: &mut Context) {
        self.wants_inspection = true;
        self.revisit(cx, false);
    }

    pub fn clear_marks(&mut self, cx: &mut Context) {
        self.wants_marks_cleared = true;
        self.inspect(cx);
    }

    pub fn has_cleared_marks(&self) -> bool {
        !self.wants_marks_cleared && self.is_written()
    }

    /// Applies an event to one lock.
    pub fn change(
        &mut self,
        cx: &mut Context,
        index: usize,
        event: impl FnOnce(&mut Lock, &mut Context),
    ) {
        let first = |lock: &Lock| lock.queue.waiters.front().map(|waiter| waiter.handle);
        let first_before = first(&self.locks[index]);
        event(&mut self.locks[index], cx);
        let may_have_evicted = self.settle(cx, index);
        let lock = &self.locks[index];
        if first(lock).is_some_and(|handle| Some(handle) != first_before) {
            self.reads = 0;
        }
        if may_have_evicted || lock.is_empty() {
            self.locks.retain(|lock| !lock.is_empty());
        }
    }

    pub fn forget_asks(&mut self, is_concerned: impl Fn(HostId) -> bool) {
        let rivals = self.locks.iter_mut().flat_map(|lock| lock.allowances.rivals_mut());
        rivals.filter(|rival| is_concerned(rival.host)).for_each(|rival| rival.ask = None);
    }

    /// Works out afresh what every lock needs.
    pub fn revisit(&mut self, cx: &mut Context, hurry: bool) {
        if hurry {
            self.reads = 0;
        }
        self.needs = Needs { urgent: self.needs.urgent, stale: self.needs.stale, ..Needs::NONE };
        for index in 0..self.locks.len() {
            self.settle(cx, index);
        }
        self.locks.retain(|lock| !lock.is_empty());
    }

    /// Says whether it had to find room.
    fn settle(&mut self, cx: &mut Context, index: usize) -> bool {
        let mut needed_room = false;
        while let Some(room) = self.locks[index].settle(cx, self.is_flagged, &mut self.needs) {
            if !self.cell.is_loaded {
                self.needs.read = true;
                break;
            }
            needed_room = true;
            if self.cell.place(cx, &mut self.locks, index, room, &mut self.needs) {
                continue;
            }
            // A read may show that a deleted value need not be kept any longer.
            if !self.is_freshly_read && self.locks.iter().any(Lock::has_only_empty_value) {
                self.needs.read = true;
                break;
            }
            match room {
                Room::Claim => self.locks[index].refuse_all(cx, Refusal::RowFull),
                Room::Value => self.locks[index].do_without_value(cx),
            }
        }
        needed_room
    }

    /// Starts what is due. Returns when to look again, and whether to after scans and pulses too.
    pub fn start_io(&mut self, cx: &mut Context) -> (Instant, bool) {
        let due = self.needs.urgent | self.stale_sectors_due(cx);
        if due != 0 || self.cell.owes_write() {
            let layout = cx.row(self.number);
            if let Some(io) =
                self.cell.start_write(cx, &layout, &mut self.locks, due, &mut self.needs)
            {
                self.reading.iter_mut().for_each(|reading| reading.overlaps_write = true);
                cx.start_io(Purpose::RowWrite(self.number), io);
            }
        }
        if (self.needs.read || self.wants_inspection) && self.reading.is_none() {
            match self.read_ended_at + self.pause(cx) {
                at if at <= cx.now => self.start_read(cx),
                at => self.needs.wake_by(at),
            }
        }
        // Whatever was due by now has been started, or waits for I/O that is in flight.
        let wake_at = std::mem::replace(&mut self.needs.wake_at, Instant::NEVER);
        (wake_at, std::mem::take(&mut self.needs.attention))
    }

    /// What is only displayed goes out a moment after it changes, so that a short hold costs no
    /// write, and then about once a beat, so that a busy lock costs no more.
    fn stale_sectors_due(&mut self, cx: &Context) -> u8 {
        let beat = cx.timings.beat;
        if self.needs.stale == 0 {
            self.display_at = Instant::NEVER;
            return 0;
        }
        if self.display_at == Instant::NEVER {
            self.display_at = self.display_rests_until.max(cx.now + beat / 20);
        }
        if cx.now < self.display_at && !cx.is_leaving {
            self.needs.wake_by(self.display_at);
            return 0;
        }
        (self.display_at, self.display_rests_until) = (Instant::NEVER, cx.now + beat * 3 / 4);
        self.needs.urgent |= self.needs.stale;
        std::mem::take(&mut self.needs.stale)
    }

    fn pause(&self, cx: &Context) -> Duration {
        match self.reads.checked_sub(PROMPT_READS) {
            Some(doublings) => cx.poll_period.min(SHORTEST_PAUSE * (1 << doublings.min(24))),
            None => Duration::ZERO,
        }
    }

    fn start_read(&mut self, cx: &mut Context) {
        let is_flagged = self.is_flagged;
        self.locks
            .iter_mut()
            .filter(|it| it.is_interested(is_flagged))
            .for_each(Lock::read_started);
        self.floors.read_started();
        self.band = self.band.max(RowLayout::band_of(self.floors.last_writer()));
        self.reading = Some(Reading {
            observations: cx.roster.observations(),
            scan: cx.scans.completed(),
            overlaps_write: self.cell.writing.is_some(),
        });
        cx.start_io(Purpose::RowRead(self.number), cx.row(self.number).read_through(self.band));
    }

    pub fn read_ended(&mut self, cx: &mut Context, result: IoResult<'_>) {
        let reading = self.reading.take().expect("a read was in flight");
        (self.read_ended_at, self.reads) = (cx.now, self.reads.saturating_add(1));
        let layout = cx.row(self.number);
        match result.map(|bytes| RowImage { layout, band: self.band, bytes }) {
            Ok(image) if image.is_whole() => self.learn(cx, &image, reading),
            Ok(_) => (self.band, self.reads) = (self.band + 1, 0),
            Err(_) => {}
        }
        self.locks.iter_mut().filter(|lock| lock.is_being_read).for_each(Lock::read_failed);
        self.revisit(cx, false);
        self.is_freshly_read = false;
        // A rival that has no link may have just stopped, which only its heartbeat shows.
        if self.locks.iter().any(|lock| lock.want_by_disk(cx).is_some()) {
            cx.scans.request(self.pause(cx));
        }
    }

    fn learn(&mut self, cx: &mut Context, image: &RowImage<'_>, reading: Reading) {
        let mut cells: Vec<_> = image.cells().map(|it| (it.damage().is_some(), it)).collect();
        let (own_is_damaged, own) = cells.remove(cx.me.slot.into());
        for (is_damaged, cell) in &mut cells {
            *is_damaged = *is_damaged || self.hides_claims(cx, cell, reading.observations);
            self.floors.see(cell);
        }
        let unsound = cells.iter().filter(|(is_damaged, _)| *is_damaged).map(|(_, cell)| cell.slot);
        self.suspects.update(cx, unsound, reading.observations);
        let sectors = cells.iter().flat_map(|(_, cell)| cell.sound_sectors());
        cx.tokens.raise(sectors.map(|sector| sector.header.clock).max().unwrap_or(0));
        let own_band = RowLayout::band_of(cx.me.slot);
        self.band =
            (own_band..image.band).find(|&it| image.mark(it) == Ok(false)).unwrap_or(image.band);

        self.is_freshly_read = self.cell.is_loaded;
        if self.cell.is_loaded && !reading.overlaps_write {
            self.check_own(cx, image, &own);
        } else if !self.cell.is_loaded && own_is_damaged && self.bad_loads < BAD_READS_FOR_DAMAGE {
            self.bad_loads += 1;
        } else if !self.cell.is_loaded {
            self.cell.load(cx, image, &own, &mut self.locks, &mut self.needs);
            // What stood in this place before may have left entries under another name.
            self.locks.retain(|lock| cx.row_of(lock.name.as_bytes()) == Some(self.number));
            self.reads = 0;
        }
        self.wants_inspection &= !self.cell.is_loaded;
        if self.cell.is_loaded && std::mem::take(&mut self.wants_marks_cleared) {
            self.drop_marks(cx);
        }

        let cells = cells.into_iter().map(|(is_damaged, cell)| (cell, is_damaged)).collect();
        let Reading { observations, scan, .. } = reading;
        let view = RowView { cells, observations, scan, suspects: &self.suspects };
        for lock in self.locks.iter_mut().filter(|lock| lock.is_being_read) {
            lock.read_ended(cx, &view, &mut self.needs);
            lock.wants_reread |= !self.suspects.is_empty() && !lock.queue.waiters.is_empty();
        }
        if self.suspects.any_lasts() && self.has_waiters() {
            cx.flag_damage(self.number);
            cx.scans.request(self.pause(cx));
        }
    }

    /// Whether another slot's cell is older than it was, and its host may still have holders. What
    /// one that has ended wrote is gone, and may have been a value or a death.
    fn hides_claims(&mut self, cx: &mut Context, cell: &Cell<'_>, observations: u64) -> bool {
        let Some(writer) = self.floors.hidden_writer(cell) else { return false };
        if !cx.roster.had_ended(writer, observations) {
            return true;
        }
        self.floors.give_up(writer);
        let dead = cx.tokens.clock().max(cx.roster.mark_of_damage(cell.slot)) + 1;
        self.cell.dead = self.cell.dead.max(dead);
        for lock in self.locks.iter_mut().filter(|lock| lock.stake.is_some()) {
            lock.learn(cx, &Facts { dead, ..Facts::default() });
            lock.shown.is_stale = true;
        }
        false
    }

    /// Nobody can tell who has held a lock while its claim was hidden, so its holders must stop.
    /// The claim is put back first, which keeps others out while they do.
    fn check_own(&mut self, cx: &mut Context, image: &RowImage<'_>, own: &Cell<'_>) {
        match self.cell.compare(cx, image, own, &mut self.needs) {
            Condition::Sound => {}
            Condition::Damaged => {
                cx.actions.push_back(Action::Report(Report::Mending(self.number)))
            }
            Condition::Hiding => {
                cx.actions.push_back(Action::Report(Report::WentBack(self.number)));
                cx.wants_sweep = true;
                self.locks.iter_mut().for_each(|lock| lock.distrust(&mut self.needs));
                if self.locks.iter().any(|lock| !lock.queue.holds.is_empty()) {
                    cx.lapse_by(cx.now + cx.timings.beat / 10, Lapse::RolledBack);
                }
            }
        }
    }

    pub fn has_claims(&self) -> bool {
        self.locks.iter().any(|lock| lock.stake.is_some())
    }

    /// A read of its own, so that no request ever waits behind it.
    pub fn start_visit(&self, cx: &mut Context) -> Visit {
        cx.start_io(Purpose::Patrol(self.number), cx.row(self.number).read_through(self.band));
        let version = (!self.cell.owes_write()).then(|| self.cell.version());
        Visit { row: self.number, band: self.band, version }
    }

    pub fn visit_ended(&mut self, cx: &mut Context, visit: Visit, bytes: &[u8]) {
        let image = RowImage { layout: cx.row(self.number), band: visit.band, bytes };
        for cell in image.cells() {
            if cell.slot != cx.me.slot {
                self.floors.see(&cell);
                if shows_overlap(cx, &self.locks, &cell) {
                    cx.lapse_by(cx.now, Lapse::Overlap);
                }
            } else if visit.version == Some(self.cell.version()) && !self.cell.owes_write() {
                self.check_own(cx, &image, &cell);
            }
        }
        if !image.is_whole() && self.reading.is_none() {
            self.band = self.band.max(visit.band + 1);
        }
    }

    fn drop_marks(&mut self, cx: &Context) {
        if std::mem::take(&mut self.cell.dead) != 0 {
            self.needs.urgent = all_sectors(cx);
        }
        for lock in self.locks.iter_mut().filter(|it| it.records.dead != 0 && it.stake.is_none()) {
            self.needs.urgent |= lock.drop_mark();
            lock.facts = lock.records.facts();
        }
    }

    pub fn write_ended(&mut self, cx: &mut Context, succeeded: bool) {
        let Write::Sector(sector) = self.cell.write_ended(cx, succeeded) else { return };
        for index in 0..self.locks.len() {
            let lock = &mut self.locks[index];
            let has_claim = lock.sector == Some(sector);
            if has_claim && succeeded {
                lock.version = self.cell.version();
            }
            if has_claim && lock.claim_written(cx, succeeded) {
                self.reads = 0;
            }
            if succeeded
                && (has_claim || lock.records.value.as_ref().is_some_and(|(at, _)| *at == sector))
            {
                lock.records_written(cx);
                self.settle(cx, index);
            }
        }
        self.locks.retain(|lock| !lock.is_empty());
    }
}
