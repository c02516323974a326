//! Callers' questions to the daemon, and the wait for its answers.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use hylock_core::{Demand, Ending, Grant, Refusal};

use super::line::Step;
use super::wire::{Answer, Ask, Id, Order};
use super::{Client, PATIENCE};
use crate::latch::locked;
use crate::lock::Change;
use crate::{Error, Peer, Result, Stats};

const NO_LEASE: Answer = Answer::Refused(Refusal::NoLease);

pub(super) enum Reply {
    Answer(Answer),
    Failed(Box<Error>),
    Peers(Vec<Peer>),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Request,
    /// It is in the table until its release, whether or not a change of it is under way.
    Hold,
    /// It overtakes any change, whose answer is then of no interest.
    Release,
    Question,
}

pub(super) struct Call {
    kind: Kind,
    is_open: bool,
    reply: Option<Reply>,
    waker: Option<Waker>,
}

impl Call {
    fn new(kind: Kind) -> Call {
        Call { kind, is_open: true, reply: None, waker: None }
    }

    pub fn is_request(&self) -> bool {
        self.kind == Kind::Request
    }

    pub fn is_release(&self) -> bool {
        self.kind == Kind::Release
    }

    pub fn may_hold(&self) -> bool {
        matches!(self.kind, Kind::Request | Kind::Hold)
    }
}

impl Step<'_> {
    pub(super) fn post(&mut self, id: Id, reply: Reply) {
        if let Some(call) = self.state.calls.get_mut(&id)
            && call.is_open
            && (call.kind != Kind::Release || matches!(reply, Reply::Answer(Answer::Released)))
        {
            (call.is_open, call.reply) = (false, Some(reply));
            self.wakers.extend(call.waker.take());
        }
    }

    /// Answers the calls that `pick` chooses, in the daemon's place.
    pub(super) fn refuse(&mut self, pick: impl Fn(&Call) -> bool) {
        let mut requests = Vec::new();
        for (&id, call) in self.state.calls.iter_mut().filter(|(_, call)| pick(call)) {
            if call.is_open || call.is_request() {
                (call.is_open, call.reply) = (false, Some(Reply::Answer(NO_LEASE)));
                self.wakers.extend(call.waker.take());
                requests.extend(call.is_request().then_some(id));
            }
        }
        for id in requests {
            self.ask(&Ask::Withdraw { id });
        }
    }

    fn begin<'a>(&mut self, kind: Kind, ask: impl FnOnce(Id) -> Ask<'a>) -> Id {
        self.state.last_id += 1;
        let id = self.state.last_id;
        self.state.calls.insert(id, Call::new(kind));
        self.ask(&ask(id));
        id
    }

    fn poll(&mut self, id: Id, waker: &Waker) -> Poll<Reply> {
        let call = self.state.calls.get_mut(&id).expect("a call that waits is in the table");
        if let Some(reply) = call.reply.take() {
            return Poll::Ready(reply);
        }
        if !call.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.spent.extend(call.waker.replace(waker.clone()));
        }
        Poll::Pending
    }

    fn forget(&mut self, id: Id) {
        self.spent.extend(self.state.calls.remove(&id).and_then(|call| call.waker));
        self.client.demands.forget(id);
    }

    /// Hands a grant to its caller, unless it has gone stale on the way.
    fn adopt(&mut self, id: Id, reply: Reply) -> Result<Result<Grant, Refusal>> {
        let outcome = match reply {
            Reply::Answer(Answer::Granted(grant)) => {
                self.catch_up();
                if self.client.lost.get().is_none() {
                    self.state.holds += 1;
                    self.state.calls.entry(id).and_modify(|call| call.kind = Kind::Hold);
                    return Ok(Ok(grant));
                }
                Ok(Err(Refusal::NoLease))
            }
            Reply::Answer(Answer::Refused(refusal)) => Ok(Err(refusal)),
            Reply::Failed(error) => Err(*error),
            _ => Err(Error::Internal),
        };
        self.forget(id);
        outcome
    }

    fn release(&mut self, id: Id, ending: Ending, wants_answer: bool) {
        self.catch_up();
        // The daemon may not know yet that this holder was told to stop.
        let is_cut_short =
            self.client.lost.get().is_some() || self.client.demands.has(id, Demand::Eviction);
        let ending = if is_cut_short { Ending::Abandoned } else { ending };
        self.forget(id);
        self.state.holds -= 1;
        self.ask(&Ask::Release { id, ending, wants_answer });
    }
}

/// Takes a call out of the table when its future ends or is dropped.
struct Pending<'a> {
    client: &'a Client,
    /// `None` once there is nothing to take out.
    id: Option<Id>,
}

impl Pending<'_> {
    async fn reply(&self) -> Reply {
        let id = self.id.expect("a call was made");
        poll_fn(|context| self.client.poll_reply(id, context)).await
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id.filter(|_| !self.client.is_inherited()) else { return };
        self.client.step(|step| {
            if step.state.calls.get(&id).is_some_and(Call::is_request) {
                step.ask(&Ask::Withdraw { id });
            }
            step.forget(id);
        });
    }
}

impl Client {
    /// Asks for a lock. The outer error is the daemon's own.
    pub async fn lock(&self, order: Order<'_>) -> Result<Result<(Id, Grant), Refusal>> {
        let id = self.step(|step| {
            let is_usable = matches!(self.joined.get(), Some(Ok(_)))
                && self.lost.get().is_none()
                && !step.state.is_leaving;
            is_usable.then(|| step.begin(Kind::Request, |id| Ask::Lock { id, order }))
        });
        let Some(id) = id else { return Ok(Err(Refusal::NoLease)) };
        let mut pending = Pending { client: self, id: Some(id) };
        let outcome = poll_fn(|context| {
            if self.is_inherited() {
                return Poll::Ready(Err(Error::Forked));
            }
            self.step(|step| step.poll(id, context.waker()).map(|reply| step.adopt(id, reply)))
        })
        .await;
        pending.id = None;
        Ok(outcome?.map(|grant| (id, grant)))
    }

    /// Makes a call on a hold. Without an answer, [`Client::poll_answer`] must get it before the
    /// next call.
    pub fn call(&self, id: Id, change: Change) -> Option<Answer> {
        self.step(|step| {
            if self.lost.get().is_some() {
                return Some(NO_LEASE);
            }
            step.state.calls.insert(id, Call::new(Kind::Hold));
            step.ask(&match change {
                Change::Mode { mode, is_try } => Ask::Convert { id, mode, is_try },
                Change::Value(value) => Ask::SetValue { id, value },
            });
            None
        })
    }

    fn poll_reply(&self, id: Id, context: &Context<'_>) -> Poll<Reply> {
        if self.is_inherited() {
            return Poll::Ready(Reply::Answer(NO_LEASE));
        }
        self.step(|step| step.poll(id, context.waker()))
    }

    pub fn poll_answer(&self, id: Id, context: &Context<'_>) -> Poll<Answer> {
        self.poll_reply(id, context).map(|reply| match reply {
            Reply::Answer(answer) => answer,
            _ => Answer::Refused(Refusal::BadHandle),
        })
    }

    /// Cancels a call on a hold if it can be, and takes its answer if there is one by then.
    pub fn cancel(&self, id: Id) -> Option<Answer> {
        self.step(|step| step.ask(&Ask::Cancel { id }));
        self.question(|id| Ask::Sync { id });
        match self.poll_answer(id, &Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => Some(answer),
            Poll::Pending => None,
        }
    }

    /// Releases a lock. By the time that it returns, the daemon has been sent word.
    pub fn release(&self, id: Id, ending: Ending) {
        self.step(|step| step.release(id, ending, false));
        self.flush(PATIENCE);
    }

    /// Releases a lock at once. The future says whether the hold ended before the lease did.
    pub fn release_and_wait(&self, id: Id, ending: Ending) -> impl Future<Output = Result<()>> {
        let id = self.step(|step| {
            step.release(id, ending, true);
            self.lost.get().is_none().then(|| {
                step.state.calls.insert(id, Call::new(Kind::Release));
                id
            })
        });
        let pending = Pending { client: self, id };
        async move {
            if id.is_some() && matches!(pending.reply().await, Reply::Answer(Answer::Released)) {
                return Ok(());
            }
            self.check()
        }
    }

    /// Every other host that has not ended, while the daemon answers.
    pub fn peers(&self) -> Vec<Peer> {
        match self.question(|id| Ask::Peers { id }) {
            Some(Reply::Peers(peers)) => peers,
            _ => Vec::new(),
        }
    }

    /// What the lockspace has cost the daemon, as of its latest answer.
    pub fn stats(&self) -> Stats {
        self.question(|id| Ask::Stats { id });
        Stats { joins: self.site.counters.read().joins, ..locked(&self.state).stats }
    }

    fn question(&self, ask: impl FnOnce(Id) -> Ask<'static>) -> Option<Reply> {
        let id = self.step(|step| {
            let is_open = matches!(self.joined.get(), Some(Ok(_))) && !step.state.is_down;
            is_open.then(|| step.begin(Kind::Question, ask))
        })?;
        self.block_for(PATIENCE, Pending { client: self, id: Some(id) }.reply())
    }
}
