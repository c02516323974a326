//! The commands behind a lockspace's primitive. The core says when to send them.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use hylock_core::Reserve;
use hylock_core::format::{Fencing, Primitive};
use hylock_sys::reservations::reset_unit;

use super::answer::send;
use super::{Kind, Refusal, Unit, unfit};
use crate::Result;
use crate::disk::Disk;
use crate::fence::this_boot;

const RESERVE_6: [u8; 6] = [0x16, 0, 0, 0, 0, 0];
const RELEASE_6: [u8; 6] = [0x17, 0, 0, 0, 0, 0];

const PERSISTENT_RESERVE_OUT: u8 = 0x5f;
const RESERVE: u8 = 1;
const RELEASE: u8 = 2;
const PREEMPT: u8 = 4;
const REGISTER_AND_IGNORE_EXISTING_KEY: u8 = 6;
/// It has one holder, and every registered machine can go on writing.
const WRITE_EXCLUSIVE_REGISTRANTS_ONLY: u8 = 5;

const STAKE_HELP: &str = "format it without --primitive, which is as safe and works on any storage";

/// The device of a lockspace that has a primitive.
#[derive(Debug)]
pub(crate) struct Reserver {
    pub unit: Unit,
    /// This machine's, under SCSI-3.
    key: Option<u64>,
}

impl Reserver {
    /// `None` if there is no primitive. It sends no command.
    pub fn of(disk: &Disk, primitive: Primitive, path: &Path) -> Result<Option<Reserver>> {
        let key = match primitive {
            Primitive::Stake => return Ok(None),
            Primitive::Scsi2 => None,
            Primitive::Scsi3 => Some(Fencing { boot: this_boot()?, ..Fencing::default() }.key()),
        };
        let unit = Unit::of(disk.as_fd(), path)?;
        if unit.is_nvme {
            return Err(unfit(
                &unit.path,
                "it is an NVMe disk, and the primitives are SCSI's",
                STAKE_HELP,
            ));
        } else if unit.is_multipath && key.is_none() {
            let cause = "a SCSI-2 reservation belongs to one path, and would shut out the others";
            return Err(unfit(&unit.path, cause, "use --primitive scsi3, or none"));
        }
        Ok(Some(Reserver { unit, key }))
    }

    /// Makes this machine ready to reserve, and to write while another has done so.
    pub fn enrol(&self) -> Result<()> {
        let (Some(key), unit) = (self.key, &self.unit) else { return Ok(()) };
        let found = unit.registry().map_err(|it| unit.refused("read the keys of", it))?;
        let is_foreign = found.keys.iter().any(|&key| !Fencing::is_key(key));
        if is_foreign || found.reservation.is_some_and(|it| it != Kind::RegistrantsOnly) {
            let cause = "it has another program's keys or reservation, or is a fence disk";
            return Err(unfit(
                &unit.path,
                cause,
                "give the lockspace a disk of its own, or no --primitive",
            ));
        }
        self.register(key).map_err(|it| unit.refused("register a key on", it))
    }

    /// Shows that the device can serve a new lockspace.
    pub fn prove(&self) -> Result<()> {
        self.enrol()?;
        let tried = self.perform(Reserve::Take).and_then(|()| self.perform(Reserve::Release));
        tried.map_err(|refusal| match refusal {
            Refusal::Conflict if self.key.is_none() => unfit(
                &self.unit.path,
                "it has persistent-reservation keys, which rule SCSI-2 reservations out",
                "use --primitive scsi3; or, if nothing needs the keys, `sg_persist --out --clear`",
            ),
            _ => self.unit.refused("reserve", refusal),
        })
    }

    pub fn perform(&self, step: Reserve) -> Result<(), Refusal> {
        let unit = &self.unit;
        let Some(key) = self.key else {
            return unit.on_any_path(|path| match step {
                Reserve::Take => send(path, &RESERVE_6, &[]),
                Reserve::Release => send(path, &RELEASE_6, &[]),
                Reserve::Break => Ok(reset_unit(path)?),
            });
        };
        let take = || unit.on_any_path(|path| reserve_out(path, RESERVE, key, 0));
        match step {
            Reserve::Take => take().or_else(|refusal| {
                // A break takes the holder's key too, and it may only have been slow.
                if matches!(refusal, Refusal::Conflict) && unit.registry()?.keys.contains(&key) {
                    return Err(refusal);
                }
                self.register(key).and_then(|()| take())
            }),
            // Only the path that reserved can release, and the others answer GOOD.
            Reserve::Release => unit.on_every_path(|path| reserve_out(path, RELEASE, key, 0)),
            Reserve::Break => {
                // Conflicts may also mean that this path has no key.
                self.register(key)?;
                match unit.registry()?.holder {
                    holder if Fencing::is_key(holder) => {
                        unit.on_any_path(|path| reserve_out(path, PREEMPT, key, holder))?;
                        // Preempting its own key leaves this machine with only one path.
                        self.register(key)
                    }
                    _ => Ok(()),
                }
            }
        }
    }

    /// Not through `IOC_PR_REGISTER`, which has the device record each reservation durably.
    fn register(&self, key: u64) -> Result<(), Refusal> {
        // If it has since become a fence disk, a key would let this machine back in.
        if self.unit.registry()?.reservation.is_some_and(|it| it != Kind::RegistrantsOnly) {
            return Err(Refusal::Conflict);
        }
        self.unit.on_every_path(|path| reserve_out(path, REGISTER_AND_IGNORE_EXISTING_KEY, 0, key))
    }
}

fn reserve_out(path: BorrowedFd<'_>, action: u8, key: u64, other: u64) -> Result<(), Refusal> {
    let list = [key.to_be_bytes(), other.to_be_bytes(), [0; 8]].concat();
    let kind = WRITE_EXCLUSIVE_REGISTRANTS_ONLY;
    send(path, &[PERSISTENT_RESERVE_OUT, action, kind, 0, 0, 0, 0, 0, list.len() as u8, 0], &list)
}
