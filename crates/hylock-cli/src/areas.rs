//! What `status` and `dump` read of the areas that sanlock's clients reserve.

use std::path::{Path, PathBuf};

use hylock::areas::{self, ResourceArea, SpaceArea, Survey};
use hylock_convert::{Area, CLEARED, Extent, Scanner};
use hylock_core::format::{Damage, Heartbeat, Superblock};

/// How far from the start a first area is looked for, to tell such storage from any other.
const SEARCH_LENGTH: u64 = 1 << 30;

/// An area that only the other daemon, or neither, can use.
#[derive(Debug, thiserror::Error)]
pub enum Foreign {
    #[error(
        "the area at offset {1} of {0:?} is in sanlock's format\n\
         help: read it with `sanlock direct dump`, or stop every host and run `hylock convert`"
    )]
    Sanlock(PathBuf, u64),
    #[error(
        "the lockspace at offset {1} of {0:?} is being converted\n\
         help: if that was interrupted, run `hylock convert` again"
    )]
    Closed(PathBuf, u64),
}

pub enum Found {
    Space(SpaceArea, Vec<Host>),
    /// One that has not been cleared.
    Resource(ResourceArea, Survey),
    /// Why it cannot be read.
    Unusable(String),
}

/// A slot that has been used.
pub struct Host {
    pub id: u32,
    pub offset: u64,
    pub heartbeat: Result<Heartbeat, Damage>,
}

/// What `PATH[:OFFSET[:LENGTH]]` means, if it has such areas.
pub fn extent(text: &Path) -> Option<Extent> {
    let extent = Extent::parse(text);
    let length = Some(extent.length.unwrap_or(SEARCH_LENGTH));
    let (_, first) = Scanner::open(&Extent { length, ..extent.clone() }).ok()?.next()?.ok()?;
    (!matches!(first, Area::Unusable(_))).then_some(extent)
}

/// Shows `visit` each area and its offset. If the first is [`Foreign`], that is the error.
pub fn read(
    extent: &Extent,
    mut visit: impl FnMut(u64, Found) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut scanner, mut is_first) = (Scanner::open(extent)?, true);
    while let Some((offset, area)) = scanner.next().transpose()? {
        let foreign = |error: Foreign| match is_first {
            true => Err(error),
            false => Ok(Ok(unusable(error))),
        };
        let found = match area {
            Area::Space(area, superblock) => {
                let slots = areas::read_slots(scanner.disk(), &superblock);
                slots.map(|slots| Found::Space(area, hosts(&superblock, slots)))
            }
            Area::Resource(it) if it.area().flags & CLEARED != 0 => continue,
            Area::Resource(it) => it.survey().map(|survey| Found::Resource(*it.area(), survey)),
            Area::Unusable(cause) => Ok(Found::Unusable(cause)),
            Area::Closed(_) => foreign(Foreign::Closed(extent.path.clone(), offset))?,
            Area::SanlockSpace(_) | Area::SanlockResource(_) => {
                foreign(Foreign::Sanlock(extent.path.clone(), offset))?
            }
        };
        visit(offset, found.unwrap_or_else(unusable))?;
        is_first = false;
    }
    Ok(())
}

fn unusable(error: impl ToString) -> Found {
    Found::Unusable(error.to_string().lines().take(1).collect())
}

fn hosts(superblock: &Superblock, slots: Vec<Result<Heartbeat, Damage>>) -> Vec<Host> {
    let used = (0..).zip(slots).filter(|(_, it)| !it.as_ref().is_ok_and(|it| it.generation == 0));
    let layout = superblock.layout();
    used.map(|(slot, heartbeat)| Host {
        id: u32::from(slot) + 1,
        offset: layout.heartbeat(slot),
        heartbeat,
    })
    .collect()
}
