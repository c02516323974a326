//! Serves `sanlock.sock`, so that sanlock's clients run on hylock unchanged.
//!
//! It has no protocol of its own between hosts. A lockspace is a hylock host in a fixed slot, and a
//! lease is a hylock lock beside its resource, whose value is the lease's version.

mod attempts;
mod calls;
mod clients;
pub mod codes;
mod connections;
mod disk_calls;
mod errands;
mod front;
mod guardian;
mod hosts;
mod killpath;
mod leases;
mod listener;
mod notices;
mod saved;
mod spaces;
mod status;
pub mod wire;

pub use disk_calls::CLEARED;
pub use front::{Front, Settings};
pub use guardian::{Guardian, Process, Risk, Seat, Signals, Tie};
pub use killpath::Killpath;
pub use saved::{Busy, Saved};
pub use spaces::IO_TIMEOUT_MAX;
