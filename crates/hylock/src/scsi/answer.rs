//! What a status and its sense data mean, and which are worth another try.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use hylock_sys::reservations::{Data, Reply, scsi_command};

const GOOD: u8 = 0x00;
const CHECK_CONDITION: u8 = 0x02;
const BUSY: u8 = 0x08;
const RESERVATION_CONFLICT: u8 = 0x18;
const TASK_SET_FULL: u8 = 0x28;
const TASK_ABORTED: u8 = 0x40;

const RECOVERED_ERROR: u8 = 0x1;
const UNIT_ATTENTION: u8 = 0x6;
const ABORTED_COMMAND: u8 = 0xb;

const NVME_RESERVATION_CONFLICT: u32 = 0x83;

/// A device reports its queued unit attentions one to a command.
const TRIES: u32 = 8;

/// Why a command was not done, or may not have been.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("reservation conflict")]
    Conflict,
    #[error("the device answers with sense key {key:#x}, code {code:02X}/{qualifier:02X}")]
    Sense { key: u8, code: u8, qualifier: u8 },
    #[error("the device answers with status {0:#x}")]
    Status(u32),
    #[error("its answer is cut short")]
    Truncated,
    #[error("every path to it is down")]
    NoPath,
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Refusal {
    fn is_passing(&self) -> bool {
        match *self {
            Refusal::Sense { key, .. } => matches!(key, UNIT_ATTENTION | ABORTED_COMMAND),
            // `IOC_PR_*` keep the sense to themselves, so any check may be a unit attention.
            Refusal::Status(status) => {
                matches!(status as u8, CHECK_CONDITION | BUSY | TASK_SET_FULL | TASK_ABORTED)
            }
            _ => false,
        }
    }
}

/// Sends a SCSI command that is safe to repeat.
pub(super) fn send(device: BorrowedFd<'_>, command: &[u8], data: &[u8]) -> Result<(), Refusal> {
    let data = || if data.is_empty() { Data::None } else { Data::Out(data) };
    retrying(|| judge(&scsi_command(device, command, data())?))
}

pub(super) fn ask(device: BorrowedFd<'_>, command: &[u8], room: &mut [u8]) -> Result<(), Refusal> {
    retrying(|| judge(&scsi_command(device, command, Data::In(room))?))
}

/// Makes one of the `IOC_PR_*` calls.
pub(crate) fn persist(call: impl Fn() -> io::Result<u32>) -> Result<(), Refusal> {
    retrying(|| judge_persisted(call()?))
}

fn retrying(mut command: impl FnMut() -> Result<(), Refusal>) -> Result<(), Refusal> {
    for tries in 1..TRIES {
        match command() {
            Err(refusal) if refusal.is_passing() => {
                std::thread::sleep(Duration::from_millis(1) * (tries - 1).pow(2));
            }
            outcome => return outcome,
        }
    }
    command()
}

fn judge(reply: &Reply) -> Result<(), Refusal> {
    match (reply.status, reply.host_status, sense(&reply.sense)) {
        // Some adapters add an error of their own to a conflict.
        (RESERVATION_CONFLICT, ..) => Err(Refusal::Conflict),
        (GOOD, 0, _) | (CHECK_CONDITION, 0, Some([RECOVERED_ERROR, ..])) => Ok(()),
        (CHECK_CONDITION, _, Some([key, code, qualifier])) => {
            Err(Refusal::Sense { key, code, qualifier })
        }
        (status, host, _) => Err(Refusal::Status(u32::from(host) << 16 | u32::from(status))),
    }
}

/// Newer kernels give a `pr_status`. Older ones give the SCSI result, with more in its upper
/// bytes, or the NVMe status.
fn judge_persisted(status: u32) -> Result<(), Refusal> {
    match status {
        0 => Ok(()),
        _ if status as u8 == RESERVATION_CONFLICT => Err(Refusal::Conflict),
        _ if status & 0x7ff == NVME_RESERVATION_CONFLICT => Err(Refusal::Conflict),
        _ => Err(Refusal::Status(status)),
    }
}

/// The key, the additional code and its qualifier, in the fixed or the descriptor format.
fn sense(bytes: &[u8]) -> Option<[u8; 3]> {
    let at = |index: usize| bytes.get(index).copied().unwrap_or(0);
    match bytes.first()? & 0x7f {
        // A deferred error belongs to an earlier command, and says nothing good of this one.
        0x70 => Some([at(2) & 0xf, at(12), at(13)]),
        0x72 => Some([at(1) & 0xf, at(2), at(3)]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(sense: &[u8]) -> Reply {
        Reply { status: CHECK_CONDITION, host_status: 0, sense: sense.into() }
    }

    /// How it ends, and after how many of the replies.
    fn after(replies: &[Reply]) -> (Result<(), String>, usize) {
        let mut left = replies.iter();
        let outcome = retrying(|| judge(left.next().unwrap()));
        (outcome.map_err(|it| it.to_string()), replies.len() - left.len())
    }

    #[test]
    fn unit_attentions_are_retried_in_either_format_but_not_for_ever() {
        let fixed = check(&[0xf0, 0, 6, 0, 0, 0, 0, 10, 0, 0, 0, 0, 0x2a, 0x05]);
        let descriptor = check(&[0x72, 6, 0x29, 0x03]);
        assert_eq!(after(&[fixed.clone(), descriptor, Reply::default()]), (Ok(()), 3));
        let text = "the device answers with sense key 0x6, code 2A/05";
        assert_eq!(after(&vec![fixed; 20]), (Err(text.into()), 8));
    }

    #[test]
    fn only_the_device_can_say_that_a_command_was_done() {
        let lost = Reply { host_status: 0x0f, ..Reply::default() };
        let conflict = Reply { status: 0x18, host_status: 0x11, sense: Vec::new() };
        let deferred = check(&[0x73, 1, 0, 0]);
        for reply in [lost, conflict.clone(), deferred, check(&[0x72, 5, 0x24, 0]), check(&[])] {
            assert!(judge(&reply).is_err(), "{reply:?}");
        }
        assert_eq!(after(&[conflict, Reply::default()]), (Err("reservation conflict".into()), 1));
    }

    #[test]
    fn every_kernel_is_understood_to_say_conflict() {
        for status in [0x18, 0x118, 0x11_0018, 0x83, 0x4083] {
            assert!(matches!(judge_persisted(status), Err(Refusal::Conflict)), "{status:#x}");
        }
        for status in [0x2, 0x402, 0x1_0000, 0xe_0000] {
            assert!(matches!(judge_persisted(status), Err(Refusal::Status(_))), "{status:#x}");
        }
    }
}
