//! One of the library's futures, which Python can block on or await.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use hylock::binding::{block_for, until_cancelled};
use hylock::{Cancel, Error};
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::errors::{Failure, Result};
use crate::lock::Lock;
use crate::space::Space;
use crate::status::Status;
use crate::unforked::Unforked;

/// How often a blocked call lets Python run its signal handlers.
const SLICE: Duration = Duration::from_millis(100);

#[derive(IntoPyObject)]
pub enum Outcome {
    Done(()),
    Flag(bool),
    Space(Space),
    Lock(Lock),
    Status(Status),
}

/// How long a caller will wait.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub is_try: bool,
    timeout: Option<Duration>,
    /// A timeout of zero stands for a try, since even a free lock takes some I/O.
    is_zero: bool,
}

impl Patience {
    pub fn of(timeout: Option<f64>) -> Result<Patience> {
        if let Some(seconds) = timeout.filter(|seconds| seconds.is_nan() || *seconds < 0.0) {
            let help = "give seconds, or None to wait for good";
            let value = seconds.to_string();
            return Err(Error::BadSetting { name: "a timeout", value, help }.into());
        }
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(Patience { timeout, ..Patience::default() })
    }

    pub fn for_grant(blocking: bool, timeout: Option<f64>) -> Result<Patience> {
        if timeout == Some(0.0) {
            return Ok(Patience { is_try: true, timeout: None, is_zero: blocking });
        }
        Ok(Patience { is_try: !blocking, ..Patience::of(timeout)? })
    }
}

/// Nothing happens until it is waited for or polled.
#[pyclass(frozen, generic, module = "hylock._native")]
pub struct Call {
    stage: Unforked<Stage>,
    patience: Patience,
    expiry: Cancel,
}

#[derive(Default)]
enum Stage {
    Open(Work),
    Answered(Result<Outcome>),
    #[default]
    Over,
}

struct Work {
    future: Pin<Box<dyn Future<Output = Result<Outcome>> + Send>>,
    /// Whose daemon a blocked caller listens to.
    space: Option<hylock::Space>,
}

impl Call {
    /// The future is dropped if the time runs out.
    pub fn new(
        space: Option<hylock::Space>,
        patience: Patience,
        future: impl Future<Output = Result<Outcome>> + Send + 'static,
    ) -> Call {
        Call::expiring(space, patience, |expiry| async move {
            until_cancelled(&expiry, future).await.ok_or(Error::Cancelled)?
        })
    }

    /// The future must end at once when it is told that the time has run out.
    pub fn expiring<F: Future<Output = Result<Outcome>> + Send + 'static>(
        space: Option<hylock::Space>,
        patience: Patience,
        begin: impl FnOnce(Cancel) -> F,
    ) -> Call {
        let expiry = Cancel::new();
        let work = Work { future: Box::pin(begin(expiry.clone())), space };
        Call { stage: Unforked::new(Stage::Open(work)), patience, expiry }
    }

    /// For work that may hang on the storage. It runs to its end even if the caller gives up.
    pub fn on_thread(
        patience: Patience,
        work: impl FnOnce() -> hylock::Result<Outcome> + Send + 'static,
    ) -> Call {
        Call::new(None, patience, async move {
            let ((sender, receiver), done) = (mpsc::channel(), Cancel::new());
            let signal = done.clone();
            hylock::hosting::spawn("hylock-call", move || {
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
                let _ = sender.send(outcome.map_err(drop));
                signal.cancel();
            })?;
            until_cancelled(&done, std::future::pending::<()>()).await;
            Ok(receiver.recv().expect("it was sent").expect("the call's thread panicked")?)
        })
    }

    /// Drives the future with `run`, without the GIL, and says whether it has been answered.
    fn advance(
        &self,
        py: Python<'_>,
        run: impl FnOnce(&mut Work) -> Poll<Result<Outcome>> + Send,
    ) -> Result<bool> {
        py.detach(|| {
            let mut stage = self.stage.lock()?;
            if let Stage::Open(work) = &mut *stage {
                let Poll::Ready(answer) = run(work) else { return Ok(false) };
                *stage = Stage::Answered(answer);
            }
            Ok(true)
        })
    }

    fn block(&self, py: Python<'_>) -> PyResult<()> {
        let deadline = self.patience.timeout.and_then(|it| Instant::now().checked_add(it));
        loop {
            let is_answered = self.advance(py, |Work { future, space }| {
                let left = |it: Instant| it.saturating_duration_since(Instant::now());
                let slice = deadline.map_or(SLICE, left).min(SLICE);
                match block_for(space.as_ref(), slice, future.as_mut()) {
                    Some(answer) => Poll::Ready(answer),
                    None if slice == SLICE => Poll::Pending,
                    None => {
                        self.expire();
                        future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                    }
                }
            })?;
            // Also after an answer: Python would raise before its caller had stored the lock.
            py.check_signals()?;
            if is_answered {
                return Ok(());
            }
        }
    }
}

#[pymethods]
impl Call {
    /// Blocks until it is answered, the time runs out or a signal handler raises.
    fn wait(&self, py: Python<'_>) -> PyResult<Outcome> {
        self.block(py).inspect_err(|_| self.give_up(py))?;
        Ok(self.result()?)
    }

    /// Whether it has been answered. If not, `bell` will ring with `key`.
    fn poll(&self, py: Python<'_>, bell: &Bell, key: usize) -> Result<bool> {
        let waker = bell.waker(key);
        self.advance(py, |work| work.future.as_mut().poll(&mut Context::from_waker(&waker)))
    }

    /// After so many seconds, whoever polls it must call `expire`.
    #[getter]
    fn timeout(&self) -> Option<f64> {
        self.patience.timeout.map(|it| it.as_secs_f64())
    }

    fn expire(&self) {
        self.expiry.cancel();
    }

    fn result(&self) -> Result<Outcome> {
        let stage = std::mem::take(&mut *self.stage.lock()?);
        let Stage::Answered(answer) = stage else { panic!("the call has no answer") };
        answer.map_err(|failure| match failure {
            Failure::Library(Error::Cancelled) => Error::TimedOut.into(),
            Failure::Library(Error::Busy) if self.patience.is_zero => Error::TimedOut.into(),
            other => other,
        })
    }

    /// Withdraws it, and gives back a lock that nobody was told of.
    fn give_up(&self, py: Python<'_>) {
        let stage = self.stage.lock().map(|mut stage| std::mem::take(&mut *stage));
        if !matches!(stage, Ok(Stage::Over)) {
            py.detach(|| {
                if let Ok(Stage::Answered(Ok(Outcome::Lock(lock)))) = &stage {
                    lock.give_back();
                }
                drop(stage);
            });
        }
    }
}
