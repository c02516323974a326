//! The library's log, on stderr.

use std::fmt;
use std::time::SystemTime;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::text::timestamp;

/// Shows warnings; with `is_verbose`, everything of note; or else what `HYLOCK_LOG` asks for.
pub fn start(is_verbose: bool) -> hylock::Result<()> {
    let (name, help) = ("HYLOCK_LOG", "use off, error, warn, info or debug");
    let level = match std::env::var_os(name).filter(|text| !text.is_empty()) {
        Some(text) => {
            let value = text.to_string_lossy().into_owned();
            value.trim().parse().or(Err(hylock::Error::BadSetting { name, value, help }))?
        }
        None => LevelFilter::WARN,
    };
    tracing_subscriber::fmt()
        .with_max_level(if is_verbose { level.max(LevelFilter::INFO) } else { level })
        .with_writer(std::io::stderr)
        // It would report a closed stderr on stderr, with a panic.
        .log_internal_errors(false)
        .event_format(Line)
        .init();
    Ok(())
}

/// Starts as the program's other messages do, since they share stderr with a command's.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let time = timestamp(SystemTime::now()).unwrap_or_default();
        let warning = if *event.metadata().level() <= Level::WARN { "warning: " } else { "" };
        write!(out, "hylock: {time} {warning}")?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
