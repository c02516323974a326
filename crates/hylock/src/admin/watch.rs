//! Watching a lockspace's slots from outside, to tell the living from the dead.

use std::time::Duration;

use hylock_core::format::{
    Admission, Arrangement, Heartbeat, Knock, Layout, SUPERBLOCKS_LENGTH, Superblock, Verdict,
};
use hylock_core::{Instant, Roster, Slot, Standing};

use super::reader::Reader;
use super::{Damage, Fault, Occupant, Place, Progress};
use crate::disk::Disk;
use crate::{Error, Result, clock};

/// Keeps progress moving, and the answer prompt, however slow the beat.
const POLL_MAX: Duration = Duration::from_millis(250);

/// What the surveys so far have shown.
pub(super) struct Watch<'a> {
    reader: Reader<'a>,
    pub(super) superblock: Superblock,
    pub(super) roster: Roster,
    /// The bytes of the last one.
    pub(super) survey: Vec<u8>,
    /// The damage in it.
    pub(super) faults: Vec<Fault>,
    started: Instant,
    /// For each slot, the end of the first survey that showed its heartbeat and door as they are.
    still_since: Vec<Instant>,
}

impl<'a> Watch<'a> {
    /// Takes the first survey.
    pub(super) fn start(disk: &'a Disk, superblock: Superblock) -> Result<Watch<'a>> {
        let mut watch = Watch {
            reader: Reader::new(disk)?,
            superblock,
            roster: Roster::new(superblock),
            survey: Vec::new(),
            faults: Vec::new(),
            started: clock::now(),
            still_since: vec![Instant::NEVER; superblock.geometry.slots.into()],
        };
        watch.look()?;
        Ok(watch)
    }

    /// Takes another survey.
    pub(super) fn look(&mut self) -> Result<()> {
        self.look_with(|_| {})
    }

    /// The same, by one who has just erased the superblocks.
    pub(super) fn look_past_superblocks(&mut self) -> Result<()> {
        let erased = self.superblock.encode();
        self.look_with(|survey| survey[..SUPERBLOCKS_LENGTH].copy_from_slice(&erased))
    }

    fn look_with(&mut self, mend: impl Fn(&mut [u8])) -> Result<()> {
        let (superblock, layout) = (self.superblock, self.superblock.layout());
        let io = if is_table(&layout) { layout.survey() } else { layout.scan() };
        let started = clock::now();
        let (survey, faults) = self.reader.read_settled(&io, |bytes| {
            let mut survey = bytes.to_vec();
            mend(&mut survey);
            let faults = faults_in(&superblock, &survey);
            (survey, faults)
        })?;
        let ended = clock::now();
        let replaced = |_| Error::Replaced { path: self.reader.disk.path().into() };
        self.roster.observe(started, ended, &survey).map_err(replaced)?;
        for slot in self.slots() {
            let [before, after] = [&self.survey, &survey].map(|bytes| signs(&layout, slot, bytes));
            if before != after {
                self.still_since[usize::from(slot)] = ended;
            }
        }
        (self.survey, self.faults, self.started) = (survey, faults, started);
        Ok(())
    }

    pub(super) fn slots(&self) -> std::ops::Range<Slot> {
        0..self.superblock.geometry.slots
    }

    pub(super) fn occupant(&self, slot: Slot) -> Occupant {
        let name = self.roster.heartbeat(slot).map(|heartbeat| heartbeat.profile.name);
        Occupant { slot, name: String::from_utf8_lossy(&name.unwrap_or_default()).into() }
    }

    pub(super) fn occupants(&self, slots: impl IntoIterator<Item = Slot>) -> Vec<Occupant> {
        slots.into_iter().map(|slot| self.occupant(slot)).collect()
    }

    /// Whether a joiner is on its way into `slot`, or a race with no winner keeps joiners out.
    pub(super) fn is_door_shut(&self, slot: Slot) -> bool {
        let Some(heartbeat) = self.roster.heartbeat(slot) else { return false };
        let door = Admission::decode(&self.superblock.layout(), slot, Knock::Y, (0, &self.survey));
        let Ok(door) = door else { return true };
        match self.roster.standing(slot) {
            Standing::Unused | Standing::Left | Standing::Stopped => door.owner != heartbeat.owner,
            // While the slot is taken, a loser of the race for it may have had the last word.
            _ => door.generation > heartbeat.generation,
        }
    }

    /// Watches while `is_doubtful` holds for a slot that has not stood still for `needed`.
    /// Gives the slots that are seen to pulse, as soon as there are any.
    pub(super) fn until_still(
        &mut self,
        slots: &[Slot],
        needed: Duration,
        is_doubtful: impl Fn(&Watch<'_>, Slot) -> bool,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Vec<Slot>> {
        let (beat, began) = (self.superblock.timings.beat, self.started);
        loop {
            let is_pulsing = |&slot: &Slot| self.roster.standing(slot) == Standing::Pulsing;
            let pulsing: Vec<_> = slots.iter().copied().filter(is_pulsing).collect();
            let stillness = |slot: Slot| self.started - self.still_since[usize::from(slot)];
            let is_open = |&slot: &Slot| is_doubtful(self, slot) && stillness(slot) < needed;
            let open: Vec<_> = slots.iter().copied().filter(is_open).collect();
            let silent = open.iter().map(|&slot| stillness(slot)).min();
            let Some(silent) = silent.filter(|_| pulsing.is_empty()) else { return Ok(pulsing) };
            // A live host shows itself sooner than this, and is not worth a warning of a long wait.
            if self.started - began > beat + beat / 2 {
                progress(Progress::Watching { hosts: &self.occupants(open), silent, needed });
            }
            std::thread::sleep((beat / 2).min(POLL_MAX));
            self.look()?;
        }
    }
}

fn is_table(layout: &Layout) -> bool {
    layout.geometry().arrangement == Arrangement::Table
}

/// The sectors that a host in `slot`, or on its way into it, would change.
fn signs<'a>(layout: &Layout, slot: Slot, survey: &'a [u8]) -> [Option<&'a [u8]>; 2] {
    let sector = |offset: u64| survey.get(offset as usize..)?.get(..layout.geometry().sector_size);
    [layout.heartbeat(slot), layout.admission(slot, Knock::Y)].map(sector)
}

/// Every part of a survey that cannot be believed.
pub(super) fn faults_in(superblock: &Superblock, survey: &[u8]) -> Vec<Fault> {
    let (layout, read) = (superblock.layout(), (0, survey));
    let mut faults = Vec::new();
    let mut note = |place, damage: Option<Damage>| {
        faults.extend(damage.map(|damage| Fault { place, damage }));
    };
    for (copy, bytes) in (0..2).zip(survey.chunks(SUPERBLOCKS_LENGTH / 2)) {
        let damage = match Superblock::decode(bytes) {
            Ok(found) => (found != *superblock).then_some(Damage::Foreign),
            Err(_) => Some(Damage::Checksum),
        };
        note(Place::Superblock(copy), damage);
    }
    for slot in 0..superblock.geometry.slots {
        note(Place::Heartbeat(slot), Heartbeat::decode(&layout, slot, read).err());
        if is_table(&layout) {
            note(Place::Verdict(slot), Verdict::decode(&layout, slot, read).err());
            let damage = |knock| Admission::decode(&layout, slot, knock, read).err();
            note(Place::Admission(slot), Knock::ALL.into_iter().find_map(damage));
        }
    }
    faults
}
