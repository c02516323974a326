//! The area of a lockspace with fixed slots.

use std::time::Duration;

use hylock_core::format::{Damage, Heartbeat, SUPERBLOCKS_LENGTH, SlotState, Superblock};
use hylock_core::{Instant, Slot};

use super::{AreaError, Result, SpaceArea, before_writing, explain, read, read_at, write_unopened};
use crate::clock;
use crate::disk::{Disk, OPENING_LENGTH};
use crate::node::random_seed;

/// How long a host has to show that it lives, however quick the beat.
const WATCH_LEAST: Duration = Duration::from_secs(5);

/// Every byte of a new area, which opens once its superblocks have been written.
pub fn space_image(offset: u64, area: &SpaceArea) -> Result<Vec<u8>> {
    area.timings().check().map_err(|error| AreaError::Unfit(error.to_string()))?;
    if !area.shape.is_sound() {
        return Err(AreaError::Unfit(format!("no lockspace fits {:?}", area.shape)));
    }
    Ok(area.image(random_seed()?, offset))
}

/// Writes a new lockspace, which voids every claim made under the last one.
pub fn write_space(disk: &Disk, offset: u64, area: &SpaceArea) -> Result<()> {
    let found = before_writing(disk, offset, area.shape)?;
    let image = space_image(offset, area)?;
    if let Some(old) = Superblock::decode(&found).ok().filter(|old| old.start == offset)
        && has_live_host(disk, &old)?
    {
        return Err(AreaError::InUse);
    }
    write_unopened(disk, offset, &image, SUPERBLOCKS_LENGTH)?;
    Ok(disk.write_at(offset, &image[..SUPERBLOCKS_LENGTH])?)
}

fn has_live_host(disk: &Disk, superblock: &Superblock) -> Result<bool> {
    let members = || -> Result<Vec<Heartbeat>> {
        let slots = read_slots(disk, superblock)?.into_iter().flatten();
        Ok(slots.filter(|heartbeat| heartbeat.state == SlotState::InUse).collect())
    };
    let before = match members() {
        Err(AreaError::PastEnd) => return Ok(false),
        other => other?,
    };
    let watched_until = clock::now() + WATCH_LEAST.max(superblock.timings.slow_beat() * 2);
    // Only a look that began after that proves the silence, however long this process was paused.
    let mut looked_at = Instant(0);
    while !before.is_empty() && looked_at < watched_until {
        std::thread::sleep(superblock.timings.beat / 2);
        looked_at = clock::now();
        if members()?.iter().any(|heartbeat| !before.contains(heartbeat)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The lockspace at `offset`.
pub fn read_space(disk: &Disk, offset: u64) -> Result<(SpaceArea, Superblock)> {
    let bytes = read_at(disk, offset, OPENING_LENGTH)?;
    // Its second superblock may have outlived a resource's, or sanlock's, writing of the area.
    let is_ours = |it: &Superblock| it.start == offset && it.layout().is_fixed();
    let superblock = match (explain(offset, &bytes[..512]), Superblock::decode(&bytes)) {
        (AreaError::Sanlock, _) => return Err(AreaError::Sanlock),
        (_, Ok(superblock)) if is_ours(&superblock) => superblock,
        _ => return Err(explain(offset, &bytes)),
    };
    let area = SpaceArea::decode(&superblock, &bytes).map_err(|_| AreaError::Damaged)?;
    let (space, storage) = (area.shape.sector_size, disk.sector_size()?);
    if space < storage {
        return Err(crate::Error::SectorSize { path: disk.path().into(), space, storage }.into());
    }
    Ok((area, superblock))
}

/// Every heartbeat. One that a pulse may merely have torn is read again.
pub fn read_slots(
    disk: &Disk,
    superblock: &Superblock,
) -> Result<Vec<std::result::Result<Heartbeat, Damage>>> {
    let layout = superblock.layout();
    let mut slots = vec![Err(Damage::Checksum); superblock.geometry.slots.into()];
    for _ in 0..3 {
        if slots.iter().any(|slot| slot.is_err()) {
            let bytes = read(disk, &layout.scan())?;
            for (slot, heartbeat) in (0..).zip(&mut slots).filter(|(_, it)| it.is_err()) {
                *heartbeat = Heartbeat::decode(&layout, slot, (layout.start(), &bytes));
            }
        }
    }
    Ok(slots)
}

/// Frees the slot and the locks of a host, if it has `generation`.
///
/// The caller vouches that it has no holders, and that no write of it can still land.
pub fn declare_stopped(
    disk: &Disk,
    superblock: &Superblock,
    slot: Slot,
    generation: u64,
) -> Result<()> {
    let found = read_slots(disk, superblock)?.into_iter().nth(slot.into());
    let found = found.ok_or(AreaError::PastEnd)?.or(Err(AreaError::Damaged))?;
    if (found.state, found.generation) != (SlotState::InUse, generation) {
        return Ok(());
    }
    let stopped = Heartbeat { state: SlotState::Stopped, pulse: found.pulse + 1, ..found };
    read(disk, &stopped.write(&superblock.layout(), slot)).map(drop)
}

/// Makes a damaged slot one that can be joined. Its host may still have holders, so the new
/// heartbeat has no generation, which voids no claim, and is waited out like any that is in use.
pub fn mend_slot(disk: &Disk, superblock: &Superblock, slot: Slot) -> Result<()> {
    let slots = read_slots(disk, superblock)?;
    if slots.get(usize::from(slot)).ok_or(AreaError::PastEnd)?.is_ok() {
        return Ok(());
    }
    let sound = || slots.iter().flatten();
    let highest = sound().map(|it| it.ceiling.max(it.dead_ceiling)).max();
    let longest = sound().filter_map(|it| it.lease).fold(superblock.timings.lease, Duration::max);
    let unknown = Heartbeat {
        state: SlotState::InUse,
        ceiling: hylock_core::lost_ceiling(highest.unwrap_or(0)),
        lease: Some(longest),
        ..Heartbeat::default()
    };
    read(disk, &unknown.write(&superblock.layout(), slot)).map(drop)
}
