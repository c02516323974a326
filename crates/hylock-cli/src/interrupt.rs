//! Leaving in good order on Ctrl-C. A waiter that just died would leave the lock abandoned.

use std::time::Duration;

use hylock::Cancel;
use hylock_sys::signal::SignalFd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

/// How long leaving may take before the signal has its way, in case the storage hangs.
const PATIENCE: Duration = Duration::from_secs(3);

/// Runs `work`, which a signal to end cancels. The signal takes effect once `work` has returned.
/// Call it once, before any thread starts.
pub fn deferred<T>(work: impl FnOnce(&Cancel) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (signals, mask) = SignalFd::divert(&[Signal::INT, Signal::TERM, Signal::HUP])?;
    let cancel = Cancel::new();
    let canceller = cancel.clone();
    std::thread::Builder::new().spawn(move || {
        // Never read, so the signal stays pending.
        let wait = || poll(&mut [PollFd::new(&signals, PollFlags::IN)], None);
        if rustix::io::retry_on_intr(wait).is_ok() {
            canceller.cancel();
            std::thread::sleep(PATIENCE);
        }
        mask.restore();
    })?;
    let outcome = work(&cancel);
    mask.restore();
    outcome
}
