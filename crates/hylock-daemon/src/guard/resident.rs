//! Keeping on time while the machine is short of memory or CPU. Each step is taken only where the
//! system permits it.

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit, setpriority_process};

/// Keeps each page of this process in memory, from when it is first used.
pub(super) fn lock_memory() {
    // Under a limit, locking would make later allocations fail. The call is refused if more than
    // the limit is mapped, unless the process is exempt: so see to it that more is.
    let limit = getrlimit(Resource::Memlock).current;
    let mut ballast = Vec::<u8>::new();
    if ballast.try_reserve(limit.unwrap_or(0) as usize).is_err() {
        return;
    }
    let flags = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;
    if let Err(error) = mlockall(flags) {
        tracing::debug!("cannot lock the daemon's memory: {error}");
    }
    std::hint::black_box(ballast);
}

/// For the guard, whose work clients can add to, so that it must not be real-time.
pub(super) fn favour_this_process() {
    let _ = setpriority_process(None, -20);
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
}
