//! Who is at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Pid, Uid};

use crate::check;

/// The process that connected or listened, and its user. There is no process id if it is outside
/// this one's namespace, which rustix's own call cannot express.
pub fn peer_of(socket: impl AsFd) -> io::Result<(Option<Pid>, Uid)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (fd, start) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the descriptor is open, and the buffer has the type and the length that are asked.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, start, &mut length)
    })?;
    Ok((Pid::from_raw(peer.pid), Uid::from_raw(peer.uid)))
}
