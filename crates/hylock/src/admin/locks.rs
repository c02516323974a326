//! From the claims on a lock to who holds it, owns it and waits for it.

use std::cmp::Reverse;
use std::time::SystemTime;

use hylock_core::format::ClaimState;
use hylock_core::{Facts, HostId, Mode, Roster, Slot, Standing};

use super::hosts::wall_time;
use super::rows::{Entries, Published, Row};
use super::{HostState, HostStatus};

/// A lock as its claimants last published it, which may be up to a beat ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// Its name.
    pub name: String,
    /// The hosts that hold it. Their modes never conflict.
    pub holders: Vec<Claimant>,
    /// The hosts that have released it, and could take it again without asking.
    pub owners: Vec<Claimant>,
    /// The hosts that wait for it, next in turn first.
    pub waiters: Vec<Claimant>,
    /// Whether its next holder will be told that a writer may have died holding it.
    pub is_abandoned: bool,
    /// Whether its row is damaged, so that a claim or a newer value may be missing here.
    pub is_damaged: bool,
    /// Its value.
    pub value: Vec<u8>,
}

/// A host's part in a lock. A host with several holders or waiters publishes only the first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claimant {
    /// The host's name.
    pub host: String,
    /// The host's slot.
    pub slot: Slot,
    /// What has become of the host.
    pub host_state: HostState,
    /// The mode that it holds, held last or waits for.
    pub mode: Mode,
    /// When it took, released or began to wait for the lock, by its own clock.
    pub since: Option<SystemTime>,
    /// Its process. Unknown for a waiter on a host that also holds the lock.
    pub pid: Option<u32>,
    /// Its command, or whatever label it gave. Empty where `pid` is unknown.
    pub label: String,
}

/// What a lock is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    /// Nobody holds it, owns it or waits for it.
    Free,
    /// Somebody waits for it, and no holder has published its hold.
    Requested,
    /// Somebody holds it.
    Locked,
    /// It is idle, and stays with its last holder for now.
    Managed,
}

impl LockState {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            LockState::Free => "free",
            LockState::Requested => "requested",
            LockState::Locked => "locked",
            LockState::Managed => "managed",
        }
    }
}

/// What was known of the hosts on either side of the reading of rows.
pub(super) struct Members<'a> {
    pub(super) before: &'a Roster,
    /// Knows every host whose claim was seen.
    pub(super) after: &'a Roster,
    /// Every slot, as of `after`.
    pub(super) hosts: &'a [HostStatus],
}

impl Members<'_> {
    /// Whether `host` has ended and left a claim behind, given that a row showed one. If it left
    /// in good order meanwhile, it withdrew the claim after the row was read.
    fn died_claiming(&self, host: HostId) -> bool {
        let is_latest = self.hosts[usize::from(host.slot)].generation == host.generation;
        let has_died = is_latest && self.after.standing(host.slot) != Standing::Left;
        self.before.has_ended(host) || has_died && self.after.has_ended(host)
    }
}

impl LockStatus {
    /// What it is doing.
    pub fn state(&self) -> LockState {
        if !self.holders.is_empty() {
            LockState::Locked
        } else if !self.waiters.is_empty() {
            LockState::Requested
        } else if !self.owners.is_empty() {
            LockState::Managed
        } else {
            LockState::Free
        }
    }

    /// The strongest mode that it is held in; or else the one asked for next; or else the
    /// strongest that it is owned in.
    pub fn mode(&self) -> Option<Mode> {
        let strongest = |all: &[Claimant]| all.iter().map(|it| it.mode).max_by_key(|&it| it as u8);
        let asked = self.waiters.first().map(|waiter| waiter.mode);
        strongest(&self.holders).or(asked).or(strongest(&self.owners))
    }

    /// Whether it differs from a lock that nobody has ever taken.
    pub(super) fn is_notable(&self) -> bool {
        self.state() != LockState::Free || self.is_abandoned || !self.value.is_empty()
    }

    pub(super) fn of(name: &[u8], row: &Row, members: &Members<'_>) -> LockStatus {
        let Members { after: roster, hosts, .. } = *members;
        let none = Entries::default();
        let entries = row.locks.get(name).unwrap_or(&none);
        let standing = || entries.claims.iter().filter(|it| !roster.has_ended(it.host));
        let claimant = |published: &Published, mode| Claimant::of(published, mode, hosts);
        let current = without_stale(standing());
        let in_state = |state| {
            let claims = current.iter().filter(|it| it.claim.state == state);
            claims.map(|it| claimant(it, it.claim.held)).collect()
        };
        let mut wants: Vec<_> = standing().filter_map(|it| Some((it.claim.want?, it))).collect();
        wants.sort_by_key(|(want, _)| want.ticket);
        let waiters = wants.into_iter().map(|(want, published)| {
            let waiter = claimant(published, want.mode);
            match published.claim.state {
                // The claim describes the host's holder.
                ClaimState::Locked => {
                    Claimant { since: None, pid: None, label: String::new(), ..waiter }
                }
                _ => waiter,
            }
        });
        let facts = facts(entries, row, members);
        LockStatus {
            name: String::from_utf8_lossy(name).into(),
            holders: in_state(ClaimState::Locked),
            owners: in_state(ClaimState::Managed),
            waiters: waiters.collect(),
            is_abandoned: facts.abandoned(),
            is_damaged: row.damaged_slots().next().is_some(),
            value: facts.value.to_vec(),
        }
    }
}

impl Claimant {
    fn of(published: &Published, mode: Mode, hosts: &[HostStatus]) -> Claimant {
        let Published { host: HostId { slot, .. }, claim, .. } = *published;
        let host = &hosts[usize::from(slot)];
        Claimant {
            host: host.name.clone(),
            slot,
            host_state: host.state,
            mode,
            since: wall_time(claim.since),
            pid: Some(claim.holder.pid),
            label: String::from_utf8_lossy(&claim.holder.label).into(),
        }
    }
}

/// The claims of holders and owners, oldest first. A hand-off writes nothing, so for a beat two
/// hosts may both say that the lock is theirs. The one that wrote later is right.
fn without_stale<'a>(claims: impl Iterator<Item = &'a Published>) -> Vec<&'a Published> {
    let has_it =
        |it: &&Published| matches!(it.claim.state, ClaimState::Locked | ClaimState::Managed);
    let mut newest_first: Vec<_> = claims.filter(has_it).collect();
    newest_first.sort_by_key(|it| Reverse((it.clock, it.claim.since)));
    let mut current: Vec<&Published> = Vec::new();
    for older in newest_first {
        if !current.iter().any(|newer| newer.claim.held.conflicts_with(older.claim.held)) {
            current.push(older);
        }
    }
    current.sort_by_key(|it| (it.claim.since, it.host));
    current
}

/// What a host that read this row would tell the lock's next holder.
fn facts(entries: &Entries, row: &Row, members: &Members<'_>) -> Facts {
    let roster = members.after;
    let left_by = |it: &Published| match members.died_claiming(it.host) {
        true => roster.mark_of_void(it.host.slot, &it.claim),
        false => it.claim.dead,
    };
    let vacant = row.damaged_slots().filter(|&slot| roster.has_ended(roster.latest(slot)));
    let destroyed = vacant.map(|slot| roster.mark_of_damage(slot));
    let dead = entries.claims.iter().map(left_by).chain(destroyed).fold(row.dead, u64::max);
    Facts { dead, ..entries.facts }
}
