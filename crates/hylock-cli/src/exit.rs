//! How the program ends: one message on stderr, and a code from sysexits.h.

use std::io::{self, Write};
use std::process::ExitCode;

use hylock::admin::AdminError;
use hylock::{Error, FenceError};
use hylock_convert::ConvertError;
use hylock_daemon::config::ConfigError;
use hylock_daemon::observatory::MetricsError;

/// The lock is in use, as flock(1) says it.
pub const CONFLICT: u8 = 1;
/// The arguments or variables are wrong.
pub const USAGE: u8 = 64;
/// The storage holds no usable lockspace.
pub const DATA: u8 = 65;
/// The lockspace does not exist.
pub const NO_INPUT: u8 = 66;
/// The host to forget does not exist.
pub const NO_HOST: u8 = 68;
/// Something is full, in use or not supported.
pub const UNAVAILABLE: u8 = 69;
/// A fault in hylock.
pub const SOFTWARE: u8 = 70;
/// The system refused a process, a socket or memory.
pub const OS: u8 = 71;
/// The lockspace cannot be created, or would overwrite data.
pub const CANNOT_CREATE: u8 = 73;
/// Reading or writing failed.
pub const IO: u8 = 74;
/// The lock was lost. Nothing else ends with this code.
pub const LOST: u8 = 75;
/// Permission was denied.
pub const NO_PERMISSION: u8 = 77;
/// The daemon's configuration is wrong.
pub const CONFIG: u8 = 78;

/// Input that the parser could not judge.
#[derive(Debug, thiserror::Error)]
#[error("{cause}\nhelp: {help}")]
pub struct Usage {
    pub cause: &'static str,
    pub help: &'static str,
}

/// Prints `error`, and gives the code to exit with.
pub fn report(error: &anyhow::Error) -> u8 {
    // The reader of the output has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    if hylock_daemon::log::is_journal() {
        let lines: String = format!("{error:#}").lines().map(|it| format!("<3>{it}\n")).collect();
        let _ = io::stderr().write_all(lines.as_bytes());
    } else {
        say(format_args!("{error:#}"));
    }
    if let Some(error) = error.downcast_ref::<Error>() {
        code_of(error)
    } else if let Some(error) = error.downcast_ref::<ConvertError>() {
        code_of_convert(error)
    } else if error.is::<crate::areas::Foreign>() {
        DATA
    } else if error.is::<Usage>() {
        USAGE
    } else if error.is::<ConfigError>() {
        CONFIG
    } else if error.is::<MetricsError>() {
        UNAVAILABLE
    } else {
        error.downcast_ref::<io::Error>().map_or(SOFTWARE, code_of_io)
    }
}

/// Prints what the parser has to say, which may be the help that was asked for.
pub fn report_usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(if error.use_stderr() { USAGE } else { 0 })
}

/// Tells the user something on stderr, in one write. Unlike `eprintln!`, it never panics.
pub fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("hylock: {message}\n").as_bytes());
}

/// The code for one of the library's errors.
pub fn code_of(error: &Error) -> u8 {
    match error {
        Error::Busy | Error::TimedOut => CONFLICT,
        Error::Lost(_) => LOST,
        Error::BadName { .. } | Error::TooLong { .. } | Error::BadSetting { .. } => USAGE,
        Error::NotFound { .. } | Error::NotStorage { .. } => NO_INPUT,
        Error::Foreign { .. }
        | Error::Damaged { .. }
        | Error::Truncated { .. }
        | Error::NewerFormat { .. }
        | Error::Unsupported { .. }
        | Error::Replaced { .. } => DATA,
        Error::RowFull { .. }
        | Error::Daemon { .. }
        | Error::Limit { .. }
        | Error::NoSlot { .. }
        | Error::NoSignal { .. }
        | Error::NoDirectIo { .. }
        | Error::SectorSize { .. } => UNAVAILABLE,
        Error::Storage { .. } => IO,
        Error::Io { cause, .. } => code_of_io(cause),
        Error::Fence(FenceError::NoMeans) => USAGE,
        Error::Fence(FenceError::Refused { .. }) => IO,
        Error::Fence(_) => UNAVAILABLE,
        Error::Admin(error) => code_of_admin(error),
        _ => SOFTWARE,
    }
}

fn code_of_admin(error: &AdminError) -> u8 {
    match error {
        AdminError::Timings(_) | AdminError::Geometry(_) | AdminError::AmbiguousHost { .. } => {
            USAGE
        }
        AdminError::Uncheckable { .. } => DATA,
        AdminError::NoSuchHost { .. } => NO_HOST,
        AdminError::Claimed { .. }
        | AdminError::LiveHosts { .. }
        | AdminError::Repairing { .. }
        | AdminError::HostAlive { .. } => UNAVAILABLE,
        AdminError::HoldsData { .. }
        | AdminError::Partitioned { .. }
        | AdminError::TooSmall { .. }
        | AdminError::NoRoom { .. }
        | AdminError::Nowhere { .. } => CANNOT_CREATE,
        _ => SOFTWARE,
    }
}

fn code_of_convert(error: &ConvertError) -> u8 {
    match error {
        ConvertError::Storage(error) => code_of(error),
        ConvertError::Io { cause, .. } => code_of_io(cause),
        ConvertError::Running { .. } | ConvertError::Disturbed { .. } => UNAVAILABLE,
        ConvertError::Unfinished { .. } => USAGE,
        ConvertError::NoLockspace { .. }
        | ConvertError::Unusable { .. }
        | ConvertError::NoRoomForBlock { .. } => DATA,
    }
}

fn code_of_io(error: &io::Error) -> u8 {
    use rustix::io::Errno;
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => NO_PERMISSION,
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => NO_INPUT,
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => OS,
        Some(Errno::ADDRINUSE | Errno::ADDRNOTAVAIL) => UNAVAILABLE,
        None if error.kind() == io::ErrorKind::PermissionDenied => NO_PERMISSION,
        _ => IO,
    }
}
