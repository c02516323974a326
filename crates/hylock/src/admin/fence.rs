//! Fencing a host on an operator's word, whether or not it has been found dead.

use std::path::Path;

use hylock_core::format::{self, Profile, SlotState};
use hylock_core::{Fence, Hindrance, HostId, Proof, Slot};

use super::forget::resolve;
use super::reader::table_superblock;
use super::watch::Watch;
use super::{HostStatus, Occupant};
use crate::disk::{Access, Buffer, Disk};
use crate::fence::Fencer;
use crate::{Error, FenceError, Options, Result};

/// A host that the command has missed most likely pulses within this many beats.
const BEATS_TO_CONFIRM: u32 = 2;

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
/// If the command [powers machines off](crate::Fencing::powers_off), their locks are free two beats
/// later, whatever their leases, unless a journal must be replayed first.
///
/// `host` is a name or a slot's number; `name:` or `slot:` in front says which.
pub fn fence(path: impl AsRef<Path>, host: &str, options: &Options) -> Result<Vec<Fenced>> {
    let settings = options.settle_unguarded(path.as_ref())?;
    let path = &settings.path;
    if !settings.fencing.is_set() {
        let help = "say how to fence: with --fence-disk, --fence-command or --fence-agent";
        return Err(Error::BadSetting { name: "a fence", value: String::new(), help });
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
        return Ok(Vec::new());
    }

    let fencer = Fencer::arm(&settings.fencing, path, &superblock, &[])?;
    let me = Profile { name: settings.host, fencing: fencer.published, ..Profile::default() };
    let done = strike(&fencer, &me, &targets);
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

/// Does to each machine, once, all that the fencer can.
fn strike(
    fencer: &Fencer,
    me: &Profile,
    targets: &[&(HostId, Profile)],
) -> Result<Vec<(Fence, Proof)>> {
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
    fences.into_iter().map(|it| fencer.fence(&it, &|| Ok(())).map(|proof| (it, proof))).collect()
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
    std::thread::sleep(watch.superblock.timings.beat * BEATS_TO_CONFIRM);
    watch.look()?;
    match before.into_iter().find(|(fence, before)| pulse(watch, fence.host) > *before) {
        Some((fence, _)) => Err(FenceError::StillAlive { host: name_of(fence) }.into()),
        None => Ok(()),
    }
}

fn name_of(fence: &Fence) -> String {
    String::from_utf8_lossy(&fence.name).into()
}
