//! Runs the caller's replayer, on a thread for each dead host.
//!
//! Invariant: the core hears of each replay's end exactly once, and only after the replayer has
//! returned. Until then it neither leaves nor marks its slot STOPPED.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::log::{Note, named};
use super::{MUST_NOT_WAIT, Node};
use crate::{Error, Replay, ReplayError};

impl Node {
    pub(super) fn start_replay(self: &Arc<Node>, dead: &hylock_core::Replay) {
        let copy = dead.clone();
        let spawned = self.spawn("hylock-replay", move |node| {
            // The host cannot leave before this returns.
            MUST_NOT_WAIT.set(true);
            let replayer = node.site.settings.replayer.as_ref().expect("the core was told so");
            let replay = Replay::new(node.clone(), &copy);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                replay.check()?;
                replayer(&replay)
            }));
            node.end_replay(&copy, outcome.unwrap_or_else(|_| Err("the replayer panicked".into())));
        });
        if let Err(error) = spawned {
            self.end_replay(dead, Err(error.into()));
        }
    }

    fn end_replay(self: &Arc<Node>, dead: &hylock_core::Replay, outcome: Result<(), ReplayError>) {
        let host = named(dead.host, &dead.name);
        let note = match &outcome {
            Ok(()) => Note::Replayed(host),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Cancelled)) => {
                Note::ReplayDeclined(host)
            }
            Err(error) => Note::ReplayFailed(host, error.to_string()),
        };
        self.step(|step| {
            step.state.replays -= 1;
            step.note(note);
            step.tell(|host, now| host.replay_ended(now, dead.host, outcome.is_ok()));
        });
    }
}
