//! The daemon's way to stderr, which never makes anybody wait.
//!
//! A full pipe or a stuck journal must not hold up the clients, so lines queue for a thread of
//! their own. When the queue is full they are counted instead, and the log says how many.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use hylock::hosting::{locked, spawn};

const QUEUED_MAX: usize = 256 << 10;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

struct Queue {
    bytes: Vec<u8>,
    is_writing: bool,
    /// Since the log last said so, and in all.
    dropped: (u64, u64),
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { bytes: Vec::new(), is_writing: false, dropped: (0, 0) });
static CHANGED: Condvar = Condvar::new();

/// Takes whole lines, in one write each. They wait until [`start`].
pub struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = locked(&QUEUE);
        if queue.bytes.len() + line.len() <= QUEUED_MAX {
            queue.bytes.extend(line);
        } else {
            queue.dropped = (queue.dropped.0 + 1, queue.dropped.1 + 1);
        }
        CHANGED.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts to pass the lines on to `out`.
pub fn start(mut out: impl Write + Send + 'static) -> hylock::Result<()> {
    spawn("hylock-log", move || {
        loop {
            let is_idle = |queue: &mut Queue| queue.bytes.is_empty() && queue.dropped.0 == 0;
            let mut queue =
                CHANGED.wait_while(locked(&QUEUE), is_idle).unwrap_or_else(PoisonError::into_inner);
            let bytes = std::mem::take(&mut queue.bytes);
            let dropped = std::mem::take(&mut queue.dropped.0);
            queue.is_writing = true;
            drop(queue);
            if dropped > 0 {
                tracing::warn!("the log could not keep up, and has dropped {dropped} lines");
            }
            // A write for each, so that the guard's lines never land inside one.
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                let _ = out.write_all(line);
            }
            locked(&QUEUE).is_writing = false;
            CHANGED.notify_all();
        }
    })
}

/// Waits a moment for the queue to empty. Call it before an exit or an exec.
pub fn flush() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.bytes.is_empty();
    drop(CHANGED.wait_timeout_while(locked(&QUEUE), FLUSH_PATIENCE, is_busy));
}

/// How many lines were never written.
pub(crate) fn dropped() -> u64 {
    locked(&QUEUE).dropped.1
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_log_that_nobody_reads_drops_whole_lines_and_holds_nobody_up() {
        let (reader, writer) = io::pipe().unwrap();
        start(writer).unwrap();
        let line = |number: u64| format!("{number:0999}");
        (0..2000).for_each(|it| Queued.write_all((line(it) + "\n").as_bytes()).unwrap());
        flush();
        assert!(dropped() > 1000 && locked(&QUEUE).bytes.len() <= QUEUED_MAX);

        let kept = BufReader::new(reader).lines().take(2000 - dropped() as usize);
        let kept: Vec<_> = kept.map(Result::unwrap).collect();
        assert!(kept[0] == line(0) && kept.is_sorted() && kept.iter().all(|it| it.len() == 999));
    }
}
