//! One attempt on one free slot.
//!
//! The door lets at most one joiner take each generation, however late any write lands:
//!
//! ```text
//! write X = me;  read Y: lose unless it names the heartbeat's owner
//! write Y = me;  read X: lose unless it is me;  lose if the heartbeat has changed
//! ```
//!
//! Two joiners who interleave can both lose and leave Y shut, and no wait can prove it safe to
//! open again. So the same race is run first on the porch (Bell for X, Porch for Y), which sends
//! one joiner at a time to the door. Nothing but the door keeps anyone safe, so a porch that a
//! race has left occupied can simply be walked onto after a while.

use serde::{Deserialize, Serialize};

use crate::format::{Admission, Damage, Heartbeat, Knock, Layout};
use crate::{Io, Tenure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Move {
    Write(Knock),
    /// The read after that write.
    Check(Knock),
    CheckHeartbeat,
}

pub(super) enum Outcome {
    Continue,
    Won,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub tenure: Tenure,
    /// What the porch held when the slot was chosen.
    porch: Result<Admission, Damage>,
    next: Move,
    bad_reads: u8,
}

impl Attempt {
    pub fn new(tenure: Tenure, porch: Result<Admission, Damage>) -> Attempt {
        Attempt { tenure, porch, next: Move::Write(Knock::Bell), bad_reads: 0 }
    }

    /// The next I/O. Each may be repeated after an error.
    pub fn io(&self, layout: &Layout) -> Io {
        match self.next {
            Move::Write(knock) => self.tenure.knock(layout, knock),
            Move::Check(_) => layout.read_admission(self.tenure.host.slot),
            Move::CheckHeartbeat => layout.read_heartbeat(self.tenure.host.slot),
        }
    }

    pub fn succeeded(&mut self, layout: &Layout, bytes: &[u8]) -> Outcome {
        match self.passes(layout, bytes) {
            Ok(true) => {}
            // A torn read is no reason to walk away from a door that this attempt has shut.
            Err(_) if self.bad_reads < 3 => {
                self.bad_reads += 1;
                return Outcome::Continue;
            }
            Ok(false) | Err(_) => return Outcome::Lost,
        }
        self.next = match self.next {
            Move::Write(knock) => Move::Check(knock),
            Move::Check(Knock::Bell) => Move::Write(Knock::Porch),
            Move::Check(Knock::Porch) => Move::Write(Knock::X),
            Move::Check(Knock::X) => Move::Write(Knock::Y),
            Move::Check(Knock::Y) => Move::CheckHeartbeat,
            Move::CheckHeartbeat => return Outcome::Won,
        };
        Outcome::Continue
    }

    fn passes(&self, layout: &Layout, bytes: &[u8]) -> Result<bool, Damage> {
        let Tenure { host, owner, found, .. } = self.tenure;
        let read = (layout.admission(host.slot, Knock::Bell), bytes);
        let sector = |knock| Admission::decode(layout, host.slot, knock, read);
        let is_mine = |knock| sector(knock).map(|it| it.owner == owner);
        Ok(match self.next {
            Move::Write(_) => true,
            Move::Check(Knock::Bell) => sector(Knock::Porch) == self.porch && is_mine(Knock::Bell)?,
            Move::Check(Knock::Porch) => is_mine(Knock::Bell)?,
            Move::Check(Knock::X) => sector(Knock::Y)?.owner == found.0 && is_mine(Knock::X)?,
            Move::Check(Knock::Y) => is_mine(Knock::X)?,
            Move::CheckHeartbeat => {
                let read = (layout.heartbeat(host.slot), bytes);
                Heartbeat::decode(layout, host.slot, read)?.version() == found
            }
        })
    }
}
