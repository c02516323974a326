//! A lock that any thread may watch or release, even while another converts it.

use std::borrow::Cow;
use std::sync::Arc;

use hylock::binding::{Lookout, until_cancelled};
use hylock::{Cancel, Error, Mode};
use pyo3::prelude::*;

use crate::call::{Call, Outcome, Patience};
use crate::errors::{Failure, Result};
use crate::unforked::Unforked;

pub fn parse_mode(text: &str) -> Result<Mode> {
    let help = "use exclusive, protected-write, shared, concurrent-write, concurrent-read or null";
    Ok(text.parse().map_err(|_| Error::BadSetting { name: "a mode", value: text.into(), help })?)
}

#[pyclass(frozen, module = "hylock._native")]
#[derive(Clone)]
pub struct Lock(Arc<Shared>);

struct Shared {
    state: Unforked<State>,
    /// Ends the calls that are under way.
    released: Cancel,
}

#[derive(Default)]
struct State {
    /// `None` during a [`Loan`], and once it is released.
    lock: Option<hylock::Lock>,
    /// `None` once it is released.
    held: Option<(hylock::Space, Lookout)>,
    is_half_done: bool,
    grant: Grant,
}

#[derive(Default)]
struct Grant {
    mode: Mode,
    token: u64,
    was_abandoned: bool,
    value: Vec<u8>,
}

impl Grant {
    fn of(lock: &hylock::Lock) -> Grant {
        let (mode, token, was_abandoned) = (lock.mode(), lock.token(), lock.was_abandoned());
        Grant { mode, token, was_abandoned, value: lock.value().into() }
    }
}

impl State {
    fn held(&self) -> Result<(hylock::Space, Lookout)> {
        self.held.clone().ok_or(Failure::Released)
    }
}

impl Drop for State {
    /// A program that drops the object may well go on with its work, so only a release ends a hold.
    fn drop(&mut self) {
        std::mem::forget(self.lock.take());
    }
}

/// Waits for nothing: the host makes an abandonment durable before the lock moves.
fn end(lock: hylock::Lock, is_half_done: bool) {
    if is_half_done { drop(lock.abandon_async()) } else { drop(lock) }
}

/// The library's lock, while one call changes it.
struct Loan {
    lock: Option<hylock::Lock>,
    owner: Lock,
}

impl Loan {
    fn take(owner: &Lock) -> Result<Loan> {
        let mut state = owner.0.state.lock()?;
        state.held()?;
        Ok(Loan { lock: Some(state.lock.take().ok_or(Failure::Changing)?), owner: owner.clone() })
    }

    fn lock(&mut self) -> &mut hylock::Lock {
        self.lock.as_mut().expect("it is here until the drop")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (Some(lock), Ok(mut state)) = (self.lock.take(), self.owner.0.state.lock()) else {
            return;
        };
        state.grant = Grant::of(&lock);
        if state.held.is_some() {
            state.lock = Some(lock);
        } else {
            let is_half_done = state.is_half_done;
            drop(state);
            end(lock, is_half_done);
        }
    }
}

impl Lock {
    pub fn new(lock: hylock::Lock) -> Lock {
        let (held, grant) = (Some((lock.space().clone(), Lookout::of(&lock))), Grant::of(&lock));
        let state = State { lock: Some(lock), held, is_half_done: false, grant };
        Lock(Arc::new(Shared { state: Unforked::new(state), released: Cancel::new() }))
    }

    /// Releases a lock under which nothing was repaired.
    pub fn give_back(&self) {
        let _ = self.abandoned().and_then(|was_abandoned| self.end(was_abandoned));
    }

    /// Fails if it was not held to the end.
    fn end(&self, is_half_done: bool) -> Result<()> {
        let mut state = self.0.state.lock()?;
        let Some((_space, lookout)) = state.held.take() else { return Ok(()) };
        let (lock, verdict) = (state.lock.take(), lookout.check());
        state.is_half_done = is_half_done;
        drop(state);
        self.0.released.cancel();
        if let Some(lock) = lock {
            end(lock, is_half_done);
        }
        Ok(verdict?)
    }

    fn held(&self) -> Result<(hylock::Space, Lookout)> {
        self.0.state.lock()?.held()
    }

    async fn while_held(self, call: impl Future<Output = Result<()>>) -> Result<Outcome> {
        until_cancelled(&self.0.released, call).await.ok_or(Failure::Released)?.map(Outcome::Done)
    }
}

#[pymethods]
impl Lock {
    #[getter]
    fn mode(&self) -> Result<String> {
        Ok(self.0.state.lock()?.grant.mode.to_string())
    }

    #[getter]
    fn token(&self) -> Result<u64> {
        Ok(self.0.state.lock()?.grant.token)
    }

    #[getter]
    fn abandoned(&self) -> Result<bool> {
        Ok(self.0.state.lock()?.grant.was_abandoned)
    }

    #[getter]
    fn value(&self) -> Result<Vec<u8>> {
        Ok(self.0.state.lock()?.grant.value.clone())
    }

    #[getter]
    fn wanted(&self) -> Result<bool> {
        Ok(self.held()?.1.is_wanted())
    }

    fn check(&self) -> Result<()> {
        Ok(self.held()?.1.check()?)
    }

    fn release(&self, py: Python<'_>, is_half_done: bool) -> Result<()> {
        py.detach(|| self.end(is_half_done))
    }

    fn convert(&self, mode: &str, blocking: bool, timeout: Option<f64>) -> Result<Call> {
        let (mode, patience) = (parse_mode(mode)?, Patience::for_grant(blocking, timeout)?);
        let this = self.clone();
        Ok(Call::expiring(Some(self.held()?.0), patience, |expiry| {
            self.clone().while_held(async move {
                let mut loan = Loan::take(&this)?;
                // Other threads must not see a mode that it may already have given up.
                this.0.state.lock()?.grant.mode = hylock::binding::meet(loan.lock().mode(), mode);
                let conversion = loan.lock().conversion(mode).cancel_on(&expiry);
                let conversion = if patience.is_try { conversion.no_wait() } else { conversion };
                Ok(conversion.wait_async().await?)
            })
        }))
    }

    fn set_value(&self, value: Cow<'_, [u8]>) -> Result<Call> {
        let (this, value) = (self.clone(), value.into_owned());
        let setting = async move { Ok(Loan::take(&this)?.lock().set_value_async(value).await?) };
        Ok(Call::new(Some(self.held()?.0), Patience::default(), self.clone().while_held(setting)))
    }

    /// It only ever raises.
    fn wait_lost(&self, timeout: Option<f64>) -> Result<Call> {
        let lost = self.held()?.1.lost();
        let waiting = self.clone().while_held(async { Err(lost.await.into()) });
        Ok(Call::new(None, Patience::of(timeout)?, waiting))
    }

    fn wait_wanted(&self, timeout: Option<f64>) -> Result<Call> {
        let wanted = self.held()?.1.wanted();
        let waiting = self.clone().while_held(async { Ok(wanted.await?) });
        Ok(Call::new(None, Patience::of(timeout)?, waiting))
    }
}
