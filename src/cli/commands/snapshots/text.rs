//! Words for paths and runs. A command chose the paths, so they are made safe for a terminal.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use outgate_snapshot::{FileType, Listing, NotSaved, RunKind, RunSummary};

use crate::output::printable;

/// The path on one line. One with anything unusual in it is quoted, with that spelled out.
pub(super) fn path(path: &Path) -> String {
    let mut spelled = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        let text = chunk.valid().replace('\\', "\\\\").replace('"', "\\\"");
        spelled.push_str(&printable(&text));
        spelled.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if spelled.as_bytes() == path.as_os_str().as_bytes() {
        return spelled;
    }
    format!("\"{spelled}\"")
}

/// The same, with a slash after a folder.
pub(super) fn typed_path(name: &Path, file_type: FileType) -> String {
    match file_type {
        FileType::Folder => format!("{}/", path(name)),
        _ => path(name),
    }
}

/// A path for a message, which loses its middle if it would fill the screen.
pub(super) fn shortened(text: String) -> String {
    const KEPT_AT_EACH_END: usize = 100;
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= 2 * KEPT_AT_EACH_END {
        return text;
    }
    let start: String = characters[..KEPT_AT_EACH_END].iter().collect();
    let end: String = characters[characters.len() - KEPT_AT_EACH_END..]
        .iter()
        .collect();
    format!("{start}...{end}")
}

pub(super) fn not_saved(item: &NotSaved) -> String {
    let name = shortened(typed_path(&item.path, item.file_type));
    if item.reason.is_routine() {
        return name;
    }
    format!("{name} ({})", item.reason)
}

pub(super) fn count(number: u64, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}

pub(super) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn command(run: &RunSummary) -> String {
    match &run.kind {
        RunKind::Command(command) => command.clone(),
        RunKind::Undo { of, .. } => format!("outgate undo --run {of}"),
    }
}

/// The command on one short line.
pub(super) fn short_command(run: &RunSummary) -> String {
    shortened(printable(&command(run)))
}

/// One indented line for each of the first `limit` items, and one for all the rest.
pub(super) fn rows<T>(listing: &Listing<T>, limit: usize, row: impl Fn(&T) -> String) -> String {
    let mut lines = String::new();
    let shown = listing.items().iter().take(limit);
    let not_shown = listing.count() - shown.len() as u64;
    for item in shown {
        lines.push_str(&format!("\n  {}", row(item)));
    }
    if not_shown > 0 {
        lines.push_str(&format!("\n  and {not_shown} more"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn only_an_unusual_path_is_quoted() {
        let shown = |bytes: &[u8]| path(Path::new(OsStr::from_bytes(bytes)));
        assert_eq!(shown("src/a b/é.rs".as_bytes()), "src/a b/é.rs");
        assert_eq!(shown(b"a\nb\x1b[2J\xff"), r#""a\nb\u{1b}[2J\xff""#);
        assert_eq!(shown(br"a\nb"), r#""a\\nb""#);
    }
}
