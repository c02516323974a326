//! Boots emulated machines with Debian's kernel, and runs a shell script as root in each.
//!
//! A [`Lab`] is a folder that a test and its guests share. Each script starts there, after
//! `prelude.sh`, with the `hylock` that was built beside the test on its path. `guest.sh -h` says
//! what a guest has. This is test code: whatever goes wrong panics, with all that the guest printed.
//!
//! ```no_run
//! let lab = hylock_guests::Lab::new();
//! lab.image("lun", 16);
//! lab.guest("a").disk("lun").start("hylock format /dev/disk0 --hosts 4 --locks 10").passes();
//! ```

mod guest;
mod lab;

pub use guest::{Guest, Outcome, Plan, RESET};
pub use lab::Lab;
