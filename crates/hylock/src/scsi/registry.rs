//! Reading a unit's keys and its persistent reservation, which older kernels have no call for.

use std::os::fd::BorrowedFd;

use hylock_sys::reservations::nvme_report;

use super::answer::ask;
use super::{Refusal, Unit};

const PERSISTENT_RESERVE_IN: u8 = 0x5e;
const READ_KEYS: u8 = 0;
const READ_RESERVATION: u8 = 1;
/// Enough for 8,190 SCSI registrations, or 1,022 of NVMe's.
const ROOM: u16 = 65_528;
const NVME_HOST_ID_INCONSISTENT: u32 = 0x18;

/// Whom a persistent reservation lets write. Both kinds let anyone read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Every registrant, while its one holder keeps it.
    RegistrantsOnly,
    /// Every registrant, while there is one.
    AllRegistrants,
    /// hylock makes no such reservation.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Registry {
    pub keys: Vec<u64>,
    pub reservation: Option<Kind>,
    /// The key of a SCSI reservation's one holder, or 0.
    pub holder: u64,
}

impl Unit {
    pub fn registry(&self) -> Result<Registry, Refusal> {
        self.on_any_path(|path| if self.is_nvme { of_nvme(path) } else { of_scsi(path) })
    }
}

fn of_scsi(path: BorrowedFd<'_>) -> Result<Registry, Refusal> {
    let read = |action, length: u16| {
        let [high, low] = length.to_be_bytes();
        // An answer that never came must not pass for an empty list.
        let mut bytes = vec![0xff; length.into()];
        let command = [PERSISTENT_RESERVE_IN, action, 0, 0, 0, 0, 0, high, low, 0];
        ask(path, &command, &mut bytes).map(|()| bytes)
    };
    parse_scsi(&read(READ_KEYS, ROOM)?, &read(READ_RESERVATION, 64)?).ok_or(Refusal::Truncated)
}

fn parse_scsi(keys: &[u8], reservation: &[u8]) -> Option<Registry> {
    fn body(bytes: &[u8]) -> Option<&[u8]> {
        let length = u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?);
        bytes.get(8..)?.get(..length as usize)
    }
    let keys = body(keys)?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
    let held = body(reservation)?;
    if held.is_empty() {
        return Some(Registry { keys, reservation: None, holder: 0 });
    }
    // The upper half is the scope, where 0 is the whole unit.
    let kind = match held.get(13)? {
        5 => Kind::RegistrantsOnly,
        7 => Kind::AllRegistrants,
        _ => Kind::Other,
    };
    Some(Registry {
        keys,
        reservation: Some(kind),
        holder: u64::from_be_bytes(*held.first_chunk()?),
    })
}

/// A controller gives only the form that fits its host identifiers.
fn of_nvme(path: BorrowedFd<'_>) -> Result<Registry, Refusal> {
    let mut report = vec![0xff; ROOM.into()];
    let mut is_extended = true;
    let mut status = nvme_report(path, &mut report, is_extended)?;
    if status & 0x7ff == NVME_HOST_ID_INCONSISTENT {
        is_extended = false;
        status = nvme_report(path, &mut report, is_extended)?;
    }
    match status {
        0 => parse_nvme(&report, is_extended).ok_or(Refusal::Truncated),
        _ => Err(Refusal::Status(status)),
    }
}

fn parse_nvme(report: &[u8], is_extended: bool) -> Option<Registry> {
    // The header is as long as an entry.
    let (stride, key_at) = if is_extended { (64, 8) } else { (24, 16) };
    let count = usize::from(u16::from_le_bytes(*report.get(5..)?.first_chunk()?));
    let key =
        |index| Some(u64::from_le_bytes(*report.get(index * stride + key_at..)?.first_chunk()?));
    let reservation = match report[4] {
        0 => None,
        3 => Some(Kind::RegistrantsOnly),
        5 => Some(Kind::AllRegistrants),
        _ => Some(Kind::Other),
    };
    Some(Registry { keys: (1..=count).map(key).collect::<Option<_>>()?, reservation, holder: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scsi_list_that_is_cut_short_never_shows_a_key_to_be_gone() {
        let keys =
            [&[0, 0, 0, 9, 0, 0, 0, 16][..], &7u64.to_be_bytes(), &8u64.to_be_bytes()].concat();
        let held = [&[0, 0, 0, 9, 0, 0, 0, 16][..], &8u64.to_be_bytes(), &[0, 0, 0, 0, 0, 5, 0, 0]];
        let reservation = Some(Kind::RegistrantsOnly);
        let whole = Registry { keys: vec![7, 8], reservation, holder: 8 };
        assert_eq!(parse_scsi(&keys, &held.concat()), Some(whole));
        assert_eq!(parse_scsi(&keys, &[0; 8]).unwrap().reservation, None);
        for length in 0..keys.len() {
            assert_eq!(parse_scsi(&keys[..length], &[0; 8]), None);
        }
        assert_eq!(parse_scsi(&[0xff; 64], &[0; 8]), None);
    }

    #[test]
    fn an_nvme_report_is_read_in_both_forms() {
        for (is_extended, first, second) in [(false, 40, 64), (true, 72, 136)] {
            let mut report = [0; 192];
            (report[4], report[5], report[first], report[second + 1]) = (5, 2, 7, 1);
            let reservation = Some(Kind::AllRegistrants);
            let whole = Registry { keys: vec![7, 256], reservation, holder: 0 };
            assert_eq!(parse_nvme(&report, is_extended), Some(whole));
            assert_eq!(parse_nvme(&report[..second + 7], is_extended), None);
        }
    }
}
