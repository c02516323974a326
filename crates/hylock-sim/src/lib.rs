//! Runs hylock's real protocol core on a simulated disk, network and clocks.
//!
//! [`Sim`] is the world, with a checker that watches every step. Tests tell it short stories;
//! [`run_seed`] makes one up from a seed, heals everything, and then demands progress.

mod agenda;
mod catastrophe;
mod chaos;
mod checker;
mod clients;
mod dice;
mod disk;
mod faults;
mod fences;
mod fixed;
mod harm;
mod inspect;
mod mayhem;
mod network;
mod node;
mod progress;
mod rare;
mod reloads;
mod replays;
mod reservations;
mod stories;
mod workload;
mod world;

pub use chaos::{Failure, Options, Report, run_seed};
pub use checker::Violation;
pub use clients::{Client, ClientId};
pub use disk::Storage;
pub use fences::{FenceRun, Fences, Means};
pub use harm::{Harm, Part};
pub use inspect::Counts;
pub use network::Weather;
pub use node::{Life, Node, NodeId};
pub use rare::Tally;
pub use replays::{ReplayRun, Replays};
pub use world::{Machine, MachineId, Setup, Sim};
