//! The guard's few words, on the daemon's stderr, which may block.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

/// More lines than this are dropped while stderr blocks.
const BACKLOG_MAX: usize = 64;

enum Item {
    Line(String),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub struct Log(SyncSender<Item>);

impl Log {
    pub fn start() -> io::Result<Log> {
        let (sender, items) = mpsc::sync_channel(BACKLOG_MAX);
        std::thread::Builder::new().name("hylock-log".into()).spawn(move || {
            for item in items {
                match item {
                    Item::Line(line) => drop(io::stderr().write_all(line.as_bytes())),
                    Item::Flush(done) => drop(done.send(())),
                }
            }
        })?;
        Ok(Log(sender))
    }

    pub fn say(&self, message: impl std::fmt::Display) {
        let line = crate::log::line(tracing::Level::WARN, &format!("guard: {message}"));
        let _ = self.0.try_send(Item::Line(line));
    }

    /// Waits a little for what has been said to be written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        let _ = self.0.try_send(Item::Flush(done));
        let _ = wait.recv_timeout(Duration::from_secs(1));
    }
}
