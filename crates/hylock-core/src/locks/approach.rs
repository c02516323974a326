//! What comes before a stake in a lockspace that has a primitive: a read of the row, and then the
//! reservation, unless a host has a claim and can be asked.

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Needs};
use crate::Mode;
use crate::context::Context;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Approach {
    #[default]
    None,
    /// The row is to be read.
    Scouting,
    /// No claim stands.
    Free,
    Claimed,
    /// The stake is being made under the reservation.
    Reserved,
}

impl Lock {
    /// Whether a lock that has clients and no claim may have one now.
    pub fn may_stake(&mut self, cx: &mut Context, needs: &mut Needs) -> bool {
        // Null takes nothing from anybody.
        let takes = self.queue.waiters.iter().any(|waiter| waiter.mode != Mode::Null);
        match self.approach {
            _ if !cx.reservation.is_used() || !takes => return true,
            Approach::Claimed | Approach::Reserved => return true,
            Approach::Free if cx.reservation.enter(Some(self.name.clone())) => {
                self.approach = Approach::Reserved;
                return true;
            }
            Approach::Free => {}
            Approach::None | Approach::Scouting => {
                (self.approach, needs.read) = (Approach::Scouting, true)
            }
        }
        needs.attention = true;
        false
    }

    /// Takes a read that was made before the stake.
    pub fn scouted(&mut self, has_claims: bool) {
        if self.approach != Approach::None {
            self.approach = if has_claims { Approach::Claimed } else { Approach::Free };
        }
    }

    /// Lets the reservation go once the row has been read after the stake, or nothing is staked.
    pub fn end_approach(&mut self, cx: &mut Context) {
        if self.approach == Approach::None {
            return;
        }
        let is_staking = self.queue.waiters.front().is_some_and(|first| {
            !self.allowances.rivals_are_known(first.mode)
                && self.queue.outranking(first).next().is_none()
        });
        if !self.queue.has_clients() || (self.stake.is_some() && !is_staking) {
            cx.reservation.leave(&Some(self.name.clone()));
            self.approach = Approach::None;
        }
    }
}
