//! What the processes of one `run` say to each other.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// More than any message takes.
const MESSAGE_MAX: usize = 1024;

/// From the node to the guard.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// This process will become the command.
    Forked(i32),
    /// The lock is held under this token. The command waits for [`Order::Start`].
    Granted(u64),
    /// That grant has been given back unused.
    Withdrawn,
    /// This signal stopped the command.
    Stopped(i32),
    /// The command runs again.
    Continued,
    /// A relayed SIGCONT has been dealt with.
    ContinueRelayed,
    /// This process will mind a replay, and lead its group. It waits for [`Order::Replay`].
    Replaying(i32),
    /// No process of that replay is left.
    Replayed,
    /// No process of the command is left. The node now releases, leaves and exits.
    Finished(Outcome),
}

/// From the guard to the node.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The kernel is set to end the command if the guard cannot. The token names the grant.
    Start(u64),
    /// The same, for the replay that this process minds.
    Replay(i32),
    /// This signal was sent to `run`, or to its whole process group.
    Relay { signal: i32, to_group: bool },
}

/// How `run` ends.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    Signalled(i32),
    /// With the reason.
    Lost(String),
}

/// The other end has closed, and all that it sent has been read.
pub struct HungUp;

/// One end of a line between two processes, which sends `Out` and receives `In`.
pub struct Line<Out, In>(OwnedFd, PhantomData<fn(Out) -> In>);

/// Both ends of a new line.
pub fn pair<A, B>() -> io::Result<(Line<A, B>, Line<B, A>)> {
    let (near, far) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok((Line(near, PhantomData), Line(far, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> Line<Out, In> {
    /// Never waits. Only a peer that is dead or frozen misses a message, and others see to that.
    pub fn send(&self, message: &Out) {
        let mut bytes = [0; MESSAGE_MAX];
        let bytes = postcard::to_slice(message, &mut bytes).expect("messages are short");
        let _ = send(&self.0, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// The next message, if one has come.
    pub fn take(&self) -> Result<Option<In>, HungUp> {
        self.receive(RecvFlags::DONTWAIT)
    }

    /// Waits for the next message.
    pub fn wait(&self) -> Result<In, HungUp> {
        self.receive(RecvFlags::empty())?.ok_or(HungUp)
    }

    /// Whether [`Line::take`] would find nothing, not even a hang-up.
    pub fn is_quiet(&self) -> bool {
        matches!(self.receive(RecvFlags::DONTWAIT | RecvFlags::PEEK), Ok(None))
    }

    fn receive(&self, flags: RecvFlags) -> Result<Option<In>, HungUp> {
        let mut bytes = [0; MESSAGE_MAX];
        loop {
            return match recv(&self.0, &mut bytes, flags) {
                // A peer that closes with input unread causes one reset, ahead of its last words.
                Err(Errno::INTR | Errno::CONNRESET) => continue,
                Err(Errno::AGAIN) => Ok(None),
                Ok((0, _)) | Err(_) => Err(HungUp),
                Ok((length, _)) => postcard::from_bytes(&bytes[..length]).map(Some).or(Err(HungUp)),
            };
        }
    }
}

impl<Out, In> AsFd for Line<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
