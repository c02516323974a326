//! Who is in a lockspace and what they hold, from the disk alone.

use std::path::Path;

use hylock_core::NAME_MAX;
use hylock_core::format::Superblock;

use super::locks::Members;
use super::reader::{Reader, table_superblock};
use super::rows::Row;
use super::watch::Watch;
use super::{Claimant, Fault, HostState, HostStatus, LockStatus};
use crate::disk::{Access, Disk};
use crate::{Error, Result};

/// A lockspace as its hosts last published it. For display only: by the time that it is read, any
/// of it may have changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its identity, shape and timings.
    pub superblock: Superblock,
    /// Every slot that has been used, in order.
    pub hosts: Vec<HostStatus>,
    /// Its locks, by name.
    pub locks: Vec<LockStatus>,
    /// The damage in the parts that were read.
    pub damage: Vec<Fault>,
}

impl Status {
    /// How many more hosts could join now.
    pub fn free_slots(&self) -> usize {
        let taken = self.hosts.iter().filter(|host| !host.is_slot_free()).count();
        usize::from(self.superblock.geometry.slots) - taken
    }
}

/// Every host, and every lock that is claimed, is abandoned or has a value. This joins nothing and
/// writes nothing, so permission to read is enough.
pub fn status(path: impl AsRef<Path>) -> Result<Status> {
    read(path.as_ref(), None)
}

/// Every host, and exactly one lock, which is free if nobody claims it. This reads only one row.
pub fn lock_status(path: impl AsRef<Path>, name: &str) -> Result<Status> {
    if !(1..=NAME_MAX).contains(&name.len()) {
        return Err(Error::BadName { length: name.len() });
    }
    read(path.as_ref(), Some(name.as_bytes()))
}

/// Who holds a lock. A holder may take up to a beat to show.
pub fn holders(path: impl AsRef<Path>, name: &str) -> Result<Vec<Claimant>> {
    Ok(lock_status(path, name)?.locks.into_iter().flat_map(|lock| lock.holders).collect())
}

fn read(path: &Path, only: Option<&[u8]>) -> Result<Status> {
    let disk = Disk::open(path, Access::Read)?;
    let superblock = table_superblock(&disk)?;
    let (layout, mut reader) = (superblock.layout(), Reader::new(&disk)?);
    let mut watch = Watch::start(&disk, superblock)?;
    let before = watch.roster.clone();
    let mut rows = Vec::new();
    match only {
        Some(name) => rows.push(Row::read(&mut reader, &layout, layout.row_of(name))?),
        None => {
            for index in 0..superblock.geometry.rows {
                let row = Row::read(&mut reader, &layout, index)?;
                rows.extend((!row.is_blank()).then_some(row));
            }
        }
    }
    watch.look()?;
    let mut hosts: Vec<_> = watch.slots().map(|slot| HostStatus::of(&watch, slot)).collect();
    let members = Members { before: &before, after: &watch.roster, hosts: &hosts };
    let lock = |name: &[u8], row| LockStatus::of(name, row, &members);
    let mut locks: Vec<_> = match only {
        Some(name) => rows.iter().map(|row| lock(name, row)).collect(),
        None => {
            let all = rows.iter().flat_map(|row| row.locks.keys().map(|name| lock(name, row)));
            all.filter(LockStatus::is_notable).collect()
        }
    };
    locks.sort_by(|a, b| a.name.cmp(&b.name));
    hosts.retain(|host| host.state != HostState::Unused || host.is_door_shut);
    let damage = watch.faults.into_iter().chain(rows.into_iter().flat_map(|row| row.faults));
    Ok(Status { superblock, hosts, locks, damage: damage.collect() })
}
