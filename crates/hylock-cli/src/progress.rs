//! Progress on stderr: a bar on a terminal, and elsewhere only the reason for a long wait.

use std::time::Duration;

use hylock::admin::{Occupant, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{duration, exit};

/// Shows one operation's progress, and clears it when dropped. It starts no thread.
#[derive(Default)]
pub struct Display {
    watching: Option<ProgressBar>,
    reading: Option<ProgressBar>,
    writing: Option<ProgressBar>,
}

impl Display {
    /// Takes one report from the library.
    pub fn show(&mut self, progress: Progress<'_>) {
        match progress {
            Progress::Watching { hosts, silent, needed } => {
                self.reading = None;
                let bar = self.watching.get_or_insert_with(|| {
                    exit::say(format_args!(
                        "watching {} for up to {}, to be sure it is dead",
                        Occupant::list(hosts),
                        duration::rough(whole_seconds(needed)),
                    ));
                    bar(needed.as_millis() as u64, "watching [{bar:30}] {msg} left")
                });
                bar.set_position(silent.as_millis() as u64);
                bar.set_message(duration::rough(whole_seconds(needed.saturating_sub(silent))));
            }
            Progress::Reading { done, total } => {
                let template = "reading [{bar:30}] {bytes} of {total_bytes}, {eta} left";
                self.reading.get_or_insert_with(|| bar(total, template)).set_position(done);
            }
            Progress::Writing { done, total } => {
                self.watching = None;
                let template = "writing [{bar:30}] {bytes} of {total_bytes}, {eta} left";
                self.writing.get_or_insert_with(|| bar(total, template)).set_position(done);
            }
        }
    }
}

/// A bar that is cleared when dropped.
pub fn bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}

fn whole_seconds(duration: Duration) -> Duration {
    Duration::from_secs(duration.as_secs_f64().ceil() as u64)
}
