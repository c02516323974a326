//! Changing the mode of a lock that is held.

use std::time::Duration;

use hylock_core::Mode;

use crate::lock::Change;
use crate::{Cancel, Error, Lock, Result};

/// A change of mode, from [`Lock::conversion`]. Nothing happens until one of the `wait` methods is
/// called. See [`Lock::convert`].
#[derive(Debug)]
#[must_use = "a conversion does nothing until it is waited for"]
pub struct Conversion<'a> {
    lock: &'a mut Lock,
    mode: Mode,
    is_try: bool,
    cancel: Option<&'a Cancel>,
    token_before: u64,
}

impl<'a> Conversion<'a> {
    pub(crate) fn new(lock: &'a mut Lock, mode: Mode) -> Conversion<'a> {
        Conversion { token_before: lock.token(), lock, mode, is_try: false, cancel: None }
    }

    /// Makes it a try, which fails with [`Error::Busy`] instead of waiting for another holder.
    pub fn no_wait(self) -> Conversion<'a> {
        Conversion { is_try: true, ..self }
    }

    /// Lets another thread end the wait.
    pub fn cancel_on(self, cancel: &'a Cancel) -> Conversion<'a> {
        Conversion { cancel: Some(cancel), ..self }
    }

    /// Blocks until it is granted or refused.
    pub fn wait(self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, but fails with [`Error::TimedOut`] after `timeout`.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<()> {
        let space = self.lock.space().clone();
        let outcome = space.block_for(timeout, self.convert()).unwrap_or(Err(Error::TimedOut));
        self.unless_granted(outcome)
    }

    /// Waits without blocking. Dropping the future gives up; [`Lock::mode`] then says whether it
    /// was too late.
    pub async fn wait_async(mut self) -> Result<()> {
        let outcome = self.convert().await;
        self.unless_granted(outcome)
    }

    async fn convert(&mut self) -> Result<()> {
        let change = self.lock.change(Change::Mode { mode: self.mode, is_try: self.is_try });
        match self.cancel {
            Some(cancel) => cancel.around(change).await,
            None => change.await,
        }
    }

    /// A grant cannot be taken back, so one that beat the timeout or the cancel is a success.
    fn unless_granted(self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Error::TimedOut | Error::Cancelled)
                if self.lock.has_become(self.mode, self.token_before) =>
            {
                Ok(())
            }
            other => other,
        }
    }
}
