//! What only a host with a fixed slot does: it uses rows beside resources, on any device.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hylock_core::format::{self, Heartbeat, Notice, Superblock};
use hylock_core::{HostId, Mode, Slot, Standing, Thresholds};
use hylock_sys::handover::{Fd, Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use super::Site;
use super::hosting::{Hosted, Place};
use super::state::Step;
use crate::areas::{AreaError, Resource};
use crate::disk::{Access, Disk, Identity};
use crate::latch::{Latch, block_for};
use crate::{Error, Fencing, Options, clock};

/// How long a claimant has to say whether it holds a lock, before the disk is believed.
const PEEK_PATIENCE: Duration = Duration::from_secs(2);

/// The slot that the caller has named, and the lease that it has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lodging {
    pub slot: Slot,
    pub lease: Duration,
}

/// A slot that has been used, as of the last scan.
#[derive(Clone, Debug)]
pub struct SlotView {
    /// Its latest host.
    pub host: HostId,
    /// What that host last wrote.
    pub heartbeat: Heartbeat,
    /// What is known of it.
    pub standing: Standing,
    /// How long its heartbeat has been seen to stand still.
    pub silence: Duration,
}

struct Attached {
    resource: Resource,
    path: PathBuf,
    identity: Identity,
    detached: Arc<Latch<()>>,
}

/// Invariant: no place is attached twice, or two rows of the core would write one cell.
#[derive(Default)]
pub(super) struct Resources {
    rows: HashMap<u32, Attached>,
    by_place: HashMap<(Identity, u64), u32>,
    by_name: HashMap<String, u32>,
    by_path: HashMap<PathBuf, HashMap<u64, u32>>,
    /// So that the resources on one device cost one descriptor.
    disks: HashMap<Identity, Weak<Disk>>,
    /// For the keeper to close, which may hang.
    pub spent: Vec<Arc<Disk>>,
    peeks: HashMap<u64, Arc<Latch<Mode>>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SavedResources {
    disks: Vec<(Identity, Fd)>,
    rows: Vec<SavedRow>,
}

#[derive(Serialize, Deserialize)]
struct SavedRow {
    row: u32,
    #[serde(with = "hylock_core::saved::path")]
    path: PathBuf,
    identity: Identity,
    offset: u64,
    header: format::Resource,
}

impl Resources {
    pub fn disk(&self, row: u32) -> Option<Arc<Disk>> {
        self.rows.get(&row).map(|it| it.resource.disk.clone())
    }

    fn insert(
        &mut self,
        row: u32,
        path: &Path,
        identity: Identity,
        mut resource: Resource,
    ) -> Resource {
        match self.disks.get(&identity).and_then(Weak::upgrade) {
            Some(open) => resource.disk = open,
            None => drop(self.disks.insert(identity, Arc::downgrade(&resource.disk))),
        }
        let detached = self.take(row).map(|it| it.detached).unwrap_or_default();
        self.by_place.insert((identity, resource.offset()), row);
        self.by_name.insert(resource.lock_name().into(), row);
        self.by_path.entry(path.into()).or_default().insert(resource.offset(), row);
        let (path, kept) = (path.into(), resource.clone());
        self.rows.insert(row, Attached { resource: kept, path, identity, detached });
        resource
    }

    fn take(&mut self, row: u32) -> Option<Attached> {
        let attached = self.rows.remove(&row)?;
        let offset = attached.resource.offset();
        self.by_place.remove(&(attached.identity, offset));
        self.by_name.remove(attached.resource.lock_name());
        if let Some(offsets) = self.by_path.get_mut(&attached.path) {
            // The path may lead to another file by now.
            if offsets.get(&offset) == Some(&row) {
                offsets.remove(&offset);
            }
            if offsets.is_empty() {
                self.by_path.remove(&attached.path);
            }
        }
        Some(attached)
    }

    /// A row that has the place or the name of `resource`, and is not its row.
    fn in_the_way(&self, identity: Identity, resource: &Resource) -> Option<u32> {
        let at_place = self.by_place.get(&(identity, resource.offset())).copied();
        let named = self.by_name.get(resource.lock_name()).copied();
        at_place.or(named).filter(|_| at_place != named)
    }

    pub fn save(&self, outgoing: &mut Outgoing) -> SavedResources {
        let disks: HashMap<_, _> =
            self.rows.values().map(|it| (it.identity, &it.resource.disk)).collect();
        let saved_row = |(&row, it): (&u32, &Attached)| SavedRow {
            row,
            path: it.path.clone(),
            identity: it.identity,
            offset: it.resource.offset(),
            header: it.resource.header,
        };
        SavedResources {
            disks: disks.into_iter().map(|(id, disk)| (id, outgoing.carry(disk))).collect(),
            rows: self.rows.iter().map(saved_row).collect(),
        }
    }

    pub fn restore(saved: SavedResources, incoming: &mut Incoming) -> std::io::Result<Resources> {
        let (mut resources, mut disks) = (Resources::default(), HashMap::new());
        for (identity, fd) in saved.disks {
            disks.insert(identity, Arc::new(incoming.take::<Disk>(fd)?));
        }
        for SavedRow { row, path, identity, offset, header } in saved.rows {
            let disk = disks.get(&identity).ok_or(std::io::ErrorKind::NotFound)?.clone();
            resources.insert(row, &path, identity, Resource::untrusted(header, disk, offset));
        }
        Ok(resources)
    }
}

impl Step<'_> {
    pub(super) fn detached(&mut self, row: u32) {
        let resources = &mut self.state.resources;
        if let Some(attached) = resources.take(row) {
            if resources.disks.len() > resources.rows.len() * 2 {
                resources.disks.retain(|_, disk| disk.strong_count() > 0);
            }
            resources.spent.push(attached.resource.disk);
            self.wakeups.wakers.extend(attached.detached.set(()));
            self.wakeups.keeper = true;
        }
    }

    pub(super) fn peeked(&mut self, request: u64, mode: Mode) {
        if let Some(answer) = self.state.resources.peeks.remove(&request) {
            self.wakeups.wakers.extend(answer.set(mode));
        }
    }

    /// Or else returns what to wait for before trying again.
    fn attach(
        &mut self,
        path: &Path,
        identity: Identity,
        resource: &Resource,
    ) -> Result<Result<Resource, Arc<Latch<()>>>, AreaError> {
        let (now, in_the_way) = (self.now, self.state.resources.in_the_way(identity, resource));
        let gone = in_the_way.map(|row| self.state.resources.rows[&row].detached.clone());
        let host = self.host().filter(|it| it.condition().is_some()).ok_or(AreaError::NoLease)?;
        let outcome = match in_the_way.zip(gone) {
            Some((row, gone)) => {
                host.detach(now, row, false).then_some(Err(gone)).ok_or(AreaError::InUse)
            }
            None => {
                let row = resource.header.row(resource.offset());
                host.attach(now, resource.lock_name(), row).map(Ok).ok_or(AreaError::NoLease)
            }
        };
        // The row must be known before its I/O, or its end, is carried out.
        let insert = |row| self.state.resources.insert(row, path, identity, resource.clone());
        let outcome = outcome.map(|attached| attached.map(insert));
        self.drain(None);
        outcome
    }
}

impl Site {
    pub(super) fn lodge(&mut self, lodging: Lodging) {
        self.lodging = Some(lodging);
        self.settings.only_slot = Some(lodging.slot);
        // Without witnesses, a host that spared the disk would only shorten its own lease.
        self.settings.overload = Some(Thresholds::default());
    }
}

impl Place {
    /// A lockspace with fixed slots, in which hosts will take `slot`, with a `lease` of their own.
    pub fn fixed(
        options: &Options,
        disk: Disk,
        superblock: Superblock,
        slot: Slot,
        lease: Duration,
    ) -> crate::Result<Place> {
        let timings = superblock.timings.with_lease(Some(lease));
        if slot >= superblock.geometry.slots || timings.check().is_err() {
            let (name, value) = ("a host's slot and lease", format!("{slot} and {lease:?}"));
            let help = "use a slot that the lockspace has, and a lease of three beats to a day";
            return Err(Error::BadSetting { name, value, help });
        }
        let options = options.clone().fencing(Fencing::default());
        let mut site = Site::new(options.without_guard().settle(disk.path())?);
        site.lodge(Lodging { slot, lease });
        site.usable(superblock)?;
        Ok(Place::on(site, disk))
    }

    /// Closes its disk, once the threads of hosts that have ended have let go of it. It may hang.
    pub fn close(self) {
        let (disk, patient_until) = (self.0.disk.clone(), clock::now() + Duration::from_secs(1));
        drop(self);
        let is_shared = || disk.as_ref().is_some_and(|disk| Arc::strong_count(disk) > 1);
        while is_shared() && clock::now() < patient_until {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Hosted {
    /// The resource there, if it is attached and was read a moment ago.
    pub fn resource(&self, path: &Path, offset: u64) -> Option<Resource> {
        let resources = &self.0.state().resources;
        let attached = &resources.rows[resources.by_path.get(path)?.get(&offset)?];
        attached.resource.is_trusted().then(|| attached.resource.clone())
    }

    /// Reads the resource there, and makes its lock one of this host's for a while. It may hang.
    pub fn open_resource(&self, path: &Path, offset: u64) -> Result<Resource, AreaError> {
        let resource = Resource::read(Arc::new(Disk::open(path, Access::Write)?), offset)?;
        let (shape, storage) = (resource.area().shape, resource.disk().sector_size()?);
        let slot = self.0.site.lodging.ok_or(AreaError::NoLease)?.slot;
        if slot >= shape.slots || shape.sector_size < storage {
            return Err(AreaError::Unfit(format!(
                "the resource has {}-byte sectors for {} hosts, and this is host {} on storage \
                 with {storage}-byte sectors\nhelp: initialise it again",
                shape.sector_size,
                shape.slots,
                slot + 1
            )));
        }
        let identity = Identity::of(std::os::fd::AsFd::as_fd(resource.disk()))?;
        loop {
            match self.0.step(|step| step.attach(path, identity, &resource))? {
                Ok(attached) => return Ok(attached),
                Err(gone) => block_for(self.0.site.timings().lease, gone.wait()).copied(),
            }
            .ok_or(AreaError::InUse)?;
        }
    }

    /// Who holds a resource now, dead hosts included until somebody has replaced them. It may hang.
    pub fn holders(&self, resource: &Resource) -> Result<Vec<(HostId, Mode)>, AreaError> {
        let (node, name) = (&self.0, resource.lock_name());
        let layout = node.site.superblock.get().ok_or(AreaError::NoLease)?.layout();
        let row = layout.share_of(resource.header.row(resource.offset()), 0);
        let survey = resource.survey_as(row.ok_or(AreaError::NoLease)?)?;
        let me = node.joined.get().and_then(|joined| joined.as_ref().ok().copied());
        let questions = node.step(|step| {
            let (now, mut questions) = (step.now, Vec::new());
            for &claimant in &survey.claimants {
                let (answer, Some(host)) = (Arc::new(Latch::default()), step.host()) else { break };
                if Some(claimant) == me && host.condition().is_some() {
                    answer.set(host.held(name)).for_each(drop);
                    questions.push((claimant, None, answer));
                } else if let Some(request) = host.peek(now, claimant, name) {
                    step.state.resources.peeks.insert(request, answer.clone());
                    questions.push((claimant, Some(request), answer));
                }
            }
            step.drain(None);
            questions
        });
        let (mut holders, patient_until) = (survey.holders, clock::now() + PEEK_PATIENCE);
        for (claimant, request, answer) in questions {
            if let Some(&mode) = block_for(patient_until - clock::now(), answer.wait()) {
                holders.retain(|(host, _)| *host != claimant);
                holders.extend((mode != Mode::Null).then_some((claimant, mode)));
            }
            request.and_then(|request| node.state().resources.peeks.remove(&request));
        }
        holders.sort_by_key(|(host, _)| *host);
        Ok(holders)
    }

    /// Every slot that has been used, this host's included.
    pub fn slots(&self) -> Vec<SlotView> {
        let state = self.0.state();
        let (Some(host), Some(superblock)) = (&state.host, self.0.site.superblock.get()) else {
            return Vec::new();
        };
        let (roster, own) = (host.roster(), host.heartbeat());
        let view = |slot| {
            let (heartbeat, standing, silence) = match own.filter(|(me, _)| me.slot == slot) {
                Some((_, heartbeat)) => (heartbeat, Standing::Pulsing, Duration::ZERO),
                None => (roster.heartbeat(slot)?, roster.standing(slot), roster.silence(slot)),
            };
            let host = HostId { slot, generation: heartbeat.generation };
            (host.generation != 0).then(|| SlotView {
                host,
                heartbeat: heartbeat.clone(),
                standing,
                silence,
            })
        };
        (0..superblock.geometry.slots).filter_map(view).collect()
    }

    /// Shows this to other hosts, in its heartbeat.
    pub fn post(&self, notice: Notice) {
        self.0.step(|step| step.tell(|host, now| host.post(now, notice)));
    }
}
