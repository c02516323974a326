//! What to explore, and within which bounds. Times count from when the scripts start.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use hylock_core::{Instant, Mode, Slot, Timings};

/// Short, since every beat until a death is explored.
pub(crate) const TIMINGS: Timings = Timings {
    beat: Duration::from_secs(1),
    lease: Duration::from_secs(4),
    grace: Duration::from_secs(1),
    ride_through: Duration::from_secs(8),
    keep: Duration::from_secs(10),
    quarantine: None,
};

/// The scripts start between two beats, once the members have chosen their witnesses.
pub(crate) const START: Instant = Instant(6_500_000_000);

/// Whoever still waits after this long never gets an answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

/// One line of a client's script. Those that need a hold are skipped if it was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Lock(Mode),
    Try(Mode),
    Convert(Mode),
    /// A value of one byte, from 1 to 7.
    Set(u8),
    /// At any time after the last call, answered or not.
    Cancel,
    Release,
    Abandon,
    Leave,
    Until(Duration),
}

/// What may befall a host, once, at any step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Nobody is told. Its holder works until its guard's last moment, and its writes may land at
    /// any later time.
    Vanish,
    /// Its holder dies, and its slot is marked STOPPED.
    Kill,
    /// Its I/O neither lands nor returns for this long.
    Stall(Duration),
    /// The same, and all its messages are lost.
    Isolate(Duration),
    /// Its core does not run for this long, though its holder does.
    Pause(Duration),
}

/// One host and its client.
#[derive(Clone, Debug, Default)]
pub struct Role {
    pub slot: Slot,
    /// Whether it begins to join when the scripts start, instead of being a member by then.
    pub is_newcomer: bool,
    pub waits_for_slot: bool,
    pub script: Vec<Step>,
    pub mishaps: Vec<Mishap>,
    pub may_lapse: bool,
}

/// How many of each fault one run may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Budget {
    /// Of reads, and of writes whether they land or not. A write that cheats counts too.
    pub errors: u8,
    /// Sectors that are garbled in a read that meets their write.
    pub tears: u8,
    /// Of messages, silently or with the link closing.
    pub losses: u8,
    pub repeats: u8,
    /// Jumps of the clock while something else could happen.
    pub delays: u8,
    /// Steps out of the prompt order, outside [`Scenario::every_order`].
    pub detours: u8,
}

/// An assumption of the protocol for the world to break, which shows that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cheat {
    WritesReturnBeforeTheyLand,
    HoldersOutliveTheGrace,
}

/// Something that some run must come to, or the scenario does not test what it claims to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Landmark {
    /// This host is granted the lock while or after another held it.
    Follows(usize),
    HeldTogether,
    Busy,
    Deadlock,
    Cancelled,
    ValueSeen(u8),
    AbandonmentSeen,
    /// This newcomer joins.
    Joins(usize),
    NoSlot,
    Accused,
    Broken,
    /// A vanished host's write lands after it has been broken.
    LateWrite,
    RodeThrough,
    Lapsed,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub roles: Vec<Role>,
    pub has_links: bool,
    /// Whether each link keeps its order, and a write returns in the step in which it lands. That
    /// leaves some runs out, and brings longer scripts within reach.
    pub is_coarse: bool,
    /// The times at which every order of events is tried. At all others, whatever can happen does
    /// so promptly and in one fixed order, until every script has ended.
    pub every_order: Vec<RangeInclusive<Duration>>,
    /// The order is fixed too once any newcomer has begun more attempts than this, since joiners
    /// can beat each other for ever while the clock stands still.
    pub attempts: u8,
    pub budget: Budget,
    pub cheat: Option<Cheat>,
    /// Whether every run must end with the lock held.
    pub ends_held: bool,
    pub landmarks: Vec<Landmark>,
}

impl fmt::Display for Scenario {
    /// The bounds.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let links = if self.has_links { "links" } else { "no links" };
        let grain = if self.is_coarse { ", coarse" } else { "" };
        write!(f, "{} hosts, {links}{grain}", self.roles.len())?;
        self.every_order.iter().try_for_each(|span| write!(f, ", every order at {span:?}"))?;
        if self.roles.iter().any(|role| role.is_newcomer) {
            write!(f, ", attempts {}", self.attempts)?;
        }
        let Budget { errors, tears, losses, repeats, delays, detours } = self.budget;
        let names = ["errors", "tears", "losses", "repeats", "delays", "detours"];
        for (name, count) in names.iter().zip([errors, tears, losses, repeats, delays, detours]) {
            if count > 0 {
                write!(f, ", {name} {count}")?;
            }
        }
        self.roles.iter().flat_map(|role| &role.mishaps).try_for_each(|it| write!(f, ", {it:?}"))
    }
}
