//! What `hylock top`, `hylock watch` and Prometheus see of the daemon.
//!
//! It has its own socket and threads, and reads the nodes directly. So nothing that an operator
//! does, or fails to read, gets in the clients' way.

mod client;
mod event;
mod hub;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use hylock::disk::Identity;
use hylock::hosting::locked;
use hylock::observe::{self, Origin, Vitals};
use serde::{Deserialize, Serialize};

pub use client::{Lookout, SPACES_MAX};
pub use event::Event;
use hub::Hub;

use crate::metrics;
use crate::server::Server;

/// However many ask, the nodes are read no more often than this.
const SNAPSHOT_LIFE: Duration = Duration::from_millis(100);

/// How the daemon is doing. `top` and the metrics both show this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// The daemon's version.
    pub version: String,
    /// When it was taken, counted from the start of this binary.
    pub uptime: Duration,
    /// The lockspaces that are open or configured.
    pub spaces: Vec<Vitals>,
    /// How many are watching events.
    pub watchers: usize,
    /// Events that watchers were too slow for.
    pub events_missed: u64,
    /// Lines that the log was too slow for.
    pub log_lines_dropped: u64,
}

/// The metrics' address cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot serve metrics at {address}: {cause}\n\
     help: is another daemon running? If not, choose another port, or an address of this machine"
)]
pub struct MetricsError {
    address: SocketAddr,
    cause: io::Error,
}

/// The lockspaces that somebody may see.
#[derive(Clone, Debug)]
enum Scope {
    All,
    Only(Vec<Identity>),
}

impl Scope {
    fn covers(&self, origin: Option<&Origin>) -> bool {
        match self {
            Scope::All => true,
            Scope::Only(seen) => origin.is_some_and(|it| seen.contains(&it.identity)),
        }
    }
}

/// The daemon's end.
pub struct Observatory {
    hub: Arc<Hub>,
    server: OnceLock<Server>,
    started: Instant,
    latest: Mutex<Option<Arc<Snapshot>>>,
}

impl Observatory {
    /// Follows the hosts that start from now on.
    pub fn install() -> Arc<Observatory> {
        let hub = Arc::new(Hub::default());
        observe::install(hub.clone());
        let (server, latest) = Default::default();
        Arc::new(Observatory { hub, server, started: Instant::now(), latest })
    }

    /// Serves `top` and `watch` beside the socket of `server`. A socket that is left behind at the
    /// end refuses connections, which is as good as none.
    pub fn serve_operators(self: &Arc<Self>, server: &Server) -> io::Result<()> {
        let path = socket_beside(&self.server.get_or_init(|| server.clone()).socket());
        socket::serve(self.clone(), &path).map_err(|cause| {
            io::Error::other(format!("cannot serve top and watch at {path:?}: {cause}"))
        })
    }

    /// Serves the metrics.
    pub fn serve_metrics(self: &Arc<Self>, address: SocketAddr) -> Result<(), MetricsError> {
        let observatory = self.clone();
        metrics::serve(address, move || metrics::render(observatory.snapshot()))
            .map_err(|cause| MetricsError { address, cause })
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        let mut latest = locked(&self.latest);
        let uptime = self.started.elapsed();
        latest.take_if(|it| uptime >= it.uptime + SNAPSHOT_LIFE);
        let take = || {
            let mut spaces = observe::vitals();
            // One that cannot even be opened is the one that an operator most needs to see.
            let unopened = self.server.get().map(Server::unopened).unwrap_or_default();
            for path in unopened.iter().map(|path| path.to_string_lossy()) {
                if !spaces.iter().any(|it| it.path == path) {
                    spaces.push(Vitals { path: path.into(), ..Vitals::default() });
                }
            }
            let (watchers, events_missed) = self.hub.counts();
            let (version, log_lines_dropped) = (crate::VERSION.into(), crate::log::dropped());
            Arc::new(Snapshot {
                version,
                uptime,
                spaces,
                watchers,
                events_missed,
                log_lines_dropped,
            })
        };
        latest.get_or_insert_with(take).clone()
    }
}

/// Where operators connect, given where clients do.
pub fn socket_beside(socket: &Path) -> PathBuf {
    socket.with_added_extension("watch")
}
