//! This machine's key on the data disks, and the preempting of other machines'.
//!
//! Each disk has a reservation that lets only registrants write, and that lasts while there is
//! one. So no key is ever unregistered: the last to go would let every fenced machine back in.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use hylock_core::Uuid;
use hylock_core::format::{Fencing, Primitive, Superblock};
use hylock_sys::reservations::{preempt_and_abort, register, reserve_for_all_registrants};

use super::short_digest;
use super::users::{User, Users};
use crate::disk::{Access, Disk};
use crate::scsi::{Kind, Refusal, Unit, persist, unfit};
use crate::{Error, FenceError, Result, clock};

#[derive(Debug)]
pub(super) struct Keys {
    key: u64,
    /// In one order on every machine.
    units: Vec<Unit>,
    pub user: User,
}

impl Keys {
    pub fn register(
        disks: &[PathBuf],
        key: u64,
        space: &Path,
        superblock: &Superblock,
        stopped: &[Uuid],
    ) -> Result<Keys> {
        // The slot of a host that died with its guard is all that keeps its machine's key away.
        if superblock.timings.quarantine.is_some() {
            let cause = "its quarantine would let a fenced machine register its key too soon";
            return Err(unfit(space, cause, "format the lockspace without --quarantine"));
        }
        let units = open_all(disks)?;
        if superblock.primitive != Primitive::Stake {
            let home = Unit::of(Disk::open(space, Access::Read)?.as_fd(), space)?;
            if let Some(unit) = units.iter().find(|unit| unit.wwid == home.wwid) {
                let cause =
                    "it holds this lockspace, whose primitive needs the disk's one reservation";
                return Err(unfit(&unit.path, cause, "format the lockspace without --primitive"));
            }
        }
        // Hosts that have just been cut off need this long to notice, and to stop their holders.
        let timings = superblock.timings;
        let patience = clock::now() + timings.grace + timings.beat * 3;
        loop {
            // No host may come between the look at the users and the registering.
            let users = Users::lock(stopped)?;
            match units.iter().try_for_each(|unit| enrol(unit, key, &users)) {
                Err(Error::Fence(FenceError::StillFenced { .. })) if clock::now() < patience => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    let wwids = units.iter().map(|unit| unit.wwid.clone()).collect();
                    return Ok(Keys {
                        key,
                        user: users.add(wwids, space, superblock.uuid)?,
                        units,
                    });
                }
            }
            drop(users);
            std::thread::sleep(timings.beat / 4);
        }
    }

    pub fn digest(&self) -> u32 {
        digest(&self.units)
    }

    /// What [`Keys::digest`] would be. It sends the disks no command.
    pub fn digest_of(disks: &[PathBuf]) -> Result<u32> {
        open_all(disks).map(|units| digest(&units))
    }

    pub fn is_any_gone(&self) -> bool {
        self.units.iter().any(|unit| unit.registry().is_ok_and(|it| !it.keys.contains(&self.key)))
    }

    /// Succeeds only once each disk says that `victim` cannot write to it.
    pub fn preempt(&self, victim: u64) -> Result<()> {
        self.units.iter().try_for_each(|unit| {
            let refused =
                |refusal| unit.refused(&format!("preempt the key {victim:#x} on"), refusal);
            // A key that has gone already is a conflict. So is the loss of this machine's own.
            match unit.on_any_path(|path| persist(|| preempt_and_abort(path, self.key, victim))) {
                Ok(()) | Err(Refusal::Conflict) => {}
                Err(refusal) => return Err(refused(refusal)),
            }
            let after = unit.registry().map_err(refused)?;
            let is_shut_out =
                after.reservation == Some(Kind::AllRegistrants) && !after.keys.contains(&victim);
            let may_fence = after.keys.contains(&self.key);
            if is_shut_out && may_fence { Ok(()) } else { Err(refused(Refusal::Conflict)) }
        })
    }
}

/// Equal for the same disks, and never 0.
fn digest(units: &[Unit]) -> u32 {
    let wwids: Vec<&str> = units.iter().map(|unit| &*unit.wwid).collect();
    (u32::from_le_bytes(short_digest(wwids.join("\0").as_bytes())) & Fencing::DISKS_MAX).max(1)
}

fn open_all(disks: &[PathBuf]) -> Result<Vec<Unit>> {
    let mut units = disks.iter().map(|path| Unit::open(path)).collect::<Result<Vec<_>>>()?;
    units.sort_by(|a, b| a.wwid.cmp(&b.wwid));
    if let Some(unit) = units.first().filter(|unit| unit.wwid.is_empty()) {
        let cause = "it has no world-wide name, so hosts cannot tell that they mean the same disk";
        return Err(unfit(&unit.path, cause, "give it a serial number on the target"));
    }
    if let Some(pair) = units.windows(2).find(|pair| pair[0].wwid == pair[1].wwid) {
        let help = "name each disk once, by its multipath device if it has one";
        return Err(unfit(&pair[1].path, "another fence disk has the same world-wide name", help));
    }
    Ok(units)
}

fn enrol(unit: &Unit, key: u64, users: &Users) -> Result<()> {
    let found = unit.registry().map_err(|it| unit.refused("read the keys of", it))?;
    if found.keys.iter().any(|&key| !Fencing::is_key(key))
        || found.reservation.is_some_and(|it| it != Kind::AllRegistrants)
    {
        let help = "`sg_persist --read-full-status` shows them; only one program can fence a disk";
        return Err(unfit(&unit.path, "it has another program's keys or reservation", help));
    }
    match users.of(&unit.wwid) {
        // Even a key that is there may be preempted before a second registration lands.
        Some(_) if found.keys.contains(&key) => {}
        Some((space, slot)) => {
            return Err(FenceError::StillFenced { disk: unit.path.clone(), space, slot }.into());
        }
        None => unit
            .on_every_path(|path| match persist(|| register(path, key, false)) {
                // NVMe has the key of this machine's last boot.
                Err(Refusal::Conflict) => persist(|| register(path, key, true)),
                outcome => outcome,
            })
            .map_err(|it| unit.refused("register a key on", it))?,
    }
    unit.on_any_path(|path| persist(|| reserve_for_all_registrants(path, key)))
        .map_err(|it| unit.refused("reserve", it))
}
