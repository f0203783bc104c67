//! One change as a unified diff.

use std::fmt::Write;
use std::time::Duration;

use similar::TextDiff;

use crate::compare::Pair;
use crate::error::Result;
use crate::objects::Objects;
use crate::tree::{Entry, Leaf, Node};

/// Both sides are held in memory, with an index of their lines.
const MAX_TEXT_BYTES: u64 = 4 << 20;
/// After this long the diff is still right, but no longer the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(1);

enum Side {
    Text(String),
    /// It has no lines, for this reason.
    Other(&'static str),
}

/// `name` is the path as it is to be shown. The files' own text is not made safe for a terminal.
pub(crate) fn unified(objects: &Objects, name: &str, pair: Pair) -> Result<String> {
    let mut out = format!("diff --git a/{name} b/{name}\n");
    let mode = |entry: Option<&Entry>| entry.map(|entry| entry.stat.mode);
    // Writing to a string cannot fail.
    let _ = match (mode(pair.before), mode(pair.after)) {
        (None, Some(new)) => writeln!(out, "new file mode {new:06o}"),
        (Some(old), None) => writeln!(out, "deleted file mode {old:06o}"),
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "old mode {old:06o}\nnew mode {new:06o}")
        }
        _ => Ok(()),
    };
    let hash = pair.before.and_then(Entry::hash);
    if hash.is_some() && hash == pair.after.and_then(Entry::hash) {
        return Ok(out);
    }

    let label = |entry: Option<&Entry>, side| match entry {
        Some(_) => format!("{side}/{name}"),
        None => "/dev/null".to_owned(),
    };
    let old_label = label(pair.before, "a");
    let new_label = label(pair.after, "b");
    let _ = match (side(objects, pair.before)?, side(objects, pair.after)?) {
        (Side::Text(old), Side::Text(new)) => {
            let diff = TextDiff::configure()
                .timeout(SEARCH_TIME)
                .diff_lines(&old, &new);
            write!(
                out,
                "{}",
                diff.unified_diff().header(&old_label, &new_label)
            )
        }
        (Side::Other(what), _) | (_, Side::Other(what)) => {
            writeln!(out, "{what} files {old_label} and {new_label} differ")
        }
    };
    Ok(out)
}

fn side(objects: &Objects, entry: Option<&Entry>) -> Result<Side> {
    let Some(entry) = entry else {
        return Ok(Side::Text(String::new()));
    };
    let bytes = match &entry.node {
        Node::Leaf(Leaf::File { .. }) if entry.stat.size > MAX_TEXT_BYTES => {
            return Ok(Side::Other("Large"));
        }
        Node::Leaf(Leaf::File { hash, .. }) => objects.read(*hash)?,
        Node::Leaf(Leaf::Link(target)) => target.to_vec(),
        Node::Leaf(Leaf::Unsaved(_)) => return Ok(Side::Other("Unsaved")),
        Node::Leaf(Leaf::Special(_)) | Node::Folder(_) => Vec::new(),
    };
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(Side::Text(text)),
        _ => Ok(Side::Other("Binary")),
    }
}
