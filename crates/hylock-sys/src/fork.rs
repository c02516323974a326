//! Making a process without running another program, and choosing what it keeps open.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use crate::check;

/// `EX_SOFTWARE`.
const PANICKED: u8 = 70;

/// Runs `child` in a copy of this process, which then exits with the code that it returns.
///
/// The copy never returns here, and runs no exit handler and no destructor of the caller's. Only
/// the calling thread is copied. So if there are others, `child` must take no lock that they might
/// have held, such as those of logging, standard output and the environment. It may allocate:
/// allocators ready themselves for a fork.
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: the copy has its own memory, and ends below without unwinding into the caller.
    match Pid::from_raw(check(unsafe { libc::fork() })?) {
        Some(pid) => Ok(pid),
        None => {
            let code = catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED);
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(code.into()) }
        }
    }
}

/// Closes every descriptor but `kept`. Standard streams that it closes become unusable stand-ins,
/// so that a stray message cannot reach a file that is opened later.
///
/// Whatever owns a closed descriptor must never be used or dropped again. That holds for what a
/// [`fork`] left behind, and for what a program inherited.
pub fn close_all_except(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 0;
    for &fd in &kept {
        if first < fd {
            close_range(first, fd - 1, 0)?;
        }
        first = fd + 1;
    }
    close_range(first, u32::MAX, 0)?;
    for _ in (0..3).filter(|stream| !kept.contains(stream)) {
        // The lowest free number is the stream's.
        let _ = rustix::fs::open("/", OFlags::PATH, Mode::empty())?.into_raw_fd();
    }
    Ok(())
}

/// Gives this thread, and those that it starts, a copy of the descriptor table that lacks `fd`.
///
/// A killed process keeps a table open until the last thread that uses it has left the kernel,
/// which on hung storage may be never. After this call these threads cannot keep `fd` open.
/// Descriptors that either side opens from now on mean nothing to the other.
pub fn close_in_this_thread(fd: BorrowedFd<'_>) -> io::Result<()> {
    let fd = fd.as_raw_fd() as u32;
    close_range(fd, fd, libc::CLOSE_RANGE_UNSHARE)
}

fn close_range(first: u32, last: u32, flags: u32) -> io::Result<()> {
    // SAFETY: it takes no pointers, and the callers' documents say who gives the descriptors up.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
}
