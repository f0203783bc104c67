//! What was blocked during a run. Most clients hide a denial's body, so this is what people see.

use crate::output::say;
use crate::session::{Connections, Report};

const MAX_ROWS: usize = 30;

/// Prints nothing if all went well.
pub(super) fn print(report: &Report) {
    print_section(&report.blocked, |count| {
        format!("blocked {count} {}", noun(count))
    });
    print_section(&report.unlisted, |count| {
        format!("let {count} unlisted {} through", noun(count))
    });
    print_section(&report.failed, |count| {
        format!("could not serve {count} {}", noun(count))
    });
}

fn noun(count: u64) -> &'static str {
    if count == 1 {
        "connection"
    } else {
        "connections"
    }
}

fn print_section(connections: &Connections, heading: impl Fn(u64) -> String) {
    if connections.count > 0 {
        say(format_args!(
            "{}\n{}",
            heading(connections.count),
            table(connections).join("\n")
        ));
    }
}

fn table(connections: &Connections) -> Vec<String> {
    let shown = &connections.groups[..connections.groups.len().min(MAX_ROWS)];
    let mut target_width = 0;
    let mut reason_width = 0;
    for group in shown {
        target_width = target_width.max(group.target().len());
        // Only a reason with a flag after it needs padding.
        if group.fix.is_some() {
            reason_width = reason_width.max(group.reason.len());
        }
    }
    let mut lines = Vec::new();
    let mut not_shown = connections.count;
    for group in shown {
        let row = format!(
            "  {:target_width$} {:>3}x  {:reason_width$} {}",
            group.target(),
            group.count,
            group.reason,
            group.fix.as_deref().unwrap_or_default()
        );
        lines.push(row.trim_end().to_owned());
        if let Some(note) = &group.note {
            lines.push(format!("    {note}"));
        }
        not_shown -= group.count;
    }
    if not_shown > 0 {
        lines.push(format!(
            "  and {not_shown} more; --log FILE records them all"
        ));
    }
    lines
}
