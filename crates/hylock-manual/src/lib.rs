//! Reads the manual's pages, and makes throw-away machines on which to follow them. This is test
//! code: whatever goes wrong panics, with all that was printed.

mod machine;
mod page;

pub use machine::{Machine, Site};
pub use page::{Block, Page, checkout};

/// A `hylock` that takes no lock, to show that a recipe's test fails without the real one.
pub const NO_HYLOCK: &str = include_str!("../stand-ins/hylock");
