//! Holds a thread's messages back for a moment, so that they are written with no mutex of the
//! caller's held, and those for one peer share a write and a wake-up.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Shared, lock};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Free,
    Corked,
    Owing,
}

thread_local! {
    static FLOW: Cell<Flow> = const { Cell::new(Flow::Free) };
    static OWED: RefCell<Vec<Arc<Shared>>> = const { RefCell::new(Vec::new()) };
}

/// What this thread sends is written when its outermost cork is dropped. It must not wait meanwhile.
pub struct Cork {
    is_outermost: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Cork {
    /// Starts to hold messages back.
    #[inline]
    pub fn insert() -> Cork {
        let is_outermost = FLOW.get() == Flow::Free;
        if is_outermost {
            FLOW.set(Flow::Corked);
        }
        Cork { is_outermost, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for Cork {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost && FLOW.replace(Flow::Free) == Flow::Owing {
            OWED.with_borrow_mut(|owed| owed.drain(..).for_each(|it| lock(&it.table).flush()));
        }
    }
}

/// Whether a cork will flush these links. If not, the caller must.
pub(super) fn takes_over(links: &Arc<Shared>) -> bool {
    let owe = |owed: &RefCell<Vec<Arc<Shared>>>| {
        let mut owed = owed.borrow_mut();
        if !owed.iter().any(|it| Arc::ptr_eq(it, links)) {
            owed.push(links.clone());
        }
        FLOW.set(Flow::Owing);
    };
    // A thread that is exiting may have lost its list.
    FLOW.get() != Flow::Free && OWED.try_with(owe).is_ok()
}
