//! The few system calls that hylock needs and no safe crate offers.
//!
//! This is the only crate of hylock with `unsafe` code. It needs Linux 5.9 or later.

#![allow(unsafe_code)]
#![warn(missing_docs)]

mod exec;
mod fork;
mod fuse;
pub mod handover;
mod heap;
mod lineage;
mod notice;
mod peer;
mod priority;
pub mod reservations;
mod shared;
pub mod signal;
mod tripwire;
pub mod watchdog;

pub use fork::{close_all_except, close_in_this_thread, fork};
pub use fuse::Fuse;
pub use heap::use_one_heap;
pub use lineage::{count_forks, fork_count};
pub use notice::{Notice, NoticeView};
pub use peer::peer_of;
pub use priority::make_real_time;
pub use shared::SharedWords;
pub use tripwire::{Target, Tripwire, signal_on_input};

/// Turns libc's -1 into the error in `errno`.
fn check<T: PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
