//! Whatever may hang on a file, on threads that stay for the next errand.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use hylock::hosting::{Sink, locked, spawn};

use crate::front::{Mail, Office, State};

/// How long a thread waits for more.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// What follows from an errand, under the mutex.
pub(crate) type Sequel = Box<dyn FnOnce(&mut State) + Send>;
type Errand = Box<dyn FnOnce() -> Sequel + Send>;

#[derive(Default)]
pub(crate) struct Pool {
    queue: Mutex<Queue>,
    bell: Condvar,
}

#[derive(Default)]
struct Queue {
    errands: VecDeque<Errand>,
    workers: usize,
    idle: usize,
}

impl State {
    /// Does `work` on another thread, and then `sequel` with what came of it.
    pub fn errand<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        sequel: impl FnOnce(&mut State, T) + Send + 'static,
    ) {
        self.errands += 1;
        let mut queue = locked(&self.office.pool.queue);
        queue.errands.push_back(Box::new(move || {
            let outcome = work();
            Box::new(move |state| sequel(state, outcome))
        }));
        if queue.errands.len() > queue.idle && queue.workers < self.settings.workers_max {
            let office = self.office.clone();
            // With no thread to be had, it waits for the next errand's, and its call times out.
            queue.workers += usize::from(spawn("hylock-errand", move || serve(office)).is_ok());
        }
        drop(queue);
        self.office.pool.bell.notify_one();
    }

    /// Drops something whose close may hang.
    pub fn dispose(&mut self, thing: impl Send + 'static) {
        self.errand(move || drop(thing), |_, ()| {});
    }
}

fn serve(office: Arc<Office>) {
    while let Some(errand) = office.pool.next() {
        office.post(Mail::Errand(errand()));
        office.flush();
    }
}

impl Pool {
    fn next(&self) -> Option<Errand> {
        let mut queue = locked(&self.queue);
        queue.idle += 1;
        let waited = self.bell.wait_timeout_while(queue, IDLE_MAX, |it| it.errands.is_empty());
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.idle -= 1;
        let errand = queue.errands.pop_front();
        queue.workers -= usize::from(errand.is_none());
        errand
    }
}
