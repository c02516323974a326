//! Who must be fenced before its locks pass on, and who may do it.
//!
//! A fence strikes a whole machine: a command by its name, and a preempt by the key of its boot.
//! So no host fences a machine that shows a live host, least of all its own. That machine says
//! itself when its dead host's holders are gone, or else an operator decides.

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::{
    Fencing, HOST_NAME_MAX, Heartbeat, Layout, Profile, Release, SlotState, Stage, Verdict,
};
use crate::{Bytes, Config, HostId, Io, Slot, Uuid};

/// A dead host's machine, and what must be done to it. Doing it twice is safe.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fence {
    /// The dead host.
    pub host: HostId,
    /// Its name.
    pub name: Bytes<HOST_NAME_MAX>,
    /// Every part that this asks for must succeed.
    pub means: Fencing,
}

/// What a fence that succeeded has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Proof {
    /// The machine can do no harm, though it may run.
    CutOff,
    /// The machine has been off since the fence began, if only for a moment.
    PoweredOff,
}

/// Why a host does not fence a dead one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Hindrance {
    /// The dead host relies on a command.
    #[error("it relies on a fence command, and this host has none")]
    NoCommand,
    /// The dead host relies on keys.
    #[error("it relies on a key, and this host was not given the same fence disks")]
    OtherDisks,
    /// An operator has only disks to fence with.
    #[error("it has no key on any disk")]
    NoKey,
    /// The fence would strike the fencer.
    #[error("it has this host's own name or key")]
    OwnMachine,
    /// The fence would strike this live host too.
    #[error("it has the same name or key as host {0}, which is alive")]
    SharedWith(HostId),
}

impl Fence {
    /// What keeps a fencer that is `me` from doing this, whoever else is alive.
    pub fn hindrance_for(&self, me: &Profile) -> Option<Hindrance> {
        if self.means.by_command && !me.fencing.by_command {
            Some(Hindrance::NoCommand)
        } else if self.means.disks != 0 && self.means.disks != me.fencing.disks {
            Some(Hindrance::OtherDisks)
        } else {
            self.strikes(me).then_some(Hindrance::OwnMachine)
        }
    }

    /// Whether it would power `other` off, or take its key.
    pub fn strikes(&self, other: &Profile) -> bool {
        let shares_key = self.means.boot == other.fencing.boot && other.fencing.disks != 0;
        (self.means.by_command && self.name == other.name) || (self.means.disks != 0 && shares_key)
    }

    /// The verdict that follows from doing this on an operator's word, given a survey that began
    /// after the fence had ended: the host may have raised its ceiling until then.
    ///
    /// A host that is only cut off may have holders yet, so it must have been found dead already.
    pub fn verdict(&self, proof: Proof, layout: &Layout, survey: &[u8]) -> Option<Io> {
        let (HostId { slot, generation }, read) = (self.host, (layout.start(), survey));
        let heartbeat = Heartbeat::decode(layout, slot, read).ok()?;
        let found = Verdict::decode(layout, slot, read).unwrap_or_default();
        let is_judged = found.generation == generation;
        let needed = heartbeat.profile.fencing;
        let is_enough = self.means.by_command >= needed.by_command
            && [0, self.means.disks].contains(&needed.disks);
        let is_safe = proof == Proof::PoweredOff || (is_judged && is_enough);
        let is_replayed =
            heartbeat.profile.journal.is_empty() || (is_judged && found.stage == Stage::Clear);
        let stage = if is_replayed { Stage::Clear } else { Stage::Fenced };
        let verdict =
            Verdict { generation, stage, release: proof.release(), ceiling: heartbeat.ceiling };
        let is_open = (heartbeat.generation, heartbeat.state) == (generation, SlotState::InUse);
        (is_open && is_safe && found < verdict).then(|| verdict.write(layout, slot))
    }
}

impl Proof {
    /// A machine that is only cut off from other disks may still write to the lockspace.
    pub(super) fn release(self) -> Release {
        match self {
            Proof::CutOff => Release::Withheld,
            Proof::PoweredOff => Release::Fenced,
        }
    }
}

/// Whether `owner` may still have holders, for all that the sectors of its slot say. While any host
/// of a machine may, that machine must not register its key again.
///
/// A breaker's CLEAR is no proof: it relied on that key being gone.
pub fn may_have_holders(layout: &Layout, slot: Slot, owner: Uuid, scan: &[u8]) -> bool {
    let read = (layout.start(), scan);
    let verdict = Verdict::decode(layout, slot, read).unwrap_or_default();
    Heartbeat::decode(layout, slot, read)
        .map_or(true, |heartbeat| heartbeat.owner == owner && may_linger(&heartbeat, verdict))
}

fn may_linger(heartbeat: &Heartbeat, verdict: Verdict) -> bool {
    let is_vouched_for =
        verdict.generation >= heartbeat.generation && verdict.release >= Release::Fenced;
    heartbeat.state == SlotState::InUse && !is_vouched_for
}

/// This host's machine, as far as fences go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Home {
    /// Only its name and its fencing.
    profile: Profile,
    pub former_owners: Vec<Uuid>,
    pub stopped_owners: Vec<Uuid>,
}

impl Home {
    pub fn new(config: &Config) -> Home {
        let Profile { name, fencing, .. } = config.profile;
        Home {
            profile: Profile { name, fencing, ..Profile::default() },
            former_owners: config.former_owners.clone(),
            stopped_owners: config.stopped_owners.clone(),
        }
    }
}

impl Context {
    /// What must be done to the host of `slot`, if it is dead, before its claims may be void.
    pub fn fence_owed(&self, slot: Slot) -> Option<Fence> {
        let (heartbeat, home) = (self.roster.heartbeat(slot)?, &self.home);
        let (host, verdict) = (self.roster.latest(slot), self.roster.verdict(slot));
        let Profile { name, fencing, .. } = heartbeat.profile;
        let is_done = verdict.generation >= host.generation && verdict.stage >= Stage::Fenced;
        let has_stopped =
            heartbeat.state != SlotState::InUse || home.stopped_owners.contains(&heartbeat.owner);
        // Otherwise a machine that restarts quickly would be switched off again each time.
        let has_restarted = home.former_owners.contains(&heartbeat.owner)
            && name == home.profile.name
            && fencing.boot != home.profile.fencing.boot;
        let means = Fencing { by_command: fencing.by_command && !has_restarted, ..fencing };
        (means.is_required() && !is_done && !has_stopped).then_some(Fence { host, name, means })
    }

    pub fn hindrance(&self, fence: &Fence) -> Option<Hindrance> {
        let mut others = self.roster.members().filter(|(host, _)| *host != fence.host);
        let bystander = others.find(|(_, heartbeat)| fence.strikes(&heartbeat.profile));
        let shared = bystander.map(|(host, _)| Hindrance::SharedWith(host));
        fence.hindrance_for(&self.home.profile).or(shared)
    }

    /// Why `host` is BREAKING and this host can do nothing about it, if a fence is the reason.
    pub fn awaits_fence_elsewhere(&self, host: HostId) -> Option<Hindrance> {
        let is_judged = self.roster.verdict(host.slot).generation >= host.generation;
        self.hindrance(&self.fence_owed(host.slot).filter(|it| is_judged && it.host == host)?)
    }

    /// Whether a dead host, other than that of `slot`, has yet to be fenced. It may have been paused
    /// in the middle of replaying the journal of `slot`.
    pub fn may_be_replaying_unfenced(&self, slot: Slot) -> bool {
        let is_dead = |other| self.roster.has_died(self.roster.latest(other));
        self.roster.slots().any(|it| it != slot && is_dead(it) && self.fence_owed(it).is_some())
    }

    /// Whether the host of `slot` relied on a fence, and lost both its node and its guard during
    /// this boot of this machine. Nobody has seen its holders end.
    pub fn has_orphans_here(&self, slot: Slot) -> bool {
        let home = &self.home;
        self.roster.heartbeat(slot).is_some_and(|it| {
            it.profile.fencing.is_required()
                && it.profile.fencing.boot == home.profile.fencing.boot
                && home.former_owners.contains(&it.owner)
                && !home.stopped_owners.contains(&it.owner)
                && may_linger(it, self.roster.verdict(slot))
        })
    }
}
