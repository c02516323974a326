//! The operator's end of the [socket](super::socket).

use std::io::{self, BufRead, BufReader, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg, sockopt};
use serde::de::DeserializeOwned;

use super::socket::{EVENTS, PATIENCE, SNAPSHOT, WELCOME, is_trusted};
use super::{Event, Snapshot, socket_beside};

/// The most lockspaces that one request can name.
pub const SPACES_MAX: usize = 128;

/// A connection to the daemon whose clients' socket is `socket`. Each request names lockspaces by
/// descriptors that are open for reading. None means all, for root and the daemon's user.
pub struct Lookout(BufReader<UnixStream>);

impl Lookout {
    /// How the daemon is doing.
    pub fn snapshot(socket: &Path, spaces: &[BorrowedFd<'_>]) -> io::Result<Snapshot> {
        Lookout::ask(socket, SNAPSHOT, spaces)?.0.read()
    }

    /// Starts to watch, and gives the first event. Nothing that happens later goes unmentioned.
    pub fn watch(socket: &Path, spaces: &[BorrowedFd<'_>]) -> io::Result<(Lookout, Event)> {
        Lookout::ask(socket, EVENTS, spaces)
    }

    /// Waits for the next event. It fails when the daemon stops, reloads or freezes.
    pub fn event(&mut self) -> io::Result<Event> {
        self.read()
    }

    /// Whether another event has arrived already.
    pub fn has_more(&self) -> bool {
        self.0.buffer().trim_ascii_start().contains(&b'\n')
    }

    fn ask(socket: &Path, verb: u8, spaces: &[BorrowedFd<'_>]) -> io::Result<(Lookout, Event)> {
        let denied = |why: String| io::Error::new(io::ErrorKind::PermissionDenied, why);
        let stream = UnixStream::connect(socket_beside(socket))?;
        if !is_trusted(sockopt::socket_peercred(&stream)?.uid) {
            return Err(denied("it is another user's\nhelp: choose yours with --socket".into()));
        }
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SPACES_MAX))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !spaces.is_empty() && !control.push(SendAncillaryMessage::ScmRights(spaces)) {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        // If this fails, a refusal may still be there to read.
        let _ = sendmsg(&stream, &[IoSlice::new(&[verb])], &mut control, SendFlags::NOSIGNAL);
        let mut lookout = Lookout(BufReader::new(stream));
        match lookout.read::<Event>()? {
            welcome if welcome.event == WELCOME => Ok((lookout, welcome)),
            refusal => Err(denied(refusal.message.unwrap_or_default())),
        }
    }

    fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        let outcome = loop {
            match self.0.read_line(&mut line) {
                Ok(_) if line == "\n" => line.clear(),
                outcome => break outcome,
            }
        };
        match outcome {
            Ok(_) if line.ends_with('\n') => Ok(serde_json::from_str(&line)?),
            Ok(_) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has hung up")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))
            }
            Err(error) => Err(error),
        }
    }
}
