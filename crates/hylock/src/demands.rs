//! What others want of this process's locks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use hylock_core::Demand;

use crate::latch::{Latch, locked};

type Demanded = Arc<Latch<()>>;

/// A latch for each demand that has been made of a hold, or that its holder waits for.
pub(crate) struct Demands<K> {
    /// Spares the mutex while there are none.
    has_any: AtomicBool,
    latches: Mutex<BTreeMap<(K, Demand), Demanded>>,
}

impl<K> Default for Demands<K> {
    fn default() -> Demands<K> {
        Demands { has_any: AtomicBool::new(false), latches: Mutex::default() }
    }
}

impl<K: Copy + Ord> Demands<K> {
    pub fn latch(&self, hold: K, demand: Demand) -> Demanded {
        let mut latches = locked(&self.latches);
        self.has_any.store(true, SeqCst);
        latches.entry((hold, demand)).or_default().clone()
    }

    /// The caller wakes the waiters, once it holds no mutex.
    pub fn tell(&self, hold: K, demand: Demand) -> Vec<Waker> {
        // Whoever evicts also waits.
        let implied = [Demand::Eviction, Demand::Waiting].into_iter().filter(|&it| it <= demand);
        implied.flat_map(|demand| self.latch(hold, demand).set(())).collect()
    }

    #[inline]
    pub fn has(&self, hold: K, demand: Demand) -> bool {
        self.has_any.load(SeqCst)
            && locked(&self.latches).get(&(hold, demand)).is_some_and(|it| it.get().is_some())
    }

    /// The hold has a new mode, for which nobody is known to wait.
    #[inline]
    pub fn renew(&self, hold: K) {
        if self.has(hold, Demand::Waiting) && !self.has(hold, Demand::Eviction) {
            self.forget_one(hold, Demand::Waiting);
        }
    }

    #[inline]
    pub fn forget(&self, hold: K) {
        if self.has_any.load(SeqCst) {
            self.forget_one(hold, Demand::Waiting);
            self.forget_one(hold, Demand::Eviction);
        }
    }

    /// A latch that has wakers is kept alive by their futures, so none is dropped here.
    fn forget_one(&self, hold: K, demand: Demand) {
        let mut latches = locked(&self.latches);
        latches.remove(&(hold, demand));
        self.has_any.store(!latches.is_empty(), SeqCst);
    }
}
