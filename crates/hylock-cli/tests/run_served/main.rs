//! The tests of `hylock run` again, with a daemon on every machine, and those of the daemon's guard.
//!
//! The name of this program is what gives each [`common::Rig`] its daemons.

#[path = "../common/mod.rs"]
mod common;
#[path = "../run/evicting.rs"]
mod evicting;
#[path = "../run/fencing.rs"]
mod fencing;
mod guard;
mod holder;
#[path = "../run/locking.rs"]
mod locking;
#[path = "../run/process.rs"]
mod process;
#[path = "../run/root.rs"]
mod root;
#[path = "../run/signals.rs"]
mod signals;
#[path = "../run/support.rs"]
mod support;
#[path = "../run/terminal.rs"]
mod terminal;
