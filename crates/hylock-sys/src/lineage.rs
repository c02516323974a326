//! Telling a process from its forked children, with no system call.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

/// Has every later `fork` raise [`fork_count`] in the child.
pub fn count_forks() -> io::Result<()> {
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // Racing callers may each add a handler, which is harmless. A `Once` could be left half done
    // by a fork.
    if !IS_COUNTING.load(Ordering::Acquire) {
        // SAFETY: the handler touches only an atomic, which is safe in a forked child.
        match unsafe { libc::pthread_atfork(None, None, Some(count)) } {
            0 => IS_COUNTING.store(true, Ordering::Release),
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
    }
    Ok(())
}

/// Never changes within a process, and is higher in a child forked after [`count_forks`].
#[inline]
pub fn fork_count() -> u64 {
    FORKS.load(Ordering::Relaxed)
}
