//! Getting a slot, keeping its lease, giving it back, and breaking hosts that did not.

mod breaker;
mod copies;
mod door;
mod fence;
mod forget;
mod joiner;
mod lease;
mod lodger;
mod pacer;
mod read_back;
mod rebuild;
mod stopper;
mod testimony;
mod witnesses;

pub(crate) use breaker::Breaker;
pub(crate) use copies::Copies;
pub(crate) use fence::Home;
pub use fence::{Fence, Hindrance, Proof, may_have_holders};
pub use forget::forget;
pub(crate) use joiner::{Joiner, Joining};
pub(crate) use lease::Lease;
pub(crate) use lodger::Lodger;
pub use rebuild::{Traces, rebuild};
pub use stopper::Stopper;
pub(crate) use witnesses::acks_needed;

use crate::context::Context;
use crate::format::{Admission, Heartbeat, Knock, Layout};
use crate::{Config, Io, Tenure};

impl Tenure {
    fn admission(&self) -> Admission {
        Admission { owner: self.owner, generation: self.host.generation }
    }

    /// What all of this host's heartbeats have in common.
    fn first_heartbeat(&self, cx: &Context, config: &Config) -> Heartbeat {
        Heartbeat {
            owner: self.owner,
            generation: self.host.generation,
            dead_ceiling: self.dead_ceiling,
            profile: config.profile.clone(),
            lease: cx.layout.is_fixed().then_some(cx.timings.ride_through),
            ..Heartbeat::default()
        }
    }

    /// Writes this attempt's name in one admission sector. A host that goes writes Y last of all,
    /// which opens the door even if a loser's write landed there after its own.
    pub(crate) fn knock(&self, layout: &Layout, knock: Knock) -> Io {
        self.admission().write(layout, self.host.slot, knock)
    }
}
