//! Reads the formats that package managers keep their settings in.
//!
//! Every format gives the same thing: a list of values, each with its keys and its position. A change
//! replaces the bytes of one value, so the rest of the file stays as its author wrote it.

mod git;
mod ini;
mod java;
mod lines;
mod maven;
mod netrc;
mod script;
mod text;
mod toml;
mod yaml;

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const MAX_ENTRIES: usize = 20_000;
/// Each entry holds all of its keys, so depth costs memory.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Toml,
    /// JSON is read as this too.
    Yaml,
    MavenXml,
    Git,
    Npmrc,
    /// Yarn 1's `key value` lines.
    Yarnrc,
    /// The INI dialect of Python's `configparser`.
    PythonIni,
    /// `NAME=VALUE` lines, with no quoting.
    GoEnv,
    JavaProperties,
    /// A JVM's command line, with its `-Dname=value` options.
    JavaOptions,
    Netrc,
    /// Code with braces, string literals and C's comments: Groovy, Kotlin and `apt.conf`.
    Script,
    /// Text with `#` comments, in which only URLs matter.
    UrlList,
    /// The value of one variable.
    Variable,
}

/// A parsed file or variable.
pub(crate) struct Document {
    pub(crate) format: Format,
    pub(crate) entries: Vec<Entry>,
    comments: Vec<Range<usize>>,
    has_byte_order_mark: bool,
    bytes: Vec<u8>,
    /// The same as `bytes`, with `?` for each byte that is not UTF-8. So positions fit both.
    text: String,
}

/// One value.
#[derive(Clone)]
pub(crate) struct Entry {
    /// The way to it from the top of the file. An item of a list has its number as its key.
    pub(crate) keys: Vec<String>,
    /// Its text, with quotes and escapes undone.
    pub(crate) value: String,
    /// Where the value is written, with its quotes.
    span: Range<usize>,
    /// What to cut in order to remove the entry. Without this, it can only be emptied.
    whole: Option<Range<usize>>,
}

/// Puts `text` in place of the bytes in `range`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Edit {
    pub(crate) range: Range<usize>,
    pub(crate) text: String,
}

/// What a format's reader finds. Both lists are in any order.
#[derive(Default)]
struct Parsed {
    entries: Vec<Entry>,
    /// Also any other text that the manager takes no setting from.
    comments: Vec<Range<usize>>,
}

impl Document {
    /// An error never quotes the text, which may hold a secret.
    pub(crate) fn parse(format: Format, content: &[u8]) -> Result<Self> {
        let bytes = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
        // In UTF-16 no key would be recognised. apt's folder of lists may also hold binary keys.
        ensure!(
            format == Format::UrlList || !bytes.contains(&0),
            "it is not UTF-8 text"
        );
        let text = text::of_same_length(bytes);
        let parsed = match format {
            Format::Toml => toml::parse(&text),
            Format::Yaml => yaml::parse(&text),
            Format::MavenXml => maven::parse(&text),
            Format::Git => git::parse(&text),
            Format::Npmrc => lines::parse(&text, lines::npmrc),
            Format::Yarnrc => lines::parse(&text, lines::yarnrc),
            Format::GoEnv => lines::parse(&text, lines::go_env),
            Format::PythonIni => ini::parse(&text),
            Format::JavaProperties => java::parse_properties(&text),
            Format::JavaOptions => java::parse_options(&text),
            Format::Netrc => netrc::parse(&text),
            Format::Script => script::parse(&text),
            Format::UrlList => Ok(lines::url_list(&text)),
            Format::Variable => Ok(Parsed::default()),
        }?;
        Ok(Self {
            format,
            entries: parsed.entries,
            comments: parsed.comments,
            has_byte_order_mark: bytes.len() < content.len(),
            bytes: bytes.to_owned(),
            text,
        })
    }

    /// A variable as a document with one entry.
    pub(crate) fn variable(name: &str, value: &[u8]) -> Self {
        let text = text::of_same_length(value);
        let entry = Entry {
            keys: vec![name.to_owned()],
            value: text.clone(),
            span: 0..text.len(),
            whole: Some(0..text.len()),
        };
        Self {
            format: Format::Variable,
            entries: vec![entry],
            comments: Vec::new(),
            has_byte_order_mark: false,
            bytes: value.to_owned(),
            text,
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The entries, ordered so that the first with some key is the one that its manager heeds.
    pub(super) fn overriding_first(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        let last_one_counts = matches!(
            self.format,
            Format::Npmrc | Format::Yarnrc | Format::JavaProperties | Format::JavaOptions
        );
        if last_one_counts {
            entries.reverse();
        }
        entries
    }

    /// Whether the entry's value is exact, with no byte in it that is not UTF-8.
    pub(crate) fn is_utf8(&self, entry: &Entry) -> bool {
        str::from_utf8(&self.bytes[entry.span.clone()]).is_ok()
    }

    /// The comments. Those on neighbouring lines are one, because a value may run over several.
    pub(crate) fn comment_blocks(&self) -> Vec<Range<usize>> {
        let mut comments = self.comments.clone();
        comments.sort_by_key(|comment| comment.start);
        let mut blocks: Vec<Range<usize>> = Vec::new();
        for comment in comments {
            match blocks.last_mut() {
                Some(block) if self.is_one_line_break(block.end..comment.start) => {
                    block.end = comment.end;
                }
                _ => blocks.push(comment),
            }
        }
        blocks
    }

    fn is_one_line_break(&self, range: Range<usize>) -> bool {
        let between = self.text.get(range).unwrap_or_default();
        between.trim().is_empty() && between.matches('\n').count() <= 1
    }

    /// The stretches that are neither a value nor a comment. The keys are there.
    pub(crate) fn structure(&self) -> Vec<Range<usize>> {
        let mut taken = self.comments.clone();
        taken.extend(self.entries.iter().map(|entry| entry.span.clone()));
        text::gaps(taken, self.text.len())
    }

    pub(crate) fn set(&self, entry: &Entry, value: &str) -> Edit {
        Edit {
            range: entry.span.clone(),
            text: self.format.spell(value),
        }
    }

    pub(crate) fn remove(&self, entry: &Entry) -> Edit {
        match &entry.whole {
            Some(whole) => Edit::cut(whole.clone()),
            None => self.set(entry, ""),
        }
    }

    /// Turns edits of an entry's value into edits of the file. Their text must need no escape.
    pub(crate) fn edit_value(&self, entry: &Entry, mut edits: Vec<Edit>) -> Vec<Edit> {
        if edits.is_empty() {
            return edits;
        }
        let Some(offset) = self.text[entry.span.clone()].find(&entry.value) else {
            // The value is written with escapes, so its positions are not the file's.
            let edited = apply(entry.value.as_bytes(), edits);
            return vec![self.set(entry, &String::from_utf8_lossy(&edited))];
        };
        for edit in &mut edits {
            edit.shift(entry.span.start + offset);
        }
        edits
    }

    /// The file's content after `edits`. It is an error if that no longer parses.
    pub(crate) fn edited(&self, edits: Vec<Edit>) -> Result<Vec<u8>> {
        let has_changed = !edits.is_empty();
        let mut content = apply(&self.bytes, edits);
        if has_changed {
            Self::parse(self.format, &content).context("its secrets cannot be taken out")?;
        }
        if self.has_byte_order_mark {
            content.splice(..0, BYTE_ORDER_MARK.iter().copied());
        }
        Ok(content)
    }
}

/// Of two edits that overlap, the one that starts first applies, and then the longer one.
pub(crate) fn apply(original: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|edit| (edit.range.start, std::cmp::Reverse(edit.range.end)));
    let mut edited = Vec::new();
    let mut done = 0;
    for edit in edits {
        if edit.range.start >= done {
            edited.extend(&original[done..edit.range.start]);
            edited.extend(edit.text.bytes());
        }
        // What a skipped edit covers is cut all the same, because it holds a secret.
        done = done.max(edit.range.end);
    }
    edited.extend(&original[done..]);
    edited
}

impl Edit {
    pub(crate) fn cut(range: Range<usize>) -> Self {
        Self {
            range,
            text: String::new(),
        }
    }

    pub(crate) fn shift(&mut self, offset: usize) {
        self.range = self.range.start + offset..self.range.end + offset;
    }
}

impl Format {
    /// `value` as this format writes it.
    fn spell(self, value: &str) -> String {
        let needs_quotes = value.contains([';', '#', '"', '\\', ' ']);
        match self {
            Self::Toml | Self::Yaml | Self::Yarnrc | Self::Script => text::quoted(value),
            Self::Npmrc | Self::Git if needs_quotes => text::quoted(value),
            Self::MavenXml => value.replace('&', "&amp;").replace('<', "&lt;"),
            Self::JavaProperties => value.replace('\\', r"\\").replace('\n', r"\n"),
            _ => value.to_owned(),
        }
    }
}

impl Parsed {
    fn add(&mut self, entry: Entry) -> Result<()> {
        ensure!(
            self.entries.len() < MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} values"
        );
        self.entries.push(entry);
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "it is nested more than {MAX_DEPTH} levels deep"
    );
    Ok(())
}

#[cfg(test)]
mod tests;
