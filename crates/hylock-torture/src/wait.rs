//! Waits that are bounded, and that fail on Ctrl-C so that the rig is taken down.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const STEP: Duration = Duration::from_millis(50);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Whether `is_so` came true within `patience`.
pub fn within(patience: Duration, mut is_so: impl FnMut() -> Result<bool>) -> Result<bool> {
    let end = Instant::now() + patience;
    loop {
        ensure!(!is_interrupted(), "interrupted");
        if is_so()? {
            return Ok(true);
        }
        let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(false) };
        std::thread::sleep(left.min(STEP));
    }
}

pub fn until(what: &str, patience: Duration, is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(within(patience, is_so)?, "waited {patience:.0?} in vain for {what}");
    Ok(())
}

pub fn sleep(span: Duration) -> Result<()> {
    within(span, || Ok(false)).map(drop)
}

/// For taking things down, which an interrupt must not cut short.
pub fn insist(mut is_done: impl FnMut() -> bool) -> bool {
    (0..400).any(|_| {
        is_done() || {
            std::thread::sleep(STEP);
            false
        }
    })
}
