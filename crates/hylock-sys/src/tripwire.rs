//! A signal that the kernel sends when this process dies, however it dies.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Pid, Signal};

use crate::check;

/// libc lacks it. Only PA-RISC, which Rust does not target, has another number.
const F_SETSIG: libc::c_int = 10;

/// Whom a [`Tripwire`] signals. The kernel remembers the very process or group, not its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// One process.
    Process(Pid),
    /// Whoever is in this process group when the wire trips.
    Group(Pid),
}

/// Signals its target if the process exits while it still has this value. Dropping it is silent.
///
/// It is a socket pair with both ends in `O_ASYNC` mode: whichever end is closed first, the other
/// reports the hang-up to its owner. One process must have both ends. If two shared them, each
/// could close one in the same instant, and neither end would be left to report.
#[derive(Debug)]
pub struct Tripwire([OwnedFd; 2]);

impl Tripwire {
    /// Lays a wire.
    pub fn new(target: Target, signal: Signal) -> io::Result<Tripwire> {
        let ends = socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let wire = Tripwire(ends.into());
        for end in &wire.0 {
            signal_on_input(end.as_fd(), Some((target, signal)))?;
        }
        Ok(wire)
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        for end in &self.0 {
            let _ = signal_on_input(end.as_fd(), None);
        }
    }
}

/// Has the kernel send a signal whenever a socket gets input or its peer closes, or stop doing so.
/// The socket becomes a blocking one.
pub fn signal_on_input(fd: BorrowedFd<'_>, to: Option<(Target, Signal)>) -> io::Result<()> {
    let fcntl = |command, argument: libc::c_int| {
        // SAFETY: each command below takes an integer, and the descriptor is open.
        check(unsafe { libc::fcntl(fd.as_raw_fd(), command, argument) })
    };
    let Some((target, signal)) = to else { return fcntl(libc::F_SETFL, 0).map(drop) };
    let owner = match target {
        Target::Process(pid) => pid.as_raw_pid(),
        Target::Group(pid) => -pid.as_raw_pid(),
    };
    fcntl(libc::F_SETOWN, owner)?;
    fcntl(F_SETSIG, signal.as_raw())?;
    fcntl(libc::F_SETFL, libc::O_ASYNC).map(drop)
}
