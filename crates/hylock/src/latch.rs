//! A value that is set once and can be awaited, and the way that threads block on a future.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hylock_sys::signal::Mask;

use crate::spin::{self, Attempt};
use crate::{Error, Result};

thread_local! {
    /// Set while wakers or a replayer run, which can drop anything, and must not wait for the node.
    pub(crate) static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// Wakes `wakers` and drops `spent`. Either can run any code, so the caller holds no mutex.
#[inline]
pub(crate) fn wake_all(wakers: Vec<Waker>, spent: Vec<Waker>) {
    if !(wakers.is_empty() && spent.is_empty()) {
        let was_waking = MUST_NOT_WAIT.replace(true);
        wakers.into_iter().for_each(Waker::wake);
        drop(spent);
        MUST_NOT_WAIT.set(was_waking);
    }
}

/// Starts a thread that never takes a signal meant for the application.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<()> {
    // A thread inherits its mask.
    let mask = Mask::block_all();
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    mask.restore();
    spawned.map(drop).map_err(|error| Error::io("start a thread", error))
}

/// Locks a mutex whose data is sound after any panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something that happens once.
#[derive(Debug)]
pub(crate) struct Latch<T> {
    value: OnceLock<T>,
    waiters: Mutex<Waiters>,
}

#[derive(Debug, Default)]
struct Waiters {
    last_key: u64,
    wakers: BTreeMap<u64, Waker>,
}

impl<T> Default for Latch<T> {
    fn default() -> Latch<T> {
        Latch { value: OnceLock::new(), waiters: Mutex::default() }
    }
}

impl<T> Latch<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The first value stays. The caller wakes the waiters, once it holds no mutex.
    pub fn set(&self, value: T) -> impl Iterator<Item = Waker> + use<T> {
        self.value.get_or_init(|| value);
        std::mem::take(&mut locked(&self.waiters).wakers).into_values()
    }

    pub fn wait(&self) -> Wait<'_, T> {
        Wait { latch: self, key: None }
    }
}

/// Leaves nothing in the latch when it is dropped, however often a caller selects on it.
pub(crate) struct Wait<'a, T> {
    latch: &'a Latch<T>,
    key: Option<u64>,
}

impl<'a, T> Future for Wait<'a, T> {
    type Output = &'a T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<&'a T> {
        let latch = self.latch;
        let mut waiters = locked(&latch.waiters);
        if let Some(value) = latch.get() {
            return Poll::Ready(value);
        }
        let key = *self.key.get_or_insert_with(|| {
            waiters.last_key += 1;
            waiters.last_key
        });
        let replaced = waiters.wakers.insert(key, context.waker().clone());
        // Dropping a waker can drop a task, and with it another wait on this latch.
        drop(waiters);
        drop(replaced);
        Poll::Pending
    }
}

impl<T> Drop for Wait<'_, T> {
    fn drop(&mut self) {
        let removed = self.key.and_then(|key| locked(&self.latch.waiters).wakers.remove(&key));
        drop(removed);
    }
}

/// The output of whichever is ready first, and of `first` if both are.
pub(crate) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        ready => ready,
    })
    .await
}

/// Wakes one thread, with no system call unless that is really asleep.
pub(crate) struct Unparker {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Unparker {
    pub fn for_this_thread() -> Arc<Unparker> {
        Arc::new(Unparker { thread: thread::current(), is_woken: AtomicBool::new(false) })
    }

    /// Says whether it was woken. It may also return for no reason.
    pub fn sleep(&self, timeout: Option<Duration>) -> bool {
        spin::wait(|attempt| {
            if attempt == Attempt::Sleep {
                timeout.map_or_else(thread::park, thread::park_timeout);
            }
            self.is_woken.load(SeqCst)
        });
        self.is_woken.swap(false, SeqCst)
    }
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// Runs `future` on this thread.
#[inline]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_for(Duration::MAX, future).expect("no end to the wait")
}

/// Runs `future` on this thread, or drops it once `timeout` has passed.
#[inline]
pub(crate) fn block_for<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    // Most calls are answered at once, and need neither a waker nor the time.
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return Some(output);
    }
    let deadline = Instant::now().checked_add(timeout);
    let unparker = Unparker::for_this_thread();
    let waker = Waker::from(unparker.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(at) => unparker.sleep(Some(at.checked_duration_since(Instant::now())?)),
            None => unparker.sleep(None),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_is_dropped_leaves_nothing_behind() {
        let latch = Latch::<()>::default();
        for _ in 0..3 {
            assert_eq!(block_for(Duration::ZERO, latch.wait()), None);
        }
        assert_eq!(latch.set(()).count(), 0);
    }

    #[test]
    fn every_waiter_gets_the_first_value() {
        let latch = Latch::default();
        thread::scope(|scope| {
            let waiters = [(); 3].map(|()| scope.spawn(|| *block_on(latch.wait())));
            latch.set(1).chain(latch.set(2)).for_each(Waker::wake);
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [1; 3]);
        });
    }
}
