//! Becoming another program, and finding the descriptors that the last one left open.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use crate::check;

/// Replaces this process's program with the open file `program`, and keeps `kept` open for it.
///
/// It returns only if it cannot, and has then changed nothing. The standard library's `exec`
/// would by then have made SIGPIPE fatal.
pub fn exec(
    program: BorrowedFd<'_>,
    arguments: &[OsString],
    environment: &[OsString],
    kept: &[RawFd],
) -> io::Error {
    let attempt = || {
        let (arguments, environment) = (c_strings(arguments)?, c_strings(environment)?);
        let (argv, envp) = (pointers(&arguments), pointers(&environment));
        kept.iter().try_for_each(|&fd| set_flags(fd, 0))?;
        // SAFETY: both lists end with a null pointer, and their strings are live.
        check(unsafe { libc::fexecve(program.as_raw_fd(), argv.as_ptr(), envp.as_ptr()) })
    };
    let error = attempt().expect_err("an exec that succeeds does not return");
    kept.iter().for_each(|&fd| drop(set_flags(fd, libc::FD_CLOEXEC)));
    error
}

/// Takes over a descriptor that [`exec`] kept. A second call for the same one fails.
pub fn inherit(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it takes no pointers.
    if fd < 3 || check(unsafe { libc::fcntl(fd, libc::F_GETFD) })? & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other(format!("descriptor {fd} was not inherited")));
    }
    set_flags(fd, libc::FD_CLOEXEC)?;
    // SAFETY: it is open, and has no owner: all that this program opens is closed on exec.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn set_flags(fd: RawFd, flags: libc::c_int) -> io::Result<()> {
    // SAFETY: it takes no pointers.
    check(unsafe { libc::fcntl(fd, libc::F_SETFD, flags) }).map(drop)
}

fn c_strings(texts: &[OsString]) -> io::Result<Vec<CString>> {
    texts.iter().map(|text| Ok(CString::new(text.as_bytes())?)).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const libc::c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
