//! What a host has to tell its operator. Nothing in the protocol depends on it.

use std::fmt;
use std::time::Duration;

use crate::{HostId, Pace};

/// Something worth a line in a log.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    /// This host has written CLEAR for that one.
    Cleared(HostId),
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = |pace: &Pace| if pace.is_overloaded { "overloaded" } else { "normal" };
        match self {
            Report::Switched(pace) => {
                let beat = if pace.is_slow { "slow" } else { "usual" };
                write!(f, "this host is {}: {beat} beat, by {}", state(pace), pace.channel)
            }
            Report::PeerSwitched(host, pace) => {
                write!(f, "host {host} is {}, and beats by {}", state(pace), pace.channel)
            }
            Report::Witnesses(hosts) if hosts.is_empty() => write!(f, "this host has no witnesses"),
            Report::Witnesses(hosts) => {
                let names: Vec<String> = hosts.iter().map(HostId::to_string).collect();
                write!(f, "this host's witnesses are {}", names.join(", "))
            }
            Report::RidingThrough => write!(f, "the storage takes no heartbeat; riding through"),
            Report::RodeThrough(gap) => write!(f, "the storage is back after {gap:.1?}"),
            Report::Accusing(host) => write!(f, "host {host} has fallen silent; accusing it"),
            Report::Breaking(host) => write!(f, "host {host} is dead; breaking it"),
            Report::CannotReplay(host) => write!(
                f,
                "host {host} left a journal, and its locks stay taken until a host with a \
                 replayer has replayed it or an operator forgets it"
            ),
            Report::Cleared(host) => write!(f, "host {host} is broken, and its locks are free"),
        }
    }
}
