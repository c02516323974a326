//! Fencing a host on an operator's word, whether or not it has been found dead.

use std::path::Path;

use hylock_core::format::{self, Profile, SlotState};
use hylock_core::{Fence, Hindrance, HostId, Proof, Slot, Standing};

use super::forget::{on_trust, resolve};
use super::reader::table_superblock;
use super::watch::Watch;
use super::{HostStatus, Occupant};
use crate::disk::{Access, Buffer, Disk};
use crate::fence::Fencer;
use crate::{Error, FenceError, Options, Result, clock};

/// What [`fence`] did to one host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fenced {
    /// Which.
    pub host: Occupant,
    /// Whether its machine is known to have been powered off, and not only cut off.
    pub is_off: bool,
    /// What has become of it. One that is only cut off keeps its locks until it stops its holders
    /// or is found dead.
    pub status: HostStatus,
}

/// Fences the machine of a host now, by the [means](Options::fencing) in `options`. That strikes
/// every host of the machine. Nothing is done, and the list is empty, if `host` has left or stopped.
///
/// If the command [powers machines off](crate::Fencing::powers_off), their locks are free once a
/// pulse is overdue, whatever their leases, unless a journal must be replayed first. That takes five
/// beats at most, or a quarter of the ride-through for a host that beats by network.
///
/// `host` is a name or a slot's number; `name:` or `slot:` in front says which.
pub fn fence(path: impl AsRef<Path>, host: &str, options: &Options) -> Result<Vec<Fenced>> {
    let mut settings = options.settle_unguarded(path.as_ref())?;
    let path = &settings.path;
    if !settings.fencing.is_set() {
        return Err(FenceError::NoMeans.into());
    }
    let disk = Disk::open(path, Access::Write)?;
    let superblock = table_superblock(&disk)?;
    let mut watch = Watch::start(&disk, superblock)?;
    let slots = resolve(&watch, path, host, false)?;
    // Only these are known to have been there before the fence.
    let members: Vec<(HostId, Profile)> =
        watch.slots().filter_map(|it| member(&watch, it)).collect();
    let targets: Vec<_> = members.iter().filter(|(id, _)| slots.contains(&id.slot)).collect();
    if targets.is_empty() {
        return match illegible(&watch, host, &slots) {
            Some(slot) => Err(FenceError::Illegible { space: path.clone(), slot }.into()),
            None => Ok(Vec::new()),
        };
    }

    // Registering reserves a disk, which shuts out every machine that has no key there. So it
    // comes only once the disks are known to be the host's.
    if targets.iter().all(|(_, profile)| profile.fencing.disks == 0) {
        settings.fencing.disks.clear();
    }
    let me =
        Profile { name: settings.host, fencing: settings.fencing.means()?, ..Profile::default() };
    let fences = plan(&me, &targets)?;
    let fencer = Fencer::arm(&settings.fencing, path, &superblock, &[])?;
    let strike = |fence: Fence| fencer.fence(&fence, &|| Ok(())).map(|proof| (fence, proof));
    let done: Result<Vec<(Fence, Proof)>> = fences.into_iter().map(strike).collect();
    fencer.retire();
    let done = done?;

    watch.look()?;
    let struck = members.iter().filter_map(|(id, profile)| {
        let mut parts = done.iter().filter(|(fence, _)| fence.strikes(profile));
        let (fence, proof) = parts.clone().find(|(it, _)| it.host == *id).or(parts.next())?;
        // A neighbour may share only the key, or only the name.
        let by_command = fence.means.by_command && fence.name == profile.name;
        let disks = if fence.means.boot == profile.fencing.boot { fence.means.disks } else { 0 };
        let means = format::Fencing { by_command, disks, ..profile.fencing };
        let proof = if by_command { *proof } else { Proof::CutOff };
        Some((Fence { host: *id, name: profile.name, means }, proof))
    });
    let struck: Vec<_> = struck.collect();
    confirm(&mut watch, &struck)?;
    for (fence, proof) in &struck {
        if let Some(write) = fence.verdict(*proof, &superblock.layout(), &watch.survey) {
            disk.perform(&write, &mut Buffer::default())
                .map_err(|cause| Error::io(format!("write {path:?}"), cause))?;
        }
    }
    watch.look()?;
    let told = |(fence, proof): &(Fence, Proof)| Fenced {
        host: Occupant { slot: fence.host.slot, name: name_of(fence) },
        is_off: *proof == Proof::PoweredOff,
        status: HostStatus::of(&watch, fence.host.slot),
    };
    Ok(struck.iter().map(told).collect())
}

fn member(watch: &Watch<'_>, slot: Slot) -> Option<(HostId, Profile)> {
    let heartbeat = watch.roster.heartbeat(slot).filter(|it| it.state == SlotState::InUse)?;
    let is_over = HostStatus::of(watch, slot).is_slot_free();
    (!is_over)
        .then(|| (HostId { slot, generation: heartbeat.generation }, heartbeat.profile.clone()))
}

/// A damaged heartbeat that `host` may stand for. It could have had any name.
fn illegible(watch: &Watch<'_>, host: &str, slots: &[Slot]) -> Option<Slot> {
    let number = host.trim_start_matches("slot:").parse().ok().filter(|it| slots == [*it]);
    let mut suspects = watch.slots().filter(|&slot| number.is_none_or(|it: Slot| it == slot));
    suspects.find(|&slot| watch.roster.standing(slot) == Standing::Damaged)
}

/// For each machine, once, all that `me` can do to it.
fn plan(me: &Profile, targets: &[&(HostId, Profile)]) -> Result<Vec<Fence>> {
    let mut fences: Vec<Fence> = Vec::new();
    for (host, profile) in targets {
        let disks = if me.fencing.disks == 0 { 0 } else { profile.fencing.disks };
        let means = format::Fencing { disks, by_command: me.fencing.by_command, ..profile.fencing };
        let fence = Fence { host: *host, name: profile.name, means };
        let has_no_key = (!means.is_required()).then_some(Hindrance::NoKey);
        if let Some(why) = has_no_key.or(fence.hindrance_for(me)) {
            return Err(FenceError::Hindered { host: name_of(&fence), why }.into());
        }
        if !fences.iter().any(|it| (it.name, it.means) == (fence.name, fence.means)) {
            fences.push(fence);
        }
    }
    Ok(fences)
}

/// A command that powered off the wrong machine would give this one's locks two holders.
fn confirm(watch: &mut Watch<'_>, struck: &[(Fence, Proof)]) -> Result<()> {
    let off = struck.iter().filter(|(_, proof)| *proof == Proof::PoweredOff);
    let pulse = |watch: &Watch<'_>, host: HostId| {
        let heartbeat = watch.roster.heartbeat(host.slot)?;
        let is_member =
            (heartbeat.generation, heartbeat.state) == (host.generation, SlotState::InUse);
        is_member.then_some(heartbeat.pulse)
    };
    let before: Vec<_> = off.map(|(fence, _)| (fence, pulse(watch, fence.host))).collect();
    if before.is_empty() {
        return Ok(());
    }
    let slots: Vec<Slot> = before.iter().map(|(fence, _)| fence.host.slot).collect();
    let end = clock::now() + on_trust(watch, &slots);
    loop {
        std::thread::sleep(watch.superblock.timings.beat / 2);
        let is_last = clock::now() >= end;
        watch.look()?;
        match before.iter().find(|(fence, before)| pulse(watch, fence.host) > *before) {
            Some((fence, _)) => return Err(FenceError::StillAlive { host: name_of(fence) }.into()),
            None if is_last => return Ok(()),
            None => {}
        }
    }
}

fn name_of(fence: &Fence) -> String {
    String::from_utf8_lossy(&fence.name).into()
}
