//! outgate's own messages on standard error.

use std::fmt::{self, Display, Write as _};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use super::standard_error;

/// Prints a message, which may have several lines.
pub(crate) fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    standard_error::write(format!("outgate: {}\n", lines.join("\n")));
}

/// `text` with everything that a terminal would act on spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}

/// Whether a terminal shows `character` as itself.
pub(crate) fn is_printable(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    // The standard library escapes whatever Unicode does not count as printable.
    character.escape_debug().len() == 1
}

/// Prints outgate's own `tracing` events from now on, down to `level`.
pub(crate) fn show_events(level: Level) {
    let only_ours = Targets::new().with_target("outgate", level);
    let subscriber = tracing_subscriber::registry().with(Printer).with(only_ours);
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct Printer;

/// An event's message is one line. Its field `lines`, if it has one, is printed below that.
#[derive(Default)]
struct EventText {
    message: String,
    lines: String,
}

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        let mut text = EventText::default();
        event.record(&mut text);
        let label = if *event.metadata().level() <= Level::WARN {
            "warning: "
        } else {
            ""
        };
        say(format_args!(
            "{label}{}\n{}",
            printable(&text.message),
            text.lines
        ));
    }
}

impl Visit for EventText {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "lines" => self.lines.push_str(value),
            _ => self.message.push_str(value),
        }
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        let _ = write!(self.message, "{value:?}");
    }
}
