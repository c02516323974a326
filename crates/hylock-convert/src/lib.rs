//! The areas that sanlock's clients reserve, from outside any daemon: finding them on a disk, and
//! converting a stopped lockspace between sanlock's format and hylock's.

#![warn(missing_docs)]

mod convert;
mod error;
mod extent;
mod notes;
mod sanlock;
mod scan;
mod stillness;

pub use convert::{Converted, Step, World, convert};
pub use error::ConvertError;
pub use extent::Extent;
pub use sanlock::CLEARED;
pub use scan::{Area, Scanner};

/// Which daemon can use an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// sanlock 3.
    Sanlock,
    /// `hylock daemon --sanlock`.
    Hylock,
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Format::Sanlock { "sanlock" } else { "hylock" })
    }
}

type Result<T> = std::result::Result<T, ConvertError>;
