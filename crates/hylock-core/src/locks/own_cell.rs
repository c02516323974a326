//! This host's cell in one row: where each entry goes, and what is still to be written.
//!
//! Invariants: the cell is read before it is first written, since it holds what the slot's
//! earlier hosts left. One write is in flight at a time, and one that failed is repeated before
//! any other, so the cell passes through one sequence of versions.

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Needs, Room, Stake};
use crate::context::Context;
use crate::format::{
    Cell, CellHeader, CellSector, Claim, Entry, RowImage, RowLayout, StoredValue, encode_band_mark,
    sector_room,
};
use crate::{Instant, Io, Label, LockName};

const SECTORS_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Write {
    BandMark(u8),
    Sector(u8),
}

/// How a read found this host's cell, and the marks that lead to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Sound,
    /// Every reader takes it for a conflicting claim.
    Damaged,
    /// A reader may have believed it, and missed this host's claims.
    Hiding,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct OwnCell {
    pub is_loaded: bool,
    /// The dead mark on the whole row, or 0.
    pub dead: u64,
    pub writing: Option<Write>,
    failed: Option<(Write, Instant)>,
    versions: [u64; SECTORS_MAX],
    /// The sectors that this host has written, a bit each.
    written: u8,
    /// The marks of lower bands that must be set before the first write, a bit each.
    unset_marks: u16,
}

impl OwnCell {
    /// A slot's first host knows that its cell in a table is blank, but not the marks of lower bands.
    pub fn new(cx: &Context) -> OwnCell {
        let is_loaded = cx.me.generation == 1 && RowLayout::band_of(cx.me.slot) == 0;
        OwnCell { is_loaded: is_loaded && !cx.layout.is_fixed(), ..OwnCell::default() }
    }

    /// Takes over what earlier hosts left. Their write claims become dead marks.
    pub fn load(
        &mut self,
        cx: &mut Context,
        image: &RowImage<'_>,
        cell: &Cell<'_>,
        locks: &mut Vec<Lock>,
        needs: &mut Needs,
    ) {
        self.is_loaded = true;
        // A mark that merely reads as set may be another host's write, still on its way.
        let were_set = cell.sound_sectors().any(|sector| sector.header.version != 0);
        let is_set = |band: &u8| were_set && image.mark(*band) == Ok(true);
        for band in (0..RowLayout::band_of(cx.me.slot)).filter(|band| !is_set(band)) {
            self.unset_marks |= 1 << band;
        }
        if cell.damage().is_some() {
            self.dead = cx.inherited_mark;
            needs.urgent = all_sectors(cx);
        }
        for (index, sector) in (0..).zip(&cell.sectors) {
            let Ok(CellSector { header, entries }) = sector else { continue };
            self.versions[usize::from(index)] = header.version;
            self.dead = self.dead.max(header.dead);
            cx.tokens.raise(header.clock);
            for (name, entry) in entries.iter().filter(|(name, _)| !LockName::is_reserved(name)) {
                let position = find_or_add(locks, name);
                inherit(cx, &mut locks[position], index, entry, needs);
            }
        }
    }

    pub fn version(&self) -> u64 {
        self.versions.into_iter().max().unwrap_or(0)
    }

    /// Compares a read that no write overlapped with what was written, and has any difference
    /// mended.
    pub fn compare(
        &mut self,
        cx: &Context,
        image: &RowImage<'_>,
        cell: &Cell<'_>,
        needs: &mut Needs,
    ) -> Condition {
        let mut worst = Condition::Sound;
        if self.failed.is_some() {
            return worst;
        }
        for (index, sector) in cell.sectors.iter().enumerate() {
            let is_mine = self.written >> index & 1 == 1;
            let is_current = |it: &CellHeader| {
                it.version == self.versions[index]
                    && (!is_mine || it.generation == cx.me.generation)
            };
            worst = worst.max(match sector {
                Ok(sector) if is_current(&sector.header) => continue,
                Ok(_) if is_mine => Condition::Hiding,
                _ => Condition::Damaged,
            });
            needs.urgent |= 1 << index;
        }
        for band in (0..RowLayout::band_of(cx.me.slot)).filter(|_| self.written != 0) {
            worst = worst.max(match image.mark(band) {
                Ok(true) => continue,
                Ok(false) => Condition::Hiding,
                // Readers go on past it, and another host's write may merely have torn it.
                Err(_) => Condition::Sound,
            });
            self.unset_marks |= 1 << band;
            needs.urgent |= 1;
        }
        worst
    }

    /// Finds a sector for an entry of `locks[index]`, evicting idle claims if it must.
    pub fn place(
        &self,
        cx: &mut Context,
        locks: &mut [Lock],
        index: usize,
        room: Room,
        needs: &mut Needs,
    ) -> bool {
        let home = locks[index].sector.filter(|_| room == Room::Claim);
        // Labels are only displayed, so they are cut sooner than a lock is refused.
        let mut with_labels = |with_labels| make_room(cx, locks, index, room, with_labels, needs);
        let Some(sector) = home.or_else(|| with_labels(true)).or_else(|| with_labels(false)) else {
            return false;
        };
        let lock = &mut locks[index];
        match room {
            Room::Claim => {
                (lock.sector, lock.stake) = (Some(sector), Some(Stake::default()));
                lock.read_failed();
                lock.learn(cx, &crate::Facts { dead: self.dead, ..lock.records.facts() });
            }
            Room::Value => lock.records.value = Some((sector, Box::default())),
        }
        true
    }

    pub fn owes_write(&self) -> bool {
        self.writing.is_some() || self.failed.is_some()
    }

    /// Starts the write that is next, if any is due. `due` has a bit for each such sector.
    pub fn start_write(
        &mut self,
        cx: &Context,
        layout: &RowLayout,
        locks: &mut [Lock],
        due: u8,
        needs: &mut Needs,
    ) -> Option<Io> {
        let write = match self.failed {
            _ if self.writing.is_some() => return None,
            Some((_, retry_at)) if cx.now < retry_at => {
                needs.wake_by(retry_at);
                return None;
            }
            Some((write, _)) => write,
            None if due == 0 => return None,
            None if self.unset_marks != 0 => {
                Write::BandMark(self.unset_marks.trailing_zeros() as u8)
            }
            // The least recently written goes first, so a busy sector starves no other.
            None => {
                let sectors = (0..SECTORS_MAX).filter(|index| due >> index & 1 == 1);
                Write::Sector(sectors.min_by_key(|&index| self.versions[index])? as u8)
            }
        };
        (self.writing, self.failed) = (Some(write), None);
        Some(match write {
            Write::BandMark(band) => encode_band_mark(layout, band),
            Write::Sector(sector) => {
                needs.urgent &= !(1 << sector);
                needs.stale &= !(1 << sector);
                self.write_sector(cx, layout, locks, sector)
            }
        })
    }

    fn write_sector(
        &mut self,
        cx: &Context,
        layout: &RowLayout,
        locks: &mut [Lock],
        sector: u8,
    ) -> Io {
        let version = self.version() + 1;
        self.written |= 1 << sector;
        self.versions[usize::from(sector)] = version;
        let total = self.versions.iter().fold(0, |sum: u64, it| sum.wrapping_add(*it));
        let header = CellHeader {
            generation: cx.me.generation,
            clock: cx.tokens.clock(),
            version,
            follows: total.wrapping_sub(version),
            dead: self.dead,
        };
        let mut entries = Vec::new();
        let mut spare = sector_room(cx.layout.geometry().sector_size);
        for lock in locks {
            lock.records.write_started(sector);
            let claim = (lock.sector == Some(sector)).then(|| lock.claim_for_write(cx));
            let value = lock.records.value.as_ref().filter(|(at, _)| *at == sector);
            let name = lock.name.as_bytes();
            spare -= claim.map_or(0, |_| Claim::length(name.len(), 0));
            spare -= value.map_or(0, |_| StoredValue::length(name.len()));
            entries.extend(claim.map(|claim| (name, Entry::Claim(claim))));
            entries.extend(value.map(|(_, stored)| (name, Entry::Value(**stored))));
        }
        // A claim was given room for its first label. A longer one since may have to be cut.
        for (_, entry) in &mut entries {
            if let Entry::Claim(Claim { holder, .. }) = entry {
                let length = holder.label.len().min(spare);
                holder.label = Label::new(&holder.label[..length]).unwrap_or_default();
                spare -= length;
            }
        }
        CellSector { header, entries }.write(layout, cx.me.slot, sector.into())
    }

    pub fn write_ended(&mut self, cx: &Context, succeeded: bool) -> Write {
        let write = self.writing.take().expect("a write was in flight");
        match write {
            _ if !succeeded => self.failed = Some((write, cx.retry_at())),
            Write::BandMark(band) => self.unset_marks &= !(1 << band),
            Write::Sector(_) => {}
        }
        write
    }
}

pub(super) fn all_sectors(cx: &Context) -> u8 {
    u8::MAX >> (SECTORS_MAX - cx.layout.geometry().cell_sectors)
}

pub(super) fn find_or_add(locks: &mut Vec<Lock>, name: &[u8]) -> usize {
    locks.iter().position(|lock| lock.name.as_bytes() == name).unwrap_or_else(|| {
        // A row has few locks, and doubling would waste a third of all their memory.
        locks.reserve_exact(1);
        locks.push(Lock::new(name));
        locks.len() - 1
    })
}

/// A host that dies between two writes can leave two entries of one kind. The higher one counts.
fn inherit(cx: &Context, lock: &mut Lock, sector: u8, entry: &Entry, needs: &mut Needs) {
    let records = &mut lock.records;
    match *entry {
        Entry::Value(stored) => {
            let mut copy = Some((sector, Box::new(stored)));
            if records.value.as_ref().is_none_or(|(_, other)| other.token < stored.token) {
                std::mem::swap(&mut records.value, &mut copy);
            }
            needs.stale |= copy.map_or(0, |(sector, _)| 1 << sector);
        }
        Entry::Claim(claim) => {
            let dead = cx.roster.mark_of_void(cx.me.slot, &claim);
            if dead > records.dead {
                (records.dead, lock.sector) = (dead, Some(sector));
            }
        }
    }
    lock.facts = lock.records.facts();
}

/// Evicts only from a sector where that will be enough, and the longest idle first.
fn make_room(
    cx: &Context,
    locks: &mut [Lock],
    index: usize,
    room: Room,
    with_labels: bool,
    needs: &mut Needs,
) -> Option<u8> {
    let claim_length = |lock: &Lock| {
        let label_length = if with_labels { lock.shown.holder.label.len() } else { 0 };
        Claim::length(lock.name.as_bytes().len(), label_length)
    };
    let lock = &locks[index];
    let length = match room {
        Room::Claim => claim_length(lock),
        Room::Value => StoredValue::length(lock.name.as_bytes().len()),
    };
    // A value beside its claim goes, or stays, in the same write.
    let preferred = lock.sector.or(lock.records.value.as_ref().map(|(sector, _)| *sector));
    let geometry = cx.layout.geometry();
    let is_idle =
        |lock: &Lock| lock.stake.is_some() && !lock.queue.has_clients() && lock.records.dead == 0;
    let (mut used, mut idle) = ([0; SECTORS_MAX], [0; SECTORS_MAX]);
    for lock in locks.iter() {
        if let Some(sector) = lock.sector.map(usize::from) {
            used[sector] += claim_length(lock);
            idle[sector] += if is_idle(lock) { claim_length(lock) } else { 0 };
        }
        if let Some((sector, _)) = lock.records.value {
            used[usize::from(sector)] += StoredValue::length(lock.name.as_bytes().len());
        }
    }
    let fits = |used: usize| used + length <= sector_room(geometry.sector_size);
    let mut sectors = preferred.into_iter().chain(0..geometry.cell_sectors as u8);
    if let Some(sector) = sectors.find(|&sector| fits(used[usize::from(sector)])) {
        return Some(sector);
    }
    let mut chosen = None;
    loop {
        let is_candidate = |lock: &&mut Lock| {
            let helps = |sector| fits(used[usize::from(sector)] - idle[usize::from(sector)]);
            is_idle(lock) && lock.sector.is_some_and(|it| chosen.unwrap_or(it) == it && helps(it))
        };
        let oldest = locks.iter_mut().filter(is_candidate).min_by_key(|lock| lock.idle_since)?;
        chosen = oldest.sector;
        let sector = usize::from(chosen?);
        used[sector] -= claim_length(oldest);
        idle[sector] -= claim_length(oldest);
        oldest.withdraw(needs);
        if fits(used[sector]) {
            return chosen;
        }
    }
}
