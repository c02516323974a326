//! The leases that this host has: their holders, their value blocks, and how they end.
//!
//! Invariant: a lease's lock is released only once no write made under it is in flight.

use hylock::areas::{AreaError, Name, Resource};
use hylock::clock;
use hylock::hosting::Hosted;
use hylock_core::{Ending, Handle, Value};
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::calls::{DONE, Heard, LATER, Origin, Reply, Work, patience};
use crate::codes::{self, Code};
use crate::front::{Key, State};
use crate::wire::{self, Body, Spot, flag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Acquiring,
    /// With no holder, it is an orphan.
    Held,
    Converting,
    Releasing,
}

/// One hylock lock, however many of this host's clients share it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub spot: Spot,
    pub stage: Stage,
    pub is_shared: bool,
    /// The lock's name and handle, once it has been asked for.
    pub lock: Option<(String, Handle)>,
    pub value: Value,
    pub version: u64,
    pub holders: Vec<Holder>,
    /// For display: its last holder's.
    pub pid: u32,
    /// It has had a holder that was persistent, or that may not be killed.
    is_unfenced: bool,
    /// If its first holder asked for it.
    pub block: Option<Vec<u8>>,
    has_new_block: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub client: Key,
    pub hold: Key,
    is_persistent: bool,
}

impl Lease {
    pub fn new(spot: Spot, is_shared: bool) -> Lease {
        Lease {
            spot,
            stage: Stage::Acquiring,
            is_shared,
            lock: None,
            value: Value::default(),
            version: 0,
            holders: Vec::new(),
            pid: 0,
            is_unfenced: false,
            block: None,
            has_new_block: false,
        }
    }

    pub fn is_orphan(&self) -> bool {
        self.stage == Stage::Held && self.holders.is_empty()
    }

    pub fn handle(&self) -> Handle {
        self.lock.as_ref().expect("it has been asked for").1
    }

    /// For an errand: opens the very resource that is locked.
    pub fn opener(&self, hosted: &Hosted) -> impl FnOnce() -> Result<Resource, Code> + use<> {
        let (hosted, spot, lock) = (hosted.clone(), self.spot.clone(), self.lock.clone());
        move || {
            let resource = open(&hosted, &spot)?;
            let is_locked = lock.is_some_and(|(name, _)| name == resource.lock_name());
            if is_locked { Ok(resource) } else { Err(codes::OTHER_RESOURCE) }
        }
    }

    /// For an errand: what an exclusive holder has left to be written, if anything.
    pub fn last_write(
        &self,
        hosted: &Hosted,
        new_name: Option<Name>,
    ) -> Option<impl FnOnce() -> Result<(), Code> + use<>> {
        let block = self.block.clone().filter(|_| self.has_new_block);
        if self.is_shared || block.is_none() && new_name.is_none() {
            return None;
        }
        let (open, spot, version) = (self.opener(hosted), self.spot.clone(), self.version);
        let hosted = hosted.clone();
        Some(move || {
            let has_lease = || hosted.deadline().is_some_and(|deadline| clock::now() < deadline);
            let (resource, failed) = (open()?, |error| codes::of_area(&spot, error));
            block
                .map_or(Ok(()), |block| resource.write_block(&block, has_lease))
                .map_err(failed)?;
            new_name
                .map_or(Ok(()), |name| resource.rename(name, version, has_lease))
                .map_err(failed)
        })
    }
}

/// It may hang on the storage.
pub(crate) fn open(hosted: &Hosted, spot: &Spot) -> Result<Resource, Code> {
    let opened = hosted.resource(&spot.path, spot.offset).map(Ok);
    match opened.unwrap_or_else(|| hosted.open_resource(&spot.path, spot.offset)) {
        Ok(resource) => Ok(resource),
        Err(error) => {
            let is_too_small = matches!(error, AreaError::Unfit(_));
            let code = codes::of_area(spot, error);
            Err(if is_too_small { codes::TOO_FEW_HOSTS } else { code })
        }
    }
}

impl State {
    pub fn lease(&mut self, space: Key, name: &Name) -> &mut Lease {
        self.space(space).leases.get_mut(name).expect("a lease outlasts its holds and calls")
    }

    pub fn lease_count(&self) -> usize {
        self.tables.spaces.values().map(|space| space.leases.len()).sum()
    }

    /// Makes a client a holder, with the guard's knowledge. Returns the hold's key.
    pub fn enter(
        &mut self,
        client: Key,
        space: Key,
        name: &Name,
        is_persistent: bool,
    ) -> Result<Key, Code> {
        let process = &self.tables.clients[&client].process;
        let pid = process.pid;
        if is_persistent || !process.signals.may_kill {
            self.mark_unfenced(space, name)?;
        }
        self.seat(client, space)?;
        let hold = self.next_key();
        self.tables
            .clients
            .entry(client)
            .and_modify(|it| _ = it.holds.insert(hold, (space, *name)));
        let lease = self.lease(space, name);
        lease.holders.push(Holder { client, hold, is_persistent });
        (lease.stage, lease.pid) = (Stage::Held, pid);
        Ok(hold)
    }

    pub fn mark_unfenced(&mut self, space: Key, name: &Name) -> Result<(), Code> {
        let was_unfenced = std::mem::replace(&mut self.lease(space, name).is_unfenced, true);
        self.space(space).unfenced += usize::from(!was_unfenced);
        if self.weigh_anchor(space) { Ok(()) } else { Err(codes::NO_LOCKSPACE) }
    }

    /// Ends a hold, and leaves its lease as it is.
    pub fn exit(&mut self, client: Key, hold: Key) -> (Key, Name, Holder) {
        let holds = &mut self.tables.clients.get_mut(&client).expect("it holds").holds;
        let (space, name) = holds.remove(&hold).expect("a hold ends once");
        self.unseat(client, space);
        let holders = &mut self.lease(space, &name).holders;
        let index = holders.iter().position(|it| it.hold == hold).expect("both know of it");
        (space, name, holders.swap_remove(index))
    }

    /// Ends the hold of a client that has gone without releasing it.
    pub fn bequeath(&mut self, client: Key, hold: Key) {
        let (space, name, holder) = self.exit(client, hold);
        let has_lapsed = self.space(space).has_lapsed;
        let lease = self.lease(space, &name);
        if !(holder.is_persistent || has_lapsed && lease.is_unfenced) {
            self.end_if_unheld(space, &name, None, None);
        } else if lease.is_orphan() {
            info!(pid = lease.pid, lease = ?name, "a lease has been orphaned");
        }
        self.tend(space);
    }

    /// A `call` that is releasing it waits for any last write.
    pub fn end_if_unheld(
        &mut self,
        key: Key,
        name: &Name,
        new_name: Option<Name>,
        call: Option<Key>,
    ) {
        let (hosted, name) = (&self.hosts[&key].hosted, *name);
        let space = self.tables.spaces.get_mut(&key).expect("it has a lease");
        let Some(lease) = space.leases.get_mut(&name).filter(|it| it.is_orphan()) else { return };
        let Some(write) = lease.last_write(hosted, new_name).filter(|_| !space.has_lapsed) else {
            return self.drop_lease(key, &name);
        };
        lease.stage = Stage::Releasing;
        self.count_release(call, 1, 0);
        self.errand(write, move |state, outcome| {
            state.drop_lease(key, &name);
            state.count_release(call, -1, outcome.err().unwrap_or(0));
        });
    }

    /// Releases its lock, or withdraws the request for it.
    pub fn drop_lease(&mut self, key: Key, name: &Name) {
        let space = self.space(key);
        let lease = space.leases.remove(name).expect("a lease ends once");
        space.unfenced -= usize::from(lease.is_unfenced);
        if let Some((_, handle)) = lease.lock {
            space.waiting.remove(&handle);
            // sanlock's clients cannot be told that a lease was abandoned.
            self.hosts[&key].hosted.release(handle, Ending::Normal);
        }
        if lease.is_unfenced {
            self.weigh_anchor(key);
        }
        self.tend(key);
    }

    /// Answers once nothing is pending.
    fn count_release(&mut self, call: Option<Key>, change: isize, code: Code) {
        let Some(key) = call else { return };
        let work = self.tables.calls.get_mut(&key).map(|call| &mut call.work);
        let Some(Work::Release { pending, result }) = work else { return };
        *pending = pending.strict_add_signed(change);
        *result = if code != 0 { code } else { *result };
        if let (0, result) = (*pending, *result) {
            self.finish(key, result);
        }
    }

    pub fn release(&mut self, origin: &Origin, body: &mut Body<'_>) -> Heard {
        let (client, header) = (self.target(origin)?, origin.header);
        let (mut named, mut new_name) = (Vec::new(), None);
        if header.has(flag::REL_ALL) {
            named.extend(self.tables.clients[&client].holds.values().copied().map(Some));
        } else if header.has(flag::REL_ORPHAN) {
            return Ok(Some(self.release_orphans(body.take()?).into()));
        } else {
            let renames = header.has(flag::REL_RENAME);
            for _ in 0..if renames { 1 } else { header.data } {
                named.push(self.named(&body.take()?));
            }
            new_name = renames.then(|| body.take::<wire::Resource>()).transpose()?;
        }
        let longest = named.iter().flatten().map(|(space, _)| self.tables.spaces[space].io_timeout);
        let (work, patience) =
            (Work::Release { pending: 1, result: 0 }, longest.max().map(patience));
        let call = Some(self.open_call(origin, Some(client), work, patience));
        for lease in named {
            let Some(hold) = lease.and_then(|(space, name)| self.hold_of(client, space, &name))
            else {
                self.count_release(call, 0, codes::NOT_PERMITTED);
                continue;
            };
            let (space, name, _) = self.exit(client, hold);
            self.end_if_unheld(space, &name, new_name.map(|it| wire::name(&it.name)), call);
        }
        self.count_release(call, -1, 0);
        LATER
    }

    /// With no name, all of the lockspace's. Returns how many.
    fn release_orphans(&mut self, asked: wire::Resource) -> Code {
        let Some((space, name)) = self.named(&asked) else { return 0 };
        let leases = &self.space(space).leases;
        let mut names = if name.is_empty() { leases.keys().copied().collect() } else { vec![name] };
        names.retain(|name| leases.get(name).is_some_and(Lease::is_orphan));
        names.iter().for_each(|name| self.end_if_unheld(space, name, None, None));
        names.len() as Code
    }

    pub fn named(&self, asked: &wire::Resource) -> Option<(Key, Name)> {
        Some((self.joined(&asked.lockspace).ok()?, wire::name(&asked.name)))
    }

    pub fn hold_of(&self, client: Key, space: Key, name: &Name) -> Option<Key> {
        let holders = self.tables.spaces[&space].leases.get(name)?.holders.iter();
        holders.filter(|holder| holder.client == client).map(|holder| holder.hold).min()
    }

    /// The library parses this, and libvirt keeps it while a domain is paused or migrated.
    pub fn inquire(&mut self, origin: &Origin) -> Heard {
        let client = self.target(origin)?;
        let holds = &self.tables.clients[&client].holds;
        let mut text = Vec::new();
        for (space, name) in holds.values() {
            let space = &self.tables.spaces[space];
            let Lease { spot, is_shared, version, .. } = &space.leases[name];
            text.extend([&space.name[..], b":", name, b":"].concat());
            let mut is_escaped = false;
            for &byte in spot.bytes() {
                text.extend((matches!(byte, b' ' | b':') && !is_escaped).then_some(b'\\'));
                text.push(byte);
                is_escaped = byte == b'\\' && !is_escaped;
            }
            let version = if *is_shared { "SH".into() } else { version.to_string() };
            text.extend(format!(":{}:{version} ", spot.offset).bytes());
        }
        text.last_mut().into_iter().for_each(|last| *last = 0);
        Ok(Some(Reply::with(holds.len(), text)))
    }

    /// Any client of this host may use it.
    fn lease_with_block(&mut self, asked: &wire::Resource) -> Result<&mut Lease, Code> {
        let (space, name) = self.named(asked).ok_or(codes::NOT_FOUND)?;
        let lease = self.space(space).leases.get_mut(&name).filter(|it| !it.holders.is_empty());
        lease.ok_or(codes::NOT_FOUND)
    }

    pub fn get_block(&mut self, asked: wire::Resource) -> Heard {
        let block = self.lease_with_block(&asked)?.block.clone().ok_or(codes::INVALID)?;
        Ok(Some(Reply::with(0, block)))
    }

    pub fn set_block(&mut self, asked: wire::Resource, bytes: &[u8]) -> Heard {
        let lease = self.lease_with_block(&asked)?;
        let block = lease.block.as_mut().ok_or(codes::INVALID)?;
        block.get_mut(..bytes.len()).ok_or(codes::TOO_BIG)?.copy_from_slice(bytes);
        lease.has_new_block = true;
        DONE
    }
}
