//! The ioctls behind SCSI and NVMe reservations. They pass bytes on, and judge nothing.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::ioctl::{Opcode, opcode};

use crate::check;

const SG_IO: Opcode = 0x2285;
const SG_SCSI_RESET: Opcode = 0x2284;
const SG_SCSI_RESET_DEVICE: c_int = 1;
/// Without this, a reset that fails goes on to the whole target, bus and adapter.
const SG_SCSI_RESET_NO_ESCALATE: c_int = 0x100;

const IOC_PR_REGISTER: Opcode = opcode::write::<TwoKeys>(b'p', 200);
const IOC_PR_RESERVE: Opcode = opcode::write::<OneKey>(b'p', 201);
const IOC_PR_PREEMPT_ABORT: Opcode = opcode::write::<TwoKeys>(b'p', 204);
const PR_FL_IGNORE_KEY: u32 = 1;
const PR_WRITE_EXCLUSIVE_ALL_REGS: u32 = 5;

const NVME_IOCTL_ID: Opcode = opcode::none(b'N', 0x40);
const NVME_IOCTL_IO_CMD: Opcode = opcode::read_write::<NvmeCommand>(b'N', 0x43);
const NVME_RESERVATION_REPORT: u8 = 0x0e;

/// As long as the kernel gives its own reservation commands.
const TIMEOUT_MS: u32 = 30_000;

/// `struct sg_io_hdr`.
#[repr(C)]
struct SgHeader {
    interface_id: c_int,
    direction: c_int,
    command_length: u8,
    sense_room: u8,
    iovec_count: u16,
    data_length: u32,
    data: *mut c_void,
    command: *const u8,
    sense: *mut u8,
    timeout_ms: u32,
    flags: u32,
    pack_id: c_int,
    user: *mut c_void,
    status: u8,
    masked_status: u8,
    message_status: u8,
    sense_length: u8,
    host_status: u16,
    driver_status: u16,
    residue: c_int,
    duration: u32,
    info: u32,
}

/// `struct pr_registration` and `struct pr_preempt`.
#[repr(C)]
struct TwoKeys([u64; 2], [u32; 2]);

/// `struct pr_reservation`.
#[repr(C)]
struct OneKey(u64, [u32; 2]);

/// `struct nvme_passthru_cmd`.
#[derive(Default)]
#[repr(C)]
struct NvmeCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    words_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<SgHeader>() == 40 + 6 * size_of::<usize>());
const _: () = assert!(size_of::<NvmeCommand>() == 72 && size_of::<TwoKeys>() == 24);

/// The data of a SCSI command.
pub enum Data<'a> {
    /// It has none.
    None,
    /// For the device.
    Out(&'a [u8]),
    /// From the device.
    In(&'a mut [u8]),
}

/// How a SCSI command ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The device's status byte.
    pub status: u8,
    /// Not 0 if the adapter or the path had something to say.
    pub host_status: u16,
    /// The sense data, if any.
    pub sense: Vec<u8>,
}

/// Sends one SCSI command, which the kernel does not repeat. It needs `CAP_SYS_RAWIO`.
pub fn scsi_command(device: BorrowedFd<'_>, command: &[u8], data: Data<'_>) -> io::Result<Reply> {
    let (direction, data, length) = match data {
        Data::None => (-1, ptr::null_mut(), 0),
        Data::Out(bytes) => (-2, bytes.as_ptr().cast_mut(), bytes.len()),
        Data::In(bytes) => (-3, bytes.as_mut_ptr(), bytes.len()),
    };
    let mut sense = [0; 96];
    let mut header = SgHeader {
        interface_id: b'S'.into(),
        direction,
        command_length: command.len().try_into().map_err(io::Error::other)?,
        sense_room: sense.len() as u8,
        data_length: length.try_into().map_err(io::Error::other)?,
        data: data.cast(),
        command: command.as_ptr(),
        sense: sense.as_mut_ptr(),
        timeout_ms: TIMEOUT_MS,
        // SAFETY: zeros are valid for integers and raw pointers.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: the header is what SG_IO takes, and its buffers outlive the call with the lengths
    // given. The kernel writes to the data only for `Data::In`.
    unsafe { ioctl(device, SG_IO, &raw mut header) }?;
    let sense = sense.into_iter().take(header.sense_length.into()).collect();
    Ok(Reply { status: header.status, host_status: header.host_status, sense })
}

/// Resets the logical unit, which ends any SCSI-2 reservation and aborts every host's commands.
pub fn reset_unit(device: BorrowedFd<'_>) -> io::Result<()> {
    let mut scope = SG_SCSI_RESET_DEVICE | SG_SCSI_RESET_NO_ESCALATE;
    // SAFETY: it takes a pointer to an int.
    unsafe { ioctl(device, SG_SCSI_RESET, &raw mut scope) }.map(drop)
}

/// Registers `key`, to outlast a loss of power. SCSI replaces any key of this path; NVMe does so
/// only if `replaces` is set, and then needs there to be one.
///
/// Like the next two, it gives the device's status, which is 0 for success.
pub fn register(device: BorrowedFd<'_>, key: u64, replaces: bool) -> io::Result<u32> {
    let mut keys = TwoKeys([if replaces { key } else { 0 }, key], [PR_FL_IGNORE_KEY, 0]);
    // SAFETY: it takes a `struct pr_registration`.
    unsafe { ioctl(device, IOC_PR_REGISTER, &raw mut keys) }
}

/// Lets only registered machines write, for as long as there is one.
pub fn reserve_for_all_registrants(device: BorrowedFd<'_>, key: u64) -> io::Result<u32> {
    let mut key = OneKey(key, [PR_WRITE_EXCLUSIVE_ALL_REGS, 0]);
    // SAFETY: it takes a `struct pr_reservation`.
    unsafe { ioctl(device, IOC_PR_RESERVE, &raw mut key) }
}

/// Removes every registration of `victim`, and aborts the commands that were sent under it.
pub fn preempt_and_abort(device: BorrowedFd<'_>, own: u64, victim: u64) -> io::Result<u32> {
    let mut keys = TwoKeys([own, victim], [PR_WRITE_EXCLUSIVE_ALL_REGS, 0]);
    // SAFETY: it takes a `struct pr_preempt`.
    unsafe { ioctl(device, IOC_PR_PREEMPT_ABORT, &raw mut keys) }
}

/// Fills `report` with an NVMe Reservation Report, and gives the status. `is_extended` asks for
/// the form with 128-bit host identifiers.
pub fn nvme_report(
    device: BorrowedFd<'_>,
    report: &mut [u8],
    is_extended: bool,
) -> io::Result<u32> {
    let length = u32::try_from(report.len()).map_err(io::Error::other)?;
    let last_word = (length / 4).checked_sub(1).ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = NvmeCommand {
        opcode: NVME_RESERVATION_REPORT,
        // SAFETY: it takes no argument, and returns the namespace.
        namespace: unsafe { ioctl(device, NVME_IOCTL_ID, ptr::null_mut::<()>()) }?,
        data: report.as_mut_ptr() as u64,
        data_length: length,
        words_10_to_15: [last_word, is_extended.into(), 0, 0, 0, 0],
        timeout_ms: TIMEOUT_MS,
        ..NvmeCommand::default()
    };
    // SAFETY: it takes a `struct nvme_passthru_cmd`, whose buffer outlives the call.
    unsafe { ioctl(device, NVME_IOCTL_IO_CMD, &raw mut command) }
}

/// # Safety
///
/// `argument` must be what `request` takes.
unsafe fn ioctl<T>(device: BorrowedFd<'_>, request: Opcode, argument: *mut T) -> io::Result<u32> {
    // SAFETY: the caller vouches for the argument.
    check(unsafe { libc::ioctl(device.as_raw_fd(), request as _, argument) }).map(|it| it as u32)
}
