//! `hylock run`, with real processes, signals and terminals.

#[path = "../common/mod.rs"]
mod common;
mod evicting;
mod fence_commands;
mod fencing;
mod heartbeats;
mod locking;
mod process;
mod replays;
mod root;
mod signals;
mod slots;
mod support;
mod terminal;
