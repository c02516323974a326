//! Running ahead of ordinary processes.

use std::{io, mem};

use crate::check;

/// Gives this thread a real-time `priority`, from 1 up, which nothing that it starts inherits.
pub fn make_real_time(priority: i32) -> io::Result<()> {
    // SAFETY: zeros are a valid `sched_param`.
    let mut parameters: libc::sched_param = unsafe { mem::zeroed() };
    parameters.sched_priority = priority;
    let policy = libc::SCHED_RR | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the parameters are live. musl's wrapper of this call does nothing.
    check(unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const parameters) })
        .map(drop)
}
