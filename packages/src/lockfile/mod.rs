//! Reads which releases a lockfile names. The format is told by the content.

mod bun;
mod cargo;
mod entries;
mod error;
mod json;
mod limits;
mod node;
mod npm;
mod pnpm;
mod poetry;
mod pylock;
mod tables;
#[cfg(test)]
mod tests;
mod uv;
mod yaml;
mod yarn_berry;
mod yarn_classic;

pub use entries::{LeftOut, LeftOutReason, Lockfile};
pub use error::{Format, LockfileError};
pub use limits::MAX_BYTES;

/// Reads a lockfile of npm, pnpm, Yarn, bun, uv, Poetry or cargo, or a `pylock.toml`.
pub fn read(text: &str) -> Result<Lockfile, LockfileError> {
    if text.len() > MAX_BYTES {
        return Err(LockfileError::TooLarge { limit: MAX_BYTES });
    }
    let text = text.trim_start_matches('\u{feff}');
    if let Some(index) = text.lines().position(is_conflict_marker) {
        return Err(LockfileError::MergeConflict { line: index + 1 });
    }
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    if text.trim().is_empty() {
        Err(LockfileError::Empty)
    } else if text.trim_start().starts_with('{') {
        read_json(text)
    } else if has_line("bun-lockfile-format-") {
        Err(LockfileError::BinaryBun)
    } else if has_line("lockfileVersion:") {
        pnpm::read(text)
    } else if has_line("__metadata:") {
        yarn_berry::read(text)
    } else if has_line("# yarn lockfile v") || has_line("  resolved \"") {
        yarn_classic::read(text)
    } else {
        read_toml(text)
    }
}

/// npm, pnpm and Yarn would merge the two sides, and could so choose releases that neither names.
fn is_conflict_marker(line: &str) -> bool {
    line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>")
}

fn read_json(text: &str) -> Result<Lockfile, LockfileError> {
    let document = json::Document::parse(text)?;
    if document.has_workspaces {
        bun::read(&document)
    } else {
        npm::read(&document)
    }
}

fn read_toml(text: &str) -> Result<Lockfile, LockfileError> {
    let document = tables::Document::parse(text)?;
    if pylock::recognises(&document) {
        pylock::read(document)
    } else if poetry::recognises(&document) {
        poetry::read(document)
    } else if uv::recognises(&document) {
        uv::read(document)
    } else if cargo::recognises(&document) {
        cargo::read(document)
    } else {
        Err(LockfileError::Unrecognised)
    }
}
