//! Ending a wait from another thread.

use std::sync::Arc;
use std::task::Waker;

use crate::latch::{Latch, race};
use crate::{Error, Result};

/// Ends waits from another thread. Clones share one state, and once cancelled it stays so.
///
/// Give it to [`Request::cancel_on`](crate::Request::cancel_on),
/// [`Conversion::cancel_on`](crate::Conversion::cancel_on) or
/// [`Options::cancel_on`](crate::Options::cancel_on). Async code can drop the future instead.
///
/// ```
/// # use hylock::{Cancel, Error, Mode};
/// # mod doc { include!("../tests/library/doc.rs"); }
/// # let (_folder, space) = doc::space();
/// let held = space.lock("report", Mode::Exclusive)?;
/// let cancel = Cancel::new();
/// std::thread::scope(|scope| {
///     let request = space.request("report", Mode::Exclusive).cancel_on(&cancel);
///     let waiter = scope.spawn(|| request.wait());
///     cancel.cancel();
///     assert!(matches!(waiter.join().unwrap(), Err(Error::Cancelled)));
/// });
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Latch<()>>);

impl Cancel {
    /// One that has not been cancelled.
    pub fn new() -> Cancel {
        Cancel::default()
    }

    /// Ends every wait that was given this, now or later, with [`Error::Cancelled`]. Locks that
    /// were already granted stay held. It takes a mutex, so it is not for signal handlers.
    pub fn cancel(&self) {
        self.0.set(()).for_each(Waker::wake);
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.get().is_some()
    }

    /// Runs `future` until it ends or this is cancelled.
    pub(crate) async fn around<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let cancelled = async {
            self.0.wait().await;
            Err(Error::Cancelled)
        };
        race(cancelled, future).await
    }
}
