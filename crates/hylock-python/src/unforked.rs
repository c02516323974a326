//! State that a forked child must leave alone.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hylock::Error;
use hylock::hosting::locked;

/// A mutex that a child neither takes nor drops: a thread that it lacks may have been inside.
pub struct Unforked<T: Default> {
    process: u64,
    value: Mutex<T>,
}

impl<T: Default> Unforked<T> {
    pub fn new(value: T) -> Unforked<T> {
        Unforked { process: hylock_sys::fork_count(), value: Mutex::new(value) }
    }

    pub fn lock(&self) -> hylock::Result<MutexGuard<'_, T>> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(locked(&self.value)) }
    }

    fn is_inherited(&self) -> bool {
        self.process != hylock_sys::fork_count()
    }
}

impl<T: Default> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            let value = self.value.get_mut().unwrap_or_else(PoisonError::into_inner);
            std::mem::forget(std::mem::take(value));
        }
    }
}
