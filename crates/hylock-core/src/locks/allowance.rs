//! What every other slot has let this host hold. These rules alone keep two holders apart.
//!
//! - Allowances start null, and only two things raise one: a GRANTED that matches a request, and
//!   a read that shows no conflicting claim.
//! - Both carry a *cap*, fixed when they start: the mode asked, or the mode relied on.
//! - Granting, and weakening the claim, lower allowances *and caps*. So nothing that was already
//!   on its way can give back what this host has just given up.

use serde::{Deserialize, Serialize};

use crate::saved::is_default;
use crate::{HostId, Instant, Mode, Slot, Ticket};

/// A request that a rival has not granted yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Ask {
    pub request: u64,
    pub mode: Mode,
    pub ticket: Ticket,
    pub sent_at: Instant,
    /// Whether the last sending was answered.
    pub is_answered: bool,
    pub is_in_use: bool,
}

/// A slot that is an exception to the default, or has a claim and so may become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Rival {
    pub host: HostId,
    allowance: Mode,
    read_cap: Mode,
    pub ask: Option<Ask>,
    /// It said NOT OWNER, and the row has not been read since.
    pub is_doubted: bool,
}

impl Rival {
    pub fn allows(&self, mode: Mode) -> bool {
        self.allowance.covers(mode)
    }

    fn lower(&mut self, to: Mode) {
        self.allowance = self.allowance.lowered_to(to);
        self.read_cap = self.read_cap.lowered_to(to);
        self.ask.take_if(|ask| !to.covers(ask.mode));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Allowances {
    /// From every slot that is not listed.
    default: Mode,
    #[serde(default, skip_serializing_if = "is_default")]
    default_read_cap: Mode,
    #[serde(default, skip_serializing_if = "is_default")]
    rivals: Vec<Rival>,
}

impl Allowances {
    pub fn cover(&self, mode: Mode) -> bool {
        self.default.covers(mode) && self.rivals.iter().all(|rival| rival.allows(mode))
    }

    /// Whether every slot that stands in the way of `mode` is a listed rival.
    pub fn rivals_are_known(&self, mode: Mode) -> bool {
        self.default.covers(mode)
    }

    pub fn rivals(&self) -> &[Rival] {
        &self.rivals
    }

    pub fn rivals_mut(&mut self) -> &mut [Rival] {
        &mut self.rivals
    }

    /// Must come before the write that weakens the claim to `mode`.
    pub fn lower_all(&mut self, mode: Mode) {
        self.default = self.default.lowered_to(mode);
        self.default_read_cap = self.default_read_cap.lowered_to(mode);
        self.rivals.iter_mut().for_each(|rival| rival.lower(mode));
    }

    /// Must come before the GRANTED that lets `host` hold `mode`.
    pub fn grant(&mut self, host: HostId, mode: Mode) {
        self.rival(host).lower(mode.strongest_compatible());
    }

    /// Takes a GRANTED, and says whether it matches a request that is still good.
    pub fn accept(&mut self, from: HostId, request: u64) -> bool {
        let Some(rival) = self.asked(from, request) else { return false };
        let ask = rival.ask.take().expect("it was asked");
        rival.allowance = rival.allowance.raised_to(ask.mode);
        true
    }

    pub fn asked(&mut self, host: HostId, request: u64) -> Option<&mut Rival> {
        let is_asked = |rival: &Rival| rival.ask.is_some_and(|ask| ask.request == request);
        self.rivals.iter_mut().find(|rival| rival.host == host && is_asked(rival))
    }

    /// `relied` is the mode of a claim that has landed, and is not being weakened.
    pub fn read_started(&mut self, relied: Mode) {
        self.default_read_cap = relied;
        self.rivals.iter_mut().for_each(|rival| rival.read_cap = relied);
    }

    /// Whether the read in flight can raise anything.
    pub fn read_counts(&self) -> bool {
        self.default_read_cap != Mode::Null
    }

    /// Takes a read that showed the whole row: every other host's claim that is not void.
    pub fn read_ended(&mut self, claims: &[(HostId, Mode)]) {
        for &(host, _) in claims {
            self.rival(host);
        }
        let active = |slot: Slot| {
            let modes = claims.iter().filter(|(host, _)| host.slot == slot).map(|(_, mode)| *mode);
            modes.reduce(Mode::raised_to)
        };
        self.default = self.default.raised_to(self.default_read_cap);
        self.rivals.retain_mut(|rival| {
            let active = active(rival.host.slot);
            let compatible = active.unwrap_or_default().strongest_compatible();
            rival.allowance = rival.allowance.raised_to(rival.read_cap.lowered_to(compatible));
            rival.is_doubted = false;
            active.is_some() || rival.allowance != self.default || rival.ask.is_some()
        });
        self.read_started(Mode::Null);
    }

    /// Allowances are by slot: a slot's next host stakes and asks like any other.
    fn rival(&mut self, host: HostId) -> &mut Rival {
        let index =
            self.rivals.iter().position(|it| it.host.slot == host.slot).unwrap_or_else(|| {
                let (allowance, read_cap) = (self.default, self.default_read_cap);
                self.rivals.push(Rival { host, allowance, read_cap, ask: None, is_doubted: false });
                self.rivals.len() - 1
            });
        let rival = &mut self.rivals[index];
        if host.generation > rival.host.generation {
            (rival.host, rival.ask) = (host, None);
        }
        rival
    }
}
