//! The node's part in replays. It runs one at a time, under the same guard as the command.

use hylock::clock;

use super::{Node, Phase};
use crate::run::line::Report;
use crate::run::replay::Minder;
use crate::run::tell::{LEASE_OVER, PROCESS_KILLED};

impl Node<'_, '_> {
    /// Whether the lease covers a replay's processes just now.
    pub(super) fn is_replaying(&self) -> bool {
        self.minder.iter().chain(&self.unminded).any(|minder| minder.has_started)
    }

    /// Begins the next replay, or calls off what can no longer go ahead.
    pub(super) fn tend_replays(&mut self) {
        // Any report would wake a guard that has stopped along with the command.
        if self.is_guard_watching_replay && self.minder.is_none() && !self.is_command_stopped {
            self.is_guard_watching_replay = false;
            self.line.send(&Report::Replayed);
        }
        if self.minder.is_some() && self.phase != Phase::Running && self.status.is_some() {
            // A signal has ended the wait.
            self.end_tree();
        }
        if self.minder.is_none() && self.replays.is_empty() {
            return;
        }
        if !self.may_replay() {
            self.replays.clear();
            self.minder.iter().filter(|minder| !minder.has_started).for_each(Minder::dismiss);
        } else if self.minder.is_none()
            && let Some(request) = self.replays.pop_front()
            && let Some(minder) = Minder::spawn(self.plan, self.signals, request)
        {
            self.is_guard_watching_replay = true;
            self.line.send(&Report::Replaying(minder.pid.as_raw_pid()));
            self.minder = Some(minder);
        }
    }

    fn may_replay(&self) -> bool {
        let is_staying = self.attempt.as_ref().is_some_and(|it| !it.is_stopped());
        is_staying && self.kill_at.is_none() && !self.is_command_stopped && self.is_lease_sound()
    }

    /// The guard is ready for the minder with this id.
    pub(super) fn start_replay(&mut self, pid: i32) {
        let is_awaited = |minder: &Minder| minder.pid.as_raw_pid() == pid && !minder.has_started;
        if !self.minder.as_ref().is_some_and(is_awaited) || !self.may_replay() {
            return;
        }
        self.leash.kill_holder(true);
        // Only now would the guard strike, so a pause since the last check must be caught here.
        if !self.is_lease_sound() {
            return self.lose(LEASE_OVER);
        }
        self.minder.iter_mut().for_each(Minder::start);
    }

    /// The minder has exited.
    pub(super) fn end_replay(&mut self) {
        let Some(minder) = self.minder.take() else { return };
        // One that was told to stop may have exited with 0 all the same.
        let is_lost = self.leash.is_lost() || clock::now() >= self.leash.expiry();
        if is_lost && minder.has_started {
            self.lose(LEASE_OVER);
        }
        let verdict = minder.verdict();
        if minder.has_started && verdict.is_none() {
            // What it left cannot be told from the command's tree, so all must go.
            self.unminded = Some(minder);
            if self.kill_at.is_none() {
                self.lose(PROCESS_KILLED);
            }
            return;
        }
        if self.phase != Phase::Running {
            self.leash.kill_holder(false);
        }
        minder.finish(verdict.filter(|_| self.kill_at.is_none()));
    }
}
