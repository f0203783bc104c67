//! The `yarn.lock` of Yarn 1, which looks like YAML and is not.

use super::entries::{Entries, LeftOutReason, Lockfile};
use super::error::{Format, LockfileError};
use super::limits;
use super::node::{self, Source};

struct Block<'a> {
    line: usize,
    /// Each `NAME@RANGE` that led to this package, with commas between them.
    requests: &'a str,
    /// How far its own fields are indented. Its dependencies are indented further.
    indent: Option<usize>,
    version: Option<&'a str>,
    resolved: Option<&'a str>,
}

pub(super) fn read(text: &str) -> Result<Lockfile, LockfileError> {
    limits::check_marks(text, b"\n")?;
    let mut entries = Entries::new(Format::YarnClassic);
    for block in blocks(text)? {
        add(&mut entries, &block)?;
    }
    Ok(entries.finish())
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, LockfileError> {
    let mut blocks: Vec<Block<'_>> = Vec::new();
    for (line, written) in (1..).zip(text.lines()) {
        let content = written.trim();
        if let Some(version) = content.strip_prefix("# yarn lockfile v") {
            Format::YarnClassic.check_version(version, 1..=1)?;
        }
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let indent = written.len() - written.trim_start().len();
        match (content.strip_suffix(':'), blocks.last_mut()) {
            (Some(requests), _) if indent == 0 => blocks.push(Block {
                line,
                requests,
                indent: None,
                version: None,
                resolved: None,
            }),
            (_, Some(block)) if indent > 0 => block.add_field(indent, content),
            _ => return Err(LockfileError::at_line(line, "expected a package")),
        }
    }
    Ok(blocks)
}

impl<'a> Block<'a> {
    fn add_field(&mut self, indent: usize, content: &'a str) {
        if indent > *self.indent.get_or_insert(indent) {
            return;
        }
        let (key, value) = content.split_once(' ').unwrap_or((content, ""));
        match unquoted(key.trim_end_matches(':')) {
            "version" => self.version = Some(unquoted(value)),
            "resolved" => self.resolved = Some(unquoted(value)),
            _ => {}
        }
    }

    /// The package's real name, and where it was asked for. An alias or another source overrides
    /// the plain ranges that share its block.
    fn request(&self) -> (&'a str, Source) {
        let mut plain_name = "";
        for request in self.requests.split(',') {
            let (name, range) = node::split_name(unquoted(request));
            if let Some(real) = range.strip_prefix("npm:") {
                return (node::split_name(real).0, Source::Registry);
            }
            match Source::of(range) {
                Source::Registry if plain_name.is_empty() => plain_name = name,
                Source::Registry => {}
                source => return (name, source),
            }
        }
        (plain_name, Source::Registry)
    }
}

fn add(entries: &mut Entries, block: &Block<'_>) -> Result<(), LockfileError> {
    let Some(version) = block.version else {
        let reason = "the package has no version";
        return Err(LockfileError::at_line(block.line, reason));
    };
    let (name, asked_from) = block.request();
    let resolved = block.resolved.filter(|url| !url.is_empty());
    match (asked_from, resolved.map(Source::of)) {
        (Source::Local, _) | (_, Some(Source::Local)) => {}
        (Source::Other, _) | (_, Some(Source::Other)) => {
            entries.leave_out(name, LeftOutReason::NotFromRegistry);
        }
        (Source::Url, _) => entries.add_by_url(name, version, resolved.unwrap_or_default()),
        (Source::Registry, _) => node::add(entries, name, version, resolved),
    }
    Ok(())
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches('"')
}
