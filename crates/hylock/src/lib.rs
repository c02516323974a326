//! Locks for Linux hosts that share a disk.

#![warn(missing_docs)]

pub mod admin;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod disk;
mod error;
#[doc(hidden)]
pub mod guard;
mod links;

pub use admin::{FormatOptions, create_if_missing, format};
pub use error::{Error, Result};
pub use hylock_core::{Lapse, Mode, Timings};
