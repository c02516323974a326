//! Watching heartbeats from outside.

use std::borrow::Cow;

use hylock_core::Io;
use hylock_core::format::{Heartbeat, SlotState, Superblock};

use super::{AdminError, Occupant, Progress};
use crate::disk::{Buffer, Disk};
use crate::{Error, Result};

pub(super) struct Watch<'a> {
    disk: &'a Disk,
    superblock: Superblock,
}

impl<'a> Watch<'a> {
    pub(super) fn start(disk: &'a Disk, superblock: Superblock) -> Result<Watch<'a>> {
        Ok(Watch { disk, superblock })
    }

    pub(super) fn until_deserted(&mut self, _: &mut dyn FnMut(Progress<'_>)) -> Result<()> {
        self.confirm_deserted()
    }

    pub(super) fn confirm_deserted(&mut self) -> Result<()> {
        let (layout, mut buffer) = (self.superblock.layout(), Buffer::default());
        let slots = self.superblock.geometry.slots;
        let bytes = read_padded(self.disk, 0, layout.heartbeat(slots) as usize, &mut buffer)?;
        let in_use = |slot| {
            let heartbeat = Heartbeat::decode(&layout, slot, (0, &bytes)).ok()?;
            let name = String::from_utf8_lossy(&heartbeat.profile.name).into();
            (heartbeat.state == SlotState::InUse).then_some(Occupant { slot, name })
        };
        let hosts: Vec<_> = (0..slots).filter_map(in_use).collect();
        if hosts.is_empty() {
            return Ok(());
        }
        Err(AdminError::LiveHosts { path: self.disk.path().into(), hosts }.into())
    }
}

/// Reads whole sectors. Those past the end of the storage come back as zeros, which is damage.
pub(super) fn read_padded<'a>(
    disk: &Disk,
    offset: u64,
    length: usize,
    buffer: &'a mut Buffer,
) -> Result<Cow<'a, [u8]>> {
    let sector = disk.sector_size()?;
    let there = length.min(disk.length()?.saturating_sub(offset) as usize / sector * sector);
    let bytes = disk
        .perform(&Io::Read { offset, length: there }, buffer)
        .map_err(|cause| Error::io(format!("read {:?}", disk.path()), cause))?;
    let mut bytes = Cow::Borrowed(bytes);
    if there < length {
        bytes.to_mut().resize(length, 0);
    }
    Ok(bytes)
}
