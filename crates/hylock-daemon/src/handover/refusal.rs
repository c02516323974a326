//! Why a reload did not happen. The daemon then carries on as it was.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use crate::config::ConfigError;
use crate::server::Obstacle;

const INSTALL: &str = "help: install a working hylock there, and reload again";

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("only root and the daemon's own user may reload it\nhelp: use sudo")]
    Forbidden,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot run {path:?}: {cause}\n{INSTALL}")]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("{path:?} did not answer as hylock does ({status}; it said {said:?})\n{INSTALL}")]
    Garbled { path: PathBuf, status: ExitStatus, said: String },
    #[error("{path:?} gave no answer within {patience:.1?}\n{INSTALL}")]
    Silent { path: PathBuf, patience: Duration },
    #[error("{path:?} was written to during the reload\nhelp: reload again once it is installed")]
    Rewritten { path: PathBuf },
    /// In the new binary's words.
    #[error("{0}")]
    Declined(String),
    #[error(
        "reading the configuration and the binary took over {0:?}\n\
         help: check the storage that they are on"
    )]
    Unreachable(Duration),
    #[error(
        "the new binary had not read the state (locks held: {held}) in a third of the {room:.1?} \
         that the lease of {space:?} had left\n\
         help: reload when its storage is sound and the machine less busy, or give it a longer lease"
    )]
    ShortOfTime { space: PathBuf, room: Duration, held: usize },
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Library(#[from] hylock::Error),
    #[error("cannot prepare the handover: {0}")]
    System(#[from] io::Error),
}
