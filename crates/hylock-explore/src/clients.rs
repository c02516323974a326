//! Each host's client follows its script, and its guard ends it. All of it passes the ledger.

use hylock_core::{Action, Ending, Grant, Instant, Refusal};

use crate::cores::Input;
use crate::ledger::{Checked, Violation, value_of};
use crate::moves::Move;
use crate::scenario::{Cheat, Landmark, START, Step, TIMINGS};
use crate::state::{Life, State};
use crate::world::World;

impl World<'_> {
    /// The first step still to be taken, and its index.
    fn next_step(&self, state: &State, index: usize) -> Option<(u8, Step)> {
        let node = &state.nodes[index];
        let is_needed = |(_, step): &(u8, Step)| match *step {
            Step::Lock(_) | Step::Try(_) | Step::Leave => true,
            Step::Until(time) => state.now < START + time,
            _ => node.handle.is_some(),
        };
        let script = (0..).zip(self.scenario.roles[index].script.iter().copied());
        script.skip(node.steps.into()).find(is_needed).filter(|_| node.life == Life::Member)
    }

    pub fn next_call(&self, state: &State, index: usize) -> Option<Move> {
        let (node, (number, step)) = (&state.nodes[index], self.next_step(state, index)?);
        let can_call = state.now >= START.max(node.paused_until)
            && (!node.is_waiting || step == Step::Cancel)
            && !matches!(step, Step::Until(_));
        can_call.then_some(Move::Call(index, number, step))
    }

    pub fn sleeps_until(&self, state: &State, index: usize) -> Instant {
        match self.next_step(state, index) {
            Some((_, Step::Until(time))) => START + time,
            _ => Instant::NEVER,
        }
    }

    /// Whether every join, script and departure has come to its end.
    pub fn is_over(&self, state: &State) -> bool {
        (0..self.scenario.roles.len()).all(|index| match state.nodes[index].life {
            Life::Member => {
                !state.nodes[index].is_waiting && self.next_step(state, index).is_none()
            }
            Life::Vanished | Life::Ended => true,
            Life::Unborn | Life::Joining | Life::Leaving | Life::Lapsed => false,
        })
    }

    pub fn call(&mut self, state: &mut State, index: usize, number: u8, step: Step) -> Checked {
        let (node, ledger) = (&mut state.nodes[index], &mut state.ledger);
        node.steps = number + 1;
        node.is_waiting |= !matches!(step, Step::Cancel | Step::Leave);
        let input = match (step, node.handle) {
            (Step::Lock(mode), _) => Input::Lock { mode, is_try: false },
            (Step::Try(mode), _) => Input::Lock { mode, is_try: true },
            (Step::Leave, _) => {
                node.life = Life::Leaving;
                Input::Leave
            }
            (Step::Convert(mode), Some(handle)) => {
                if ledger.holds[index].is_some_and(|held| held.covers(mode)) {
                    ledger.lowered(index, Some(mode));
                }
                Input::Convert(handle, mode)
            }
            (Step::Set(value), Some(handle)) => {
                ledger.setting(value);
                Input::Set(handle, value)
            }
            (Step::Cancel, Some(handle)) => Input::Cancel(handle),
            (Step::Release, Some(handle)) => {
                ledger.lowered(index, None);
                Input::Release(handle, Ending::Normal)
            }
            (Step::Abandon, Some(handle)) => {
                ledger.died(index);
                Input::Release(handle, Ending::Abandoned)
            }
            (Step::Until(_), _) | (_, None) => unreachable!("{step:?} is no call"),
        };
        self.drive(state, index, input)
    }

    pub fn answer(&mut self, state: &mut State, index: usize, answer: &Action) -> Checked {
        let node = &mut state.nodes[index];
        node.is_waiting = false;
        let last_step = self.scenario.roles[index].script[usize::from(node.steps) - 1];
        match (answer, last_step) {
            (Action::Granted(_, grant), _) => return self.granted(state, index, grant),
            (Action::Refused(_, refusal), _) => {
                node.handle = node.handle.filter(|_| node.is_granted);
                self.reached.extend(match (refusal, last_step) {
                    (Refusal::Busy, Step::Try(_)) => Some(Landmark::Busy),
                    (Refusal::Deadlock, Step::Convert(_)) => Some(Landmark::Deadlock),
                    (Refusal::Cancelled, Step::Cancel) => Some(Landmark::Cancelled),
                    // The lapse itself is judged.
                    (Refusal::NoLease, _) => None,
                    _ => return Err(Violation::NeedlessRefusal(*refusal)),
                });
            }
            (Action::ValueSet(_), Step::Set(value)) => state.ledger.value_set(value),
            (Action::Released(_), _) => (node.handle, node.is_granted) = (None, false),
            _ => unreachable!("{answer:?} does not answer {last_step:?}"),
        }
        Ok(())
    }

    fn granted(&mut self, state: &mut State, index: usize, grant: &Grant) -> Checked {
        state.nodes[index].is_granted = true;
        let ledger = &mut state.ledger;
        ledger.granted(index, grant)?;
        let count_held = ledger.has_held.iter().filter(|&&it| it).count();
        let landmarks = [
            (count_held > 1).then_some(Landmark::Follows(index)),
            (ledger.holds.iter().flatten().count() > 1).then_some(Landmark::HeldTogether),
            grant.abandoned.then_some(Landmark::AbandonmentSeen),
            Some(Landmark::ValueSeen(value_of(grant))),
        ];
        self.reached.extend(landmarks.into_iter().flatten());
        Ok(())
    }

    /// A holder takes all of the grace, since that is when a mistake would show.
    pub fn holder_stops_at(&self, state: &State, index: usize) -> Instant {
        match state.ledger.holds[index] {
            Some(_) if self.scenario.cheat != Some(Cheat::HoldersOutliveTheGrace) => {
                state.nodes[index].deadline + TIMINGS.grace
            }
            _ => Instant::NEVER,
        }
    }

    /// Ends the holder if its time is up, and tells a core that has lapsed once it is gone.
    pub fn guard(&mut self, state: &mut State, index: usize) -> Checked {
        if self.holder_stops_at(state, index) <= state.now {
            state.ledger.died(index);
        }
        let node = &state.nodes[index];
        state.ledger.has_anything_died |= node.life == Life::Member && node.deadline <= state.now;
        let is_gone = node.life == Life::Lapsed && state.ledger.holds[index].is_none();
        match node.handle.filter(|_| is_gone && node.paused_until <= state.now) {
            Some(handle) => self.drive(state, index, Input::Release(handle, Ending::Abandoned)),
            None => Ok(()),
        }
    }
}
