//! How npm, pnpm, Yarn and bun write where a package comes from.

use super::entries::{Entries, LeftOutReason, file_name, is_web};

const LOCAL_PROTOCOLS: &[&str] = &["file", "link", "portal", "workspace", "root", "exec"];

/// What the text after a package's name stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// A version, a range or a tag.
    Registry,
    Url,
    Local,
    /// Git, or a protocol of one manager's own.
    Other,
}

impl Source {
    pub(super) fn of(text: &str) -> Self {
        if is_web(text) {
            return Self::Url;
        }
        match text.split_once(':') {
            Some((protocol, _)) if LOCAL_PROTOCOLS.contains(&protocol) => Self::Local,
            Some(_) => Self::Other,
            None if text.starts_with(['.', '/']) || text.ends_with(".tgz") => Self::Local,
            // `user/repository` is short for a repository on GitHub.
            None if text.contains('/') => Self::Other,
            None => Self::Registry,
        }
    }
}

/// Splits `name@rest`. An `@` in the first place starts a scope.
pub(super) fn split_name(text: &str) -> (&str, &str) {
    match text.match_indices('@').find(|(place, _)| *place > 0) {
        Some((place, _)) => (&text[..place], &text[place + 1..]),
        None => (text, ""),
    }
}

/// Adds the package `name`, for which a lockfile gives either a version or some other source.
pub(super) fn add(entries: &mut Entries, name: &str, source: &str, file: Option<&str>) {
    match Source::of(source) {
        Source::Registry => {
            let file = file.filter(|file| is_web(file));
            entries.add(name, source, file.as_slice(), None);
        }
        Source::Url => {
            let version = version_in_url(name, source).unwrap_or_default();
            entries.add_by_url(name, &version, source);
        }
        Source::Local => {}
        Source::Other => entries.leave_out(name, LeftOutReason::NotFromRegistry),
    }
}

/// A registry calls its files `NAME-VERSION.tgz`, with no scope.
fn version_in_url(name: &str, url: &str) -> Option<String> {
    let unscoped = name.rsplit('/').next()?;
    let file = file_name(url)?;
    let rest = file.strip_prefix(unscoped)?.strip_prefix('-')?;
    Some(rest.strip_suffix(".tgz")?.to_owned())
}
