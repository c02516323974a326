//! Durations as people type and read them.

use std::time::Duration;

use jiff::fmt::friendly::{Designator, Spacing, SpanParser, SpanPrinter};
use jiff::{SignedDuration, SpanRelativeTo};

/// Reads `100ms`, `2m`, `1m30s`, `1d`, or bare seconds as flock(1) does: `0`, `5`, `.5`.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected seconds, or a duration such as 100ms, 2m or 1m30s";
    let text = text.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).map_err(|_| EXPECTED);
    }
    SpanParser::new()
        .parse_span(text)
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| EXPECTED)
}

/// Exact, in a form that [`parse`] reads: `1m30s`.
pub fn exact(duration: Duration) -> String {
    let printer = SpanPrinter::new().designator(Designator::Compact).spacing(Spacing::None);
    printer.duration_to_string(&duration.try_into().unwrap_or(SignedDuration::MAX))
}

/// Its two largest units, down to seconds: `3d4h`, `2m5s`, `0s`.
pub fn rough(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (0, hours, minutes, _) => format!("{hours}h{minutes}m"),
        (days, hours, ..) => format!("{days}d{hours}h"),
    }
}

/// As [`rough`], but finer below a minute: `850us`, `12.5ms`, `3.2s`.
pub fn brief(duration: Duration) -> String {
    match duration.as_micros() {
        micros @ ..1000 => format!("{micros}us"),
        ..60_000_000 => format!("{duration:.1?}"),
        _ => rough(duration),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_as_people_write_them_and_print_back() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("5", 5000),
            (".5", 500),
            ("1.5s", 1500),
            ("100ms", 100),
            ("2m", 120_000),
            ("1m30s", 90_000),
            (" 1 min 30 sec ", 90_000),
            ("1d", 86_400_000),
        ] {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse(text), Ok(duration), "{text}");
            assert_eq!(parse(&exact(duration)), Ok(duration), "{text}");
        }
    }

    #[test]
    fn nonsense_is_no_duration() {
        for text in ["", "-1", "-1s", "1s ago", "nan", "inf", "1e99", "fast", "1month", "ms"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ages_show_two_units() {
        let ages = [0, 59, 125, 3725, 273_600].map(Duration::from_secs).map(rough);
        assert_eq!(ages, ["0s", "59s", "2m5s", "1h2m", "3d4h"]);
    }
}
