//! The calls of `linux/watchdog.h`.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::ioctl::{Getter, Opcode, Updater, ioctl, opcode};

const GET_SUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
const SET_OPTIONS: Opcode = opcode::read::<i32>(b'W', 4);
const KEEP_ALIVE: Opcode = opcode::read::<i32>(b'W', 5);
const SET_TIMEOUT: Opcode = opcode::read_write::<i32>(b'W', 6);
const GET_TIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
const DISABLE_CARD: i32 = 1;
const ENABLE_CARD: i32 = 2;
/// `WDIOF_ALARMONLY`.
const ALARM_ONLY: u32 = 0x400;

/// What a driver says of itself.
#[repr(C)]
#[derive(Debug)]
pub struct Info {
    options: u32,
    firmware_version: u32,
    identity: [u8; 32],
}

impl Info {
    /// Its name.
    pub fn identity(&self) -> &[u8] {
        self.identity.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Whether it resets the machine, and does not merely raise an alarm.
    pub fn resets(&self) -> bool {
        self.options & ALARM_ONLY == 0
    }
}

/// Asks the driver.
pub fn info(device: BorrowedFd<'_>) -> io::Result<Info> {
    // SAFETY: the call fills in a `struct watchdog_info`, for which any bytes are valid.
    Ok(unsafe { ioctl(device, Getter::<GET_SUPPORT, Info>::new()) }?)
}

/// Starts or stops the timer. Under `nowayout` it cannot be stopped.
pub fn set_running(device: BorrowedFd<'_>, is_running: bool) -> io::Result<()> {
    call::<SET_OPTIONS>(device, if is_running { ENABLE_CARD } else { DISABLE_CARD }).map(drop)
}

/// Starts the timeout afresh.
pub fn keep_alive(device: BorrowedFd<'_>) -> io::Result<()> {
    call::<KEEP_ALIVE>(device, 0).map(drop)
}

/// Asks for a timeout in seconds, and returns the one that the device chose. It also keeps alive.
pub fn set_timeout(device: BorrowedFd<'_>, seconds: u16) -> io::Result<u32> {
    call::<SET_TIMEOUT>(device, seconds.into())
}

/// The timeout, in seconds.
pub fn timeout(device: BorrowedFd<'_>) -> io::Result<u32> {
    call::<GET_TIMEOUT>(device, 0)
}

fn call<const CODE: Opcode>(device: BorrowedFd<'_>, mut value: i32) -> io::Result<u32> {
    // SAFETY: each of these calls reads or writes one `int`.
    unsafe { ioctl(device, Updater::<CODE, i32>::new(&mut value)) }?;
    Ok(value as u32)
}
