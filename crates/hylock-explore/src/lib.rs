//! Runs hylock's real protocol core, on two or three hosts, in every order that a [`Scenario`]
//! allows, and checks each promise at every step.
//!
//! The simulator samples long runs. This leaves nothing out of short ones: which write lands or
//! returns next, what a read sees of each sector, which message arrives, who calls, and where each
//! fault falls. All hosts share one clock, which stands still except to jump to the next timer.
//! Each host has one client, and all want the same lock.

mod clients;
mod cores;
mod disk;
mod ledger;
mod moves;
mod pool;
mod scenario;
mod scenarios;
mod search;
mod state;
mod trace;
mod world;

pub use ledger::Violation;
pub use scenario::{Budget, Cheat, Landmark, Mishap, Role, Scenario, Step};
pub use scenarios::scenarios;
pub use search::{Outcome, Report, explore};
