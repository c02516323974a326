//! A host's journal, and its replay by whichever host breaks it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hylock_core::HostId;

use crate::latch::block_for;
use crate::node::Node;
use crate::{Error, Result};

/// The most bytes that [`Options::journal`](crate::Options::journal) takes.
pub const JOURNAL_MAX: usize = 32;

const PLACEHOLDER: &[u8] = b"{id}";

/// Why a replay failed. It is logged, and the replay is tried again.
pub type ReplayError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Replayer = Arc<dyn Fn(&Replay) -> Result<(), ReplayError> + Send + Sync>;

/// What `pointer` means when `host` publishes it: each `{id}` is that host's id.
#[doc(hidden)]
pub fn journal_of(mut pointer: &[u8], host: HostId) -> Vec<u8> {
    let mut journal = Vec::new();
    while let Some((&first, rest)) = pointer.split_first() {
        match pointer.strip_prefix(PLACEHOLDER) {
            Some(rest) => {
                journal.extend(host.to_string().bytes());
                pointer = rest;
            }
            None => {
                journal.push(first);
                pointer = rest;
            }
        }
    }
    journal
}

/// A dead host's journal, as a [replayer](crate::Options::replayer) gets it.
///
/// Until the replayer returns, that host's locks stay taken and no other replay of it runs. That
/// right is held under this host's lease, and can be [lost](crate::Lock#loss) as a lock can.
pub struct Replay {
    node: Arc<Node>,
    host: HostId,
    host_name: String,
    journal: Vec<u8>,
}

impl Replay {
    pub(crate) fn new(node: Arc<Node>, dead: &hylock_core::Replay) -> Replay {
        Replay {
            node,
            host: dead.host,
            host_name: String::from_utf8_lossy(&dead.name).into(),
            journal: journal_of(&dead.journal, dead.host),
        }
    }

    /// The dead host's pointer, exactly as its [`Lock::journal`](crate::Lock::journal) gave it.
    pub fn journal(&self) -> &[u8] {
        &self.journal
    }

    /// The dead host.
    pub fn host_id(&self) -> HostId {
        self.host
    }

    /// Its name.
    pub fn host_name(&self) -> &str {
        &self.host_name
    }

    /// Fails if this host's lease is over, so that the replay must stop. Call it before each step.
    pub fn check(&self) -> Result<()> {
        self.node.check()
    }

    /// Blocks until the replay must stop and says why, or gives `None` after `timeout`.
    pub fn wait_lost_timeout(&self, timeout: Duration) -> Option<Error> {
        block_for(timeout, self.lost()).or_else(|| self.check().err())
    }

    /// Waits without blocking until the replay must stop, and says why.
    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        self.node.clone().until_lost()
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay")
            .field("host_id", &self.host)
            .field("host_name", &self.host_name)
            .field("journal", &String::from_utf8_lossy(&self.journal))
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_placeholder_changes() {
        let journal = |pointer| journal_of(pointer, HostId { slot: 3, generation: 17 });
        assert_eq!(journal(b"wal/{id}/{{id}}"), b"wal/3.17/{3.17}");
        assert_eq!(journal(b"\xff{id\0{ID}"), b"\xff{id\0{ID}");
    }
}
