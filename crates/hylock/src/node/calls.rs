//! Callers' questions to the core, and the wait for its answers.
//!
//! An answer that comes at once goes straight back. Only a call that has to wait is entered in
//! the table of calls, and it stays there until its caller takes the answer or gives up.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use hylock_core::{Demand, Ending, Grant, Handle, Host, Refusal, Request};

use super::Node;
use super::state::Step;
use crate::Result;
use crate::client::wire::{Answer, Order};
use crate::latch::race;
use crate::lock::Change;

/// A request, with its grant if that came at once.
pub(crate) type Asked = Result<(Handle, Option<Grant>), Refusal>;

const NO_LEASE: Answer = Answer::Refused(Refusal::NoLease);

#[derive(Default)]
pub(super) struct Call {
    pub answer: Option<Answer>,
    pub waker: Option<Waker>,
    /// A release overtakes any other call, whose answer is then of no interest.
    is_release: bool,
}

impl Step<'_> {
    pub(super) fn post(&mut self, handle: Handle, answer: Answer) {
        if let Some(call) = self.state.calls.get_mut(&handle)
            && call.answer.is_none()
            && (!call.is_release || answer == Answer::Released)
        {
            call.answer = Some(answer);
            self.wakeups.wakers.extend(call.waker.take());
        }
    }

    /// Puts a request to the core. The actions are left for the caller to drain.
    #[inline]
    pub(super) fn order(&mut self, order: Order<'_>) -> Result<Handle, Refusal> {
        let Order { name, mode, is_try, holder, .. } = order;
        let (now, request) = (self.now, Request { name, mode, is_try, holder });
        let host = self.host().ok_or(Refusal::NoLease)?;
        let handle = if order.evicts { host.evict(now, request) } else { host.lock(now, request) };
        self.state.lanes.hurry(handle);
        Ok(handle)
    }

    /// The same for a call on a hold.
    pub(super) fn change(&mut self, handle: Handle, change: Change) -> Result<(), Refusal> {
        let now = self.now;
        let host = self.host().ok_or(Refusal::NoLease)?;
        match change {
            Change::Mode { mode, is_try } => host.convert(now, handle, mode, is_try),
            Change::Value(value) => host.set_value(now, handle, value),
        }
        self.state.lanes.hurry(handle);
        Ok(())
    }

    /// The answer to the call just made, or else an entry in the table for it.
    #[inline]
    fn answer_or_enter(&mut self, handle: Handle, is_release: bool) -> Option<Answer> {
        let answer = self.drain(Some(handle)).filter(|&it| !is_release || it == Answer::Released);
        if answer.is_none() {
            if self.node.lost.get().is_some() {
                return Some(NO_LEASE);
            }
            self.state.calls.insert(handle, Call { is_release, ..Call::default() });
        }
        answer
    }

    fn poll(&mut self, handle: Handle, waker: &Waker) -> Poll<Answer> {
        let call = self.state.calls.get_mut(&handle).expect("a call that waits is in the table");
        if call.answer.is_some() {
            return Poll::Ready(self.withdraw(handle).expect("just seen"));
        }
        if !call.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.wakeups.spent.extend(call.waker.replace(waker.clone()));
        }
        Poll::Pending
    }

    /// Takes a call out of the table, with its answer if that has come.
    #[inline]
    fn withdraw(&mut self, handle: Handle) -> Option<Answer> {
        if self.state.calls.is_empty() {
            return None;
        }
        let call = self.state.calls.remove(&handle)?;
        self.wakeups.spent.extend(call.waker);
        call.answer
    }

    /// Hands a grant to its caller, unless it has gone stale on the way.
    #[inline]
    fn adopt(&mut self, handle: Handle, answer: Answer, is_deadly: bool) -> Result<Grant, Refusal> {
        let grant = match answer {
            Answer::Granted(grant) => grant,
            Answer::Refused(refusal) => return Err(refusal),
            Answer::ValueSet | Answer::Released => unreachable!("no answer to a request"),
        };
        self.catch_up();
        if self.state.is_leaving || self.node.lost.get().is_some() {
            self.hand_back(handle, Some(answer));
            return Err(Refusal::NoLease);
        }
        self.state.holds += 1;
        if is_deadly {
            self.set_deadly(handle, true);
            self.kill_if_evicted(handle);
            self.drain(None);
        }
        Ok(grant)
    }

    /// Ends a request whose caller will never see a grant, and so has repaired nothing.
    fn hand_back(&mut self, handle: Handle, answer: Option<Answer>) {
        let ending = match answer {
            Some(Answer::Granted(Grant { abandoned: true, .. })) => Ending::Unrepaired,
            Some(Answer::Refused(_)) => return,
            _ => Ending::Normal,
        };
        self.tell(|host, now| host.release(now, handle, ending));
        self.node.demands.forget(handle);
    }

    fn set_deadly(&mut self, handle: Handle, is_deadly: bool) {
        let holds = &mut self.state.deadly_holds;
        let has_changed = if is_deadly { holds.insert(handle) } else { holds.remove(&handle) };
        if let Some(leash) = &self.state.leash
            && has_changed
            && holds.len() == usize::from(is_deadly)
        {
            leash.kill_holder(is_deadly);
        }
    }

    /// Releases a caller's lock. The actions are left for the caller to drain.
    #[inline]
    fn release(&mut self, handle: Handle, ending: Ending) {
        self.withdraw(handle);
        self.state.holds -= 1;
        if !self.state.deadly_holds.is_empty() {
            self.set_deadly(handle, false);
        }
        let is_cut_short = self.node.demands.has(handle, Demand::Eviction);
        let ending = if is_cut_short { Ending::Abandoned } else { ending };
        self.node.demands.forget(handle);
        let now = self.now;
        if let Some(host) = self.host() {
            host.release(now, handle, ending);
        }
    }
}

/// Withdraws a request whose future is dropped.
struct Pending<'a> {
    node: &'a Arc<Node>,
    handle: Handle,
    is_answered: bool,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if !self.is_answered && !self.node.is_inherited() {
            self.node.step(|step| {
                let answer = step.withdraw(self.handle);
                step.hand_back(self.handle, answer);
            });
        }
    }
}

impl Node {
    /// Asks for a lock. A deadly one has the guard kill this process if it is lost. What does not
    /// come at once must be awaited with [`Node::granted`].
    #[inline]
    pub fn ask(self: &Arc<Node>, order: Order<'_>) -> Asked {
        let is_deadly = order.is_deadly;
        self.step(|step| {
            let handle = step.order(order)?;
            let answer = step.answer_or_enter(handle, false);
            Ok((handle, answer.map(|answer| step.adopt(handle, answer, is_deadly)).transpose()?))
        })
    }

    /// Once it has been polled, dropping it withdraws the request.
    pub async fn granted(
        self: &Arc<Node>,
        asked: Asked,
        is_deadly: bool,
    ) -> Result<(Handle, Grant), Refusal> {
        let (handle, grant) = asked?;
        if let Some(grant) = grant {
            return Ok((handle, grant));
        }
        let mut pending = Pending { node: self, handle, is_answered: false };
        let grant = poll_fn(|context| {
            if self.is_inherited() {
                return Poll::Ready(Err(Refusal::NoLease));
            }
            self.step(|step| {
                step.poll(handle, context.waker()).map(|it| step.adopt(handle, it, is_deadly))
            })
        })
        .await;
        pending.is_answered = true;
        Ok((handle, grant?))
    }

    /// Makes a call on a hold. Without an answer, [`Node::poll_answer`] must get it before the
    /// next call.
    pub fn call(self: &Arc<Node>, handle: Handle, change: Change) -> Option<Answer> {
        self.step(|step| match step.change(handle, change) {
            Ok(()) => step.answer_or_enter(handle, false),
            Err(refusal) => Some(Answer::Refused(refusal)),
        })
    }

    pub fn poll_answer(self: &Arc<Node>, handle: Handle, context: &Context<'_>) -> Poll<Answer> {
        if self.is_inherited() {
            return Poll::Ready(NO_LEASE);
        }
        self.step(|step| step.poll(handle, context.waker()))
    }

    /// Cancels a call on a hold if it can be, and takes its answer if there is one by then.
    pub fn cancel(self: &Arc<Node>, handle: Handle) -> Option<Answer> {
        self.step(|step| {
            step.tell(|host, now| host.cancel(now, handle));
            step.state.calls.get(&handle)?.answer?;
            step.withdraw(handle)
        })
    }

    /// Releases a lock, without waiting to hear that the hold is over.
    #[inline]
    pub fn release(self: &Arc<Node>, handle: Handle, ending: Ending) {
        self.step(|step| {
            step.release(handle, ending);
            step.drain(Some(handle));
        });
    }

    /// Releases a lock at once. The future says whether the hold ended before the lease did.
    pub fn release_and_wait(self: &Arc<Node>, handle: Handle, ending: Ending) -> Releasing {
        let outcome = self.step(|step| {
            step.release(handle, ending);
            step.answer_or_enter(handle, true).map(|_| self.loss())
        });
        Releasing { node: self.clone(), handle, outcome }
    }

    pub(super) fn loss(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |loss| Err(loss.clone()))
    }

    pub fn mend(self: &Arc<Node>, row: u32) {
        self.step(|step| step.tell(|host, now| host.mend(now, row)));
    }

    /// Drops this slot's dead marks in every row. A host does so at most once.
    pub async fn clear_marks(self: &Arc<Node>) -> Result<()> {
        self.step(|step| step.tell(Host::clear_marks));
        let cleared = async {
            self.marks_cleared.wait().await;
            Ok(())
        };
        race(cleared, async { Err(self.lost.wait().await.clone()) }).await
    }
}

/// A release that has been made, and may still need a write.
pub(crate) struct Releasing {
    node: Arc<Node>,
    handle: Handle,
    outcome: Option<Result<()>>,
}

impl Future for Releasing {
    type Output = Result<()>;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let outcome = match &self.outcome {
            Some(outcome) => outcome.clone(),
            None => match std::task::ready!(self.node.poll_answer(self.handle, context)) {
                Answer::Released => Ok(()),
                _ => self.node.check(),
            },
        };
        self.outcome = Some(outcome.clone());
        Poll::Ready(outcome)
    }
}

impl Drop for Releasing {
    fn drop(&mut self) {
        if self.outcome.is_none() && !self.node.is_inherited() {
            self.node.step(|step| step.withdraw(self.handle));
        }
    }
}
