//! Working out the shape of a lockspace that has lost both superblocks, but never to use it.
//!
//! Every sector names its lockspace and its address under a checksum, so a guess that decodes
//! is right.

use hylock_core::format::{
    Geometry, Heartbeat, Primitive, RowImage, SLOTS_MAX, Superblock, Verdict, sealing_uuid,
};
use hylock_core::{Timings, Uuid};

use super::reader::Reader;
use crate::Result;

/// A superblock with the right addresses. Its timings, and half of its UUID, are made up.
pub(super) fn salvage(reader: &mut Reader<'_>) -> Result<Option<Superblock>> {
    for widest in [512, 4096].into_iter().flat_map(|size| Geometry::table(size, SLOTS_MAX)) {
        let with = |uuid, geometry| Superblock {
            uuid,
            start: 0,
            geometry,
            timings: Timings::default(),
            primitive: Primitive::Stake,
        };
        let blind = with(Uuid::default(), widest).layout();
        let scan = reader.read(&blind.scan())?;
        let uuid_if_sound = |slot| {
            let uuid = sealing_uuid(&scan[blind.heartbeat(slot) as usize..]);
            Heartbeat::decode(&with(uuid, widest).layout(), slot, (0, &scan)).ok().map(|_| uuid)
        };
        let Some(uuid) = (0..widest.slots).find_map(uuid_if_sound) else { continue };
        let layout = with(uuid, widest).layout();
        let is_slot = |&slot: &_| {
            Heartbeat::decode(&layout, slot, (0, &scan)).is_ok()
                || Verdict::decode(&layout, slot, (0, &scan)).is_ok()
        };
        let slots = (0..widest.slots).rfind(is_slot).map_or(1, |last| last + 1);
        drop(scan);
        let geometry = Geometry { slots, ..widest };
        let rows = last_row(reader, &with(uuid, geometry))?;
        return Ok(Some(with(uuid, Geometry { rows, ..geometry })));
    }
    Ok(None)
}

/// The last row that has a sound sector. A device may go on for terabytes after it, so the search
/// ends at a long gap.
fn last_row(reader: &mut Reader<'_>, guess: &Superblock) -> Result<u32> {
    const GAP_MAX: u32 = 256;
    let (mut index, mut last) = (0, 0);
    while index <= last + GAP_MAX && guess.layout().row(index).sector(0, 0) < reader.end {
        let layout = guess.layout().row(index);
        let bytes = reader.read(&layout.read_through(0))?;
        let image = RowImage { layout, band: 0, bytes: &bytes };
        if image.cells().any(|cell| cell.sound_sectors().next().is_some()) {
            last = index;
        }
        index += 1;
    }
    Ok(last)
}
