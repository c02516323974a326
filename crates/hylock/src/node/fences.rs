//! A host's fences and its reservation: setting them up, and doing what the core asks of them.
//!
//! Invariant: the core hears of each fence's end exactly once, and only after its command is gone.

use std::sync::Arc;
use std::time::Duration;

use hylock_core::format::Superblock;
use hylock_core::{Fence, Lapse, Proof, Reserve, Reserved, Uuid};

use super::Node;
use super::log::{Note, named};
use super::state::Step;
use crate::disk::Disk;
use crate::fence::Fencer;
use crate::latch::block_for;
use crate::scsi::{Refusal, Reserver};
use crate::{Error, FenceError, Result};

/// What a host acts on devices and other machines with.
pub(super) struct Gear {
    pub fencer: Fencer,
    reserver: Option<Reserver>,
}

impl Node {
    /// Registers this machine wherever the host will need it to be. It may hang on those disks.
    pub(super) fn gear_up(
        &self,
        disk: &Disk,
        superblock: &Superblock,
        stopped: &[Uuid],
    ) -> Result<Arc<Gear>> {
        let settings = &self.site.settings;

        let reserver = Reserver::of(disk, superblock.primitive, &settings.path)?;
        reserver.iter().try_for_each(Reserver::enrol)?;
        let fencer = Fencer::arm(&settings.fencing, &settings.path, superblock, stopped)?;
        Ok(Arc::new(Gear { fencer, reserver }))
    }

    /// A host that a new program has taken over gears up again at the first need, since a reload must
    /// not wait for a disk.
    pub(super) fn gear(&self) -> Result<Arc<Gear>> {
        let state = self.state();
        if let Some(gear) = &state.gear {
            return Ok(gear.clone());
        }
        let disk = state.disk.clone().ok_or(Error::Closed)?;
        drop(state);
        let gear = self.gear_up(&disk, self.site.superblock.get().expect("it has a disk"), &[])?;
        Ok(self.state().gear.get_or_insert(gear).clone())
    }

    pub(super) fn start_gear(self: &Arc<Node>, beat: Duration) -> Result<()> {
        // The core must hear of a reservation that lasts, since it is the one to break it.
        self.state().disk.iter().for_each(|disk| disk.outwait_conflicts_for(beat / 4));
        if !self.site.settings.fencing.is_set() {
            return Ok(());
        }
        self.spawn("hylock-fenced", move |node| {
            while block_for(beat, node.ended.wait()).is_none() {
                node.state().is_checking_keys = true;
                node.review_fencing();
                node.state().is_checking_keys = false;
            }
        })
    }

    fn review_fencing(self: &Arc<Node>) {
        let folder = self.state().folder.clone();
        if let Some(folder) = folder {
            let former = folder.former_owners();
            let stopped = folder.stopped_among(&former);
            self.step(|step| step.tell(|host, _| host.handle_exits(former, stopped)));
        }
        // Holders that cannot write should make way for ones that can.
        let is_refused = |error| matches!(error, Error::Fence(FenceError::StillFenced { .. }));
        if self.gear().map_or_else(is_refused, |gear| gear.fencer.is_cut_off()) {
            self.give_up(Lapse::Fenced);
        }
    }

    pub(super) fn start_fence(self: &Arc<Node>, fence: &Fence) {
        let copy = fence.clone();
        let spawned = self.spawn("hylock-fence", move |node| {
            let outcome = node.gear().and_then(|gear| gear.fencer.fence(&copy, &|| node.check()));
            node.end_fence(&copy, outcome);
        });
        if let Err(error) = spawned {
            self.end_fence(fence, Err(error));
        }
    }

    fn end_fence(self: &Arc<Node>, fence: &Fence, outcome: Result<Proof>) {
        self.step(|step| {
            step.state.replays -= 1;
            let proof = outcome.as_ref().ok().copied();
            step.note(Note::FenceEnded(named(fence.host, &fence.name), outcome));
            step.tell(|host, now| host.fence_ended(now, fence.host, proof));
        });
    }

    pub(super) fn reserve(&self, command: Reserve) -> Result<(), Refusal> {
        let gear = self.gear().map_err(std::io::Error::other)?;
        gear.reserver.as_ref().expect("the lockspace has a primitive").perform(command)
    }
}

impl Step<'_> {
    pub(super) fn begin_fence(&mut self, fence: Fence) {
        self.state.replays += 1;
        self.note(Note::Fencing(named(fence.host, &fence.name)));
        self.wakeups.fences.push(fence);
    }

    pub(super) fn reserve_done(&mut self, command: Reserve, result: Result<(), Refusal>) {
        let outcome = match result {
            Ok(()) => Reserved::Done,
            Err(Refusal::Conflict) => Reserved::Conflict,
            Err(refusal) => {
                let failure = format!("cannot do {command:?} on the SCSI reservation: {refusal}");
                if self.state.last_failure.as_ref() != Some(&failure) {
                    self.note(Note::IoFailed(failure.clone()));
                }
                self.state.last_failure = Some(failure);
                Reserved::Failed
            }
        };
        if (command, outcome) == (Reserve::Take, Reserved::Done) {
            self.node.site.counters.reservations.add_one();
        }
        self.tell(|host, now| host.reserve_ended(now, outcome));
    }
}
