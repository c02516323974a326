//! Mending what can be mended while hosts run.
//!
//! A write made here may land at any time, so it says only what would be true or harmless then.
//! A cell has one writer: a live host is asked to mend its own, and a free slot is joined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hylock_core::format::{
    Admission, Heartbeat, Knock, SUPERBLOCKS_LENGTH, Verdict, encode_band_mark,
};
use hylock_core::{Io, Slot, Standing, Uuid};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::{Checkup, Examination, Remedy, knock};
use crate::admin::{AdminError, HostState, HostStatus, Place, Progress};
use crate::disk::{Access, Buffer, Disk};
use crate::{Error, Options, Result, clock};

/// Matches neither an attempt nor a slot that has had no host.
const NOBODY: Uuid = Uuid([0xff; 16]);

/// Does what [`check`](super::check) does, and mends every fault whose remedy is
/// [`Remedy::Repair`]. To mend cells it joins for a moment, with `options`. What a vacant cell has
/// lost makes the locks of its row abandoned, and no token is ever given out again.
///
/// No other `repair` and no `forget` may run on the lockspace meanwhile.
pub fn repair(
    path: impl AsRef<Path>,
    options: &Options,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<Checkup> {
    let path = path.as_ref();
    let disk = Disk::open(path, Access::Write)?;
    // Any other error means storage without flock.
    if flock(&disk, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
        return Err(AdminError::Repairing { path: path.into() }.into());
    }
    let mut examination = Examination::start(&disk, &mut progress)?;
    let mut found = examination.faults.clone();
    for write in found.iter().flat_map(|fault| examination.writes(fault.place)) {
        disk.perform(&write, &mut Buffer::default())
            .map_err(|cause| Error::io(format!("write {path:?}"), cause))?;
    }
    examination.look_again()?;
    for (slot, cells) in examination.errands() {
        match examination.mend_from(slot, &cells, path, options) {
            // Another host was first. A second repair will ask that one.
            Err(Error::NoSlot { .. }) => {}
            outcome => outcome?,
        }
    }
    examination.settle()?;
    found.retain(|fault| !examination.has_fault(fault.place));
    Ok(examination.checkup(found))
}

impl Examination<'_> {
    fn writes(&self, place: Place) -> Vec<Io> {
        let layout = self.watch.superblock.layout();
        match place {
            _ if self.remedy(place) != Remedy::Repair => Vec::new(),
            Place::Superblock(copy) => {
                let mut bytes = self.watch.superblock.encode();
                bytes.truncate(SUPERBLOCKS_LENGTH / 2);
                vec![Io::Write { offset: u64::from(copy) * bytes.len() as u64, bytes }]
            }
            Place::Heartbeat(slot) => vec![Heartbeat::default().write(&layout, slot)],
            // Hosts that know of a later verdict write it again, and others reach it again.
            Place::Verdict(slot) => vec![Verdict::default().write(&layout, slot)],
            Place::Admission(slot) => self.admission_repairs(slot).unwrap_or_default(),
            // A mark that is set only makes reads longer.
            Place::BandMark { row, band } => vec![encode_band_mark(&layout.row(row), band)],
            Place::Cell { .. } => Vec::new(),
        }
    }

    /// `None` if only `forget` can make the slot's door usable.
    pub(super) fn admission_repairs(&self, slot: Slot) -> Option<Vec<Io>> {
        let (watch, blank) = (&self.watch, Heartbeat::default());
        let heartbeat = match self.has_fault(Place::Heartbeat(slot)) {
            true => self.is_unused(slot).then_some(&blank)?,
            false => watch.roster.heartbeat(slot)?,
        };
        let generation = heartbeat.generation;
        let [open, shut] = [heartbeat.owner, NOBODY].map(|owner| Admission { owner, generation });
        let door = match (watch.roster.standing(slot), knock(watch, slot, Knock::Y)) {
            (_, Some(door)) if door == open => None,
            // Its host opens it when it goes. Opened from here, it could let two joiners in.
            (Standing::Unproven | Standing::Pulsing, door) => door.is_none().then_some(shut),
            // X shows that nobody has come since the last host did.
            (Standing::Unused | Standing::Left | Standing::Stopped, _) => {
                Some(knock(watch, slot, Knock::X).filter(|it| *it == open)?)
            }
            (_, door) => door.map(|_| None)?,
        };
        // In the others, a stranger's name can only make a joiner lose.
        let others = [Knock::Bell, Knock::Porch, Knock::X].into_iter();
        let damaged = others.filter(|&it| knock(watch, slot, it).is_none()).map(|it| (it, shut));
        let all = damaged.chain(door.map(|door| (Knock::Y, door)));
        Some(all.map(|(knock, it)| it.write(&watch.superblock.layout(), slot, knock)).collect())
    }

    /// The slots to join, and the cells to see mended from each.
    fn errands(&self) -> BTreeMap<Slot, Vec<Place>> {
        let hosts: Vec<_> = self.watch.slots().map(|it| HostStatus::of(&self.watch, it)).collect();
        let spare = hosts.iter().find(|host| host.is_slot_free()).map(|host| host.slot);
        let mut errands = BTreeMap::<_, Vec<_>>::new();
        for place in self.faults.iter().map(|fault| fault.place) {
            let Place::Cell { slot, .. } = place else { continue };
            let from = match &hosts[usize::from(slot)] {
                _ if self.remedy(place) != Remedy::Repair => None,
                host if host.state == HostState::Live => spare,
                host => host.is_slot_free().then_some(slot),
            };
            if let Some(from) = from {
                errands.entry(from).or_default().push(place);
            }
        }
        errands
    }

    /// Gives up once a lease has passed with no cell mended.
    fn mend_from(
        &mut self,
        slot: Slot,
        cells: &[Place],
        path: &Path,
        options: &Options,
    ) -> Result<()> {
        let timings = self.watch.superblock.timings;
        let space = options.clone().only_slot(slot).wait_for_slot(false).open(path)?;
        let (mut left, mut progress_at) = (usize::MAX, clock::now());
        loop {
            let damaged = cells.iter().filter(|&&place| self.has_fault(place));
            let (count, rows) = (damaged.clone().count(), damaged.filter_map(|place| place.row()));
            if std::mem::replace(&mut left, count) > count {
                progress_at = clock::now();
            }
            if count == 0 || clock::now() - progress_at > timings.lease {
                return space.close();
            }
            let rows: BTreeSet<u32> = rows.collect();
            rows.iter().try_for_each(|&row| space.mend(row))?;
            let pause = (clock::now() - progress_at) / 2;
            std::thread::sleep(pause.clamp(super::FIRST_PAUSE, timings.beat / 4));
            self.look_again_at(&rows)?;
        }
    }
}
