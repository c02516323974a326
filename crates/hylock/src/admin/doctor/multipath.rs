//! What a multipath device does when its paths fail.
//!
//! hylock rides through errors and queueing alike. But a holder's own writes, if they queue past the
//! ride-through, land after another host has taken over, and the holder cannot be killed meanwhile.

use std::time::Duration;

use hylock_core::Timings;

use super::system::{ask, attribute};
use super::{Check, Finding};

pub(super) const CHECK: Check = Check("multipath");
/// multipath.conf's default.
const POLLING_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn examine(
    name: &str,
    [major, minor]: [&str; 2],
    table: &str,
    timings: &Timings,
) -> [Finding; 2] {
    let status = ask("dmsetup", &["status", "--major", major, "--minor", minor]);
    let queueing = if table.split_whitespace().any(|word| word == "queue_if_no_path") {
        let kernel = attribute("/sys/module/dm_multipath/parameters/queue_if_no_path_timeout_secs");
        let kernel = kernel.and_then(|it| it.parse().ok()).filter(|&seconds| seconds > 0);
        let maps = ask("multipathd", &["show", "maps", "raw", "format", "%d %Q"]);
        let settings = ask("multipathd", &["show", "config"]).unwrap_or_default();
        let interval = polling_interval(&settings).unwrap_or(POLLING_INTERVAL);
        let daemon = maps.and_then(|maps| retries(&maps, name)).map(|count| interval * count);
        judge(
            name,
            kernel.map(Duration::from_secs).into_iter().chain(daemon).min(),
            interval,
            timings,
        )
    } else {
        CHECK.ok(format!("{name} fails I/O at once while it has no path"))
    };
    [paths(name, &status.unwrap_or_default()), queueing]
}

/// In the status, each path's number is followed by A for active or F for failed.
fn paths(name: &str, status: &str) -> Finding {
    let words: Vec<_> = status.split_whitespace().collect();
    let count = |state| words.windows(2).filter(|it| it[0].contains(':') && it[1] == state).count();
    let (active, failed) = (count("A"), count("F"));
    let text = format!("{name} has {active} of {} paths working", active + failed);
    match (active, failed) {
        (2.., 0) => CHECK.ok(text),
        _ => CHECK.warning(text, "restore or add a path; `multipath -ll` lists them"),
    }
}

/// multipathd shows a number for no_path_retry as "12 chk", and otherwise "on", "off" or "-".
fn retries(maps: &str, name: &str) -> Option<u32> {
    let line = maps.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    line.trim().strip_suffix(" chk")?.parse().ok()
}

fn polling_interval(settings: &str) -> Option<Duration> {
    let value = settings.lines().find_map(|line| line.trim().strip_prefix("polling_interval "))?;
    value.parse::<u32>().ok().filter(|&it| it > 0).map(|it| Duration::from_secs(it.into()))
}

fn judge(name: &str, limit: Option<Duration>, interval: Duration, timings: &Timings) -> Finding {
    let ride_through = timings.ride_through;
    let period = limit.map_or("without end".into(), |limit| format!("for {limit:?}"));
    let text = format!("{name} queues I/O {period} while it has no path");
    if limit.is_some_and(|limit| limit < ride_through) {
        return CHECK.ok(format!("{text}, within the ride-through of {ride_through:?}"));
    }
    // Two thirds leaves time for the paths to be found dead first.
    let retries = match (ride_through * 2 / 3).as_secs() / interval.as_secs() {
        0 => "fail".into(),
        count => count.to_string(),
    };
    CHECK.warning(
        format!(
            "{text}, and the ride-through is {ride_through:?}: on a disk set up like this, a \
             holder's write can land after another host has taken over"
        ),
        format!("set no_path_retry to {retries} in multipath.conf, or use storage fencing"),
    )
}

#[cfg(test)]
mod tests {
    use super::super::Severity;
    use super::*;

    #[test]
    fn the_daemons_limit_is_its_retries_times_its_interval() {
        let maps = "dm-10 30 chk\ndm-1 12 chk\ndm-2 on\n";
        assert_eq!(["dm-1", "dm-2", "dm-3"].map(|it| retries(maps, it)), [Some(12), None, None]);
        let settings = "defaults {\n\tmax_polling_interval 40\n\tpolling_interval 10\n}";
        assert_eq!(polling_interval(settings), Some(Duration::from_secs(10)));
    }

    #[test]
    fn queueing_must_end_within_the_ride_through() {
        let judge = |limit: Option<u64>| {
            judge("dm-1", limit.map(Duration::from_secs), POLLING_INTERVAL, &Timings::default())
        };
        assert_eq!(judge(Some(80)).severity, Severity::Ok);
        assert_eq!(judge(Some(120)).severity, Severity::Warning);
        assert!(judge(None).help.unwrap().contains("no_path_retry to 16"));
    }
}
