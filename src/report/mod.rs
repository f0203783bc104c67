//! What outgate tells people and programs: warnings, the summary, the log and metrics.

mod admin;
mod log;
mod metrics;
#[cfg(target_os = "linux")]
mod summary;

use std::fmt::{self, Display};
use std::io::Write;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub(crate) use self::admin::serve as serve_admin;
pub(crate) use self::log::Log;
pub(crate) use self::metrics::Metrics;
#[cfg(target_os = "linux")]
pub(crate) use self::summary::Summary;

/// Prints a message of outgate's own to standard error.
pub(crate) fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    // A closed standard error is no reason to stop.
    let _ = std::io::stderr().write_all(format!("outgate: {}\n", lines.join("\n")).as_bytes());
}

/// `text` with everything that a terminal would act on spelled out.
pub(crate) fn printable(text: &str) -> String {
    let escape = |c: char| {
        if "\"'\\".contains(c) {
            c.to_string()
        } else {
            c.escape_debug().to_string()
        }
    };
    text.chars().map(escape).collect()
}

/// Shows outgate's own events on standard error. `OUTGATE_LOG=debug` shows more.
pub(crate) fn start_tracing() {
    let level = std::env::var("OUTGATE_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Line)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("outgate", level));
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Line
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let label = if *event.metadata().level() <= Level::WARN {
            "warning: "
        } else {
            ""
        };
        writeln!(writer, "outgate: {label}{}", printable(&message))
    }
}
