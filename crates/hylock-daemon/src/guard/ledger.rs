//! What a guard must be told, as the daemon keeps it for each guard in turn.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use hylock_core::Tenure;

use super::notes::Charge;
use super::watchdog::Device;

#[derive(Clone)]
pub(super) struct Ledger {
    pub hosts: BTreeMap<u64, Entry>,
    pub device: Option<Arc<Device>>,
    /// No host is left, and none will come.
    pub is_finished: bool,
    /// Rises with each change.
    pub version: u64,
    /// The version on which the guard on duty has acted.
    pub heard: u64,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub charge: Charge,
    pub board: Arc<OwnedFd>,
    pub disk: Arc<OwnedFd>,
    /// With its record in the state folder.
    pub tenure: Option<(Tenure, Option<Arc<OwnedFd>>)>,
}

impl Ledger {
    pub fn new(device: Option<Device>) -> Ledger {
        let device = device.map(Arc::new);
        Ledger { hosts: BTreeMap::new(), device, is_finished: false, version: 1, heard: 0 }
    }
}
