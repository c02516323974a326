//! The operators' socket. A request is one byte, with a descriptor for each lockspace that the
//! asker wants to see, which proves that it may read it. The answer is lines of JSON: an
//! [`Event`] that welcomes or refuses, and then a snapshot or more events. While there are
//! none, empty lines show that the daemon runs.
//!
//! Each connection has a thread, since looking at a stranger's descriptor can hang.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io::{self, BufWriter, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hylock::disk::Identity;
use hylock::hosting::spawn;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};
use rustix::process::{Uid, geteuid};
use serde::Serialize;

use super::{Event, Observatory, SPACES_MAX, Scope, Snapshot};

pub(super) const EVENTS: u8 = b'e';
pub(super) const SNAPSHOT: u8 = b's';
pub(super) const WELCOME: &str = "watching";
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// For root and the daemon's user, and again for all others together.
const CONNECTIONS_MAX: usize = 16;
const CONNECTIONS_PER_USER_MAX: usize = 4;
/// How long a watcher with nothing to send rests.
const REST: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// It sends an empty line after so many turns.
const TURNS_A_LINE: u32 = 50;

pub(super) fn is_trusted(user: Uid) -> bool {
    user.is_root() || user == geteuid()
}

pub(super) fn serve(observatory: Arc<Observatory>, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    std::fs::set_permissions(
        path,
        Permissions::from_mode(if geteuid().is_root() { 0o666 } else { 0o600 }),
    )?;
    spawn("hylock-watch", move || {
        let mut seats = Seats::default();
        loop {
            if admit(&listener, &mut seats, &observatory).is_err() {
                // Out of descriptors or threads, most likely.
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    })
    .map_err(io::Error::other)
}

/// Each connection has a clone of its user's.
#[derive(Default)]
struct Seats(HashMap<Uid, Arc<()>>);

impl Seats {
    fn take(&mut self, user: Uid) -> Option<Arc<()>> {
        let taken = |seat: &Arc<()>| Arc::strong_count(seat) - 1;
        self.0.retain(|_, seat| taken(seat) > 0);
        let alike = self.0.iter().filter(|(other, _)| is_trusted(**other) == is_trusted(user));
        let has_room = alike.map(|(_, seat)| taken(seat)).sum::<usize>() < CONNECTIONS_MAX;
        let seat = self.0.entry(user).or_default();
        (has_room && (is_trusted(user) || taken(seat) < CONNECTIONS_PER_USER_MAX))
            .then(|| seat.clone())
    }
}

fn admit(
    listener: &UnixListener,
    seats: &mut Seats,
    observatory: &Arc<Observatory>,
) -> io::Result<()> {
    let (stream, _) = listener.accept()?;
    let user = sockopt::socket_peercred(&stream)?.uid;
    let Some(seat) = seats.take(user) else {
        let _ = refuse(&stream, "it has too many watchers\nhelp: end a `hylock watch`");
        return Ok(());
    };
    let observatory = observatory.clone();
    spawn("hylock-watcher", move || {
        // An error means that the other end has gone.
        let _ = answer(&observatory, &stream, user);
        drop((stream, seat));
    })
    .map_err(io::Error::other)
}

fn answer(observatory: &Observatory, stream: &UnixStream, user: Uid) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let (verb, proofs) = receive(stream)?;
    let scope = if proofs.is_empty() {
        is_trusted(user).then_some(Scope::All)
    } else {
        proofs.into_iter().map(proven).collect::<Option<_>>().map(Scope::Only)
    };
    let Some(scope) = scope else {
        let why = "it shows you only lockspaces that you can read\nhelp: name them as arguments";
        return refuse(stream, why);
    };
    let (version, pid) = (crate::VERSION, std::process::id());
    let welcome = format!("this machine's daemon, version {version}, pid {pid}");
    let (welcome, mut out) = (Event::saying(WELCOME, welcome), BufWriter::new(stream));
    match verb {
        SNAPSHOT => {
            stream.set_write_timeout(Some(PATIENCE))?;
            let all = observatory.snapshot();
            let spaces = all.spaces.iter().filter(|it| scope.covers(it.origin.as_deref()));
            let (version, spaces) = (all.version.clone(), spaces.cloned().collect());
            send(&mut out, &welcome)?;
            send(&mut out, &Snapshot { version, spaces, ..*all })?;
            out.flush()
        }
        EVENTS => {
            let subscription = observatory.hub.subscribe(scope);
            send(&mut out, &welcome)?;
            for turn in (0..TURNS_A_LINE).cycle() {
                if turn == 0 {
                    writeln!(out)?;
                }
                let mut events = subscription.collect();
                let was_idle = events.len() == 0;
                events.try_for_each(|event| send(&mut out, &event))?;
                out.flush()?;
                if was_idle && poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&REST))? > 0 {
                    break;
                }
            }
            Ok(())
        }
        _ => refuse(stream, "it does not know this request\nhelp: run `hylock reload`"),
    }
}

fn receive(stream: &UnixStream) -> io::Result<(u8, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SPACES_MAX))];
    let (mut control, mut verb) = (RecvAncillaryBuffer::new(&mut space), [0]);
    recvmsg(stream, &mut [IoSliceMut::new(&mut verb)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok((verb[0], descriptors.flatten().collect()))
}

/// What `proof` is open for reading. Anybody can open a path alone, or a device for neither.
fn proven(proof: OwnedFd) -> Option<Identity> {
    let flags = fcntl_getfl(&proof).ok()?;
    let can_read = !flags.intersects(OFlags::PATH | OFlags::WRONLY);
    can_read.then(|| Identity::of(proof.as_fd()).ok())?
}

fn refuse(mut stream: &UnixStream, why: &str) -> io::Result<()> {
    send(&mut stream, &Event::saying("refused", why))
}

fn send(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    out.write_all(&line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_descriptor_that_can_read_is_proof() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = |flags| rustix::fs::open(file.path(), flags, rustix::fs::Mode::empty()).unwrap();
        let all = [OFlags::RDONLY, OFlags::RDWR, OFlags::WRONLY, OFlags::PATH, OFlags::RWMODE];
        assert_eq!(all.map(|it| proven(open(it)).is_some()), [true, true, false, false, false]);
    }

    #[test]
    fn no_user_can_take_every_seat_and_all_together_cannot_take_roots() {
        let (mut seats, mut taken) = (Seats::default(), Vec::new());
        let mut fill = |user| {
            let seats: Vec<_> = std::iter::from_fn(|| seats.take(user)).collect();
            taken.extend(seats.iter().cloned());
            seats.len()
        };
        let counts = [0, 1, 2, 3, 4].map(|number| fill(Uid::from_raw(4_000_000 + number)));
        assert_eq!((counts, fill(Uid::ROOT)), ([4, 4, 4, 4, 0], CONNECTIONS_MAX));
        taken.clear();
        assert!(seats.take(Uid::from_raw(4_000_004)).is_some());
    }
}
