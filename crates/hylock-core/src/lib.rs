//! hylock's disk format and protocol, as pure state machines.
//!
//! Nothing here does I/O, reads a clock or starts a thread. Time, randomness and results come in
//! as arguments and [`Action`]s go out, so the library and the simulator run the same code.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod action;
mod attachments;
mod context;
pub mod format;
mod host;
mod ids;
mod io;
mod locks;
mod member;
mod membership;
mod message;
mod mode;
mod overload;
mod report;
mod reservation;
mod roster;
pub mod saved;
mod scans;
mod time;
mod tokens;
mod traffic;

pub use action::{
    Action, Config, Demand, Ending, Grant, Handle, Holder, JoinError, Lapse, Refusal, Replay,
    Request, TOKEN_WINDOW, Tenure,
};
pub use host::Host;
pub use ids::{
    Bytes, HostId, LABEL_MAX, Label, LockName, NAME_MAX, Rank, Slot, Ticket, Uuid, VALUE_MAX, Value,
};
pub use io::{Io, IoFailed, IoResult, Purpose, Step};
pub use membership::{Fence, Hindrance, Proof, Stopper, Traces, forget, may_have_holders, rebuild};
pub use message::{Beat, Facts, Message, Says, Stamp};
pub use mode::{Mode, UnknownMode};
pub use overload::{Channel, Load, Pace, Thresholds};
pub use report::Report;
pub use reservation::{Reserve, Reserved};
pub use roster::{Presence, Roster, SpaceReplaced, Standing};
pub use time::{Instant, Timings, TimingsError};
pub use tokens::lost_ceiling;
pub use traffic::{Change, Condition, LockNews, Route, Traffic, Waiting};

/// No token, generation, pulse or Lamport time from a disk or a peer is believed from here up.
const COUNTER_MAX: u64 = 1 << 60;
