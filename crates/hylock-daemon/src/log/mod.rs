//! How a line of the log looks, whichever process writes it.

mod queue;

use tracing::Level;

pub(crate) use queue::dropped;
pub use queue::{Queued, flush, start};

/// It starts as the program's other messages do, since it may share stderr with a command's. The
/// journal adds the name and the time itself, and takes a priority.
pub fn line(level: Level, text: &str) -> String {
    let (priority, word) = match level {
        Level::ERROR => (3, "error: "),
        Level::WARN => (4, "warning: "),
        Level::INFO => (6, ""),
        _ => (7, ""),
    };
    // One event is one line, so nothing in it can pass for another.
    let text = printable(&text.replace("\nhelp: ", "; help: "));
    if is_journal() {
        format!("<{priority}>{text}\n")
    } else {
        let now = jiff::Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
        format!("hylock: {now:.3} {word}{text}\n")
    }
}

/// Whether stderr goes to journald. The variable alone may have been inherited.
pub fn is_journal() -> bool {
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| {
        let stat = rustix::fs::fstat(std::io::stderr());
        stat.is_ok_and(|it| stream == format!("{}:{}", it.st_dev, it.st_ino))
    })
}

/// One of hylock's own sentences, in which names are escaped already, as one harmless line.
pub fn printable(text: &str) -> String {
    let show = |it: char| if it.is_control() { it.escape_debug().to_string() } else { it.into() };
    text.chars().map(show).collect()
}
