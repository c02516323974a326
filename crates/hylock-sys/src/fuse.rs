//! A timer on which the kernel kills this process, whether or not the process is running.

use std::{io, mem, ptr};

use rustix::time::Timespec;

use crate::check;

/// Sends SIGKILL to the process that made it, at a time on `CLOCK_BOOTTIME`.
///
/// A forked child does not inherit the timer, and its copy of this value does nothing.
#[derive(Debug)]
pub struct Fuse {
    timer: libc::timer_t,
    process: u32,
}

// SAFETY: `timer_t` is an identifier that belongs to the process, not memory that we read.
unsafe impl Send for Fuse {}

impl Fuse {
    /// One that is not lit.
    pub fn new() -> io::Result<Fuse> {
        // SAFETY: zeros are a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGKILL;
        let mut timer = ptr::null_mut();
        // SAFETY: both pointers are to live values of the right types.
        check(unsafe { libc::timer_create(libc::CLOCK_BOOTTIME, &mut event, &mut timer) })?;
        Ok(Fuse { timer, process: std::process::id() })
    }

    /// Sets when it fires, in place of any earlier setting. `None` puts it out.
    pub fn set(&self, at: Option<Timespec>) {
        if self.process != std::process::id() {
            return;
        }
        // SAFETY: zeros are a valid `itimerspec`, which disarms.
        let mut setting: libc::itimerspec = unsafe { mem::zeroed() };
        if let Some(at) = at {
            setting.it_value.tv_sec = at.tv_sec as _;
            setting.it_value.tv_nsec = at.tv_nsec as _;
        }
        // SAFETY: the timer is live, and the old setting may be null.
        let result = unsafe {
            libc::timer_settime(self.timer, libc::TIMER_ABSTIME, &setting, ptr::null_mut())
        };
        check(result).expect("a live timer takes any valid time");
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: the timer is live, and never used again.
            unsafe { libc::timer_delete(self.timer) };
        }
    }
}
