//! Joins the one slot that the caller has named, in a lockspace with fixed slots.
//!
//! Such a slot is a single sector, so its heartbeat is its own door, and many slots share one X:
//!
//! ```text
//! write X = me;  read the heartbeat: lose unless it is still the free one
//! write the heartbeat = me, at pulse 0;  read X: lose unless it is me
//! ```
//!
//! Of two who race, at most one wins. A loser may have written over the winner, who then lapses,
//! so it waits until that heartbeat has been silent for as long as any other must.
//!
//! Nothing here can prove that a dead host's last write has landed. This arrangement assumes, as
//! sanlock does, that none lands once its host's lease and grace are over.

use serde::{Deserialize, Serialize};

use super::joiner::{Failures, Joining, draw};
use crate::context::Context;
use crate::format::{Admission, Heartbeat, Knock, SlotState};
use crate::{
    Action, Config, HostId, Instant, Io, IoResult, JoinError, Purpose, Slot, Standing, Tenure, Uuid,
};

/// A loser's late write may hide the generations that were won meanwhile. None may be won twice.
const HIDDEN_GENERATIONS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Move {
    Knock,
    Look,
    /// These two have the start of the look, which is as early as anyone can have seen the claim.
    Claim(Instant),
    Check(Instant),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Lodger {
    config: Config,
    slot: Slot,
    draws: u64,
    attempt: Option<(Tenure, Move)>,
    has_said_it_waits: bool,
    io_due: Instant,
    io_started: Instant,
    failures: Failures,
}

impl Lodger {
    pub fn new(now: Instant, config: Config) -> Lodger {
        Lodger {
            slot: config.only_slot.expect("fixed slots are named by the caller"),
            config,
            draws: 0,
            attempt: None,
            has_said_it_waits: false,
            io_due: now,
            io_started: now,
            failures: Failures::default(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn next_timer(&self) -> Instant {
        self.io_due
    }

    /// A claim is carried through, since one that is left standing has to be waited out.
    pub fn advance(&mut self, cx: &mut Context) -> Joining {
        let has_claimed = matches!(self.attempt, Some((_, Move::Claim(_) | Move::Check(_))));
        if cx.is_leaving && !has_claimed && cx.writes_in_flight().next().is_none() {
            return Joining::Abandoned;
        }
        if self.io_due <= cx.now {
            self.drop_stale_attempt(cx);
            (self.io_due, self.io_started) = (Instant::NEVER, cx.now);
            cx.start_io(Purpose::Membership, self.next_io(cx));
        }
        Joining::Pending
    }

    /// Others count the silence of a claim like that of any pulse.
    fn drop_stale_attempt(&mut self, cx: &Context) {
        if let Some((_, Move::Claim(looked_at) | Move::Check(looked_at))) = self.attempt
            && cx.now - looked_at >= cx.timings.lease
        {
            self.attempt = None;
        }
    }

    fn next_io(&self, cx: &Context) -> Io {
        match self.attempt {
            None => cx.layout.survey(),
            Some((tenure, Move::Knock)) => tenure.knock(&cx.layout, Knock::X),
            Some((_, Move::Look)) => cx.layout.read_heartbeat(self.slot),
            Some((tenure, Move::Claim(_))) => {
                let first = tenure.first_heartbeat(cx, &self.config);
                // It may land on a winner's heartbeat, and must then stand for that host's tokens.
                let (ceiling, written_at) = (cx.roster.unseen_ceiling(), cx.unix_ms(cx.now));
                Heartbeat { state: SlotState::InUse, ceiling, written_at, ..first }
                    .write(&cx.layout, self.slot)
            }
            Some((_, Move::Check(_))) => cx.layout.read_admission(self.slot),
        }
    }

    pub fn handle_io(&mut self, cx: &mut Context, result: IoResult<'_>) -> Joining {
        let Ok(bytes) = result else {
            self.io_due = cx.retry_at();
            return self.failures.add(cx);
        };
        (self.failures, self.io_due) = (Failures::default(), cx.now);
        let Some((tenure, done)) = self.attempt else {
            return self.choose(cx, bytes).map_or_else(Joining::Failed, |()| Joining::Pending);
        };
        self.drop_stale_attempt(cx);
        let (layout, slot) = (&cx.layout, self.slot);
        let next = match done {
            _ if self.attempt.is_none() => None,
            Move::Knock => Some(Move::Look),
            Move::Look => {
                let seen = Heartbeat::decode(layout, slot, (layout.heartbeat(slot), bytes));
                let is_free = seen.is_ok_and(|it| it.version() == tenure.found);
                is_free.then_some(Move::Claim(self.io_started))
            }
            Move::Claim(looked_at) => Some(Move::Check(looked_at)),
            Move::Check(looked_at) => {
                let read = (layout.admission(slot, Knock::X), bytes);
                let last = Admission::decode(layout, slot, Knock::X, read);
                if last.is_ok_and(|it| it.owner == tenure.owner) {
                    return Joining::Won(tenure, looked_at);
                }
                None
            }
        };
        self.attempt = next.map(|next| (tenure, next));
        Joining::Pending
    }

    fn choose(&mut self, cx: &mut Context, survey: &[u8]) -> Result<(), JoinError> {
        let observed = cx.roster.observe(self.io_started, cx.now, survey);
        observed.map_err(|_| JoinError::SpaceReplaced)?;
        let slot = self.slot;
        let no_slot = |live, damaged| Err(JoinError::NoSlot { live, stuck: Vec::new(), damaged });
        let standing = cx.roster.standing(slot);
        let Some(heartbeat) = cx.roster.heartbeat(slot).filter(|_| standing != Standing::Damaged)
        else {
            self.io_due = cx.retry_at();
            let is_lasting = cx.roster.illegible_for(slot) >= cx.timings.beat;
            return if is_lasting { no_slot(0, vec![slot]) } else { Ok(()) };
        };
        let is_mere_claim = heartbeat.state == SlotState::InUse && heartbeat.pulse == 0;
        let Config { former_owners, stopped_owners, .. } = &self.config;
        let has_stopped_here = !is_mere_claim
            && [former_owners, stopped_owners].iter().all(|it| it.contains(&heartbeat.owner));
        if heartbeat.state != SlotState::InUse
            || has_stopped_here
            || cx.roster.silence(slot) >= cx.roster.timings_of(slot).death()
        {
            let skipped = match heartbeat.generation {
                // It was damaged, and its generation is lost. None counts faster than the seconds.
                0 if heartbeat.state != SlotState::Clear => cx.unix_ms(cx.now) / 1000,
                _ if is_mere_claim => HIDDEN_GENERATIONS,
                _ => 0,
            };
            let (generation, found) = (heartbeat.generation + skipped + 1, heartbeat.version());
            cx.roster.give_up_on(slot);
            let tenure = Tenure {
                host: HostId { slot, generation },
                owner: Uuid(draw(&self.config, &mut self.draws).to_le_bytes()),
                found,
                ceiling: cx.roster.ceiling(slot),
                dead_ceiling: cx.roster.dead_ceiling(slot),
            };
            cx.actions.push_back(Action::Tenure(tenure));
            self.attempt = Some((tenure, Move::Knock));
        } else if standing == Standing::Pulsing && !is_mere_claim {
            return no_slot(1, Vec::new());
        } else {
            if !std::mem::replace(&mut self.has_said_it_waits, true) {
                cx.actions.push_back(Action::WaitingForSlot);
            }
            self.io_due = cx.now + cx.timings.beat / 2;
        }
        Ok(())
    }
}
