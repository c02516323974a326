//! Everything that a host needs before it can join. Any of it may hang, so the keeper does it.

use std::sync::Arc;
use std::time::Duration;

use hylock_core::format::{Contact, Profile, Superblock};
use hylock_core::{Config, Host, Lapse, Load, TOKEN_WINDOW, Thresholds, Uuid};
use ring::rand::{SecureRandom, SystemRandom};

use super::lanes::Lane;
use super::{Node, Site};
use crate::disk::{Access, Disk};
use crate::guard::{Leash, Tether};
use crate::latch::{block_for, locked};
use crate::links::Links;
use crate::options::Guarding;
use crate::state_folder::StateFolder;
use crate::{Error, Result, clock};

/// What the keeper goes on using once the host has started.
pub(super) struct Setup {
    pub disk: Arc<Disk>,
    pub superblock: Superblock,
    pub folder: Option<Arc<StateFolder>>,
    pub former_owners: Vec<Uuid>,
}

impl Node {
    /// Waits for a host that has lapsed to end, so that its slot, port and guard can be reused.
    ///
    /// It cannot end while callers keep its lost locks, and they may be waiting for this host. So
    /// after a grace it is left to linger. Not while its I/O hangs, though: each successor would
    /// hang too, and take a slot with it.
    pub(super) fn outwait(&self, predecessor: &Node) {
        let grace =
            self.site.superblock.get().map_or(Duration::from_secs(1), |it| it.timings.grace);
        if let Some(Error::Lost(Lapse::RolledBack)) = predecessor.lost.get() {
            // Other hosts' claims may be lost too. They have to notice, and stop their holders.
            // A reload would forget this wait, so it is put off.
            self.state().is_keeper_busy = true;
            block_for(self.site.timings().slow_beat() * 2 + grace, self.joined.wait());
            self.state().is_keeper_busy = false;
        }
        while block_for(grace, predecessor.left()).is_none() && !self.state().is_leaving {
            let mut state = predecessor.state();
            if state.outcome.is_none() && state.lanes.are_quiet() {
                state.links = None;
                return;
            }
        }
    }

    /// Starts to join.
    pub(super) fn set_up(self: &Arc<Node>) -> Result<Setup> {
        self.state().is_keeper_busy = true;
        if self.state().is_leaving {
            return Err(Error::Closed);
        }
        let settings = &self.site.settings;
        let disk = match &self.site.disk {
            Some(disk) => disk.clone(),
            None => Arc::new(Disk::open(&settings.path, Access::Write)?),
        };
        let superblock = match self.site.superblock.get() {
            // The first survey compares it with the disk.
            Some(&superblock) if self.site.lodging.is_some() => superblock,
            _ => self.site.usable(disk.superblock()?)?,
        };
        let (links, contact) = match settings.uses_network {
            true => Links::bind(settings.listen).map(|(links, contact)| (Some(links), contact))?,
            false => (None, Contact::default()),
        };
        let folder = StateFolder::open(settings.state_dir.as_deref(), superblock.uuid)?;
        let mut former_owners = folder.as_ref().map(StateFolder::former_owners).unwrap_or_default();
        // Their slots are this host's to reuse only once their last writes have landed.
        if !former_owners.is_empty() && disk.outwait_killed_writers().is_err() {
            former_owners.clear();
        }
        let stopped_owners =
            folder.as_ref().map(|it| it.stopped_among(&former_owners)).unwrap_or_default();
        let gear = self.gear_up(&disk, &superblock, &stopped_owners)?;
        let overload = settings.overload.unwrap_or(Thresholds::usual(&superblock.timings));
        let seed = random_seed()?;
        let leash = self.leash(&disk, &superblock)?;
        let config = Config {
            profile: Profile {
                name: settings.host,
                pid: std::process::id(),
                machine: StateFolder::machine(folder.as_ref()),
                contact,
                journal: settings.journal,
                application: settings.application,
                fencing: gear.fencer.published,
                is_daemon: self.service.is_some(),
                enforcement: leash.as_ref().map(|it| it.enforcement()).unwrap_or_default(),
            },
            seed,
            former_owners: former_owners.clone(),
            stopped_owners,
            wait_for_slot: self
                .service
                .as_ref()
                .map_or(settings.wait_for_slot, |it| it.wait_for_slot),
            only_slot: settings.only_slot,
            lease: self.site.lodging.map(|it| it.lease),
            overload,
            can_replay: settings.replayer.is_some(),
            token_window: TOKEN_WINDOW,
        };
        let folder = folder.map(Arc::new);
        {
            let mut state = self.state();
            (state.disk, state.folder) = (Some(disk.clone()), folder.clone());
            (state.links, state.leash, state.gear) = (links, leash, Some(gear));
        }
        // Once the core runs, it may grant a lock before this thread's next step.
        self.introduce(&disk);
        self.start_threads(overload.load, superblock.timings.beat)?;
        self.step(|step| {
            if step.state.is_leaving {
                return Err(Error::Closed);
            }
            let mut host = Host::new(step.now, superblock, config, clock::unix_ms());
            host.watch(self.is_watched());
            step.state.host = Some(Box::new(host));
            step.drain(None);
            Ok(Setup { disk, superblock, folder, former_owners })
        })
    }

    pub(super) fn start_threads(self: &Arc<Node>, watched: Load, beat: Duration) -> Result<()> {
        self.hire_ahead(Lane::Pulse)?;
        self.hire_ahead(Lane::Scan)?;
        self.spawn("hylock-timer", Node::run_timer)?;
        self.start_gear(beat)?;
        self.state().watched_load = watched;
        if watched != Load::default() {
            self.spawn("hylock-load", move |node| node.watch_load(watched, beat))?;
        }
        Ok(())
    }

    fn leash(&self, disk: &Disk, superblock: &Superblock) -> Result<Option<Arc<dyn Tether>>> {
        if let Some(service) = &self.service {
            return service.sink.tether(service.key, disk, superblock);
        }
        let settings = &self.site.settings;
        let spare = locked(&settings.spare_leash).take();
        match (spare.filter(|leash| !leash.is_lost()), settings.guarding) {
            (Some(leash), _) => Ok(Some(leash)),
            (None, Guarding::Own) => Ok(Some(Arc::new(Leash::spawn(disk, superblock)?))),
            (None, Guarding::Given) => Err(Error::Lost(Lapse::GuardLost)),
            (None, Guarding::None) => Ok(None),
        }
    }
}

impl Site {
    /// Refuses a lockspace that cannot be joined, or is not the one that was found first.
    pub fn usable(&self, superblock: Superblock) -> Result<Superblock> {
        let path = self.settings.path.clone();
        if superblock.layout().is_fixed() != self.lodging.is_some() {
            Err(Error::Unsupported { path, feature: "fixed slots" })
        } else if *self.superblock.get_or_init(|| superblock) != superblock {
            Err(Error::Replaced { path })
        } else {
            Ok(superblock)
        }
    }
}

pub(crate) fn random_seed() -> Result<Uuid> {
    let mut seed = Uuid::default();
    let failed = |_| Error::io("get random bytes", std::io::Error::last_os_error());
    SystemRandom::new().fill(&mut seed.0).map_err(failed)?;
    Ok(seed)
}
