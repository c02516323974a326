//! Finds a slot that may be reused, and tries doors until one is won.
//!
//! A slot is reused only when its last host has no holders and no write of that host can still
//! land: it left, it is STOPPED, a verdict releases the slot, or it ran on this machine and has
//! exited. Time alone proves the second part only where the lockspace has a quarantine.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher24;

use super::door::{Attempt, Outcome};
use crate::context::Context;
use crate::format::{Admission, Damage, Knock, Release};
use crate::{
    Action, Config, HostId, Instant, IoResult, JoinError, Purpose, Report, Reserved, Slot,
    Standing, Tenure, Uuid,
};

/// Low slots keep row reads short, so the first choice is among few. Each loss doubles them.
const FIRST_CHOICES: usize = 4;

/// Far longer than the few I/Os from the porch to the first pulse take on a busy machine.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) enum Joining {
    Pending,
    /// With the time from which its first lease runs.
    Won(Tenure, Instant),
    Failed(JoinError),
    Abandoned,
}

/// Since when the storage has done nothing but fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Failures(Option<Instant>);

impl Failures {
    /// Gives up after a lease of them.
    pub fn add(&mut self, cx: &Context) -> Joining {
        if cx.now - *self.0.get_or_insert(cx.now) >= cx.timings.lease {
            Joining::Failed(JoinError::Storage)
        } else {
            Joining::Pending
        }
    }
}

/// The porch and the door of a slot, and since when they have looked like that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Entrance {
    bell: Result<Admission, Damage>,
    porch: Result<Admission, Damage>,
    door: Result<Admission, Damage>,
    since: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Prospect {
    Open,
    /// Waiting will tell, with nobody having to leave.
    Soon,
    Live,
    Stuck,
    Damaged,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Joiner {
    config: Config,
    draws: u64,
    attempt: Option<Attempt>,
    /// The attempt has written nothing, and waits for the reservation.
    awaits_reservation: bool,
    entrances: BTreeMap<Slot, Entrance>,
    losses: u32,
    /// The start of the survey, if the attempt that followed may well have rivals.
    crowded_since: Option<Instant>,
    has_said_it_waits: bool,
    pause: Duration,
    io_due: Instant,
    io_started: Instant,
    failures: Failures,
}

impl Joiner {
    pub fn new(now: Instant, config: Config) -> Joiner {
        Joiner {
            config,
            draws: 0,
            attempt: None,
            awaits_reservation: false,
            entrances: BTreeMap::new(),
            losses: 0,
            crowded_since: None,
            has_said_it_waits: false,
            pause: Duration::ZERO,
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

    /// An attempt is always carried through, since one given up halfway could shut a door.
    pub fn advance(&mut self, cx: &mut Context) -> Joining {
        if cx.is_leaving && (self.attempt.is_none() || self.awaits_reservation) {
            return Joining::Abandoned;
        }
        if self.awaits_reservation {
            self.awaits_reservation = !cx.reservation.enter(None);
            self.io_due = if self.awaits_reservation { Instant::NEVER } else { cx.now };
        }
        if self.io_due <= cx.now {
            (self.io_due, self.io_started) = (Instant::NEVER, cx.now);
            let io = self.attempt.as_ref().map_or(cx.layout.survey(), |it| it.io(&cx.layout));
            cx.start_io(Purpose::Membership, io);
        }
        Joining::Pending
    }

    pub fn reserve_ended(&mut self, cx: &Context, outcome: Reserved) -> Joining {
        if outcome == Reserved::Failed && self.awaits_reservation {
            self.failures.add(cx)
        } else {
            Joining::Pending
        }
    }

    pub fn handle_io(&mut self, cx: &mut Context, result: IoResult<'_>) -> Joining {
        let Ok(bytes) = result else {
            self.io_due = cx.retry_at();
            return self.failures.add(cx);
        };
        (self.failures, self.io_due) = (Failures::default(), cx.now);
        let Some(attempt) = &mut self.attempt else {
            return self.choose(cx, bytes).map_or_else(Joining::Failed, |()| Joining::Pending);
        };
        match attempt.succeeded(&cx.layout, bytes) {
            // Whoever saw the slot free at the same time will have rung by then, and only the last
            // to ring goes on. Without this, they would often all lose.
            Outcome::Continue if let Some(since) = self.crowded_since.take() => {
                self.io_due = cx.now + ((cx.now - since) * 2).min(cx.timings.beat / 10);
            }
            Outcome::Continue => {}
            Outcome::Won => {
                cx.reservation.leave(&None);
                return Joining::Won(attempt.tenure, cx.now);
            }
            Outcome::Lost => {
                cx.reservation.leave(&None);
                (self.attempt, self.losses) = (None, self.losses + 1);
            }
        }
        Joining::Pending
    }

    fn choose(&mut self, cx: &mut Context, survey: &[u8]) -> Result<(), JoinError> {
        let observed = cx.roster.observe(self.io_started, cx.now, survey);
        observed.map_err(|_| JoinError::SpaceReplaced)?;
        let is_running = |&slot: &Slot| cx.roster.standing(slot) == Standing::Pulsing;
        if let Some(slot) = cx.roster.slots().filter(is_running).find(|&it| self.was_ours(cx, it)) {
            self.config.former_owners.clear();
            cx.home.former_owners.clear();
            cx.actions.push_back(Action::Report(Report::FolderCopied(cx.roster.latest(slot))));
        }
        if self.config.profile.fencing.is_required()
            && let Some(slot) = cx.roster.slots().find(|&slot| cx.has_orphans_here(slot))
        {
            return Err(JoinError::Orphans(slot));
        }
        let only_slot = self.config.only_slot;
        let slots = cx.roster.slots().filter(|&slot| only_slot.is_none_or(|only| only == slot));
        let prospects: Vec<_> = slots.map(|slot| (slot, self.prospect(cx, slot, survey))).collect();
        let with = |wanted| -> Vec<Slot> {
            prospects.iter().filter(|(_, it)| *it == wanted).map(|(slot, _)| *slot).collect()
        };

        let mut open = with(Prospect::Open);
        let is_crowded = self.losses > 0 || open.len() <= FIRST_CHOICES;
        self.crowded_since = is_crowded.then_some(self.io_started);
        if self.losses == 0 && open.iter().any(|&slot| self.was_ours(cx, slot)) {
            open.retain(|&slot| self.was_ours(cx, slot));
        }
        open.truncate(FIRST_CHOICES << self.losses.min(10));
        if !open.is_empty() {
            let slot = open[(self.draw() % open.len() as u128) as usize];
            self.try_slot(cx, slot);
            return Ok(());
        }

        let live = with(Prospect::Live).len();
        if with(Prospect::Soon).is_empty() && !(self.config.wait_for_slot && live > 0) {
            let (stuck, damaged) = (with(Prospect::Stuck), with(Prospect::Damaged));
            return Err(JoinError::NoSlot { live, stuck, damaged });
        }
        let is_passing = |slot| cx.roster.has_ended(cx.roster.latest(slot));
        if !with(Prospect::Soon).into_iter().any(is_passing)
            && !std::mem::replace(&mut self.has_said_it_waits, true)
        {
            cx.actions.push_back(Action::WaitingForSlot);
        }
        // Jitter keeps those who wait from all pouncing on a slot at once.
        self.pause = (self.pause * 2).max(Duration::from_millis(1)).min(cx.timings.beat / 10);
        self.io_due = cx.now + self.pause * (self.draw() % 100 + 50) as u32 / 100;
        Ok(())
    }

    fn try_slot(&mut self, cx: &mut Context, slot: Slot) {
        let heartbeat = cx.roster.heartbeat(slot).expect("an open slot has a heartbeat");
        let generation = heartbeat.generation.max(cx.roster.verdict(slot).generation) + 1;
        let tenure = Tenure {
            host: HostId { slot, generation },
            owner: Uuid(self.draw().to_le_bytes()),
            found: heartbeat.version(),
            ceiling: cx.roster.ceiling(slot),
            dead_ceiling: cx.roster.dead_ceiling(slot),
        };
        cx.actions.push_back(Action::Tenure(tenure));
        self.attempt = Some(Attempt::new(tenure, self.entrances[&slot].porch));
        self.awaits_reservation = cx.reservation.is_used();
    }

    fn prospect(&mut self, cx: &Context, slot: Slot, survey: &[u8]) -> Prospect {
        let sector =
            |knock| Admission::decode(&cx.layout, slot, knock, (cx.layout.start(), survey));
        let seen = Entrance {
            bell: sector(Knock::Bell),
            porch: sector(Knock::Porch),
            door: sector(Knock::Y),
            since: cx.now,
        };
        let entrance = self.entrances.entry(slot).or_insert(seen);
        if (Entrance { since: cx.now, ..*entrance }) != seen {
            *entrance = seen;
        }
        let has_waited =
            self.io_started - entrance.since >= LEAST_PATIENCE.max(cx.timings.beat * 2);

        let standing = cx.roster.standing(slot);
        let Some(heartbeat) = cx.roster.heartbeat(slot).filter(|_| standing != Standing::Damaged)
        else {
            return if has_waited { Prospect::Damaged } else { Prospect::Soon };
        };
        let is_quiet = self.was_ours(cx, slot) || cx.roster.is_past_quarantine(slot);
        let will_be_quiet = is_quiet || cx.timings.quarantine.is_some();
        let needs_replay =
            !heartbeat.profile.journal.is_empty() && !cx.roster.has_ended(cx.roster.latest(slot));
        match standing {
            Standing::Unproven if is_quiet => return Prospect::Soon,
            Standing::Unproven | Standing::Pulsing => return Prospect::Live,
            _ if needs_replay => return Prospect::Stuck,
            _ if cx.fence_owed(slot).is_some() || cx.has_orphans_here(slot) => {
                return Prospect::Stuck;
            }
            Standing::Broken if cx.roster.verdict(slot).release != Release::Withheld => {}
            Standing::Dead | Standing::Breaking | Standing::Broken if !is_quiet => {
                return if will_be_quiet { Prospect::Soon } else { Prospect::Stuck };
            }
            _ => {}
        }
        let is_open = seen.door.is_ok_and(|door| door.owner == heartbeat.owner);
        let is_empty = [seen.bell, seen.porch]
            .iter()
            .all(|it| it.is_ok_and(|it| it.generation <= heartbeat.generation));
        match (is_open, has_waited) {
            (true, _) if is_empty || has_waited => Prospect::Open,
            (false, true) => Prospect::Stuck,
            _ => Prospect::Soon,
        }
    }

    fn was_ours(&self, cx: &Context, slot: Slot) -> bool {
        cx.roster.heartbeat(slot).is_some_and(|it| self.config.former_owners.contains(&it.owner))
    }

    fn draw(&mut self) -> u128 {
        draw(&self.config, &mut self.draws)
    }
}

pub(super) fn draw(config: &Config, draws: &mut u64) -> u128 {
    *draws += 1;
    SipHasher24::new_with_key(&config.seed.0).hash(&draws.to_le_bytes()).as_u128()
}
