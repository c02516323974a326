//! The run directory: the socket, and the file by which either daemon keeps the other out of it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use hylock::{Error, Result};
use rustix::fs::{FlockOperation, OFlags, fcntl_lock};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, listen, socket_with,
};

use crate::wire::SOCKET;

const PID_FILE: &str = "sanlock.pid";
/// The group that sanlock's packages make for its clients.
const USUAL_GROUP: &str = "sanlock";

pub(crate) struct Listener {
    pub socket: OwnedFd,
    /// Locked as sanlock locks it.
    pub claim: File,
}

impl Listener {
    pub fn bind(folder: &Path, group: Option<&str>) -> Result<Listener> {
        let path = folder.join(SOCKET);
        let failed = |error: io::Error| Error::io(format!("listen on {path:?}"), error);
        let refused = |cause: &str, help| Error::Io {
            action: format!("listen on {path:?}"),
            cause: io::Error::other(cause).into(),
            help,
        };
        let address = SocketAddrUnix::new(&path).map_err(|_| {
            refused("that path is too long for a socket", "name a shorter run directory")
        })?;
        let group = match group {
            Some(name) => Some(find_group(name).ok_or_else(|| {
                refused("/etc/group has no such group", "correct `group` under [sanlock]")
            })?),
            None => find_group(USUAL_GROUP).filter(|_| rustix::process::geteuid().is_root()),
        };
        fs::create_dir_all(folder).map_err(failed)?;
        let mut opening = File::options();
        opening.create(true).append(true).mode(0o644).custom_flags(OFlags::NOFOLLOW.bits() as _);
        let mut claim = opening.open(folder.join(PID_FILE)).map_err(failed)?;
        match fcntl_lock(&claim, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                let help = "stop it first, or name another run directory";
                return Err(refused("sanlock or another hylock serves it", help));
            }
            outcome => outcome.map_err(|errno| failed(errno.into()))?,
        }
        claim
            .set_len(0)
            .and_then(|()| writeln!(claim, "{}", std::process::id()))
            .map_err(failed)?;
        let socket = open_socket(&path, &address, group).map_err(failed)?;
        Ok(Listener { socket, claim })
    }

    pub fn close(self, folder: &Path) {
        // A socket that is left behind refuses connections, which comes to the same.
        let _ = [SOCKET, PID_FILE].map(|name| fs::remove_file(folder.join(name)));
    }
}

/// Nobody can connect until it has its permissions.
fn open_socket(path: &Path, address: &SocketAddrUnix, group: Option<u32>) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let _ = fs::remove_file(path);
    bind(&socket, address)?;
    chown(path, None, group)?;
    let mode = if group.is_some() { 0o660 } else { 0o600 };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    listen(&socket, -1)?;
    Ok(socket)
}

fn find_group(name: &str) -> Option<u32> {
    let groups = fs::read("/etc/group").ok()?;
    String::from_utf8_lossy(&groups).lines().find_map(|line| {
        line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok()
    })
}
