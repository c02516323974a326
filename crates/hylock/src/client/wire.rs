//! What a client and the daemon say to each other.
//!
//! A frame is its length, in four bytes with the lowest first, and then a message in postcard's
//! encoding. Clients stay connected while the daemon is upgraded, so a variant never moves or
//! changes: new ones go at the end, and raise [`VERSION`].

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use hylock_core::{Demand, Ending, Grant, Holder, HostId, Lapse, Mode, Refusal, Slot, Value};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use crate::guard::Minder;
use crate::{Error, Peer, Stats};

/// A daemon serves clients of this version and of every earlier one.
pub const VERSION: u32 = 1;
/// The longest message that a client may send.
pub const ASK_MAX: usize = 8192;
/// The most that one read takes in.
pub const READ_MAX: usize = 4096;
/// The kernel's limit for one message. It would itself close any that did not fit.
const DESCRIPTORS_MAX: usize = 253;
const HEADER: usize = 4;

/// A client's name for one request, and for the hold that it becomes. It is never used twice.
pub type Id = u64;

/// The [`Id`] of a [`Tell::Failed`] that ends the whole connection.
pub const EVERYTHING: Id = 0;

/// From a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields are those of the library's calls")]
pub enum Ask<'a> {
    /// Comes first.
    Hello { version: u32 },
    /// Comes once, with the lockspace's descriptor. Answered by `Joined` or `Failed`.
    Open { wait_for_slot: bool, minder: Option<Minder> },
    /// Answered by `Answer` or `Failed`.
    Lock {
        id: Id,
        #[serde(borrow)]
        order: Order<'a>,
    },
    /// Answered by `Answer`.
    Convert { id: Id, mode: Mode, is_try: bool },
    /// Answered by `Answer`.
    SetValue { id: Id, value: Value },
    /// Has a conversion that still waits answered at once.
    Cancel { id: Id },
    /// Gives up a request, whose grant nobody has seen or will. It has no answer of its own.
    Withdraw { id: Id },
    /// Ends a hold.
    Release { id: Id, ending: Ending, wants_answer: bool },
    /// Answered by `Synced`, after all that earlier messages led to at once. It needs no `Open`.
    Sync { id: Id },
    /// Answered by `Peers`.
    Peers { id: Id },
    /// Answered by `Stats`.
    Stats { id: Id },
    /// The client's path no longer leads to the lockspace, so its locks are lost.
    Replaced,
    /// An operator's request. Answered by any number of `Reply`.
    Operate { verb: &'a str, body: &'a [u8] },
}

/// A request for a lock, in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order<'a> {
    /// The lock.
    pub name: &'a str,
    /// The mode to hold it in.
    pub mode: Mode,
    /// Whether to be refused instead of waiting.
    pub is_try: bool,
    /// Whether holders in the way are to be stopped.
    pub evicts: bool,
    /// Whether the holder is to be killed if it loses the lock.
    pub is_deadly: bool,
    /// Who is asking, for display.
    pub holder: Holder,
}

/// What a host says to a call on a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// A request or a conversion succeeded.
    Granted(#[serde(with = "SentGrant")] Grant),
    /// The call failed.
    Refused(Refusal),
    /// The new value is durable.
    ValueSet,
    /// The hold is over.
    Released,
}

/// The part of a [`Grant`] that a holder needs.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Grant")]
struct SentGrant {
    mode: Mode,
    token: u64,
    abandoned: bool,
    value: Value,
    #[serde(skip)]
    route: hylock_core::Route,
    #[serde(skip)]
    waited: std::time::Duration,
}

/// From the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields are those of the library's calls")]
pub enum Tell {
    /// A request, or [`EVERYTHING`], has come to nothing.
    Failed { id: Id, failure: Failure },
    /// Every slot is taken, and the daemon waits for one.
    WaitingForSlot,
    /// Requests are welcome. It comes with the descriptor of the host's [page](super::LeasePage).
    Joined(HostId),
    /// Ends a call on a lock.
    Answer { id: Id, answer: Answer },
    /// Someone waits for a hold.
    Wanted { id: Id, demand: Demand },
    /// Every lock of this connection is lost.
    Lapsed(Lapse),
    /// Ends a `Sync`.
    Synced { id: Id },
    /// Ends a `Peers`.
    Peers { id: Id, peers: Vec<Peer> },
    /// Ends a `Stats`.
    Stats { id: Id, stats: Stats },
    /// For an operator: a body, or the text of an error.
    Reply(Result<Vec<u8>, String>),
}

/// An [`Error`] of the daemon's. The client fills in its own path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in `Error`")]
pub enum Failure {
    Other(String),
    Limit { what: String, limit: usize },
    Lost(Lapse),
    NoSlot { live: usize, crashed: Vec<(Slot, String)>, damaged: Vec<Slot> },
    Storage(String),
    Replaced,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error {
            Error::Lost(why) => Failure::Lost(why),
            Error::NoSlot { live, crashed, damaged, .. } => {
                Failure::NoSlot { live, crashed, damaged }
            }
            Error::Storage { cause, .. } => Failure::Storage(cause),
            Error::Io { action, cause, .. } if Errno::from_io_error(&cause) == Some(Errno::IO) => {
                Failure::Storage(format!("cannot {action}: {cause}"))
            }
            Error::Replaced { .. } => Failure::Replaced,
            other => Failure::Other(other.to_string()),
        }
    }
}

impl Failure {
    /// As the client of `socket` that opened `space` shows it.
    pub fn into_error(self, socket: &Path, space: &Path) -> Error {
        let path = space.into();
        match self {
            Failure::Other(cause) => Error::Daemon { socket: socket.into(), cause },
            Failure::Limit { what, limit } => Error::Limit { what, limit },
            Failure::Lost(why) => Error::Lost(why),
            Failure::NoSlot { live, crashed, damaged } => {
                Error::NoSlot { path, live, crashed, damaged }
            }
            Failure::Storage(cause) => Error::Storage { path, cause },
            Failure::Replaced => Error::Replaced { path },
        }
    }
}

/// Adds a frame to `outbox`.
pub fn put(outbox: &mut Vec<u8>, message: &impl Serialize) {
    let start = outbox.len();
    outbox.extend([0; HEADER]);
    postcard::to_io(message, &mut *outbox).expect("plain data and a vector");
    let length = (outbox.len() - start - HEADER) as u32;
    outbox[start..][..HEADER].copy_from_slice(&length.to_le_bytes());
}

/// Bytes that are no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Garbled;

/// Takes the first message off `bytes`, if all of it is there.
pub fn take<'a, T: Deserialize<'a>>(
    bytes: &mut &'a [u8],
    length_max: usize,
) -> Result<Option<T>, Garbled> {
    let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*header) as usize;
    if length > length_max {
        return Err(Garbled);
    }
    let Some((frame, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *bytes = rest;
    match postcard::take_from_bytes(frame) {
        Ok((message, [])) => Ok(Some(message)),
        _ => Err(Garbled),
    }
}

/// Sends as much of `outbox` as the socket takes now, and `fd` with its first byte.
pub fn send(
    socket: BorrowedFd<'_>,
    outbox: &mut Vec<u8>,
    fd: Option<BorrowedFd<'_>>,
) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    let count = if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        sendmsg(socket, &[IoSlice::new(outbox)], &mut control, flags)?
    } else {
        rustix::net::send(socket, outbox, flags)?
    };
    outbox.drain(..count);
    if outbox.is_empty() {
        outbox.shrink_to(READ_MAX);
    }
    Ok(())
}

/// Adds what one read gives to `inbox` and `fds`, without waiting. False once nothing more can come.
pub fn receive(socket: BorrowedFd<'_>, inbox: &mut Vec<u8>, fds: &mut Vec<OwnedFd>) -> bool {
    let mut bytes = [0; READ_MAX];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    match recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags) {
        Ok(message) => {
            inbox.extend(&bytes[..message.bytes]);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    fds.extend(passed);
                }
            }
            message.bytes > 0
        }
        // Only an end is taken for one: the daemon frees a client's locks on it.
        Err(errno) => errno != Errno::CONNRESET,
    }
}
