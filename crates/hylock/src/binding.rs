//! What a binding to another language needs, to drive futures itself and share a lock among threads.

use std::time::Duration;

use hylock_core::{Demand, Mode};

use crate::latch::{self, race};
use crate::membership::Hold;
use crate::{Cancel, Error, Lock, Result, Space};

/// Runs `future` on this thread for up to `timeout`. A client of `space`'s daemon saves a thread
/// switch, since it then reads the answer itself.
pub fn block_for<T>(
    space: Option<&Space>,
    timeout: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    match space {
        Some(space) => space.block_for(timeout, future),
        None => latch::block_for(timeout, future),
    }
}

/// Runs `future` until it ends or `cancel` is cancelled.
pub async fn until_cancelled<T>(cancel: &Cancel, future: impl Future<Output = T>) -> Option<T> {
    cancel.around(async { Ok(future.await) }).await.ok()
}

/// The strongest mode that both cover: what is surely held during a conversion between them.
pub fn meet(one: Mode, other: Mode) -> Mode {
    let is_sure = |&sure: &Mode| one.covers(sure) && other.covers(sure);
    Mode::ALL.into_iter().rfind(is_sure).unwrap_or_default()
}

/// Tells what [`Lock`]'s methods of the same names do, without borrowing it. Drop it with the lock.
#[derive(Clone)]
pub struct Lookout(Hold);

impl Lookout {
    pub fn of(lock: &Lock) -> Lookout {
        Lookout(lock.hold.clone())
    }

    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        self.0.until_lost()
    }

    pub fn is_wanted(&self) -> bool {
        self.0.has_demand(Demand::Waiting)
    }

    pub fn wanted(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (lost, wanted) = (self.lost(), self.0.demand(Demand::Waiting));
        race(async { Err(lost.await) }, async {
            wanted.await;
            Ok(())
        })
    }
}
