//! A host as the daemon drives it: by handle, with no future or thread for a request.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use hylock_core::format::Superblock;
use hylock_core::{Demand, Ending, Handle, HostId, Lapse, Mode, Refusal, Value};
use serde::{Deserialize, Serialize};

use super::state::Step;
use super::{Node, Site};
use crate::client::LeasePage;
use crate::client::wire::{Answer, Failure, Order};
use crate::disk::Disk;
use crate::guard::Tether;
use crate::lock::Change;
use crate::{Error, Options, Peer, Result, Stats};

/// The daemon's name for a host. It is never used twice.
pub type HostKey = u64;

/// What a host has to tell the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Every slot is taken, and the host waits for one.
    WaitingForSlot,
    /// Requests are welcome.
    Joined(HostId),
    /// The answer to a call.
    Answer(Handle, Answer),
    /// Someone waits for a hold.
    Wanted(Handle, Demand),
    /// Every lock is lost. Each must still be released, once its holder is gone.
    Lapsed(Lapse),
    /// The host has no I/O left, and says nothing more.
    Ended(Result<(), Failure>),
}

/// The daemon, as its hosts see it.
pub trait Sink: Send + Sync {
    /// Queues an event. It is called under the host's mutex, so it must do no more than that.
    fn push(&self, host: HostKey, event: Event);

    /// Acts on what is queued, or leaves that to a thread that already does. It never waits.
    fn flush(&self);

    /// Takes in every release that clients have sent, before another host's try is judged.
    fn catch_up(&self);

    /// The guard of a host that is about to join. It may wait.
    fn tether(
        &self,
        host: HostKey,
        disk: &Disk,
        superblock: &Superblock,
    ) -> Result<Option<Arc<dyn Tether>>>;
}

/// What makes a node one of the daemon's.
pub(crate) struct Service {
    pub key: HostKey,
    pub sink: Arc<dyn Sink>,
    pub page: LeasePage,
    pub wait_for_slot: bool,
}

/// A lockspace that the daemon has open, across its successive hosts.
#[derive(Clone)]
pub struct Place(pub(super) Arc<Site>);

impl Place {
    /// Hosts will use `disk`. If its path leads to it now, they give up once it no longer does.
    /// It may hang on the storage, and so may dropping the last clone.
    pub fn new(options: &Options, disk: Disk) -> Result<Place> {
        let site = Site::new(options.clone().without_guard().settle(disk.path())?);
        site.usable(disk.superblock()?)?;
        Ok(Place::on(site, disk))
    }

    pub(super) fn on(mut site: Site, disk: Disk) -> Place {
        site.checks_path = disk.is_at(disk.path()).unwrap_or(false);
        site.disk = Some(Arc::new(disk));
        Place(Arc::new(site))
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.0.settings.path
    }

    /// What was found there.
    pub fn superblock(&self) -> &Superblock {
        self.0.superblock.get().expect("it was read first")
    }

    /// What its hosts have cost.
    pub fn stats(&self) -> Stats {
        self.0.counters.read()
    }
}

/// One host of a [`Place`]. No call blocks. An answer that is not returned comes as an [`Event`].
#[derive(Clone)]
pub struct Hosted(pub(super) Arc<Node>);

impl Hosted {
    /// Begins to join, once `predecessor` is out of the way.
    pub fn start(
        place: &Place,
        key: HostKey,
        sink: Arc<dyn Sink>,
        wait_for_slot: bool,
        predecessor: Option<&Hosted>,
    ) -> Result<Hosted> {
        let page = LeasePage::new().map_err(|error| Error::io("make a shared page", error))?;
        let service = Service { key, sink, page, wait_for_slot };
        Node::start(place.0.clone(), predecessor.map(|it| it.0.clone()), Some(service)).map(Hosted)
    }

    /// What its clients map, to see its lease.
    pub fn page(&self) -> BorrowedFd<'_> {
        self.0.service.as_ref().expect("it was started with one").page.as_fd()
    }

    /// Asks for a lock.
    pub fn lock(&self, order: Order<'_>) -> Result<(Handle, Option<Answer>), Refusal> {
        self.0.step(|step| {
            let handle = step.order(order)?;
            Ok((handle, step.drain(Some(handle))))
        })
    }

    /// How many of its clients hold a lock, or wait for it.
    pub fn crowd(&self, name: &str) -> usize {
        self.0.state().host.as_ref().map_or(0, |host| host.crowd(name))
    }

    /// Changes the mode of a hold.
    pub fn convert(&self, handle: Handle, mode: Mode, is_try: bool) -> Option<Answer> {
        self.change(handle, Change::Mode { mode, is_try })
    }

    /// Sets the value of a held lock.
    pub fn set_value(&self, handle: Handle, value: Value) -> Option<Answer> {
        self.change(handle, Change::Value(value))
    }

    fn change(&self, handle: Handle, change: Change) -> Option<Answer> {
        self.0.step(|step| match step.change(handle, change) {
            Ok(()) => step.drain(Some(handle)),
            Err(refusal) => Some(Answer::Refused(refusal)),
        })
    }

    /// Has a request or a conversion that still waits refused.
    pub fn cancel(&self, handle: Handle) {
        self.0.step(|step| step.tell(|host, now| host.cancel(now, handle)));
    }

    /// Ends a hold, whose holder must be gone.
    pub fn release(&self, handle: Handle, ending: Ending) {
        self.0.step(|step| step.tell(|host, now| host.release(now, handle, ending)));
    }

    /// Ends many holds whose holder has died. One by one, each would wait for the I/O of the last,
    /// and the caller with it.
    pub fn abandon(&self, mut handles: Vec<Handle>) {
        // Few enough that no pulse is held up.
        const AT_ONCE: usize = 4096;
        handles.sort_unstable();
        for handles in handles.chunks(AT_ONCE) {
            self.0.step(|step| {
                for &handle in handles {
                    step.tell(|host, now| host.release(now, handle, Ending::Abandoned));
                }
            });
        }
    }

    /// Refuses waiters, and leaves once every lock is released.
    pub fn leave(&self) {
        self.0.leave();
    }

    /// Ends the lease.
    pub fn give_up(&self, why: Lapse) {
        self.0.give_up(why);
    }

    /// Every other host that has not ended, while this one is a member.
    pub fn peers(&self) -> Vec<Peer> {
        self.0.peers()
    }
}

impl fmt::Debug for Hosted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hosted").field(&self.0.site.settings.path).finish()
    }
}

impl Step<'_> {
    /// Tells the daemon, if this host is one of its own. Says whether it is.
    #[inline]
    pub(super) fn emit(&mut self, event: impl FnOnce() -> Event) -> bool {
        let Some(service) = &self.node.service else { return false };
        service.sink.push(service.key, event());
        self.wakeups.sink = true;
        true
    }
}

impl Node {
    /// A client's release is one-way, and whomever it then told must find the lock idle.
    pub(super) fn hear_releases(&self) {
        self.service.iter().for_each(|service| service.sink.catch_up());
    }
}
