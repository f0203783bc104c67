//! The part of the summary that `--explain` adds, and the line that suggests it.

use std::io::{self, IsTerminal};
use std::ops::RangeInclusive;

use crate::explain::{Refusal, Refusals};
use crate::output::say;
use crate::session::Report;
use crate::status::{CANNOT_RUN, NOT_FOUND};

/// With the value 1, it does what `--explain` does. That weakens nothing.
pub(super) const VARIABLE: &str = "OUTGATE_EXPLAIN";
const MAX_ROWS_OF_A_KIND: usize = 20;
/// A longer cell pushes the rest of its own row aside, and no other.
const MAX_PADDING: usize = 60;
const NEVER_STARTED: [u8; 2] = [CANNOT_RUN, NOT_FOUND];
const SIGNALLED: RangeInclusive<u8> = 129..=192;

/// How outgate was started.
#[derive(Clone, Copy)]
pub(in crate::cli::commands) enum Entry {
    Run,
    /// A shim takes no flags.
    Shim,
}

pub(super) fn print(refusals: &Refusals) {
    if !refusals.groups.is_empty() {
        let rows = table(&refusals.groups).join("\n");
        say(format_args!(
            "the sandbox kept these from the command\n{rows}"
        ));
    } else if refusals.incomplete.is_none() {
        say("no file, socket, localhost port or variable was kept from the command");
    }
    if let Some(why) = &refusals.incomplete {
        say(format_args!("--explain: {why}"));
    }
}

/// For a run that was not explained.
pub(super) fn suggest(report: &Report, entry: Entry) {
    if !is_plain_failure(report.status) || report.blocked.count > 0 || !io::stderr().is_terminal() {
        return;
    }
    let how = match entry {
        Entry::Run => "--explain".to_owned(),
        Entry::Shim => format!("{VARIABLE}=1"),
    };
    say(format_args!(
        "if the sandbox is why that failed, run it again with {how} to see what was refused"
    ));
}

/// The summary's advice is given as flags, and as steps to take outside the sandbox.
pub(super) fn advise_on_shim(report: &Report, entry: Entry) {
    let Entry::Shim = entry else {
        return;
    };
    let has_flags = report
        .blocked
        .groups
        .iter()
        .any(|group| group.fix.is_some())
        || report
            .refused
            .groups
            .iter()
            .any(|group| group.fix.is_some());
    if has_flags {
        say(
            "a shim takes no flags; put the rule into outgate.toml and run `outgate trust`, or add \
             the flag to the command that `outgate shim list` shows",
        );
    }
    if !report.hints.is_empty() || !report.installed_in_caches.is_empty() {
        say("to run a program outside the sandbox, use the path that `outgate shim list` shows");
    }
}

fn is_plain_failure(status: u8) -> bool {
    status != 0 && !NEVER_STARTED.contains(&status) && !SIGNALLED.contains(&status)
}

fn table(groups: &[Refusal]) -> Vec<String> {
    let kinds = || groups.chunk_by(|one, next| one.kind == next.kind);
    let shown = || kinds().flat_map(|alike| alike.iter().take(MAX_ROWS_OF_A_KIND));
    let kind_width = width(shown().map(|group| group.kind.to_string()));
    let subject_width = width(shown().map(subject));
    // Only a reason with a flag after it needs padding.
    let reason_width = width(shown().filter(|group| group.fix.is_some()).map(reason));
    let mut lines = Vec::new();
    for group in shown() {
        let row = format!(
            "  {:kind_width$}  {:subject_width$}  {:reason_width$}  {}",
            group.kind,
            subject(group),
            reason(group),
            group.fix.as_deref().unwrap_or_default()
        );
        lines.push(row.trim_end().to_owned());
    }
    let not_shown = groups.len() - lines.len();
    if not_shown > 0 {
        lines.push(format!("  and {not_shown} more; --report FILE lists them"));
    }
    lines
}

fn width(cells: impl Iterator<Item = String>) -> usize {
    let widths = cells.map(|cell| cell.chars().count());
    widths
        .filter(|&width| width <= MAX_PADDING)
        .max()
        .unwrap_or(0)
}

fn subject(group: &Refusal) -> String {
    match group.count {
        1 => group.subject.clone(),
        count => format!("{} and {} more", group.subject, count - 1),
    }
}

fn reason(group: &Refusal) -> String {
    match &group.warning {
        Some(warning) => format!("{}; {warning}", group.reason),
        None => group.reason.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::is_plain_failure;

    #[test]
    fn a_signal_or_a_missing_program_is_no_plain_failure() {
        let plain = [0, 1, 126, 127, 128, 130, 143, 255].map(is_plain_failure);
        assert_eq!(plain, [false, true, false, false, true, false, false, true]);
    }
}
