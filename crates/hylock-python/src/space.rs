//! Making and opening a lockspace, and asking for its locks.

use std::path::PathBuf;

use hylock::{Error, FormatOptions, Options};
use pyo3::prelude::*;

use crate::call::{Call, Outcome, Patience};
use crate::errors::Result;
use crate::lock::{Lock, parse_mode};
use crate::unforked::Unforked;

#[pyfunction]
pub fn create(path: PathBuf, hosts: usize, locks: Option<u64>) -> Call {
    let options = FormatOptions { hosts, locks, ..FormatOptions::default() };
    Call::on_thread(Patience::default(), move || {
        hylock::create_if_missing(path, &options).map(Outcome::Flag)
    })
}

#[pyfunction]
pub fn open(
    path: PathBuf,
    timeout: Option<f64>,
    host: Option<String>,
    state_dir: Option<PathBuf>,
    socket: Option<PathBuf>,
    daemon: bool,
    wait_for_slot: bool,
) -> Result<Call> {
    let mut options = Options::new().wait_for_slot(wait_for_slot);
    options = host.into_iter().fold(options, Options::host);
    options = state_dir.into_iter().fold(options, Options::state_dir);
    options = socket.into_iter().fold(options, Options::socket);
    if !daemon {
        options = options.without_daemon();
    }
    Ok(Call::new(None, Patience::of(timeout)?, async move {
        let space = options.open_async(path).await?;
        Ok(Outcome::Space(Space { path: space.path().into(), open: Unforked::new(Some(space)) }))
    }))
}

#[pyclass(frozen, module = "hylock._native")]
pub struct Space {
    #[pyo3(get)]
    path: PathBuf,
    /// `None` once it is closed.
    open: Unforked<Option<hylock::Space>>,
}

#[pymethods]
impl Space {
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn lock(
        &self,
        name: String,
        mode: &str,
        blocking: bool,
        timeout: Option<f64>,
        label: Option<String>,
        kill_on_loss: bool,
        evict: bool,
    ) -> Result<Call> {
        let (mode, patience) = (parse_mode(mode)?, Patience::for_grant(blocking, timeout)?);
        let space = self.open.lock()?.clone().ok_or(Error::Closed)?;
        Ok(Call::new(Some(space.clone()), patience, async move {
            let mut request = space.request(&name, mode);
            if let Some(label) = &label {
                request = request.label(label);
            }
            if patience.is_try {
                request = request.no_wait();
            }
            if kill_on_loss {
                request = request.kill_on_loss();
            }
            if evict {
                request = request.evict();
            }
            Ok(Outcome::Lock(Lock::new(request.wait_async().await?)))
        }))
    }

    /// Does nothing the second time, or in a forked child.
    fn close(&self) -> Result<Call> {
        let space = self.open.lock().ok().and_then(|mut open| open.take());
        let lease = space.as_ref().map(|it| it.timings().lease.as_secs_f64());
        Ok(Call::new(None, Patience::of(lease)?, async move {
            if let Some(space) = space {
                space.close_async().await?;
            }
            Ok(Outcome::Done(()))
        }))
    }
}
