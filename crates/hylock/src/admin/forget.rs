//! Giving the slots of crashed hosts, and slots whose doors are shut, back to joiners.

use std::path::Path;
use std::time::Duration;

use hylock_core::{Channel, HostId, Slot, Standing, Traces};

use super::reader::table_superblock;
use super::table::Table;
use super::watch::Watch;
use super::{AdminError, HostState, HostStatus, Occupant, Progress};
use crate::disk::{Access, Buffer, Disk};
use crate::{Error, Result};

/// A running host's pulse is never this many beats late, unless it or its storage is in trouble.
const BEATS_ON_TRUST: u32 = 2;

/// How to forget a host.
#[derive(Clone, Debug, Default)]
pub struct ForgetOptions {
    /// Take a silent host for dead once its pulse is two beats late, not after
    /// [`Timings::death`](crate::Timings::death). If it is in fact running, its locks can get two
    /// holders.
    pub now: bool,
    /// Also drop the abandonment marks that dead hosts have left in the slot. That takes joining
    /// it for a moment, with these options.
    pub marks: Option<crate::Options>,
}

/// What [`forget`] did with one slot.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// Whose it was.
    pub host: Occupant,
    /// Whether it was free to join already.
    pub was_free: bool,
    /// Its journal, if that had not been replayed. Now no host will replay it.
    pub skipped_journal: Option<Vec<u8>>,
}

/// Voids the claims of a dead host, and frees its slot.
///
/// The caller vouches that nothing of that host still runs or has a write on its way: its machine
/// is off, or has restarted. A host that is seen to pulse is refused. One that is silent but has
/// not been declared dead is watched until it is dead, and so is a slot whose door is shut.
///
/// A heartbeat that is damaged, or older than the slot's cells, is written anew, with a token
/// ceiling far above all that the disk shows.
///
/// Its journal is not replayed, so the caller also vouches for whatever that protects, and that no
/// replay of it is running.
///
/// `host` is a name or a slot's number; `name:` or `slot:` in front says which. A name means all
/// hosts of that name, and is refused if any of them is alive.
pub fn forget(
    path: impl AsRef<Path>,
    host: &str,
    options: &ForgetOptions,
    mut progress: impl FnMut(Progress<'_>),
) -> Result<Vec<Forgotten>> {
    let path = path.as_ref();
    let disk = Disk::open(path, Access::Write)?;
    let superblock = table_superblock(&disk)?;
    let mut watch = Watch::start(&disk, superblock)?;
    let slots = resolve(&watch, path, host, options.marks.is_some())?;
    let (layout, timings) = (superblock.layout(), superblock.timings);
    let traces = traces(&disk, &mut watch, &slots, &mut progress)?;
    let rebuild =
        |watch: &Watch<'_>, slot| hylock_core::rebuild(&layout, slot, &watch.survey, &traces);

    let is_damaged = slots.iter().any(|&slot| watch.roster.standing(slot) == Standing::Damaged);
    let death = if is_damaged { timings.death_unseen() } else { timings.death() };
    let needed = if options.now { on_trust(&watch, &slots).min(death) } else { death };
    let is_doubtful = |watch: &Watch<'_>, slot| {
        watch.roster.standing(slot) == Standing::Unproven
            || watch.is_door_shut(slot)
            || rebuild(watch, slot).is_some()
    };
    let pulsing = watch.until_still(&slots, needed, is_doubtful, &mut progress)?;
    if let Some(&alive) = pulsing.first() {
        let is_lost = |&&slot: &&Slot| !pulsing.contains(&slot) && !is_free(&watch, slot);
        let is_silent = |&&slot: &&Slot| HostStatus::of(&watch, slot).state != HostState::Live;
        return Err(match slots.iter().filter(is_lost).max_by_key(is_silent) {
            Some(&example) => ambiguous(&watch, path, host, &slots, example),
            None => AdminError::HostAlive { path: path.into(), host: watch.occupant(alive) }.into(),
        });
    }

    let mut all = Vec::new();
    for &slot in &slots {
        let rebuilt = rebuild(&watch, slot);
        let is_rebuilt = rebuilt.is_some();
        let plain = || hylock_core::forget(&layout, slot, &watch.survey).expect("it is sound");
        for write in rebuilt.unwrap_or_else(plain) {
            disk.perform(&write, &mut Buffer::default())
                .map_err(|cause| Error::io(format!("write {path:?}"), cause))?;
        }
        let status = HostStatus::of(&watch, slot);
        let has_ended = watch.roster.has_ended(HostId { slot, generation: status.generation });
        all.push(Forgotten {
            host: watch.occupant(slot),
            was_free: status.is_slot_free() && !is_rebuilt,
            skipped_journal: Some(status.journal).filter(|it| !it.is_empty() && !has_ended),
        });
    }
    if let Some(options) = &options.marks {
        for &slot in slots.iter().filter(|&&slot| watch.roster.standing(slot) != Standing::Unused) {
            let space = options.clone().only_slot(slot).open(path)?;
            space.clear_marks()?;
            space.close()?;
        }
    }
    Ok(all)
}

/// What the table shows of earlier hosts, unless every heartbeat of `slots` is plainly the last.
fn traces(
    disk: &Disk,
    watch: &mut Watch<'_>,
    slots: &[Slot],
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Traces> {
    let is_plain = |&slot: &Slot| {
        watch.roster.standing(slot) != Standing::Damaged
            && !watch.is_door_shut(slot)
            && !is_free(watch, slot)
    };
    if slots.iter().all(is_plain) {
        return Ok(Traces::default());
    }
    let traces = Table::read_whole(disk, &watch.superblock.layout(), progress)?.traces;
    watch.look()?;
    Ok(traces)
}

/// How long the hosts of `slots` may be silent while they run. One that pulses every beat may
/// slow down at any moment, and one that beats by network seldom pulses at all.
pub(super) fn on_trust(watch: &Watch<'_>, slots: &[Slot]) -> Duration {
    let timings = &watch.superblock.timings;
    let mut heartbeats = slots.iter().filter_map(|&slot| watch.roster.heartbeat(slot));
    let is_off_disk = heartbeats.any(|it| it.pace.channel == Channel::Network);
    let gap = if is_off_disk { timings.longest_pulse_gap() } else { timings.slow_beat() };
    gap + timings.beat * BEATS_ON_TRUST
}

fn is_free(watch: &Watch<'_>, slot: Slot) -> bool {
    HostStatus::of(watch, slot).is_slot_free()
}

/// The slots that the operator means by `host`.
pub(super) fn resolve(
    watch: &Watch<'_>,
    path: &Path,
    host: &str,
    marks: bool,
) -> Result<Vec<Slot>> {
    let (name, number) = match host.split_once(':') {
        Some(("name", name)) => (name, ""),
        Some(("slot", number)) => ("", number),
        _ => (host, host),
    };
    let numbered = number.parse().ok().filter(|slot| watch.slots().contains(slot));
    let is_named = |&slot: &Slot| !name.is_empty() && watch.occupant(slot).name == name;
    let named: Vec<_> = watch.slots().filter(is_named).collect();
    // A free slot needs nothing, so it gives way to a match that does.
    let matters = |&slot: &Slot| {
        !is_free(watch, slot) || marks && watch.roster.standing(slot) != Standing::Unused
    };
    let mut slots: Vec<_> = named.iter().copied().filter(matters).collect();
    if let Some(slot) = numbered.filter(|slot| matters(slot) && !slots.contains(slot)) {
        slots.push(slot);
        // These are different machines, and the operator has vouched for only one.
        if slots.len() > 1 {
            return Err(ambiguous(watch, path, host, &slots, slot));
        }
    }
    if slots.is_empty() {
        slots = if named.is_empty() { numbered.into_iter().collect() } else { named };
    }
    if slots.is_empty() {
        return Err(AdminError::NoSuchHost { path: path.into(), host: host.into() }.into());
    }
    Ok(slots)
}

fn ambiguous(watch: &Watch<'_>, path: &Path, host: &str, slots: &[Slot], example: Slot) -> Error {
    let hosts = watch.occupants(slots.iter().copied());
    AdminError::AmbiguousHost { path: path.into(), host: host.into(), hosts, example }.into()
}
