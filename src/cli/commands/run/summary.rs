//! What was blocked during a run. Most clients hide a denial's body, so this is what people see.

use crate::output::say;
use crate::session::{Connections, HeldBack, Packages, Report};

const MAX_ROWS: usize = 30;
/// In a large install, dozens of packages have a young release that nobody asked for.
const MAX_HELD_BACK_ROWS: usize = 10;

/// Prints nothing if all went well.
pub(super) fn print(report: &Report) {
    print_held_back(&report.packages);
    print_section(&report.blocked, |count| {
        format!("blocked {count} {}", noun(count))
    });
    print_section(&report.unlisted, |count| {
        format!("let {count} unlisted {} through", noun(count))
    });
    print_section(&report.failed, |count| {
        format!("could not serve {count} {}", noun(count))
    });
    for remedy in &report.packages.remedies {
        say(remedy);
    }
}

fn print_held_back(packages: &Packages) {
    let all = &packages.held_back;
    let heading = match all.len() {
        0 => return,
        1 => "held back releases of 1 package".to_owned(),
        count => format!("held back releases of {count} packages"),
    };
    let shown = &all[..all.len().min(MAX_HELD_BACK_ROWS)];
    let widths = shown.iter().map(|package| releases(package).len());
    let width = widths.max().unwrap_or_default();
    let mut lines = vec![heading];
    for package in shown {
        lines.push(format!(
            "  {:width$}  {}",
            releases(package),
            package.reason
        ));
    }
    if all.len() > shown.len() {
        let rest = all.len() - shown.len();
        lines.push(format!("  and {rest} more; --report FILE lists them"));
    }
    say(lines.join("\n"));
}

fn releases(package: &HeldBack) -> String {
    let first = format!("{}@{}", package.name, package.version);
    match package.count - 1 {
        0 => first,
        others => format!("{first} and {others} more"),
    }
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
