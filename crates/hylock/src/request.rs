//! Asking for a lock.

use std::time::Duration;

use hylock_core::{Label, Mode, NAME_MAX, Refusal};

use crate::client::wire::Order;
use crate::membership::{Hold, Membership};
use crate::node::Asked;
use crate::options::Guarding;
use crate::{Cancel, Error, Lock, Result, Space};

/// A request for a lock, from [`Space::request`]. Nothing happens until one of the `wait` methods
/// is called.
///
/// ```
/// # use hylock::Mode;
/// # mod doc { include!("../tests/library/doc.rs"); }
/// # let (_folder, space) = doc::space();
/// let lock = space
///     .request("vm-42", Mode::Exclusive)
///     .label("migration")
///     .no_wait()
///     .wait_timeout(std::time::Duration::from_secs(30))?;
/// # Ok::<(), hylock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is waited for"]
pub struct Request<'a> {
    space: &'a Space,
    order: Order<'a>,
    cancel: Option<&'a Cancel>,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(space: &'a Space, name: &'a str, mode: Mode) -> Request<'a> {
        let holder = space.settings().holder;
        let order = Order { name, mode, is_try: false, evicts: false, is_deadly: false, holder };
        Request { space, order, cancel: None }
    }

    /// Makes it a try, which fails with [`Error::Busy`] instead of queueing: see
    /// [`Space::try_lock`].
    pub fn no_wait(mut self) -> Request<'a> {
        self.order.is_try = true;
        self
    }

    /// Lets another thread end the wait.
    pub fn cancel_on(self, cancel: &'a Cancel) -> Request<'a> {
        Request { cancel: Some(cancel), ..self }
    }

    /// What `hylock status` shows of the holder, cut to 32 bytes.
    pub fn label(mut self, label: &str) -> Request<'a> {
        self.order.holder.label = Label::truncating(label);
        self
    }

    /// Has the guard end this process if the lease runs out while the lock is held: with SIGTERM,
    /// then SIGKILL, before anyone else can get the lock. It is for work that cannot be trusted
    /// to notice [loss](Lock::check) in time.
    pub fn kill_on_loss(mut self) -> Request<'a> {
        self.order.is_deadly = true;
        self
    }

    /// Goes ahead of every waiter, and has the holders in its way told to stop: they
    /// [lose](Lock#loss) the lock, and are killed if they asked to be. It is granted only once
    /// they have let go, and a try stops nobody.
    pub fn evict(mut self) -> Request<'a> {
        self.order.evicts = true;
        self
    }

    /// Blocks until it is granted or refused.
    #[inline]
    pub fn wait(self) -> Result<Lock> {
        self.wait_timeout(Duration::MAX)
    }

    /// The same, but fails with [`Error::TimedOut`] after `timeout`.
    #[inline]
    pub fn wait_timeout(self, timeout: Duration) -> Result<Lock> {
        let Request { space, order, cancel } = self;
        // Reusing a lock takes less time than building a future does.
        let outcome = match (cancel, self.membership()) {
            (None, Ok(Membership::Own(node))) => match node.ask(order) {
                Ok((handle, Some(grant))) => {
                    return Ok(Lock::new(space, Hold::Own(node, handle), order.name, grant));
                }
                asked => {
                    space.block_for(timeout, self.acquire(Ok(Membership::Own(node)), Some(asked)))
                }
            },
            _ => space.block_for(timeout, self.wait_async()),
        };
        outcome.unwrap_or(Err(Error::TimedOut))
    }

    /// Waits without blocking. Dropping the future gives up.
    pub async fn wait_async(self) -> Result<Lock> {
        let acquiring = self.acquire(self.membership(), None);
        match self.cancel {
            Some(cancel) => cancel.around(acquiring).await,
            None => acquiring.await,
        }
    }

    /// Whom to ask, if the request makes sense.
    #[inline]
    fn membership(&self) -> Result<Membership> {
        let &Request { space, order, .. } = self;
        if !(1..=NAME_MAX).contains(&order.name.len()) {
            return Err(Error::BadName { length: order.name.len() });
        }
        if order.is_deadly && space.settings().guarding == Guarding::None {
            let help = "it is the guard that kills: open the lockspace with one";
            return Err(Error::BadSetting { name: "kill_on_loss", value: "on".into(), help });
        }
        space.membership()
    }

    async fn acquire(
        &self,
        membership: Result<Membership>,
        mut asked: Option<Asked>,
    ) -> Result<Lock> {
        let (&Request { space, order, .. }, mut membership) = (self, membership?);
        loop {
            match membership.lock(order, asked.take()).await? {
                Ok((hold, grant)) => return Ok(Lock::new(space, hold, order.name, grant)),
                // Only a host that is leaving cancels a request that is still awaited.
                Err(Refusal::NoLease | Refusal::Cancelled) => {
                    membership = space.rejoined(!order.is_try).await?
                }
                Err(refusal) => return Err(refused(refusal, order.name, order.mode)),
            }
        }
    }
}

/// The error for a refusal that has nothing to do with the lease.
pub(crate) fn refused(refusal: Refusal, name: &str, mode: Mode) -> Error {
    match refusal {
        Refusal::Busy => Error::Busy,
        Refusal::Deadlock => Error::Deadlock,
        Refusal::RowFull => Error::RowFull { name: name.into() },
        Refusal::BadName => Error::BadName { length: name.len() },
        Refusal::NotSoleWriter => Error::NotSoleWriter { mode },
        Refusal::Cancelled | Refusal::NoLease => Error::Closed,
        Refusal::BadHandle => Error::Internal,
    }
}
