//! An event for people.

use std::time::Duration;

use hylock_daemon::observatory::Event;

use crate::duration;
use crate::text::{escaped, printable};

pub fn line(it: &Event, names_space: bool) -> String {
    let time = it.time.parse::<jiff::Timestamp>().map(|time| format!("{time:.3}"));
    let quoted = |text: &String| format!("{text:?}");
    let parts = [
        it.space.as_ref().filter(|_| names_space).map(|space| format!("{}:", escaped(space))),
        it.lock.as_ref().map(quoted),
        it.mode.as_ref().map(escaped),
        it.host.as_ref().map(|host| match it.event.as_str() {
            "handed_off" => format!("to {host:?}"),
            "host" => quoted(host),
            _ => format!("on {host:?}"),
        }),
        it.state.as_ref().zip(it.slot).map(|(state, slot)| format!("in slot {slot} is {state}")),
        it.pid.map(|pid| format!("pid {pid}")),
        it.command.as_ref().filter(|it| !it.is_empty()).map(quoted),
        it.path.as_ref().map(|path| format!("by {}", escaped(path))),
        it.waited
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|waited| !waited.is_zero())
            .map(|waited| format!("after {}", duration::brief(waited))),
        it.token.map(|token| format!("token {token}")),
        it.abandoned.filter(|&is| is).map(|_| "ABANDONED".into()),
        it.reason.as_ref().map(|reason| format!("({})", escaped(reason))),
        it.message.as_deref().map(printable),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("{} {:<10} {}", time.unwrap_or_default(), escaped(&it.event), parts.join(" "))
}
