//! A client that says whatever a test likes.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use hylock::Mode;
use hylock::client::wire::{self, Answer, Ask, EVERYTHING, Failure, Id, Order, Tell, VERSION};

use crate::machines::Daemon;
use crate::rig::PATIENCE;

pub struct Raw(pub UnixStream);

impl Raw {
    pub fn connect(daemon: &Daemon) -> Raw {
        let socket = UnixStream::connect(daemon.socket()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Raw(socket)
    }

    pub fn joined(daemon: &Daemon, path: &Path) -> Raw {
        let raw = Raw::connect(daemon);
        assert!(matches!(raw.open(writable(path)), Tell::Joined(_)));
        raw
    }

    pub fn open(&self, disk: impl AsFd) -> Tell {
        let mut bytes = frames(&[
            Ask::Hello { version: VERSION },
            Ask::Open { wait_for_slot: false, minder: None },
        ]);
        // A daemon that has hung up has said why.
        let _ = wire::send(self.0.as_fd(), &mut bytes, Some(disk.as_fd()));
        self.hear()
    }

    pub fn say(&self, asks: &[Ask<'_>]) {
        (&self.0).write_all(&frames(asks)).unwrap();
    }

    pub fn hear(&self) -> Tell {
        let mut frame = vec![0; 4];
        (&self.0).read_exact(&mut frame).unwrap();
        frame.resize(4 + u32::from_le_bytes(frame[..].try_into().unwrap()) as usize, 0);
        (&self.0).read_exact(&mut frame[4..]).unwrap();
        wire::take(&mut &*frame, usize::MAX).unwrap().unwrap()
    }

    #[track_caller]
    pub fn hear_grant(&self) {
        let tell = self.hear();
        assert!(matches!(tell, Tell::Answer { answer: Answer::Granted(_), .. }), "{tell:?}");
    }

    #[track_caller]
    pub fn hold(&self, id: Id, name: &str) {
        self.say(&[request(id, name, Mode::Exclusive)]);
        self.hear_grant();
    }
}

pub fn writable(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

pub fn request(id: Id, name: &str, mode: Mode) -> Ask<'_> {
    let (is_try, evicts, is_deadly, holder) = Default::default();
    Ask::Lock { id, order: Order { name, mode, is_try, evicts, is_deadly, holder } }
}

pub fn frames(asks: &[Ask<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    asks.iter().for_each(|ask| wire::put(&mut bytes, ask));
    bytes
}

/// Asserts that `tell` ends the connection, with `cause` and a remedy.
#[track_caller]
pub fn assert_refused(tell: Tell, cause: &str) {
    let Tell::Failed { id: EVERYTHING, failure: Failure::Other(text) } = &tell else {
        panic!("{tell:?}");
    };
    assert!(text.contains(cause) && text.contains("\nhelp: "), "{text}");
}
