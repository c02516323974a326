//! The results that clients branch on: a negative errno, or one of sanlock's own from -201 down.
//!
//! A number says little, so whatever an operator must act on is logged too.

use hylock::Error;
use hylock::areas::AreaError;
use rustix::io::Errno;
use tracing::warn;

use crate::wire::Spot;

pub type Code = i32;

const fn errno(errno: Errno) -> Code {
    -errno.raw_os_error()
}

/// Also a release of what is not held, and sizes that do not go together.
pub const NOT_PERMITTED: Code = errno(Errno::PERM);
pub const NOT_FOUND: Code = errno(Errno::NOENT);
pub const UNREGISTERED: Code = errno(Errno::SRCH);
pub const IO: Code = errno(Errno::IO);
pub const TOO_BIG: Code = errno(Errno::TOOBIG);
/// Also a lease that others share.
pub const AGAIN: Code = errno(Errno::AGAIN);
pub const OVER_LIMIT: Code = errno(Errno::NOMEM);
pub const BUSY: Code = errno(Errno::BUSY);
pub const EXISTS: Code = errno(Errno::EXIST);
pub const NO_DEVICE: Code = errno(Errno::NODEV);
pub const INVALID: Code = errno(Errno::INVAL);
pub const NO_LOCKSPACE: Code = errno(Errno::NOSPC);
pub const OUT_OF_RANGE: Code = errno(Errno::RANGE);
pub const GARBLED: Code = errno(Errno::PROTO);
pub const PAST_END: Code = errno(Errno::MSGSIZE);
pub const UNSUPPORTED: Code = errno(Errno::OPNOTSUPP);
pub const CUT_SHORT: Code = errno(Errno::NOTCONN);
pub const SHUTTING_DOWN: Code = errno(Errno::SHUTDOWN);
pub const ALREADY: Code = errno(Errno::ALREADY);
pub const IN_PROGRESS: Code = errno(Errno::INPROGRESS);
pub const CLIENT_GONE: Code = errno(Errno::STALE);
pub const ORPHANED: Code = errno(Errno::UCLEAN);

pub const TIMED_OUT: Code = -202;
pub const NO_WATCHDOG: Code = -203;
pub const BLANK: Code = -223;
pub const OTHER_FORMAT: Code = -224;
pub const OTHER_LOCKSPACE: Code = -226;
pub const OTHER_RESOURCE: Code = -227;
pub const TOO_FEW_HOSTS: Code = -228;
pub const DAMAGED: Code = -229;
pub const BAD_HOST_ID: Code = -231;
pub const OTHER_VERSION: Code = -240;
pub const OWNED: Code = -243;
pub const OWNER_EXPIRING: Code = -247;
pub const HOST_ID_IN_USE: Code = -262;
pub const REQUEST_OLD: Code = -272;

pub(crate) fn unsupported(what: &str) -> Code {
    warn!("a sanlock client is refused {what}\nhelp: docs/sanlock.md lists what is served");
    UNSUPPORTED
}

pub(crate) fn over_limit(what: &str, limit: usize) -> Code {
    warn!("sanlock's clients have reached the limit of {limit} {what}\nhelp: raise it in [limits]");
    OVER_LIMIT
}

pub(crate) fn of_area(spot: &Spot, error: AreaError) -> Code {
    let code = match &error {
        // Clients look for both as a matter of course.
        AreaError::Blank => return BLANK,
        AreaError::PastEnd => return PAST_END,
        AreaError::OtherKind => BLANK,
        // Never BLANK, which lvmlockd takes for a free slot.
        AreaError::Sanlock | AreaError::Newer(_) => OTHER_FORMAT,
        AreaError::Damaged => DAMAGED,
        AreaError::Unfit(_) => INVALID,
        AreaError::InUse => BUSY,
        AreaError::TooLong => TOO_BIG,
        AreaError::NoLease => NO_LOCKSPACE,
        AreaError::Io(cause) => of_io(cause),
        AreaError::Disk(error) => return of_library(error.clone()),
    };
    warn!(path = ?spot.path, offset = spot.offset, "a sanlock client is refused: {error}");
    code
}

pub(crate) fn of_library(error: Error) -> Code {
    if let Error::NotFound { path } = error {
        warn!(?path, "a sanlock client names a missing file\nhelp: create it, or check the path");
        return NOT_FOUND;
    }
    warn!("a sanlock client is refused: {error}");
    match error {
        Error::Io { cause, .. } => of_io(&cause),
        _ => INVALID,
    }
}

fn of_io(cause: &std::io::Error) -> Code {
    match cause.raw_os_error() {
        Some(number) => -number,
        None if cause.kind() == std::io::ErrorKind::NotFound => NOT_FOUND,
        None => IO,
    }
}
