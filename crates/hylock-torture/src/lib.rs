//! Real hylock processes under faults, judged by their holders' own records. It needs root.
//!
//! - [`rig`] gives each machine its own network namespace and its own path to one disk.
//! - [`holders`] are the programs that run there, and write [`record`]s.
//! - [`check`] reads those records, and uses nothing of hylock's.
//! - [`storm`] throws random faults at them, and [`drills`] throws one chosen fault at a time.

pub mod check;
pub mod dice;
pub mod drills;
pub mod holders;
pub mod record;
pub mod rig;
pub mod storm;
pub mod wait;
