//! A status as dictionaries, whose keys are the fields of the classes in `hylock._status`.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use hylock::admin;
use pyo3::prelude::*;

use crate::call::{Call, Outcome, Patience};
use crate::errors::Result;

#[pyfunction]
pub fn status(path: PathBuf, name: Option<String>, timeout: Option<f64>) -> Result<Call> {
    Ok(Call::on_thread(Patience::of(timeout)?, move || {
        let status = match name {
            Some(name) => admin::lock_status(path, &name)?,
            None => admin::status(path)?,
        };
        Ok(Outcome::Status(Status {
            slots: status.superblock.geometry.slots.into(),
            free_slots: status.free_slots(),
            hosts: status.hosts.into_iter().map(host).collect(),
            locks: status.locks.into_iter().map(lock).collect(),
            damage: status.damage.iter().map(|it| format!("{}: {}", it.place, it.damage)).collect(),
        }))
    }))
}

#[derive(IntoPyObject)]
pub struct Status {
    slots: usize,
    free_slots: usize,
    hosts: Vec<HostStatus>,
    locks: Vec<LockStatus>,
    damage: Vec<String>,
}

#[derive(IntoPyObject)]
struct HostStatus {
    name: String,
    slot: admin::Slot,
    state: &'static str,
    pid: Option<u32>,
    daemon: bool,
    overloaded: bool,
    heartbeat: Option<f64>,
}

fn host(host: admin::HostStatus) -> HostStatus {
    HostStatus {
        name: host.name,
        slot: host.slot,
        state: host.state.name(),
        pid: (host.pid != 0).then_some(host.pid),
        daemon: host.is_daemon,
        overloaded: host.is_overloaded,
        heartbeat: host.heartbeat.and_then(seconds),
    }
}

#[derive(IntoPyObject)]
struct LockStatus {
    state: &'static str,
    name: String,
    holders: Vec<Claimant>,
    waiters: Vec<Claimant>,
    owners: Vec<Claimant>,
    abandoned: bool,
    damaged: bool,
    value: Vec<u8>,
}

fn lock(lock: admin::LockStatus) -> LockStatus {
    let list = |claimants: Vec<_>| claimants.into_iter().map(claimant).collect();
    LockStatus {
        state: lock.state().name(),
        name: lock.name,
        holders: list(lock.holders),
        waiters: list(lock.waiters),
        owners: list(lock.owners),
        abandoned: lock.is_abandoned,
        damaged: lock.is_damaged,
        value: lock.value,
    }
}

#[derive(IntoPyObject)]
struct Claimant {
    host: String,
    slot: admin::Slot,
    mode: String,
    since: Option<f64>,
    pid: Option<u32>,
    label: String,
}

fn claimant(claimant: admin::Claimant) -> Claimant {
    let admin::Claimant { host, slot, mode, since, pid, label, .. } = claimant;
    Claimant { host, slot, mode: mode.to_string(), since: since.and_then(seconds), pid, label }
}

fn seconds(time: SystemTime) -> Option<f64> {
    time.duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs_f64())
}
