//! The log, on stderr.

use std::fmt;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;

/// Shows warnings; with `is_verbose`, everything of note; or else what `HYLOCK_LOG` asks for.
pub fn start(is_verbose: bool) -> hylock::Result<()> {
    let level = asked_for()?.unwrap_or(LevelFilter::WARN);
    install(if is_verbose { level.max(LevelFilter::INFO) } else { level }, std::io::stderr);
    Ok(())
}

/// The daemon's log, which never blocks, and by default shows everything of note.
pub fn start_queued(level: Option<LevelFilter>) -> anyhow::Result<()> {
    install(level.or(asked_for()?).unwrap_or(LevelFilter::INFO), || hylock_daemon::log::Queued);
    Ok(hylock_daemon::log::start(std::io::stderr())?)
}

pub fn asked_for() -> hylock::Result<Option<LevelFilter>> {
    let (name, help) = ("HYLOCK_LOG", "use off, error, warn, info or debug");
    let parse = |text: std::ffi::OsString| {
        let value = text.to_string_lossy().into_owned();
        value.trim().parse().or(Err(hylock::Error::BadSetting { name, value, help }))
    };
    std::env::var_os(name).filter(|text| !text.is_empty()).map(parse).transpose()
}

fn install(level: LevelFilter, out: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(out)
        // It would report a closed stderr on stderr, with a panic.
        .log_internal_errors(false)
        .event_format(Line)
        .init();
}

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
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        out.write_str(&hylock_daemon::log::line(*event.metadata().level(), &text))
    }
}
