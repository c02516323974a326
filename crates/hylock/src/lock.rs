//! A lock that is held.

use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use hylock_core::{Demand, Ending, Grant, HostId, Lapse, Mode, Value};

use crate::binding::{Lookout, meet};
use crate::client::wire::Answer;
use crate::latch::{block_for, block_on};
use crate::membership::Hold;
use crate::options::bounded;
use crate::request::refused;
use crate::{Conversion, Error, Result, Space, journal_of};

/// A lock, held until this is dropped.
///
/// It can move between threads and keeps its lockspace open. Dropping it does not wait, except for
/// the host to leave if nothing else keeps the lockspace open. If the thread is panicking, the lock is
/// [abandoned](Lock::abandon).
///
/// # Loss
///
/// A lock is held under its host's lease, which ends if the process is paused for a whole lease
/// or the storage is gone for the whole ride-through. The holder then has one grace to stop before
/// another host may get the lock. An [eviction](crate::Request::evict) is told as a loss too.
/// Call [`Lock::check`] before each step of work, or wait for
/// [`Lock::lost`] beside it, or ask to be [killed](crate::Request::kill_on_loss). A pause can
/// still fall just after a check, so give the [token](Lock::token) to whatever can compare it.
///
/// ```
/// # use hylock::Mode;
/// # mod doc { include!("../tests/library/doc.rs"); }
/// # let (_folder, space) = doc::space();
/// # fn repair() {}
/// # fn write_batch(_: u32, _: u64) {}
/// let lock = space.lock("ledger", Mode::Exclusive)?;
/// if lock.was_abandoned() {
///     repair();
/// }
/// for batch in 0..3 {
///     lock.check()?;
///     write_batch(batch, lock.token());
/// }
/// lock.release()?;
/// # Ok::<(), hylock::Error>(())
/// ```
#[must_use = "the lock is released as soon as this is dropped"]
pub struct Lock {
    pub(crate) hold: Hold,
    name: Box<str>,
    grant: Grant,
    is_released: bool,
    /// A call whose answer has not been taken.
    open_call: Option<Change>,
    /// Set when a conversion that its caller gave up found the lock abandoned: nobody was told, so
    /// nothing will be repaired.
    ends_abandoned: bool,
    /// Set by `abandon` and by a panic.
    is_half_done: bool,
    space: Space,
}

/// What a holder can ask for.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Mode { mode: Mode, is_try: bool },
    Value(Value),
}

impl Lock {
    #[inline]
    pub(crate) fn new(space: &Space, hold: Hold, name: &str, grant: Grant) -> Lock {
        Lock {
            hold,
            name: name.into(),
            grant,
            is_released: false,
            open_call: None,
            ends_abandoned: false,
            is_half_done: false,
            space: space.clone(),
        }
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lockspace that it is in.
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The host that holds it. After a loss, the lockspace's next lock has another.
    pub fn host_id(&self) -> HostId {
        self.hold.host_id()
    }

    /// Where to journal work under this lock: the [pointer](crate::Options::journal), with this
    /// lock's host in place of `{id}`. Empty if there is none.
    pub fn journal(&self) -> Vec<u8> {
        journal_of(&self.space.settings().journal, self.host_id())
    }

    /// The mode that it is held in.
    pub fn mode(&self) -> Mode {
        match self.open_call {
            // The conversion may or may not have happened by now.
            Some(Change::Mode { mode, .. }) => meet(mode, self.grant.mode),
            _ => self.grant.mode,
        }
    }

    /// The fencing token: above that of every earlier conflicting grant of this lock, on any host.
    /// A resource that refuses tokens below the highest it has seen is safe from a paused holder.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Whether a writer may have died holding this lock, and left its work half done. It may err
    /// towards yes. It stays so until an exclusive or protected-write holder releases normally.
    pub fn was_abandoned(&self) -> bool {
        self.grant.abandoned
    }

    /// The lock's value as of the grant, the last conversion or the last [`Lock::set_value`].
    /// Under null and concurrent read, a writer may have changed it since.
    pub fn value(&self) -> &[u8] {
        &self.grant.value
    }

    /// Stores up to 64 bytes with the lock, durably, for its later holders on any host. It needs
    /// exclusive or protected-write mode. A lock that was never set has the empty value.
    ///
    /// ```
    /// # use hylock::Mode;
    /// # mod doc { include!("../tests/library/doc.rs"); }
    /// # let (_folder, space) = doc::space();
    /// space.lock("schema", Mode::Exclusive)?.set_value("v12")?;
    /// assert_eq!(space.lock("schema", Mode::Shared)?.value(), b"v12");
    /// # Ok::<(), hylock::Error>(())
    /// ```
    pub fn set_value(&mut self, value: impl AsRef<[u8]>) -> Result<()> {
        self.space.clone().block_on(self.set_value_async(value))
    }

    /// The same, without blocking. If the future is dropped, the value may still be set.
    pub async fn set_value_async(&mut self, value: impl AsRef<[u8]>) -> Result<()> {
        let value = bounded("a lock's value", value.as_ref())?;
        self.change(Change::Value(value)).await
    }

    /// Changes the mode without letting go, ahead of any new request. On success the token, the
    /// value and the abandonment are renewed; on failure the lock stays as it was.
    ///
    /// Of two holders that each wait for the other to convert, the later gets
    /// [`Error::Deadlock`], and should release.
    ///
    /// ```
    /// # use hylock::Mode;
    /// # mod doc { include!("../tests/library/doc.rs"); }
    /// # let (_folder, space) = doc::space();
    /// let mut lock = space.lock("cache", Mode::Shared)?;
    /// if lock.value().is_empty() {
    ///     lock.convert(Mode::Exclusive)?;
    ///     lock.set_value("filled")?;
    ///     lock.convert(Mode::Shared)?;
    /// }
    /// # Ok::<(), hylock::Error>(())
    /// ```
    pub fn convert(&mut self, mode: Mode) -> Result<()> {
        self.conversion(mode).wait()
    }

    /// Converts, or fails with [`Error::Busy`] if that would mean waiting for another holder.
    pub fn try_convert(&mut self, mode: Mode) -> Result<()> {
        self.conversion(mode).no_wait().wait()
    }

    /// Converts, or fails with [`Error::TimedOut`].
    pub fn convert_timeout(&mut self, mode: Mode, timeout: Duration) -> Result<()> {
        self.conversion(mode).wait_timeout(timeout)
    }

    /// Converts without blocking. Dropping the future gives up; [`Lock::mode`] then says whether
    /// it was too late.
    pub async fn convert_async(&mut self, mode: Mode) -> Result<()> {
        self.conversion(mode).wait_async().await
    }

    /// Begins a conversion that the methods above cannot express.
    pub fn conversion(&mut self, mode: Mode) -> Conversion<'_> {
        Conversion::new(self, mode)
    }

    /// Fails if the lock has been lost, and from then on. It compares the clock with the lease
    /// itself, so it is right even just after a pause, and costs no system call.
    pub fn check(&self) -> Result<()> {
        self.hold.check()
    }

    /// When the lease ends, unless it is renewed, if that lease is the daemon's.
    #[doc(hidden)]
    pub fn deadline(&self) -> Option<hylock_core::Instant> {
        match &self.hold {
            Hold::Own(..) => None,
            Hold::Served(client, _) => client.deadline(),
        }
    }

    /// Whether [`Lock::check`] fails.
    pub fn is_lost(&self) -> bool {
        self.check().is_err()
    }

    /// Blocks until the lock is lost, and says why.
    pub fn wait_lost(&self) -> Error {
        block_on(self.lost())
    }

    /// The same, or `None` if it is still held after `timeout`.
    pub fn wait_lost_timeout(&self, timeout: Duration) -> Option<Error> {
        block_for(timeout, self.lost()).or_else(|| self.check().err())
    }

    /// Waits without blocking until the lock is lost, and says why.
    ///
    /// The future does not borrow the lock, so it can be selected against work that does. Drop it
    /// with the lock: it watches the host's lease, which outlasts a release.
    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        self.hold.until_lost()
    }

    /// Whether another request has waited for this lock, here or on another host, since it was
    /// granted or last converted. That request may since have given up. A try does not wait.
    ///
    /// ```
    /// # use hylock::Mode;
    /// # mod doc { include!("../tests/library/doc.rs"); }
    /// # let (_folder, space) = doc::space();
    /// let cached = space.lock("index", Mode::Shared)?;
    /// let writer = std::thread::spawn(move || space.lock("index", Mode::Exclusive).map(drop));
    /// cached.wait_wanted()?;
    /// drop(cached);
    /// # writer.join().unwrap()?;
    /// # Ok::<(), hylock::Error>(())
    /// ```
    pub fn is_wanted(&self) -> bool {
        self.hold.has_demand(Demand::Waiting)
    }

    /// Blocks until the lock [is wanted](Lock::is_wanted), or fails once it is lost.
    pub fn wait_wanted(&self) -> Result<()> {
        block_on(self.wanted())
    }

    /// The same, but fails with [`Error::TimedOut`] after `timeout`.
    pub fn wait_wanted_timeout(&self, timeout: Duration) -> Result<()> {
        block_for(timeout, self.wanted()).unwrap_or(Err(Error::TimedOut))
    }

    /// The same, without blocking. As with [`Lock::lost`], the future does not borrow the lock.
    pub fn wanted(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        Lookout::of(self).wanted()
    }

    /// Releases the lock and waits until the hold is over, which takes a write if it
    /// [was abandoned](Lock::was_abandoned). Success means that it was held to the end.
    pub fn release(self) -> Result<()> {
        self.space.clone().block_on(self.release_async())
    }

    /// The same, without blocking. The lock is released even if the future is dropped.
    pub async fn release_async(mut self) -> Result<()> {
        if self.hold.is_inherited() {
            return Err(Error::Forked);
        }
        self.is_released = true;
        self.hold.release_and_wait(self.ending()).await
    }

    /// Releases the lock as a writer that died would, so that later holders are told that it
    /// [was abandoned](Lock::was_abandoned), and waits until that is durable. In a mode that does
    /// not write, it is a plain release.
    ///
    /// On a host with a [journal](crate::Options::journal), a writer that abandons loses that
    /// host's other locks too, and the journal is replayed once they have all been dropped.
    ///
    /// ```
    /// # use hylock::Mode;
    /// # mod doc { include!("../tests/library/doc.rs"); }
    /// # let (_folder, space) = doc::space();
    /// space.lock("import", Mode::Exclusive)?.abandon()?;
    /// assert!(space.lock("import", Mode::Exclusive)?.was_abandoned());
    /// # Ok::<(), hylock::Error>(())
    /// ```
    pub fn abandon(self) -> Result<()> {
        self.space.clone().block_on(self.abandon_async())
    }

    /// The same, without blocking. The lock is abandoned even if the future is dropped.
    pub fn abandon_async(mut self) -> impl Future<Output = Result<()>> + Send {
        self.is_half_done = true;
        let was_sound = !self.is_lost();
        async move {
            match self.release_async().await {
                Err(Error::Lost(Lapse::JournalUnfinished)) if was_sound => Ok(()),
                outcome => outcome,
            }
        }
    }

    /// Releases a lock under which nothing was done or repaired, so that one that
    /// [was abandoned](Lock::was_abandoned) stays so. It never calls for a replay.
    pub fn give_back(mut self) -> Result<()> {
        self.ends_abandoned |= self.grant.abandoned;
        self.release()
    }

    #[inline]
    fn ending(&self) -> Ending {
        // A conversion that is still out may yet find the lock abandoned, unknown to anyone.
        let is_converting_up = matches!(self.open_call, Some(Change::Mode { mode, .. }) if !self.grant.mode.covers(mode));
        if self.is_half_done {
            Ending::Abandoned
        } else if self.ends_abandoned || is_converting_up {
            Ending::Unrepaired
        } else {
            Ending::Normal
        }
    }

    /// Makes one call and waits for its answer. Dropping the future cancels what can be.
    pub(crate) async fn change(&mut self, change: Change) -> Result<()> {
        self.check()?;
        let call = OpenCall(self);
        if let Some(earlier) = call.0.open_call {
            let answer = call.0.answer().await;
            call.0.absorb_unseen(earlier, answer);
        }
        // A sole writer that steps down vouches for the lock, just as one that releases does.
        if call.0.ends_abandoned
            && call.0.grant.mode.is_sole_writer()
            && matches!(change, Change::Mode { mode, .. } if !mode.is_sole_writer())
        {
            return Err(Error::Unrepaired);
        }
        call.0.open_call = Some(change);
        let answer = match call.0.hold.call(change) {
            Some(answer) => answer,
            None => call.0.answer().await,
        };
        call.0.absorb(change, answer);
        call.0.check()?;
        match answer {
            Answer::Refused(refusal) => Err(refused(refusal, &call.0.name, call.0.grant.mode)),
            _ => Ok(()),
        }
    }

    async fn answer(&self) -> Answer {
        poll_fn(|context| self.hold.poll_answer(context)).await
    }

    fn absorb(&mut self, change: Change, answer: Answer) {
        self.open_call = None;
        match (change, answer) {
            (_, Answer::Granted(grant)) => {
                self.grant = grant;
                self.ends_abandoned = false;
            }
            (Change::Value(value), Answer::ValueSet) => self.grant.value = value,
            _ => {}
        }
    }

    fn absorb_unseen(&mut self, change: Change, answer: Answer) {
        let knew = self.grant.abandoned && self.grant.mode.is_sole_writer() && !self.ends_abandoned;
        self.absorb(change, answer);
        if let Answer::Granted(grant) = answer {
            self.ends_abandoned = grant.abandoned && !knew;
        }
    }

    /// Whether a conversion that was given up went through first. Its caller is about to be told.
    pub(crate) fn has_become(&mut self, mode: Mode, token_before: u64) -> bool {
        let has = self.open_call.is_none()
            && self.grant.mode == mode
            && self.grant.token != token_before
            && !self.is_lost();
        self.ends_abandoned &= !has;
        has
    }
}

/// Cancels a call whose future is dropped.
struct OpenCall<'a>(&'a mut Lock);

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let lock = &mut *self.0;
        if let Some(change) = lock.open_call
            && !lock.hold.is_inherited()
            && let Some(answer) = lock.hold.cancel()
        {
            lock.absorb_unseen(change, answer);
        }
    }
}

impl Drop for Lock {
    #[inline]
    fn drop(&mut self) {
        if !self.is_released && !self.hold.is_inherited() {
            self.is_half_done |= std::thread::panicking();
            self.hold.release(self.ending());
        }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("name", &self.name)
            .field("mode", &self.mode())
            .field("token", &self.grant.token)
            .field("was_abandoned", &self.grant.abandoned)
            .finish_non_exhaustive()
    }
}
