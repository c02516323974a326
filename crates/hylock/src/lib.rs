//! Locks for Linux hosts that share a disk.
//!
//! A *lockspace* is a file or block device that every host can reach, made once by [`format()`] or
//! `hylock format`. There is no server and no quorum: the disk decides who holds what, and the
//! network only makes it fast.
//!
//! ```
//! # mod doc { include!("../tests/library/doc.rs"); }
//! # use doc::{Mode, Space};
//! # let (_folder, path) = doc::path();
//! let space = Space::open(&path)?;
//! let mut lock = space.lock("nightly-backup", Mode::Exclusive)?;
//! if lock.was_abandoned() {
//!     println!("the last holder died; it had got as far as {:?}", lock.value());
//! }
//! lock.set_value("2027-01-02")?;
//! drop(lock);
//! # Ok::<(), hylock::Error>(())
//! ```
//!
//! - [`Space`] is an open lockspace, and [`Options`] opens one with other than the defaults.
//! - [`Lock`] is a lock, held in one of six [`Mode`]s. It has a fencing token and a value, can be
//!   converted, and tells of its [loss](Lock#loss).
//! - A host can publish a [journal](Options::journal), which another [replays](Options::replayer)
//!   before a dead host's locks pass on.
//! - Every wait can block, time out, be [cancelled](Cancel) or be awaited on any async runtime.
//!
//! If `hylock daemon` runs on the machine, a [`Space`] is its client, with the same API. Otherwise
//! the process is a host of its own.
//!
//! Each such host has a few threads, which block all signals, and a small guard process,
//! which lets other hosts take over at once if this process is killed. A forked child holds none
//! of its parent's locks. Notable events are logged with [`tracing`].
//!
//! What this reference hides serves hylock's own programs, and may change in any release.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod areas;
#[doc(hidden)]
pub mod binding;
mod cancel;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod clock;
mod conversion;
mod demands;
#[doc(hidden)]
pub mod disk;
mod error;
mod fence;
#[doc(hidden)]
pub mod guard;
mod journal;
mod latch;
mod links;
mod lock;
mod membership;
mod node;
#[doc(hidden)]
pub mod observe;
mod options;
mod overload;
mod peer;
mod request;
mod scsi;
mod space;
#[doc(hidden)]
pub mod spin;
mod state_folder;
mod stats;

#[doc(inline)]
pub use admin::{AdminError, FormatOptions, Primitive, create_if_missing};
pub use cancel::Cancel;
pub use conversion::Conversion;
pub use error::{Error, Result};
pub use fence::{FenceError, Fencing};
pub use hylock_core::{Channel, HostId, Lapse, Mode, NAME_MAX, Timings, VALUE_MAX};
#[doc(hidden)]
pub use journal::journal_of;
pub use journal::{JOURNAL_MAX, Replay, ReplayError};
pub use lock::Lock;
#[doc(hidden)]
pub use options::parse_listen;
pub use options::{APPLICATION_MAX, Options};
pub use overload::Overload;
pub use peer::Peer;
pub use request::Request;
pub use space::Space;
pub use stats::Stats;

/// Makes a lockspace on a block device or in a file, which is created if its folder exists.
///
/// Data is overwritten only with [`FormatOptions::force`], and never that of a mounted device or
/// of a lockspace with live hosts. A host that is silent but has not been declared dead is watched
/// until it is dead, which takes up to the old lockspace's ride-through and grace.
pub fn format(path: impl AsRef<std::path::Path>, options: &FormatOptions) -> Result<()> {
    admin::format(path, options).map(drop)
}

/// What the daemon needs, to be the host of many clients.
#[doc(hidden)]
pub mod hosting {
    pub use crate::latch::{locked, spawn};
    pub use crate::links::Cork;
    pub use crate::node::hosting::{Event, HostKey, Hosted, Place, Sink};
    pub use crate::node::resources::SlotView;
    pub use crate::node::suspend::{SavedHost, SavedPlace, Surroundings, Suspended};
}
