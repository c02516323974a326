//! Handing one of the daemon's hosts to the next program in this process.
//!
//! Invariants:
//! - No I/O is under way when a host is saved. What the core has asked for since is held back and
//!   handed over, so to the core the storage was only slow.
//! - The node's mutex is held from the saving until the exec. So nothing is granted, sent or
//!   promised that the saved core does not know of.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use hylock_core::format::Superblock;
use hylock_core::{Host, HostId, Instant, Lapse, Load};
use hylock_sys::handover::{Fd, Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use super::hosting::{HostKey, Hosted, Place, Service, Sink};
use super::lanes::Job;
use super::resources::{Lodging, Resources, SavedResources};
use super::setup::Setup;
use super::state::State;
use super::{Node, Site};
use crate::client::LeasePage;
use crate::disk::Disk;
use crate::guard::Tether;
use crate::links::{Links, SavedLinks};
use crate::state_folder::StateFolder;
use crate::{Error, Fencing, Options, Result, Stats};

/// A [`Place`], as plain data.
#[derive(Serialize, Deserialize)]
pub struct SavedPlace {
    #[serde(with = "hylock_core::saved::path")]
    path: PathBuf,
    disk: Fd,
    superblock: Superblock,
    checks_path: bool,
    stats: Stats,
    /// Its hosts have published this, whatever the configuration says by now.
    fencing: Fencing,
    lodging: Option<Lodging>,
}

/// A [`Hosted`], as plain data.
#[derive(Serialize, Deserialize)]
pub struct SavedHost<'a> {
    page: Fd,
    wait_for_slot: bool,
    is_leaving: bool,
    /// `None` if it has yet to begin to join.
    running: Option<Running<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Running<'a> {
    core: Cow<'a, Host>,
    held_back: Vec<Job>,
    joined: Option<HostId>,
    lapse: Option<Lapse>,
    deadline: Instant,
    watched_load: Load,
    folder: Option<StateFolder>,
    record: Option<Fd>,
    links: Option<SavedLinks>,
    resources: SavedResources,
}

impl SavedHost<'_> {
    /// Its core, if it has begun to join.
    pub fn core(&self) -> Option<&Host> {
        self.running.as_ref().map(|running| &*running.core)
    }
}

impl Place {
    /// Adds its descriptor to `outgoing`.
    pub fn save(&self, outgoing: &mut Outgoing) -> SavedPlace {
        let Site { settings, counters, superblock: _, disk, checks_path, lodging } = &*self.0;
        SavedPlace {
            path: settings.path.clone(),
            disk: outgoing.carry(disk.as_ref().expect("a place is given one")),
            superblock: *self.superblock(),
            checks_path: *checks_path,
            stats: counters.read(),
            fencing: settings.fencing.clone(),
            lodging: *lodging,
        }
    }

    /// It touches no storage. `options` are for the hosts that join from now on.
    pub fn restore(saved: SavedPlace, incoming: &mut Incoming, options: &Options) -> Result<Place> {
        let SavedPlace { path, disk, superblock, checks_path, stats, fencing, lodging } = saved;
        let mut site = Site::new(options.clone().fencing(fencing).without_guard().settle(&path)?);
        site.disk = Some(Arc::new(incoming.take::<Disk>(disk).map_err(lacking)?));
        (site.superblock, site.checks_path) = (superblock.into(), checks_path);
        site.counters.set(stats);
        lodging.into_iter().for_each(|lodging| site.lodge(lodging));
        Ok(Place(Arc::new(site)))
    }
}

/// A host that can take no step while this lasts.
pub struct Suspended<'a> {
    node: &'a Node,
    state: MutexGuard<'a, State>,
}

/// What a host that is taken over is joined to.
pub struct Surroundings<'a> {
    /// Its lockspace.
    pub place: &'a Place,
    /// The daemon's name for it.
    pub key: HostKey,
    /// Where its events go.
    pub sink: Arc<dyn Sink>,
    /// Its guard, if it had begun to join.
    pub tether: Option<Arc<dyn Tether>>,
    /// The host whose end it waits for, if it had not.
    pub predecessor: Option<&'a Hosted>,
}

impl Hosted {
    /// Whether to keep I/O that has not started from starting. That includes its pulses.
    pub fn hold_back(&self, is_held: bool) {
        self.0.step(|step| step.state.lanes.is_held = is_held);
    }

    /// When its lease ends, if it has one.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = Instant(self.0.deadline.load(Relaxed));
        Some(deadline).filter(|&it| it != Instant(0) && self.0.lost.get().is_none())
    }

    /// The path of its lockspace.
    pub fn path(&self) -> &Path {
        &self.0.site.settings.path
    }

    /// `None` while one of its threads is in something that may hang, as the exec then would.
    pub fn suspend(&self) -> Option<Suspended<'_>> {
        let state = self.0.state.lock().ok()?;
        // Until its heartbeat shows it, only this program's flock says that it uses the machine's key.
        let is_on_record =
            self.0.joined.get().is_some() || self.0.site.settings.fencing.disks.is_empty();
        let is_still = is_on_record
            && state.lanes.are_idle()
            && !state.is_keeper_busy
            && !state.is_checking_path
            && !state.is_checking_keys
            && state.notes.is_empty()
            && state.resources.spent.is_empty()
            && state.replays == 0
            && state.outcome.is_none();
        is_still.then(|| Suspended { node: &self.0, state })
    }

    /// Goes on where the last program left off. It touches no storage.
    pub fn resume(
        saved: SavedHost<'_>,
        incoming: &mut Incoming,
        surroundings: Surroundings<'_>,
    ) -> Result<Hosted> {
        let SavedHost { page, wait_for_slot, is_leaving, running } = saved;
        let Surroundings { place, key, sink, tether, predecessor } = surroundings;
        let page = incoming.take(page).and_then(LeasePage::restore).map_err(lacking)?;
        let node = Node::new(place.0.clone(), Some(Service { key, sink, page, wait_for_slot }))?;
        node.state().is_leaving = is_leaving;
        match running {
            Some(running) => node.run_on(running, incoming, tether)?,
            None => {
                let predecessor = predecessor.map(|it| it.0.clone());
                node.spawn("hylock-keeper", |node| node.keep(predecessor))?;
            }
        }
        Ok(Hosted(node))
    }
}

impl Suspended<'_> {
    /// Adds its descriptors to `outgoing`.
    pub fn save(&self, outgoing: &mut Outgoing) -> SavedHost<'_> {
        let (node, state) = (self.node, &*self.state);
        let service = node.service.as_ref().expect("it is one of the daemon's");
        let running = state.host.as_deref().map(|core| Running {
            core: Cow::Borrowed(core),
            held_back: state.lanes.queued().cloned().collect(),
            joined: node.joined.get().and_then(|joined| joined.as_ref().ok().copied()),
            lapse: node.lost.get().map(|loss| match loss {
                Error::Lost(why) => *why,
                _ => Lapse::DaemonLost,
            }),
            deadline: Instant(node.deadline.load(Relaxed)),
            watched_load: state.watched_load,
            folder: state.folder.as_deref().cloned(),
            record: state.record.as_ref().map(|record| outgoing.carry(record)),
            links: state.links.as_ref().map(|links| links.save(outgoing)),
            resources: state.resources.save(outgoing),
        });
        let (page, wait_for_slot) = (service.page.save(outgoing), service.wait_for_slot);
        SavedHost { page, wait_for_slot, is_leaving: state.is_leaving, running }
    }
}

impl Node {
    fn run_on(
        self: &Arc<Node>,
        saved: Running<'_>,
        incoming: &mut Incoming,
        tether: Option<Arc<dyn Tether>>,
    ) -> Result<()> {
        let disk = self.site.disk.clone().expect("a place is given one");
        let superblock = *self.site.superblock.get().expect("and its superblock");
        let folder = saved.folder.map(Arc::new);
        let record = saved.record.map(|it| incoming.take(it)).transpose().map_err(lacking)?;
        let links = saved.links.map(|it| Links::restore(it, incoming)).transpose();
        let links = links.map_err(lacking)?;
        let resources = Resources::restore(saved.resources, incoming).map_err(lacking)?;
        {
            let mut state = self.state();
            state.resources = resources;
            (state.disk, state.folder, state.record) = (Some(disk.clone()), folder.clone(), record);
            (state.links, state.leash, state.is_keeper_busy) = (links, tether, true);
        }
        // Nobody awaits either latch yet.
        self.deadline.store(saved.deadline.0, Relaxed);
        saved.joined.into_iter().for_each(|me| drop(self.joined.set(Ok(me))));
        saved.lapse.into_iter().for_each(|why| drop(self.lost.set(Error::Lost(why))));
        self.start_threads(saved.watched_load, superblock.timings.beat)?;
        self.step(|step| {
            step.state.host = Some(Box::new(saved.core.into_owned()));
            saved.held_back.into_iter().for_each(|job| step.state.lanes.push(job));
            saved.joined.into_iter().for_each(|me| step.start_links(me));
            step.tell(Host::resume);
        });
        let setup = Setup { disk, superblock, folder, former_owners: Vec::new() };
        self.spawn("hylock-keeper", move |node| node.keep_on(&setup))
    }
}

fn lacking(cause: io::Error) -> Error {
    Error::io("take a host over", cause)
}
