//! One line of `hylock watch`. Fields may be added, but these keep their names and meanings.

use std::time::SystemTime;

use hylock::observe::News;
use hylock_core::{Change, LockNews, Refusal};
use serde::{Deserialize, Serialize};

macro_rules! event {
    ($($(#[$doc:meta])* $field:ident: $kind:ty,)*) => {
        /// Something that happened. What does not apply is left out.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Event {
            /// When, in RFC 3339.
            pub time: String,
            /// What.
            pub event: String,
            $(
                $(#[$doc])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: Option<$kind>,
            )*
        }
    };
}

event! {
    /// In which lockspace.
    space: String,
    /// To which lock.
    lock: String,
    /// The mode held or asked for.
    mode: String,
    /// The host that it happened on, or that the lock went to.
    host: String,
    /// That host's slot.
    slot: u16,
    /// What has become of that host.
    state: String,
    /// The client's process.
    pid: u32,
    /// Its command.
    command: String,
    /// The grant's fencing token.
    token: u64,
    /// What the grant took.
    path: String,
    /// How many seconds it took.
    waited: f64,
    /// Whether the lock is abandoned.
    abandoned: bool,
    /// Why a request was refused.
    reason: String,
    /// How many events were missed.
    count: u64,
    /// A sentence for people.
    message: String,
}

impl Event {
    /// One of this kind, with nothing else to it.
    pub fn at(time: SystemTime, kind: &str) -> Event {
        let time = jiff::Timestamp::try_from(time).map(|time| format!("{time:.6}"));
        Event { time: time.unwrap_or_default(), event: kind.into(), ..Event::default() }
    }

    /// One that happens now, and is told in a sentence.
    pub fn saying(kind: &str, message: impl Into<String>) -> Event {
        Event { message: Some(message.into()), ..Event::at(SystemTime::now(), kind) }
    }

    pub(super) fn of(time: SystemTime, news: News) -> Event {
        let (LockNews { name, mode, holder, change }, peer) = match news {
            News::Incident(kind, text) => {
                return Event { message: Some(text), ..Event::at(time, kind) };
            }
            News::Lock(news, peer) => (*news, peer),
        };
        let base = |kind| Event {
            lock: Some(String::from_utf8_lossy(name.as_bytes()).into()),
            mode: Some(mode.to_string()),
            pid: Some(holder.pid),
            command: Some(String::from_utf8_lossy(&holder.label).into()),
            ..Event::at(time, kind)
        };
        match change {
            Change::Requested => base("requested"),
            Change::Granted(grant) => Event {
                token: Some(grant.token),
                path: Some(grant.route.name().into()),
                waited: Some(grant.waited.as_micros() as f64 / 1e6),
                abandoned: Some(grant.abandoned),
                ..base("granted")
            },
            Change::Refused(why) => Event { reason: Some(reason(why).into()), ..base("refused") },
            Change::Released { is_abandoned } => {
                Event { abandoned: Some(is_abandoned), ..base("released") }
            }
            Change::HandedTo(host) => Event {
                host: peer,
                slot: Some(host.slot),
                pid: None,
                command: None,
                ..base("handed_off")
            },
        }
    }
}

fn reason(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Busy => "busy",
        Refusal::Deadlock => "deadlock",
        Refusal::RowFull => "row_full",
        Refusal::Cancelled => "cancelled",
        Refusal::NoLease => "no_lease",
        _ => "invalid",
    }
}
