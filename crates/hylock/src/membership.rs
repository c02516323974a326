//! The two ways to be a member: as a host of one's own, or as a client of the daemon's.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hylock_core::{Demand, Ending, Grant, Handle, HostId, Lapse, Refusal};

use crate::client::wire::{Answer, Id, Order};
use crate::client::{Client, socket};
use crate::latch::{Latch, race};
use crate::lock::Change;
use crate::node::{Asked, Node, Site};
use crate::{Error, Peer, Result};

/// One lease's worth of a [`Space`](crate::Space).
#[derive(Clone)]
pub(crate) enum Membership {
    Own(Arc<Node>),
    Served(Arc<Client>),
}

/// Evaluates one expression for either variant, whose members have the same names.
macro_rules! either {
    ($kind:ident, $value:expr, ($($field:pat),+) => $body:expr) => {
        match $value {
            $kind::Own($($field),+) => $body,
            $kind::Served($($field),+) => $body,
        }
    };
}

impl Membership {
    /// Begins to join, through the daemon if one is there. It never waits for the storage.
    pub fn start(site: &Arc<Site>, predecessor: Option<&Membership>) -> Result<Membership> {
        let (node, client) = match predecessor {
            Some(Membership::Own(node)) => (Some(node.clone()), None),
            Some(Membership::Served(client)) => (None, Some(&**client)),
            None => (None, None),
        };
        match socket::find(&site.settings.sockets)? {
            Some(daemon) => Client::start(site.clone(), daemon, client).map(Membership::Served),
            None => Node::start(site.clone(), node, None).map(Membership::Own),
        }
    }

    /// How the attempt to join came out.
    pub fn joined(&self) -> &Latch<Result<HostId>> {
        either!(Self, self, (it) => &it.joined)
    }

    /// Waits for that. Only a patient caller outwaits a daemon that does not answer.
    pub async fn until_joined(&self, is_patient: bool) -> Result<HostId> {
        let joined = async { self.joined().wait().await.clone() };
        match self {
            Membership::Served(client) if !is_patient => {
                race(joined, async { Err(client.silent.wait().await.clone()) }).await
            }
            _ => joined.await,
        }
    }

    /// Why holders must stop.
    pub fn lost(&self) -> &Latch<Error> {
        either!(Self, self, (it) => &it.lost)
    }

    /// How the leave came out.
    pub fn ended(&self) -> &Latch<Result<()>> {
        either!(Self, self, (it) => &it.ended)
    }

    /// Whether it will never take another request.
    pub fn is_over(&self) -> bool {
        self.lost().get().is_some()
            || self.ended().get().is_some()
            || matches!(self.joined().get(), Some(Err(_)))
    }

    pub fn peers(&self) -> Vec<Peer> {
        if self.is_over() { Vec::new() } else { either!(Self, self, (it) => it.peers()) }
    }

    /// Refuses waiters, and leaves once every lock is released. Returns how many are still held.
    pub fn leave(&self) -> usize {
        either!(Self, self, (it) => it.leave())
    }

    pub fn wait_until_left(&self, patience: Duration) -> Result<()> {
        either!(Self, self, (it) => it.wait_until_left(patience))
    }

    /// Asks for a lock, unless its own host has been `asked`. The outer error is the daemon's own.
    pub async fn lock(
        self,
        order: Order<'_>,
        asked: Option<Asked>,
    ) -> Result<Result<(Hold, Grant), Refusal>> {
        Ok(match self {
            Membership::Own(node) => {
                let asked = asked.unwrap_or_else(|| node.ask(order));
                let outcome = node.granted(asked, order.is_deadly).await;
                outcome.map(|(handle, grant)| (Hold::Own(node, handle), grant))
            }
            Membership::Served(client) => {
                let outcome = client.lock(order).await?;
                outcome.map(|(id, grant)| (Hold::Served(client, id), grant))
            }
        })
    }
}

/// A lock, as its membership knows it.
#[derive(Clone)]
pub(crate) enum Hold {
    Own(Arc<Node>, Handle),
    Served(Arc<Client>, Id),
}

impl Hold {
    pub fn host_id(&self) -> HostId {
        let joined = either!(Self, self, (it, _) => it.joined.get());
        joined.cloned().and_then(Result::ok).expect("only a member is granted")
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        either!(Self, self, (it, _) => it.is_inherited())
    }

    pub fn has_demand(&self, demand: Demand) -> bool {
        !self.is_inherited() && either!(Self, self, (it, key) => it.demands.has(*key, demand))
    }

    /// Waits for a demand. The future outlasts the hold, but then never ends.
    pub fn demand(&self, demand: Demand) -> impl Future<Output = ()> + Send + use<> {
        let latch = (!self.is_inherited())
            .then(|| either!(Self, self, (it, key) => it.demands.latch(*key, demand)));
        async move {
            match latch {
                Some(latch) => *latch.wait().await,
                None => std::future::pending().await,
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        either!(Self, self, (it, _) => it.check())?;
        if self.has_demand(Demand::Eviction) { Err(Error::Lost(Lapse::Evicted)) } else { Ok(()) }
    }

    /// Waits until [`Hold::check`] fails.
    pub fn until_lost(&self) -> impl Future<Output = Error> + Send + use<> {
        let (hold, evicted) = (self.clone(), self.demand(Demand::Eviction));
        async move {
            if let Err(loss) = hold.check() {
                return loss;
            }
            let lost = either!(Self, &hold, (it, _) => &it.lost);
            race(async { lost.wait().await.clone() }, async {
                evicted.await;
                Error::Lost(Lapse::Evicted)
            })
            .await
        }
    }

    /// Makes a call. Without an answer, [`Hold::poll_answer`] must get it before the next call.
    pub fn call(&self, change: Change) -> Option<Answer> {
        either!(Self, self, (it, key) => it.call(*key, change))
    }

    pub fn poll_answer(&self, context: &Context<'_>) -> Poll<Answer> {
        either!(Self, self, (it, key) => it.poll_answer(*key, context))
    }

    /// Cancels a call if it can be, and takes its answer if there is one by then.
    pub fn cancel(&self) -> Option<Answer> {
        either!(Self, self, (it, key) => it.cancel(*key))
    }

    /// Releases it, without waiting to hear that it is over.
    #[inline]
    pub fn release(&self, ending: Ending) {
        either!(Self, self, (it, key) => it.release(*key, ending));
    }

    /// Releases it, and says whether it was held to the end.
    pub async fn release_and_wait(&self, ending: Ending) -> Result<()> {
        let was_evicted = self.has_demand(Demand::Eviction);
        let outcome = either!(Self, self, (it, key) => it.release_and_wait(*key, ending).await);
        if was_evicted { Err(Error::Lost(Lapse::Evicted)) } else { outcome }
    }
}
