//! Where the daemon listens, and whether to believe what listens there.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, sockopt,
};
use rustix::process::geteuid;

use crate::options::variable;
use crate::{Error, Result};

const FILE_NAME: &str = "hylock.sock";
const MACHINES_FOLDER: &str = "/run/hylock";

/// Small enough that one read by the daemon takes in all the releases that fit.
const SEND_BUFFER: usize = 64 << 10;

/// The sockets that a client tries, in order. A daemon of this user listens on the last.
pub(crate) fn candidates(chosen: Option<PathBuf>, state_dir: Option<&Path>) -> Vec<PathBuf> {
    let chosen = chosen.or_else(|| Some(variable("HYLOCK_SOCKET")?.into()));
    if let Some(socket) = chosen.or_else(|| Some(state_dir?.join(FILE_NAME))) {
        return vec![std::path::absolute(&socket).unwrap_or(socket)];
    }
    let users = variable("XDG_RUNTIME_DIR").map(PathBuf::from);
    let users = users.filter(|folder| folder.is_absolute() && !geteuid().is_root());
    [MACHINES_FOLDER.into()].into_iter().chain(users).map(|it| it.join(FILE_NAME)).collect()
}

/// A connection to the first of `candidates` where a daemon listens. It never waits.
pub(crate) fn find(candidates: &[PathBuf]) -> Result<Option<(&Path, OwnedFd)>> {
    let found = candidates.iter().map(|path| Ok(dial(path)?.map(|socket| (&**path, socket))));
    found.filter_map(Result::transpose).next().transpose()
}

fn dial(path: &Path) -> Result<Option<OwnedFd>> {
    let failed = |errno| Error::io(format!("reach the daemon at {path:?}"), errno);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).map_err(failed)?;
    match SocketAddrUnix::new(path).and_then(|address| connect(&socket, &address)) {
        Ok(()) => {}
        Err(
            Errno::NOENT | Errno::NOTDIR | Errno::CONNREFUSED | Errno::NAMETOOLONG | Errno::ACCESS,
        ) => return Ok(None),
        Err(Errno::AGAIN) => return Err(unwell(path, "it accepts no connections")),
        Err(errno) => return Err(failed(errno)),
    }
    // Whoever gets a client's descriptor can write to the lockspace, and can grant what it likes.
    let user = hylock_sys::peer_of(&socket).map_err(|error| Error::io("ask who listens", error))?.1;
    if !user.is_root() && user != geteuid() {
        let cause = format!(
            "it runs as user {}, and only root's or your own is trusted\n\
             help: name another socket in HYLOCK_SOCKET",
            user.as_raw()
        );
        return Err(Error::Daemon { socket: path.into(), cause });
    }
    sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER).map_err(failed)?;
    Ok(Some(socket))
}

pub(super) fn unwell(socket: &Path, symptom: &str) -> Error {
    let cause = format!("{symptom}\nhelp: check that it is running, and read its log");
    Error::Daemon { socket: socket.into(), cause }
}

pub(super) fn silent(socket: &Path) -> Error {
    let cause = "it does not answer\nhelp: if it has been stopped, send it SIGCONT; read its log";
    Error::Daemon { socket: socket.into(), cause: cause.into() }
}
