//! Visits every state once. Depth first, since runs are short and a queue of whole states would
//! take far more memory than their fingerprints.

use rustc_hash::FxHashSet;

use crate::ledger::Violation;
use crate::scenario::{Landmark, Scenario};
use crate::world::World;

/// About how many bytes it takes to remember a state, and to keep one of a core.
const SEEN_BYTES: usize = 60;
const CORE_BYTES: usize = 9000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every state within the bounds was visited, and none breaks a promise.
    Exhausted,
    /// The same, but no run came to these.
    Missed(Vec<Landmark>),
    /// Memory ran out first.
    CutOff,
    /// With the run that leads to it, a line for each step.
    Violated(Violation, Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    /// Different states of the whole world.
    pub states: usize,
    /// Different states of one host.
    pub cores: usize,
}

/// Explores until done, or until about `megabytes` of memory are in use.
pub fn explore(scenario: &Scenario, megabytes: usize) -> Report {
    let mut search = Search { world: World::new(scenario), origins: vec![(0, 0)] };
    let outcome = match search.run(megabytes) {
        Ok(false) => Outcome::CutOff,
        Ok(true) => {
            let is_missed = |it: &Landmark| !search.world.reached.contains(it);
            let missed: Vec<_> = scenario.landmarks.iter().copied().filter(is_missed).collect();
            if missed.is_empty() { Outcome::Exhausted } else { Outcome::Missed(missed) }
        }
        Err((violation, path)) => Outcome::Violated(violation, search.world.retell(&path)),
    };
    Report { outcome, states: search.origins.len(), cores: search.world.cores.hosts.len() }
}

struct Search<'a> {
    world: World<'a>,
    /// For each state, the state that it was first reached from, and by which choice.
    origins: Vec<(u32, u32)>,
}

impl Search<'_> {
    /// Says whether it got to the end.
    fn run(&mut self, megabytes: usize) -> Result<bool, (Violation, Vec<usize>)> {
        let mut stack = vec![(0, self.world.first_state())];
        let mut seen = FxHashSet::default();
        while let Some((number, state)) = stack.pop() {
            let cores = self.world.cores.hosts.len();
            let bytes = seen.len() * SEEN_BYTES + cores * CORE_BYTES;
            if bytes / 1_000_000 >= megabytes {
                return Ok(false);
            }
            let choices = self.world.choices(&state);
            if choices.is_empty() {
                self.world.check_end(&state).map_err(|it| (it, self.path_to(number, None)))?;
            }
            for (index, choice) in choices.into_iter().enumerate() {
                let mut next = state.clone();
                let made = self.world.make(&mut next, choice);
                made.map_err(|it| (it, self.path_to(number, Some(index))))?;
                if seen.insert(next.fingerprint()) {
                    stack.push((self.origins.len() as u32, next));
                    self.origins.push((number, index as u32));
                }
            }
        }
        Ok(true)
    }

    fn path_to(&self, mut number: u32, then: Option<usize>) -> Vec<usize> {
        let mut path = Vec::from_iter(then);
        while number != 0 {
            let (parent, choice) = self.origins[number as usize];
            path.push(choice as usize);
            number = parent;
        }
        path.reverse();
        path
    }
}
