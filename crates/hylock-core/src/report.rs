//! What a host has to tell its operator. Nothing in the protocol depends on it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Demand, Handle, Hindrance, HostId, LockNews, Mode, Pace, Slot};

/// Something worth a line in a log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Report {
    /// This host beats differently from now on.
    Switched(Pace),
    /// A peer has turned overloaded, or normal.
    PeerSwitched(HostId, Pace),
    /// A completed pulse names these witnesses.
    Witnesses(Vec<HostId>),
    /// No pulse has completed for a lease, though one is being tried.
    RidingThrough,
    /// One has again, after this long.
    RodeThrough(Duration),
    /// This host, as a witness, has seen that one fall silent.
    Accusing(HostId),
    /// This host has written BREAKING for that one.
    Breaking(HostId),
    /// That host's journal waits for a host that can replay it.
    CannotReplay(HostId),
    /// That host waits for a fence that this host may not use.
    CannotFence(HostId, Hindrance),
    /// The reservation of the lockspace's device has been taken for too long.
    BreakingReservation,
    /// This host is rewriting its part of this row, which was damaged.
    Mending(u32),
    /// It is rewriting its part of this row, which had gone back to an older state.
    WentBack(u32),
    /// The heartbeat of this slot has been damaged for a lease.
    Illegible(Slot),
    /// That host has completed a pulse that this host's disk does not show.
    Estranged(HostId),
    /// That host is running, though this machine's state folder says that it has exited.
    FolderCopied(HostId),
    /// This host has written CLEAR for that one.
    Cleared(HostId),
    /// Someone waits for this hold. Each demand is told at most once after a grant.
    Wanted(Handle, Demand),
    /// The answer to the [peek](crate::Host::peek) with this number.
    Held(u64, Mode),
    /// Only while the host is [watched](crate::Host::watch).
    Lock(Box<LockNews>),
}

impl Report {
    /// A line of text, in which `name` says how to show each host.
    pub fn describe(&self, name: impl Fn(HostId) -> String) -> String {
        let state = |pace: &Pace| if pace.is_overloaded { "overloaded" } else { "normal" };
        match self {
            Report::Switched(pace) => {
                let beat = if pace.is_slow { "slow" } else { "usual" };
                format!("this host is {}: {beat} beat, by {}", state(pace), pace.channel)
            }
            Report::PeerSwitched(host, pace) => {
                format!("host {} is {}, and beats by {}", name(*host), state(pace), pace.channel)
            }
            Report::Witnesses(hosts) if hosts.is_empty() => "this host has no witnesses".into(),
            Report::Witnesses(hosts) => {
                let names: Vec<String> = hosts.iter().copied().map(name).collect();
                format!("this host's witnesses are {}", names.join(", "))
            }
            Report::Lock(news) => format!("{}: {:?}", news.name, news.change),
            Report::Wanted(_, demand) => format!("a hold is wanted: {demand:?}"),
            Report::Held(_, mode) => format!("a peer holds a lock as {mode}"),
            Report::RidingThrough => "the storage takes no heartbeat; riding through".into(),
            Report::RodeThrough(gap) => format!("the storage is back after {gap:.1?}"),
            Report::Accusing(host) => {
                format!("host {} has fallen silent; accusing it", name(*host))
            }
            Report::Breaking(host) => format!("host {} is dead; breaking it", name(*host)),
            Report::CannotReplay(host) => format!(
                "host {} left a journal, and its locks stay taken until a host with a \
                 replayer has replayed it or an operator forgets it",
                name(*host)
            ),
            Report::Mending(row) => format!("this host's part of row {row} is damaged; mending it"),
            Report::WentBack(row) => {
                format!("the storage lost this host's writes to row {row}; writing them again")
            }
            Report::Illegible(slot) => format!(
                "the heartbeat of slot {slot} is damaged, and its locks stay taken; \
                 `hylock check` says what to do"
            ),
            Report::Estranged(host) => format!(
                "the heartbeats of host {} do not reach this storage, so it may be using a copy; \
                 ignoring it",
                name(*host)
            ),
            Report::FolderCopied(host) => format!(
                "host {} still runs, so this machine's state folder is a copy of another's; \
                 ignoring what it holds",
                name(*host)
            ),
            Report::CannotFence(host, why) => format!(
                "host {} is dead, but {why}; its locks stay taken until another host or \
                 `hylock fence` has fenced it, or an operator forgets it",
                name(*host)
            ),
            Report::BreakingReservation => {
                "the SCSI reservation was not released; breaking it".into()
            }
            Report::Cleared(host) => {
                format!("host {} is broken, and its locks are free", name(*host))
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|host| host.to_string()))
    }
}
