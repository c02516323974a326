//! hylock's daemon: one host for every client of a machine.

pub mod config;
pub mod guard;
pub mod handover;
pub mod log;
mod metrics;
pub mod notify;
pub mod observatory;
pub mod server;

/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
