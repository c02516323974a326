//! From the library's errors to the classes of `hylock._errors`.

use std::io::ErrorKind;

use hylock::admin::AdminError;
use hylock::{Error, Lapse};
use pyo3::prelude::*;

mod class {
    macro_rules! import {
        ($($name:ident),+) => { $(pyo3::import_exception!(hylock._errors, $name);)+ };
    }
    import!(Error, Busy, TimedOut, Deadlock, Lost, Released, Forked, Closed, StillHeld, Misuse);
    import!(BadArgument, NotFound, Denied, BadLockspace, StorageError, Full, DaemonError);
}

pub type Result<T> = std::result::Result<T, Failure>;

/// It becomes an exception only once the GIL is held.
pub enum Failure {
    Library(Error),
    Released,
    /// Another conversion or `set_value` of the lock is under way.
    Changing,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Library(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        match failure {
            Failure::Library(error) => exception(&error),
            Failure::Released => {
                class::Released::new_err("the lock has been released\nhelp: lock it again")
            }
            Failure::Changing => class::Misuse::new_err(
                "another thread or task is converting this lock, or setting its value\n\
                 help: make one such call at a time",
            ),
        }
    }
}

fn exception(error: &Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Busy => class::Busy::new_err(message),
        Error::TimedOut => class::TimedOut::new_err(message),
        Error::Deadlock => class::Deadlock::new_err(message),
        Error::Lost(lapse) => class::Lost::new_err((message, reason(*lapse))),
        Error::Internal => class::Lost::new_err((message, "internal")),
        Error::Forked => class::Forked::new_err(message),
        Error::Closed => class::Closed::new_err(message),
        Error::StillHeld { .. } => class::StillHeld::new_err(message),
        Error::NotSoleWriter { .. } | Error::Unrepaired => class::Misuse::new_err(message),
        Error::BadName { .. }
        | Error::TooLong { .. }
        | Error::BadSetting { .. }
        | Error::Admin(AdminError::Geometry(_)) => class::BadArgument::new_err(message),
        Error::NotFound { .. } | Error::Admin(AdminError::Nowhere { .. }) => {
            class::NotFound::new_err(message)
        }
        Error::Io { cause, .. } if cause.kind() == ErrorKind::PermissionDenied => {
            class::Denied::new_err(message)
        }
        Error::NotStorage { .. }
        | Error::NoDirectIo { .. }
        | Error::Foreign { .. }
        | Error::Damaged { .. }
        | Error::Truncated { .. }
        | Error::NewerFormat { .. }
        | Error::Unsupported { .. }
        | Error::SectorSize { .. }
        | Error::Replaced { .. } => class::BadLockspace::new_err(message),
        Error::Storage { .. } => class::StorageError::new_err(message),
        Error::RowFull { .. }
        | Error::NoSlot { .. }
        | Error::Limit { .. }
        | Error::Admin(AdminError::NoRoom { .. }) => class::Full::new_err(message),
        Error::Daemon { .. } => class::DaemonError::new_err(message),
        _ => class::Error::new_err(message),
    }
}

/// The causes that a program can treat apart. The message has the rest.
fn reason(lapse: Lapse) -> &'static str {
    match lapse {
        Lapse::Evicted => "evicted",
        Lapse::DaemonLost => "daemon",
        Lapse::SpaceReplaced => "replaced",
        _ => "lease",
    }
}
