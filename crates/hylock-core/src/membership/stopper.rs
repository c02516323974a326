//! Frees the slot of a node that can do no more, so that peers need not wait for its lease.
//!
//! The caller vouches that the node's holders are gone and all its writes have returned. The
//! heartbeat is read first and written at most once: after that write the slot may be reused at
//! any moment, and a second one could land on the next host.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::{Admission, Heartbeat, Knock, Layout, SlotState};
use crate::{Instant, Io, IoResult, Step, Tenure};

const TRIES: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Stage {
    ReadHeartbeat,
    /// The node never pulsed, but may have won the door. The heartbeat says that it left.
    ReadDoor(Heartbeat),
    WriteY(Heartbeat),
    Mark,
}

/// Marks a dead node's heartbeat STOPPED, or finishes a door that it died in. Whatever else the
/// slot holds is left alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stopper {
    layout: Layout,
    tenure: Tenure,
    stage: Stage,
    failures: u8,
    /// No mark is written from then on.
    too_late: Instant,
}

impl Stopper {
    /// The procedure and its first I/O, for a node whose lease ends or ended at `deadline`, or
    /// is not known to have begun if that is never.
    pub fn start(
        layout: Layout,
        tenure: Tenure,
        deadline: Instant,
        grace: Duration,
    ) -> (Stopper, Io) {
        // A fixed slot is given out again on silence alone, and the mark must land before that.
        let too_late = match deadline {
            _ if !layout.is_fixed() => Instant::NEVER,
            Instant::NEVER => Instant::default(),
            _ => deadline + grace * 3 / 4,
        };
        let stopper =
            Stopper { layout, tenure, stage: Stage::ReadHeartbeat, failures: 0, too_late };
        (stopper, layout.read_heartbeat(tenure.host.slot))
    }

    /// Takes the result of the last I/O. After a few failures it gives up, and peers wait.
    pub fn resume(&mut self, now: Instant, result: IoResult<'_>) -> Step<()> {
        let slot = self.tenure.host.slot;
        let next = match (&self.stage, result) {
            (Stage::Mark, _) => return Step::Done(()),
            _ if now >= self.too_late => return Step::Done(()),
            (Stage::WriteY(heartbeat), Ok(_)) => {
                let io = heartbeat.write(&self.layout, slot);
                self.stage = Stage::Mark;
                return Step::Io(io);
            }
            (Stage::ReadHeartbeat, Ok(bytes)) => self.after_heartbeat(bytes),
            (Stage::ReadDoor(heartbeat), Ok(bytes)) => self.after_door(heartbeat, bytes),
            (_, Err(_)) => Err(()),
        };
        match next {
            // It has no door to open.
            Ok(Some(Stage::WriteY(heartbeat))) if self.layout.is_fixed() => {
                self.stage = Stage::Mark;
                return Step::Io(heartbeat.write(&self.layout, slot));
            }
            Ok(Some(stage)) => self.stage = stage,
            Err(()) if self.failures + 1 < TRIES => self.failures += 1,
            Ok(None) | Err(()) => return Step::Done(()),
        }
        Step::Io(match self.stage {
            Stage::ReadHeartbeat => self.layout.read_heartbeat(slot),
            Stage::ReadDoor(_) => self.layout.read_admission(slot),
            Stage::WriteY(_) | Stage::Mark => self.tenure.knock(&self.layout, Knock::Y),
        })
    }

    fn after_heartbeat(&self, bytes: &[u8]) -> Result<Option<Stage>, ()> {
        let Tenure { host, owner, found, ceiling, dead_ceiling } = self.tenure;
        let read = (self.layout.heartbeat(host.slot), bytes);
        let seen = Heartbeat::decode(&self.layout, host.slot, read).map_err(drop)?;
        // Only a pulse shows that the node won a fixed slot. A mere claim may cover the winner's.
        if self.layout.is_fixed() && (seen.owner != owner || seen.pulse == 0) {
            return Ok(None);
        }
        Ok(if seen.owner == owner && seen.state == SlotState::InUse {
            let (pulse, ceiling) = (seen.pulse + 1, seen.ceiling.max(ceiling));
            Some(Stage::WriteY(Heartbeat { state: SlotState::Stopped, pulse, ceiling, ..seen }))
        } else if seen.version() == found {
            let generation = host.generation;
            let left =
                Heartbeat { owner, generation, ceiling, dead_ceiling, ..Heartbeat::default() };
            Some(Stage::ReadDoor(left))
        } else {
            None
        })
    }

    /// Y shows that the node got as far as writing it, and X that it would have won.
    fn after_door(&self, left: &Heartbeat, bytes: &[u8]) -> Result<Option<Stage>, ()> {
        let slot = self.tenure.host.slot;
        let read = (self.layout.admission(slot, Knock::Bell), bytes);
        let is_mine = |knock| {
            let admission = Admission::decode(&self.layout, slot, knock, read).map_err(drop)?;
            Ok(admission.owner == self.tenure.owner)
        };
        Ok((is_mine(Knock::Y)? && is_mine(Knock::X)?).then(|| Stage::WriteY(left.clone())))
    }
}
