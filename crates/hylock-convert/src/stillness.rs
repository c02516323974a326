//! Closes a lockspace to joiners, and proves that no host is left in it.
//!
//! A joiner that has read the first sector before it is closed writes its own slot within three
//! I/O timeouts, and a member does so every two. So the area is watched *after* it is closed. The
//! watch before that only spares a running lockspace from being closed.

use std::time::{Duration, Instant};

use hylock::areas::{self, SpaceArea};
use hylock::disk::Buffer;
use hylock_core::Io;
use hylock_core::format::SlotState;

use crate::convert::{Site, Step, World};
use crate::notes::{HEAD_LENGTH, Notice};
use crate::sanlock::{Record, put};
use crate::scan::{Area, read};
use crate::{ConvertError, Result};

const LOOK: Duration = Duration::from_millis(500);
/// In I/O timeouts.
const JOINING: u32 = 3;
const RENEWING: u32 = 4;
const LEASE: u32 = 8;

/// What the hosts' slots say.
struct Roll {
    /// Where they start, within the area.
    start: usize,
    /// Whether a host has not left, or its slot is damaged.
    has_members: bool,
    /// The longest that any has used.
    io_timeout: Duration,
}

/// Returns once the lockspace's first sector says that all its hosts are gone.
pub fn close(site: &Site, found: &Area, area: &SpaceArea, world: &mut dyn World) -> Result<()> {
    let mut bytes = read(&site.disk, site.offset, area.shape.length as usize)?;
    let unit = site.disk.sector_size()?;
    let notice = |doubt| Notice { area: *area, doubt }.encode(unit);
    let silence = match Notice::decode(&bytes[..HEAD_LENGTH]) {
        Some(Notice { doubt: Duration::ZERO, .. }) => return Ok(()),
        // A host may have slipped in, and since have stalled.
        Some(Notice { doubt, .. }) => doubt,
        None => {
            let Roll { start, has_members, io_timeout } = roll(site, found, area, &bytes)?;
            let silence = if has_members { RENEWING * io_timeout } else { Duration::ZERO };
            if let Some(at) = watch(site, &bytes, silence, world)? {
                let host = at.saturating_sub(start) / area.shape.sector_size + 1;
                return Err(ConvertError::Running { name: area.name, host });
            }
            let looked = Instant::now();
            let doubt = ((JOINING + LEASE) * io_timeout + area.grace).mul_f32(1.01);
            site.write(0, &notice(doubt), world)?;
            put(&mut bytes, &notice(doubt));
            // sanlock's host 1 has that sector, and a slow write could hide that it had joined.
            if has_members || looked.elapsed() > io_timeout { doubt } else { JOINING * io_timeout }
        }
    };
    if watch(site, &bytes, silence, world)?.is_some() {
        return Err(ConvertError::Disturbed { name: area.name });
    }
    site.write(0, &notice(Duration::ZERO), world)
}

fn roll(site: &Site, found: &Area, area: &SpaceArea, bytes: &[u8]) -> Result<Roll> {
    let seconds = |count: u32| Duration::from_secs(count.into());
    let (start, slots): (u64, Vec<_>) = match found {
        Area::Space(_, superblock) => {
            let slots =
                areas::read_slots(&site.disk, superblock).map_err(|it| site.unusable(it))?;
            let slots = slots.into_iter().map(|slot| {
                slot.ok()
                    .map(|it| (it.state == SlotState::InUse, it.lease.unwrap_or_default() / LEASE))
            });
            (superblock.layout().heartbeat(0) - site.offset, slots.collect())
        }
        _ => {
            let sectors = bytes.chunks(area.shape.sector_size).take(area.shape.slots.into());
            let records = sectors.map(|sector| Record::decode(sector).ok());
            (0, records.map(|it| it.map(|it| (it.is_owned(), seconds(it.io_timeout())))).collect())
        }
    };
    let timeouts = slots.iter().flatten().map(|&(_, io_timeout)| io_timeout);
    Ok(Roll {
        start: start as usize,
        has_members: slots.iter().any(|slot| slot.is_none_or(|(is_member, _)| is_member)),
        io_timeout: timeouts.fold(seconds(area.io_timeout.max(1)), Duration::max),
    })
}

/// Where the area first differs from `bytes`, unless it stays the same for all of `needed`.
fn watch(
    site: &Site,
    bytes: &[u8],
    needed: Duration,
    world: &mut dyn World,
) -> Result<Option<usize>> {
    let (mut silent, mut buffer) = (Duration::ZERO, Buffer::default());
    let look = Io::Read { offset: site.offset, length: bytes.len() };
    loop {
        let now = site.disk.perform(&look, &mut buffer).map_err(|it| site.unusable(it.into()))?;
        if now != bytes {
            return Ok(now.iter().zip(bytes).position(|(now, then)| now != then));
        }
        if silent >= needed {
            return Ok(None);
        }
        world.show(Step::Watching { silent, needed });
        let pause = LOOK.max(needed / 10).min(needed - silent);
        world.sleep(pause);
        silent += pause;
    }
}
