//! hylock's daemon: one host for every client of a machine.

pub mod config;
pub mod guard;
pub mod server;
