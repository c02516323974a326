//! The socket on which clients connect.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::time::Duration;

use hylock::{Error, Result, clock};
use rustix::event::epoll::{self, EventFlags};
use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::{State, Token};

/// The most clients that one turn lets in.
const ACCEPTS_MAX: usize = 32;
/// How long newcomers wait when there is no descriptor or memory for them.
const BREATHER: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    pub socket: OwnedFd,
    /// Flocked, so that of two daemons that start at once only one takes the path.
    pub claim: File,
}

impl Listener {
    pub fn bind(path: &Path) -> Result<Listener> {
        let failed = |error| match Error::io(format!("listen on {path:?}"), error) {
            Error::Io { action, cause, .. } if cause.kind() == ErrorKind::PermissionDenied => {
                let help = "run it as root; or, for a daemon of your own, set HYLOCK_SOCKET to a \
                            path that you can write to, for it and its clients";
                Error::Io { action, cause, help }
            }
            other => other,
        };
        let refused = |cause: &str| Error::Daemon { socket: path.into(), cause: cause.into() };
        SocketAddr::from_pathname(path).map_err(|_| {
            refused("that path is too long for a socket\nhelp: name a shorter --socket")
        })?;
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        let mut opening = File::options();
        opening.create(true).append(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits() as _);
        let claim = opening.open(path.with_added_extension("lock")).map_err(failed)?;
        match flock(&claim, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => {
                return Err(refused(
                    "it is already running\nhelp: use `hylock reload`, or name another --socket",
                ));
            }
            outcome => outcome.map_err(|errno| failed(errno.into()))?,
        }
        match path.symlink_metadata().map(|found| found.file_type().is_socket()) {
            Ok(true) => fs::remove_file(path).map_err(failed)?,
            Ok(false) => {
                return Err(refused(
                    "something else is at that path\nhelp: remove it, or name another --socket",
                ));
            }
            Err(_) => {}
        }
        let socket = UnixListener::bind(path).map_err(failed)?;
        socket.set_nonblocking(true).map_err(failed)?;
        // A client proves its right to each lockspace, and trusts only root's daemon or its own.
        let mode = if rustix::process::geteuid().is_root() { 0o666 } else { 0o600 };
        fs::set_permissions(path, Permissions::from_mode(mode)).map_err(failed)?;
        Ok(Listener { socket: socket.into(), claim })
    }

    pub fn close(self, path: &Path) {
        // A socket that is left behind refuses connections, which comes to the same.
        let _ = fs::remove_file(path);
        drop(self.claim);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl State {
    pub(super) fn accept(&mut self) {
        for _ in 0..ACCEPTS_MAX {
            let Some(listener) = &self.listener else { return };
            match accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => self.connect(socket),
                Err(Errno::AGAIN) => return,
                Err(_) => {
                    self.listen_for(EventFlags::empty());
                    return self.tick_by(clock::now() + BREATHER);
                }
            }
        }
    }

    pub(super) fn listen_again(&self) {
        self.listen_for(EventFlags::IN);
    }

    fn listen_for(&self, interest: EventFlags) {
        if let Some(listener) = &self.listener {
            epoll::modify(&self.office.epoll, listener, Token::Listener.into(), interest)
                .expect("a descriptor that was added");
        }
    }
}
