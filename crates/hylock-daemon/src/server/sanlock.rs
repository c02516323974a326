//! The front end for sanlock's clients, which shares this server's guard, stop and reload.

use std::sync::Arc;

use hylock::disk::Disk;
use hylock::{Error, Result};
use hylock_core::format::Superblock;
use hylock_sanlock::{Busy, Front, Guardian, Saved};
use hylock_sys::handover::{Incoming, Outgoing};
use tracing::info;

use super::{Obstacle, Office, Server};
use crate::config::Config;
use crate::guard::Tie;

struct Daemon(Arc<Office>);

impl Guardian for Daemon {
    fn tie(&self, disk: &Disk, superblock: &Superblock) -> Result<Arc<dyn hylock_sanlock::Tie>> {
        Ok(self.0.guard.tie_fenced(disk, superblock)?)
    }

    fn stopped(&self) {
        self.0.ring();
    }
}

impl Server {
    pub(super) fn front(&self) -> Option<&Front> {
        self.0.office.front.get()
    }

    pub(super) fn start_front(&self, config: &Config) -> Result<()> {
        let Some(settings) = config.sanlock_settings() else { return Ok(()) };
        let (office, run_dir) = (&self.0.office, settings.run_dir.clone());
        let front = Front::start(settings, Box::new(Daemon(office.clone())))?;
        office.front.get_or_init(|| front);
        info!("serving sanlock's clients in {run_dir:?}");
        Ok(())
    }

    pub(super) fn with_front_suspended<T>(
        &self,
        hand_over: impl FnOnce(Option<Saved<'_>>, Outgoing) -> Result<T, Obstacle>,
    ) -> Result<T, Obstacle> {
        let Some(front) = self.front() else { return hand_over(None, Outgoing::default()) };
        match front.suspend(|saved, outgoing| hand_over(Some(saved), outgoing)) {
            Ok(outcome) => outcome,
            Err(Busy::Stopping) => Err(Obstacle::Stopping),
            Err(Busy::Storage(path)) => Err(Obstacle::Storage(path)),
            Err(Busy::Errand) => Err(Obstacle::Errand),
        }
    }

    pub(super) fn resume_front(
        &self,
        config: &Config,
        saved: Saved<'_>,
        ties: &[Arc<Tie>],
        incoming: &mut Incoming,
    ) -> Result<()> {
        // A reload that would end the service is refused.
        let settings = config.sanlock_settings().ok_or(Error::Internal)?;
        let ties: Vec<_> = ties.iter().map(|tie| tie.clone() as _).collect();
        let office = &self.0.office;
        let front =
            Front::resume(settings, Box::new(Daemon(office.clone())), saved, &ties, incoming)?;
        office.front.get_or_init(|| front);
        Ok(())
    }
}
