//! What goes into a [`Host`](crate::Host) and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::{HOST_NAME_MAX, Journal, Profile, SlotState};
use crate::{
    Bytes, Fence, HostId, Instant, Io, Label, Message, Mode, Purpose, Report, Reserve, Route, Slot,
    Thresholds, Uuid, Value,
};

/// How far a pulse sets the token ceiling ahead. Each death skips up to this many tokens, so they
/// stay below 2^53 for eight million deaths.
pub const TOKEN_WINDOW: u64 = 1 << 30;

/// Everything that a host is told before it joins.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// What its heartbeat says of it.
    pub profile: Profile,
    /// Fresh random bits for every host. Two hosts with one seed could both win a slot.
    pub seed: Uuid,
    /// Owners that ran on this machine and whose node and guard have both exited. Their slots are
    /// preferred, and reused even after a crash, since no write of theirs can still land.
    pub former_owners: Vec<Uuid>,
    /// Those of them whose holders were seen to end, and which therefore need no fence.
    pub stopped_owners: Vec<Uuid>,
    /// Whether to wait while live hosts fill every slot.
    pub wait_for_slot: bool,
    /// Join this slot or none. Where slots are fixed it must be given, and exist.
    pub only_slot: Option<Slot>,
    /// Where slots are fixed: its lease and ride-through, if not the lockspace's.
    pub lease: Option<Duration>,
    /// When it counts as overloaded.
    pub overload: Thresholds,
    /// Whether the driver can answer [`Action::Replay`].
    pub can_replay: bool,
    /// [`TOKEN_WINDOW`], unless a test wants to reach the ceiling.
    pub token_window: u64,
}

/// Who is asking, for display.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    /// Its process.
    pub pid: u32,
    /// Its command, or whatever it likes.
    pub label: Label,
}

/// A request for a lock.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// From 1 to [`NAME_MAX`](crate::NAME_MAX) bytes.
    pub name: &'a str,
    /// The mode to hold it in.
    pub mode: Mode,
    /// Whether to be refused, instead of waiting, if the lock is in use.
    pub is_try: bool,
    /// Who is asking.
    pub holder: Holder,
}

/// Names one request, and the hold that it becomes. A host never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Handle {
    pub(crate) row: u32,
    pub(crate) serial: u64,
}

impl Handle {
    /// The row of its lock.
    pub fn row(self) -> u32 {
        self.row
    }
}

/// A lock, held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    /// The mode now held.
    pub mode: Mode,
    /// Above the token of every earlier conflicting grant of this lock.
    pub token: u64,
    /// Whether a writer may have died holding the lock.
    pub abandoned: bool,
    /// The lock's value. It is current in every mode that conflicts with protected write.
    pub value: Value,
    /// For display: what it took.
    pub route: Route,
    /// For display: how long.
    pub waited: Duration,
}

/// Why a request, a conversion or a change of value came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Refusal {
    /// A try met a holder or an earlier waiter.
    Busy,
    /// An earlier conversion waits for this hold to end.
    Deadlock,
    /// This host's cell in the lock's row has no room, and no idle claim to evict.
    RowFull,
    /// The caller cancelled it.
    Cancelled,
    /// The name is empty or too long, or its row is not attached.
    BadName,
    /// The hold is not in a mode that may set the value.
    NotSoleWriter,
    /// No such hold, or its last call is still unanswered.
    BadHandle,
    /// The host has not joined, is leaving or has lapsed.
    NoLease,
}

/// How a hold ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ending {
    /// The holder finished its work.
    Normal,
    /// The holder died or gave up. A writer leaves the lock abandoned.
    Abandoned,
    /// The holder left nothing half done, but has not repaired what it may have found. A writer
    /// leaves the lock abandoned, and its host's journal needs no replay.
    Unrepaired,
}

/// What others want of a hold that is in their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Demand {
    /// They wait for it.
    Waiting,
    /// One asks for its holder to be stopped.
    Eviction,
}

/// Why a lease is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Lapse {
    /// The deadline passed while the host was not running.
    #[error("this host did not run for a whole lease")]
    Paused,
    /// No pulse completed in time.
    #[error("the storage took no heartbeat for the whole ride-through")]
    StorageLost,
    /// Neither the storage nor enough witnesses answered.
    #[error("neither the storage nor this host's witnesses answered for a whole lease")]
    Unwitnessed,
    /// A writer gave up on a host with a journal, which must be replayed before its locks move.
    #[error("a writer died, and this host's journal must be replayed")]
    JournalUnfinished,
    /// Its slot shows another owner.
    #[error("another host is in this host's slot")]
    SlotTaken,
    /// Its slot shows an older pulse than one that had completed, or its cell hid a held lock.
    #[error("the storage went back to an older state")]
    RolledBack,
    /// Its heartbeat kept being destroyed, or no read returned, so peers may take it for dead.
    #[error("this host could not read its own heartbeat back for longer than the ride-through")]
    Illegible,
    /// Another host's claim proves that both hold a lock.
    #[error("the storage lost a claim, and another host took a lock that this one held")]
    Overlap,
    /// A peer's pulses keep completing, and do not show here.
    #[error("hosts are using different copies of the lockspace")]
    Diverged,
    /// A verdict names it.
    #[error("this host was declared dead")]
    Broken,
    /// The storage holds another lockspace now, or none.
    #[error("the lockspace was removed, replaced or formatted again, or lost both superblocks")]
    SpaceReplaced,
    /// The guard is gone or has fired.
    #[error("this host's guard process ended")]
    GuardLost,
    /// Its machine's key is no longer registered on a fence disk.
    #[error("this machine was fenced off a data disk")]
    Fenced,
    /// The daemon that served this process is gone.
    #[error("the daemon that served this process ended")]
    DaemonLost,
    /// Only one hold is over: a request asked for its holder to be stopped.
    #[error("its holder was evicted")]
    Evicted,
}

/// Why no slot could be had.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinError {
    /// Every slot is taken.
    NoSlot {
        /// How many have hosts that are not known to be dead.
        live: usize,
        /// Those that need `forget`: their host crashed, or a race shut their door.
        stuck: Vec<Slot>,
        /// Those whose heartbeat cannot be read.
        damaged: Vec<Slot>,
    },
    /// The host of this slot ran during this boot of this machine, and may have left holders that
    /// only a fence can stop. A live host here would keep others from fencing it.
    Orphans(Slot),
    /// I/O kept failing.
    Storage,
    /// The storage holds another lockspace now.
    SpaceReplaced,
}

/// What a guard needs to free the slot of a node that has exited: see [`Stopper`](crate::Stopper).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tenure {
    /// The host that this attempt makes, if it wins.
    pub host: HostId,
    /// The attempt.
    pub owner: Uuid,
    /// The heartbeat that the attempt found free: its owner, state and pulse.
    pub(crate) found: (Uuid, SlotState, u64),
    /// At least every token that earlier hosts of the slot drew.
    pub(crate) ceiling: u64,
    /// At least every token that those of them drew who died.
    pub(crate) dead_ceiling: u64,
}

/// A dead host's journal. Its claims stand while it is replayed, and no other replay of it runs.
///
/// It may have been replayed already, in whole or in part: a replayer marks a journal clean when
/// it has finished, and skips a clean one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replay {
    /// The dead host.
    pub host: HostId,
    /// Its name.
    pub name: Bytes<HOST_NAME_MAX>,
    /// What it published.
    pub journal: Journal,
}

/// What a host asks of its driver, which must act in the order given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    /// Start this, and report to [`Host::handle_io`](crate::Host::handle_io).
    Io(Purpose, Io),
    /// Send this, dialling if need be. Losing it is safe.
    Send(HostId, Message),
    /// The host is about to try a slot's door. Tell the guard and the machine's state folder.
    Tenure(Tenure),
    /// Every slot is taken, and the host waits for one. Said once.
    WaitingForSlot,
    /// Holders must be told to stop at this time, and be gone one grace later. Tell the guard.
    Deadline(Instant),
    /// Requests are welcome from now on.
    Joined(HostId),
    /// A request or a conversion succeeded.
    Granted(Handle, Grant),
    /// A request, a conversion or a change of value failed. Only a request's handle dies with it.
    Refused(Handle, Refusal),
    /// The new value is durable.
    ValueSet(Handle),
    /// The hold is over, and its handle dead.
    Released(Handle),
    /// [`Host::clear_marks`](crate::Host::clear_marks) has finished.
    MarksCleared,
    /// Replay this, and report to [`Host::replay_ended`](crate::Host::replay_ended). A replayer is
    /// a holder: it must be stopped like any other when the lease ends.
    Replay(Box<Replay>),
    /// Do this, and report to [`Host::fence_ended`](crate::Host::fence_ended). Like a replayer, it
    /// must be stopped when the lease ends.
    Fence(Box<Fence>),
    /// Do this, and report to [`Host::reserve_ended`](crate::Host::reserve_ended).
    Reserve(Reserve),
    /// The row that [`Host::attach`](crate::Host::attach) gave this number is no longer used.
    Detached(u32),
    /// For the log.
    Report(Report),
    /// Stop every holder, and release each hold once its holder is gone. Calls that were waiting
    /// have been refused. To go on, join again as a new host.
    Lapsed(Lapse),
    /// Only refusals can follow. No write is in flight, and none will follow.
    Ended(Result<(), JoinError>),
}
