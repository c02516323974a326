//! The thread that sees a host in and out, and does whatever may block but is not its I/O.

use std::sync::{Arc, PoisonError, Weak};
use std::task::Waker;
use std::time::Duration;

use hylock_core::{HostId, Instant, Lapse};

use super::Node;
use super::hosting::Event;
use super::log::Note;
use super::setup::Setup;
use crate::disk::Disk;
use crate::latch::{block_for, locked};
use crate::state_folder::StateFolder;
use crate::{Error, clock};

/// A host that leaves sooner than this spares the machine an fsync of its state folder.
const SYNC_DELAY: Duration = Duration::from_millis(100);

impl Node {
    pub(super) fn keep(self: Arc<Node>, predecessor: Option<Arc<Node>>) {
        crate::observe::enrol(&self.site, &self);
        if let Some(predecessor) = predecessor {
            self.outwait(&predecessor);
        }
        match self.set_up() {
            Ok(setup) => self.watch(&setup, Instant::NEVER),
            Err(error) => self.step(|step| step.end(Err(error))),
        }
        self.tear_down();
    }

    /// For a host that the last program set up, and whose record it may not have synced yet.
    pub(super) fn keep_on(self: Arc<Node>, setup: &Setup) {
        crate::observe::enrol(&self.site, &self);
        self.introduce(&setup.disk);
        self.watch(setup, clock::now() + SYNC_DELAY);
        self.tear_down();
    }

    /// Returns when the host has ended.
    fn watch(self: &Arc<Node>, setup: &Setup, mut sync_due: Instant) {
        let beat = setup.superblock.timings.beat;
        let mut check_due =
            if self.site.checks_path { clock::now() + beat } else { Instant::NEVER };
        loop {
            let timeout = check_due.min(sync_due) - clock::now();
            let (notes, spent, has_ended) = {
                let mut state = self.state();
                state.is_keeper_busy = false;
                let (mut state, _) = self
                    .keeper_bell
                    .wait_timeout_while(state, timeout, |state| {
                        state.notes.is_empty()
                            && state.resources.spent.is_empty()
                            && state.outcome.is_none()
                    })
                    .unwrap_or_else(PoisonError::into_inner);
                state.is_keeper_busy = true;
                let spent = std::mem::take(&mut state.resources.spent);
                (std::mem::take(&mut state.notes), spent, state.outcome.is_some())
            };
            drop(spent);
            for note in notes {
                if let Note::Joined(me) = note {
                    self.prune_records(setup, me);
                    sync_due = clock::now() + SYNC_DELAY;
                }
                self.say(note);
            }
            if has_ended {
                return;
            }
            if clock::now() >= check_due {
                // A host that has left by now never needs the thread.
                let disk = Arc::downgrade(&setup.disk);
                check_due =
                    match self.spawn("hylock-path", move |node| node.watch_path(&disk, beat)) {
                        Ok(()) => Instant::NEVER,
                        Err(_) => {
                            self.check_path(&setup.disk);
                            clock::now() + beat
                        }
                    };
            }
            if clock::now() >= sync_due {
                sync_due = Instant::NEVER;
                if let Some(Err(error)) = setup.folder.as_ref().map(|folder| folder.sync()) {
                    self.say(Note::Unrecorded(error));
                }
            }
        }
    }

    /// A look at the path hangs with the storage, which is just when the log must not.
    fn watch_path(self: Arc<Node>, disk: &Weak<Disk>, beat: Duration) {
        loop {
            disk.upgrade().inspect(|disk| self.check_path(disk));
            if block_for(beat, self.ended.wait()).is_some() {
                return;
            }
        }
    }

    /// Hosts that open the path from now on would not see this host's claims.
    fn check_path(self: &Arc<Node>, disk: &Disk) {
        self.state().is_checking_path = true;
        let is_there = disk.is_at(&self.site.settings.path);
        self.state().is_checking_path = false;
        if let Ok(false) = is_there {
            self.give_up(Lapse::SpaceReplaced);
        }
    }

    fn prune_records(&self, setup: &Setup, me: HostId) {
        let Some(folder) = &setup.folder else { return };
        let mut unnamed = setup.former_owners.clone();
        if let Some(host) = &self.state().host {
            // The roster may still show the host that this one replaced.
            let slots = (0..setup.superblock.geometry.slots).filter(|&slot| slot != me.slot);
            for heartbeat in slots.filter_map(|slot| host.roster().heartbeat(slot)) {
                unnamed.retain(|&owner| owner != heartbeat.owner);
            }
        }
        folder.prune(&unnamed);
    }

    fn tear_down(self: &Arc<Node>) {
        let mut state = self.state();
        let outcome = state.outcome.clone().expect("the host has ended");
        let (links, leash, record) = (state.links.take(), state.leash.take(), state.record.take());
        let spent = (state.host.take(), state.disk.take(), std::mem::take(&mut state.resources));
        let (gear, is_leaving) = (state.gear.take(), state.is_leaving);
        drop(state);

        if self.site.settings.fencing.is_set() || self.site.lodging.is_some() {
            record.iter().for_each(StateFolder::mark_stopped);
            gear.iter().for_each(|gear| gear.fencer.retire());
        }
        drop((links, record, spent));
        if let Some(leash) = leash {
            leash.ended();
            if !is_leaving && self.service.is_none() {
                *locked(&self.site.settings.spare_leash) = Some(leash);
            }
        }
        if let (Some(Ok(host)), Ok(())) = (self.joined.get(), &outcome) {
            self.say(Note::Left(*host));
        }
        let failure = outcome.clone().err().unwrap_or(Error::Closed);
        self.joined.set(Err(failure)).chain(self.ended.set(outcome.clone())).for_each(Waker::wake);
        self.step(|step| step.emit(|| Event::Ended(outcome.map_err(Into::into))));
    }
}
