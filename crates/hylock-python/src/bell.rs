//! How the library's threads wake an event loop without the GIL.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use hylock::hosting::locked;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

/// A descriptor that is readable while some call has news.
#[pyclass(frozen, module = "hylock._native")]
pub struct Bell(Arc<Shared>);

struct Shared {
    fd: OwnedFd,
    rung: Mutex<Vec<usize>>,
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Bell> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Bell(Arc::new(Shared { fd, rung: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.fd.as_raw_fd()
    }

    /// The keys of the calls that have rung since the last time.
    fn take(&self) -> Vec<usize> {
        let _ = rustix::io::read(&self.0.fd, &mut [0; 8]);
        std::mem::take(&mut locked(&self.0.rung))
    }
}

impl Bell {
    pub fn waker(&self, key: usize) -> Waker {
        Arc::new(Ringer { bell: self.0.clone(), key }).into()
    }
}

struct Ringer {
    bell: Arc<Shared>,
    key: usize,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        locked(&self.bell.rung).push(self.key);
        let _ = rustix::io::write(&self.bell.fd, &1u64.to_ne_bytes());
    }
}
