//! Stands in for the daemon, for tests that drive a host as it does.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use hylock::disk::Disk;
use hylock::guard::Tether;
use hylock::hosting::{Event, HostKey, Sink};
use hylock_core::format::Superblock;

/// Where the host's events go, and its guard.
pub struct Mailbox(pub Sender<Event>, pub Option<Arc<dyn Tether>>);

impl Sink for Mailbox {
    fn push(&self, _: HostKey, event: Event) {
        let _ = self.0.send(event);
    }

    fn flush(&self) {}

    fn catch_up(&self) {}

    fn tether(
        &self,
        _: HostKey,
        _: &Disk,
        _: &Superblock,
    ) -> hylock::Result<Option<Arc<dyn Tether>>> {
        Ok(self.1.clone())
    }
}
