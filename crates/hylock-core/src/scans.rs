//! When to read the heartbeats: every beat, and sooner when something hangs on them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Instant;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scans {
    /// The shortest pause after the last scan that anyone has asked for.
    wanted_after: Option<Duration>,
    started: u64,
    /// The number of the last scan that succeeded, counting every one started.
    completed: u64,
    started_at: Instant,
    ended_at: Instant,
}

impl Default for Scans {
    fn default() -> Scans {
        let zero = Instant::default();
        Scans { wanted_after: None, started: 0, completed: 0, started_at: zero, ended_at: zero }
    }
}

impl Scans {
    /// Asks for a scan that starts from now on, and no sooner than `pause` after the last.
    pub fn request(&mut self, pause: Duration) {
        self.wanted_after = Some(self.wanted_after.map_or(pause, |other| other.min(pause)));
    }

    /// However many ask, scans leave the storage alone for half of the time or a beat.
    pub fn due(&self, beat: Duration) -> Instant {
        let rest = (self.ended_at - self.started_at).min(beat / 2);
        self.wanted_after.map_or(Instant::NEVER, |pause| self.ended_at + pause.max(rest))
    }

    pub fn start(&mut self, now: Instant) {
        self.wanted_after = None;
        self.started += 1;
        self.started_at = now;
    }

    /// Returns when the scan started.
    pub fn end(&mut self, now: Instant, succeeded: bool) -> Instant {
        self.ended_at = now;
        if succeeded {
            self.completed = self.started;
        }
        self.started_at
    }

    /// A point in time, for [`Scans::completed`] to be compared with: a scan started after that
    /// point has a higher number.
    pub fn started(&self) -> u64 {
        self.started
    }

    pub fn has_ended_since(&self, time: Instant) -> bool {
        self.started_at >= time && self.ended_at > self.started_at
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }
}
