//! Records, gathered into holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::record::{Event, Grant, HoldId, Mode, Record, Step, Time};

#[derive(Clone, Debug)]
pub struct Hold {
    pub who: String,
    pub grant: Grant,
    pub from: Time,
    /// The last time at which it was surely held.
    pub to: Time,
    /// Each value that it tried to set, and whether the call succeeded.
    pub sets: Vec<(String, bool)>,
    pub finished_at: Option<Time>,
    pub is_released: bool,
    pub is_abandoned_on_purpose: bool,
    pub is_lost: bool,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Hold { who, grant: Grant { lock, mode, token, .. }, from, to, .. } = self;
        write!(f, "{who} holding {lock:?} in {mode:?} with token {token} from {from:?} to {to:?}")
    }
}

/// A time with no faults.
#[derive(Clone, Debug)]
pub struct Calm {
    pub from: Time,
    to: Time,
    programs: Vec<String>,
    locks: Vec<String>,
}

#[derive(Debug, Default)]
pub struct History {
    pub holds: Vec<Hold>,
    pub calms: Vec<Calm>,
    pub pulses: BTreeMap<String, Vec<(Time, u64)>>,
    pub faults: BTreeMap<String, usize>,
    pub failures: BTreeMap<String, usize>,
    places: HashMap<HoldId, usize>,
}

impl History {
    pub fn extend(&mut self, records: Vec<Record>) -> Result<()> {
        records.into_iter().try_for_each(|record| self.add(record))
    }

    fn add(&mut self, Record { at, who, event }: Record) -> Result<()> {
        match event {
            Event::Granted(id, grant) => {
                self.places.insert(id, self.holds.len());
                self.holds.push(Hold {
                    who,
                    grant,
                    from: at,
                    to: at,
                    sets: Vec::new(),
                    finished_at: None,
                    is_released: false,
                    is_abandoned_on_purpose: false,
                    is_lost: false,
                });
            }
            Event::Did(id, step) => {
                let place = self.places.get(&id).with_context(|| format!("{id:?} has no grant"))?;
                let hold = &mut self.holds[*place];
                match step {
                    Step::Working => hold.to = at,
                    Step::Setting(value) => hold.sets.push((value, false)),
                    Step::Set => hold.sets.last_mut().context("nothing was being set")?.1 = true,
                    Step::Finished => hold.finished_at = Some(at),
                    Step::Released => hold.is_released = true,
                    Step::Abandoning => hold.is_abandoned_on_purpose = true,
                    Step::Lost => hold.is_lost = true,
                }
            }
            Event::Pulses(count) => self.pulses.entry(who).or_default().push((at, count)),
            Event::Failed(how) => *self.failures.entry(how).or_default() += 1,
            Event::Fault(kind) => {
                *self.faults.entry(kind).or_default() += 1;
                self.calms.last_mut().into_iter().for_each(|calm| calm.to = calm.to.min(at));
            }
            Event::Healed { programs, locks } => {
                self.calms.push(Calm { from: at, to: Time::MAX, programs, locks });
            }
        }
        Ok(())
    }

    pub fn locks(&self) -> BTreeSet<&str> {
        self.holds.iter().map(|hold| hold.grant.lock.as_str()).collect()
    }

    /// In the order of their grants.
    pub fn holds_of(&self, lock: &str) -> Vec<&Hold> {
        let mut holds: Vec<_> = self.holds.iter().filter(|it| it.grant.lock == lock).collect();
        holds.sort_by_key(|hold| hold.from);
        holds
    }

    /// How long everything took to get going, or else what did not.
    pub fn recovery<'a>(&self, calm: &'a Calm) -> Result<Duration, Vec<&'a String>> {
        let is_inside = |hold: &&Hold| (calm.from..calm.to).contains(&hold.from);
        let holds: Vec<_> = self.holds.iter().filter(is_inside).collect();
        let first = |is_it: &dyn Fn(&Hold) -> bool| {
            holds.iter().filter(|hold| is_it(hold)).map(|hold| hold.from - calm.from).min()
        };
        let programs = calm.programs.iter().map(|who| (who, first(&|it| it.who == *who)));
        let locks = calm
            .locks
            .iter()
            .map(|lock| (lock, first(&|it| it.grant.lock == *lock && it.grant.mode == Mode::Ex)));
        let waits: Vec<_> = programs.chain(locks).collect();
        let idle: Vec<_> = waits.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let longest = waits.iter().filter_map(|it| it.1).max().unwrap_or_default();
        if idle.is_empty() { Ok(longest) } else { Err(idle) }
    }
}
