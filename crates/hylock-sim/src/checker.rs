//! The promises, checked from what clients are told and nothing else.

use std::collections::BTreeMap;

use hylock_core::{Ending, Grant, HostId, Lapse, Mode, Value};

use crate::clients::ClientId;

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("two holders: client {0} got {1} while client {2} held {3}")]
    TwoHolders(ClientId, Mode, ClientId, Mode),
    #[error("token order: {0} was granted after the conflicting {1}")]
    TokenOrder(u64, u64),
    #[error("wrong value: {0} was granted, and {1} is current")]
    WrongValue(String, String),
    #[error("abandonment missed: a {0} holder died, and a {1} holder was not told")]
    AbandonmentMissed(Mode, Mode),
    #[error("false abandonment: no writer can have died")]
    FalseAbandonment,
    #[error("two hosts won the door as {0}")]
    SharedGeneration(HostId),
    #[error("late write: host {0} wrote to its slot after {1} had joined")]
    LateWrite(HostId, HostId),
    #[error("early death: host {0} was given up while it could have holders")]
    EarlyDeath(HostId),
    #[error("the journal of host {0} was replayed by two at once")]
    TwoReplays(HostId),
    #[error("a lock that host {0} died holding was granted before its journal was replayed")]
    UnreplayedJournal(HostId),
    #[error("unfenced: the key of host {0} was registered again while its holders lived")]
    Unfenced(HostId),
    #[error("a host fenced its own machine")]
    FencedItself,
    #[error("a healthy host lost its lease: {0}")]
    NeedlessLapse(Lapse),
    #[error("a host's timer is always due")]
    Spin,
    #[error("messages multiply without end")]
    Flood,
    #[error("no progress: {0}")]
    NoProgress(String),
    #[error("no recovery: {0}")]
    Unrecovered(String),
    #[error("two copies: a host told one on another disk {0}")]
    Crossed(String),
}

impl Violation {
    /// Whether storage that breaks its assumptions can be to blame.
    pub(crate) fn is_excusable(&self) -> bool {
        use Violation::{Crossed, Flood, NoProgress, Spin, Unrecovered};
        !matches!(self, Spin | Flood | NoProgress(_) | Unrecovered(_) | Crossed(_))
    }
}

#[derive(Clone, Copy)]
struct Holding {
    client: ClientId,
    mode: Mode,
    was_told: bool,
}

#[derive(Default)]
struct History {
    holders: Vec<Holding>,
    /// The highest token granted in each mode.
    tokens: [u64; Mode::ALL.len()],
    /// The value as the last sole writer knew it.
    value: Value,
    /// That, and what writers that died may have left instead.
    possible_values: Vec<Value>,
    /// The modes of the writers that have died since the last one tidied up.
    dead_writers: Vec<Mode>,
}

#[derive(Default)]
pub(crate) struct Checker {
    locks: BTreeMap<String, History>,
    has_anything_died: bool,
    has_damage: bool,
    pub grants: u64,
}

impl Checker {
    /// From now on any grant may say "abandoned", since that may err towards yes.
    pub fn something_died(&mut self) {
        self.has_anything_died = true;
    }

    /// From now on a grant that says "abandoned" may carry any value.
    pub fn disk_damaged(&mut self) {
        (self.has_anything_died, self.has_damage) = (true, true);
    }

    pub fn granted(&mut self, name: &str, client: ClientId, grant: Grant) -> Result<(), Violation> {
        let Grant { mode, token, abandoned, value, .. } = grant;
        self.grants += 1;
        let (may_abandon, has_damage) = (self.has_anything_died, self.has_damage);
        let lock = self.history(name);
        lock.holders.retain(|holder| holder.client != client);
        if let Some(other) = lock.holders.iter().find(|other| other.mode.conflicts_with(mode)) {
            return Err(Violation::TwoHolders(client, mode, other.client, other.mode));
        }
        lock.holders.push(Holding { client, mode, was_told: abandoned });

        let conflicting = Mode::ALL.into_iter().filter(|other| other.conflicts_with(mode));
        if let Some(earlier) =
            conflicting.map(|it| lock.tokens[it as usize]).find(|&it| it >= token)
        {
            return Err(Violation::TokenOrder(token, earlier));
        }
        lock.tokens[mode as usize] = lock.tokens[mode as usize].max(token);

        match lock.dead_writers.iter().find(|dead| dead.conflicts_with(mode)) {
            Some(&dead) if !abandoned => return Err(Violation::AbandonmentMissed(dead, mode)),
            _ if abandoned && !may_abandon => return Err(Violation::FalseAbandonment),
            _ => {}
        }

        if mode.conflicts_with(Mode::ProtectedWrite) {
            let is_possible = has_damage || lock.possible_values.contains(&value);
            if value != lock.value && !(abandoned && is_possible) {
                return Err(Violation::WrongValue(
                    format!("{value:?}"),
                    format!("{:?}", lock.value),
                ));
            }
        }
        self.granted_too_late(name, grant);
        Ok(())
    }

    /// The client had given up. Its host releases at once, but as a sole writer it may have
    /// tidied up, with the value that it saw.
    pub fn granted_too_late(&mut self, name: &str, grant: Grant) {
        if grant.mode.is_sole_writer() {
            let lock = self.history(name);
            lock.possible_values.push(std::mem::replace(&mut lock.value, grant.value));
            if !grant.abandoned {
                lock.possible_values.clear();
            }
        }
    }

    pub fn lowered(&mut self, name: &str, client: ClientId, mode: Mode) {
        let lock = self.history(name);
        if let Some(holder) = lock.holders.iter_mut().find(|holder| holder.client == client) {
            if holder.was_told && holder.mode.is_sole_writer() && !mode.is_sole_writer() {
                lock.dead_writers.clear();
            }
            holder.mode = mode;
        }
    }

    pub fn ended(&mut self, name: &str, client: ClientId, ending: Ending) {
        if ending == Ending::Normal {
            self.lowered(name, client, Mode::Null);
        } else {
            self.something_died();
        }
        let lock = self.history(name);
        let ended = lock.holders.extract_if(.., |holder| holder.client == client);
        lock.dead_writers.extend(ended.map(|holder| holder.mode).filter(|mode| mode.writes()));
    }

    pub fn setting(&mut self, name: &str, value: Value) {
        self.history(name).possible_values.push(value);
    }

    pub fn value_set(&mut self, name: &str, value: Value) {
        let lock = self.history(name);
        lock.value = value;
        lock.possible_values.clear();
    }

    fn history(&mut self, name: &str) -> &mut History {
        if !self.locks.contains_key(name) {
            self.locks.insert(name.into(), History::default());
        }
        self.locks.get_mut(name).expect("just inserted")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(mode: Mode, token: u64) -> Grant {
        Grant { mode, token, ..Grant::default() }
    }

    /// Client 0 holds the lock exclusively, under token 5.
    fn held() -> Checker {
        let mut checker = Checker::default();
        checker.granted("a", 0, grant(Mode::Exclusive, 5)).unwrap();
        checker
    }

    #[test]
    fn it_catches_two_holders() {
        let caught = held().granted("a", 1, grant(Mode::Shared, 6));
        assert_eq!(caught, Err(Violation::TwoHolders(1, Mode::Shared, 0, Mode::Exclusive)));
    }

    #[test]
    fn it_catches_a_token_that_does_not_rise() {
        let mut checker = held();
        checker.ended("a", 0, Ending::Normal);
        assert_eq!(
            checker.granted("a", 1, grant(Mode::Shared, 5)),
            Err(Violation::TokenOrder(5, 5))
        );
    }

    #[test]
    fn it_catches_a_stale_value() {
        let (mut checker, value) = (held(), Value::truncating("new"));
        checker.setting("a", value);
        checker.value_set("a", value);
        checker.ended("a", 0, Ending::Normal);
        let caught = checker.granted("a", 1, grant(Mode::Shared, 6));
        assert_eq!(caught, Err(Violation::WrongValue(r#""""#.into(), r#""new""#.into())));
    }

    #[test]
    fn it_catches_a_death_that_is_not_told() {
        let mut checker = held();
        checker.ended("a", 0, Ending::Abandoned);
        let caught = checker.granted("a", 1, grant(Mode::Shared, 6));
        assert_eq!(caught, Err(Violation::AbandonmentMissed(Mode::Exclusive, Mode::Shared)));
    }

    #[test]
    fn it_catches_abandonment_where_nothing_has_died() {
        let told = Grant { abandoned: true, ..grant(Mode::Shared, 1) };
        assert_eq!(Checker::default().granted("a", 0, told), Err(Violation::FalseAbandonment));
    }
}
