//! The promises about the lock, checked from what clients are told and nothing else.

use hylock_core::{Grant, HostId, Lapse, Mode, Refusal};

use crate::state::HOSTS_MAX;

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("two holders: {0} was granted while another held {1}")]
    TwoHolders(Mode, Mode),
    #[error("token order: {0} was granted after the conflicting {1}")]
    TokenOrder(u64, u64),
    #[error("wrong value: {0} was granted, and {1} is current")]
    WrongValue(u8, u8),
    #[error("abandonment missed: a {0} holder died, and a {1} holder was not told")]
    AbandonmentMissed(Mode, Mode),
    #[error("false abandonment: nothing has died")]
    FalseAbandonment,
    #[error("two hosts won the door as {0}")]
    SharedGeneration(HostId),
    #[error("early death: host {0} was given up while it could have holders")]
    EarlyDeath(HostId),
    #[error("a call was refused for no reason: {0:?}")]
    NeedlessRefusal(Refusal),
    #[error("a host lost its lease for no reason: {0}")]
    NeedlessLapse(Lapse),
    #[error("every try was refused")]
    NoWinner,
    #[error("someone waits for ever")]
    Stranded,
    #[error("the core panicked: {0}")]
    Panic(String),
}

pub(crate) type Checked = Result<(), Violation>;

#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Ledger {
    /// The mode in which each client believes that it may work.
    pub holds: [Option<Mode>; HOSTS_MAX],
    /// Whether each client's last grant said "abandoned".
    was_told: [bool; HOSTS_MAX],
    pub has_held: [bool; HOSTS_MAX],
    /// The highest token granted in each mode.
    tokens: [u64; Mode::ALL.len()],
    /// The value as the last sole writer knew it, or 0.
    value: u8,
    /// What writers that died may have left instead, a bit each.
    possible_values: u8,
    /// The modes of the writers that have died since the last one tidied up, a bit each.
    dead_writers: u8,
    /// Once this is so any grant may say "abandoned", since that may err towards yes.
    pub has_anything_died: bool,
}

pub(crate) fn value_of(grant: &Grant) -> u8 {
    grant.value.first().copied().unwrap_or(0)
}

impl Ledger {
    pub fn granted(&mut self, client: usize, grant: &Grant) -> Checked {
        let (Grant { mode, token, abandoned, .. }, value) = (*grant, value_of(grant));
        self.holds[client] = None;
        for other in Mode::ALL.into_iter().filter(|other| other.conflicts_with(mode)) {
            if self.holds.contains(&Some(other)) {
                return Err(Violation::TwoHolders(mode, other));
            } else if token <= self.tokens[other as usize] {
                return Err(Violation::TokenOrder(token, self.tokens[other as usize]));
            } else if self.dead_writers >> other as u8 & 1 == 1 && !abandoned {
                return Err(Violation::AbandonmentMissed(other, mode));
            }
        }
        if abandoned && !self.has_anything_died {
            return Err(Violation::FalseAbandonment);
        }
        let is_excused = abandoned && self.possible_values >> value & 1 == 1;
        if mode.conflicts_with(Mode::ProtectedWrite) && value != self.value && !is_excused {
            return Err(Violation::WrongValue(value, self.value));
        }

        (self.holds[client], self.was_told[client]) = (Some(mode), abandoned);
        self.has_held[client] = true;
        self.tokens[mode as usize] = self.tokens[mode as usize].max(token);
        if mode.is_sole_writer() {
            self.possible_values =
                if abandoned { self.possible_values | 1 << self.value } else { 0 };
            self.value = value;
        }
        Ok(())
    }

    /// The client has stopped relying on more than `mode`, with its work finished.
    pub fn lowered(&mut self, client: usize, mode: Option<Mode>) {
        let is_sole_writer = |mode: Option<Mode>| mode.is_some_and(Mode::is_sole_writer);
        let held = std::mem::replace(&mut self.holds[client], mode);
        if self.was_told[client] && is_sole_writer(held) && !is_sole_writer(mode) {
            self.dead_writers = 0;
        }
    }

    pub fn died(&mut self, client: usize) {
        self.has_anything_died = true;
        if let Some(mode) = self.holds[client].take().filter(|mode| mode.writes()) {
            self.dead_writers |= 1 << mode as u8;
        }
    }

    pub fn setting(&mut self, value: u8) {
        self.possible_values |= 1 << value;
    }

    pub fn value_set(&mut self, value: u8) {
        (self.value, self.possible_values) = (value, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Client 0 has held the lock exclusively under token 5, and then `ending` happened.
    fn next_grant(ending: fn(&mut Ledger), token: u64, abandoned: bool) -> Checked {
        let grant = Grant { mode: Mode::Exclusive, token: 5, ..Grant::default() };
        let mut ledger = Ledger::default();
        ledger.granted(0, &grant).unwrap();
        ending(&mut ledger);
        ledger.granted(1, &Grant { mode: Mode::Shared, token, abandoned, ..grant })
    }

    #[test]
    fn it_catches_each_broken_promise() {
        let release = |it: &mut Ledger| it.lowered(0, None);
        let set_and_release = |it: &mut Ledger| {
            it.value_set(1);
            it.lowered(0, None);
        };
        let (held, asked) = (Mode::Exclusive, Mode::Shared);
        assert_eq!(next_grant(release, 6, false), Ok(()));
        assert_eq!(next_grant(|_| {}, 6, false), Err(Violation::TwoHolders(asked, held)));
        assert_eq!(next_grant(release, 5, false), Err(Violation::TokenOrder(5, 5)));
        assert_eq!(next_grant(release, 6, true), Err(Violation::FalseAbandonment));
        assert_eq!(next_grant(set_and_release, 6, false), Err(Violation::WrongValue(0, 1)));
        let missed = Violation::AbandonmentMissed(held, asked);
        assert_eq!(next_grant(|it| it.died(0), 6, false), Err(missed));
    }
}
