//! What a run did to the cache layers, in a line for each kind of thing.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use outgate_sandbox::{Eviction, EvictionReason};

use crate::output::say;
use crate::session::Report;

const MAX_NAMED: usize = 3;

pub(super) fn print(report: &Report) {
    if !report.installed_in_caches.is_empty() {
        say(installed(&report.installed_in_caches));
    }
    if !report.evicted.is_empty() {
        say(evicted(&report.evicted));
    }
}

fn installed(programs: &[PathBuf]) -> String {
    let names = list(programs.iter().map(PathBuf::as_path), programs.len());
    let verb = if programs.len() == 1 {
        "exists"
    } else {
        "exist"
    };
    format!("{names} went into a cache layer, and {verb} only for sandboxed runs in this project")
}

fn evicted(evictions: &[Eviction]) -> String {
    let size = ByteSize::b(evictions.iter().map(|eviction| eviction.bytes).sum());
    let projects = evictions.iter().filter_map(|one| one.project.as_deref());
    let mut names = list(projects, evictions.len());
    if evictions.iter().all(|one| one.project.is_none()) {
        names = "other projects".to_owned();
    }
    let has = |reason| evictions.iter().any(|one| one.reason == reason);
    let keys = match (has(EvictionReason::Age), has(EvictionReason::Size)) {
        (true, true) => "max_age and max_size",
        (true, false) => "max_age",
        (false, _) => "max_size",
    };
    format!("removed the cache layers of {names} ({size}), which were over [caches] {keys}")
}

/// Names the first few of `count` paths.
fn list<'a>(paths: impl Iterator<Item = &'a Path>, count: usize) -> String {
    let named: Vec<_> = paths
        .take(MAX_NAMED)
        .map(|path| format!("{path:?}"))
        .collect();
    match count - named.len() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_programs_take_one_line() {
        let programs = ["/a", "/b\n", "/c", "/d", "/e"].map(PathBuf::from);
        assert_eq!(
            installed(&programs),
            r#""/a", "/b\n", "/c" and 2 more went into a cache layer, and exist only for sandboxed runs in this project"#
        );
    }
}
