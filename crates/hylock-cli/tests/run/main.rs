//! `hylock run`, with real processes, signals and terminals.

#[path = "../common/mod.rs"]
mod common;
mod fencing;
mod locking;
mod process;
mod root;
mod signals;
mod slots;
mod support;
mod terminal;
