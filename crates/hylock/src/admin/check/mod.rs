//! Finding all the damage in a lockspace, while hosts use it.

mod repair;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use hylock_core::format::{Admission, Knock, Superblock};
use hylock_core::{Slot, Standing, Traces};

pub use self::repair::repair;
use super::reader::{Reader, table_superblock};
use super::table::Table;
use super::watch::Watch;
use super::{Damage, Fault, HostState, HostStatus, Place, Progress};
use crate::disk::{Access, Disk};
use crate::{Error, Result, clock};

const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// What is wrong with a lockspace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkup {
    /// Its identity, shape and timings.
    pub superblock: Superblock,
    /// The parts that stayed damaged for a whole beat, in order, and what would mend each.
    pub faults: Vec<(Fault, Remedy)>,
    /// The rows that the storage refused to read, and why.
    pub unreadable: Vec<(u32, Error)>,
    /// What [`repair()`] mended.
    pub repaired: Vec<Fault>,
    /// Whether reading stopped at [`FAULTS_MAX`](super::FAULTS_MAX) faults, so there may be more.
    pub is_cut_short: bool,
}

impl Checkup {
    /// Whether nothing is wrong.
    pub fn is_healthy(&self) -> bool {
        self.faults.is_empty() && self.unreadable.is_empty() && !self.is_cut_short
    }
}

/// What would mend a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// [`repair()`], which is safe while hosts run.
    Repair,
    /// Somebody may still write there. Once that host's machine is off or has restarted:
    /// [`forget`](super::forget()) of this slot, and then [`repair()`].
    Forget(Slot),
}

/// Reads every sector, and names those that are damaged, or older than others prove that they
/// should be. This joins nothing and writes nothing, so permission to read is enough.
pub fn check(path: impl AsRef<Path>, mut progress: impl FnMut(Progress<'_>)) -> Result<Checkup> {
    let disk = Disk::open(path, Access::Read)?;
    Ok(Examination::start(&disk, &mut progress)?.checkup(Vec::new()))
}

/// The faults that every read so far has shown.
struct Examination<'a> {
    watch: Watch<'a>,
    reader: Reader<'a>,
    table: Table,
    faults: Vec<Fault>,
}

impl<'a> Examination<'a> {
    fn start(disk: &'a Disk, progress: &mut dyn FnMut(Progress<'_>)) -> Result<Examination<'a>> {
        let superblock = table_superblock(disk)?;
        let mut table = Table::read(disk, &superblock.layout(), progress)?;
        // A heartbeat can be compared with the cells of its slot only if it is read after them.
        let watch = Watch::start(disk, superblock)?;
        let mut faults = slot_faults(&watch, &table.traces);
        faults.append(&mut table.faults);
        faults.sort();
        let mut examination = Examination { watch, reader: Reader::new(disk)?, table, faults };
        examination.settle()?;
        Ok(examination)
    }

    /// A read that meets a write may be torn, but not for a whole beat.
    fn settle(&mut self) -> Result<()> {
        let beat = self.watch.superblock.timings.beat;
        let (end, mut pause) = (clock::now() + beat, FIRST_PAUSE);
        while !self.faults.is_empty() && clock::now() < end {
            std::thread::sleep(pause);
            pause = (pause * 2).min(beat / 20);
            self.look_again()?;
        }
        Ok(())
    }

    /// Drops the faults that are no longer there.
    fn look_again(&mut self) -> Result<()> {
        let rows: BTreeSet<u32> = self.faults.iter().filter_map(|it| it.place.row()).collect();
        self.look_again_at(&rows)?;
        self.watch.look()?;
        let again = slot_faults(&self.watch, &self.table.traces);
        self.faults.retain(|it| it.place.row().is_some() || again.binary_search(it).is_ok());
        Ok(())
    }

    fn look_again_at(&mut self, rows: &BTreeSet<u32>) -> Result<()> {
        let (layout, mut again) = (self.watch.superblock.layout(), Table::default());
        for &row in rows {
            again.read_rows(&mut self.reader, &layout, row, 1)?;
        }
        again.faults.sort();
        let was_read = |fault: &Fault| fault.place.row().is_some_and(|row| rows.contains(&row));
        self.faults.retain(|it| !was_read(it) || again.faults.binary_search(it).is_ok());
        Ok(())
    }

    fn checkup(self, repaired: Vec<Fault>) -> Checkup {
        Checkup {
            superblock: self.watch.superblock,
            faults: self.faults.iter().map(|&fault| (fault, self.remedy(fault.place))).collect(),
            unreadable: self.table.unreadable,
            repaired,
            is_cut_short: self.table.is_cut_short,
        }
    }

    fn remedy(&self, place: Place) -> Remedy {
        let (slot, is_safe) = match place {
            Place::Superblock(_) | Place::Verdict(_) | Place::BandMark { .. } => {
                return Remedy::Repair;
            }
            Place::Heartbeat(slot) => (slot, self.is_unused(slot)),
            Place::Admission(slot) => (slot, self.admission_repairs(slot).is_some()),
            Place::Cell { slot, .. } => {
                let host = HostStatus::of(&self.watch, slot);
                let is_joinable = match host.state {
                    HostState::Live => true,
                    HostState::Damaged => self.is_unused(slot),
                    _ if self.has_fault(Place::Heartbeat(slot)) => false,
                    HostState::Unused | HostState::Left | HostState::Stopped => {
                        self.admission_repairs(slot).is_some()
                    }
                    _ => host.is_slot_free(),
                };
                (slot, is_joinable)
            }
        };
        if is_safe { Remedy::Repair } else { Remedy::Forget(slot) }
    }

    fn has_fault(&self, place: Place) -> bool {
        self.faults.binary_search_by_key(&place, |fault| fault.place).is_ok()
    }

    fn is_unused(&self, slot: Slot) -> bool {
        self.table.traces.is_unused(&self.watch.superblock.layout(), slot, &self.watch.survey)
    }
}

/// The damage in the last survey, and the sound sectors that the rest of the disk has left behind.
fn slot_faults(watch: &Watch<'_>, traces: &Traces) -> Vec<Fault> {
    let mut faults = watch.faults.clone();
    for slot in watch.slots() {
        let Some(heartbeat) = watch.roster.heartbeat(slot) else { continue };
        let door = knock(watch, slot, Knock::Y).unwrap_or_default();
        let is_older = traces.outdate(slot, heartbeat)
            || watch.roster.verdict(slot).generation > heartbeat.generation
            || door.generation > heartbeat.generation + 1;
        // Whoever goes leaves its own name in the door, and a joiner writes the next generation.
        let is_vacant = matches!(watch.roster.standing(slot), Standing::Left | Standing::Stopped);
        let is_door_older =
            is_vacant && door.owner != heartbeat.owner && door.generation <= heartbeat.generation;
        let places = [(is_older, Place::Heartbeat(slot)), (is_door_older, Place::Admission(slot))];
        for (_, place) in places.into_iter().filter(|(applies, _)| *applies) {
            faults.push(Fault { place, damage: Damage::Older });
        }
    }
    // Sorting is stable, so plain damage is kept over the age that it implies.
    faults.sort();
    faults.dedup();
    faults
}

fn knock(watch: &Watch<'_>, slot: Slot, knock: Knock) -> Option<Admission> {
    Admission::decode(&watch.superblock.layout(), slot, knock, (0, &watch.survey)).ok()
}
