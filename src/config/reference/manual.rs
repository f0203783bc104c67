//! Reads the reference's tables, and finds the examples of policies in the manual.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::parser::{Kind, to_json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What the reference says of one key.
pub(super) struct Row {
    /// Its dotted name, such as `credentials.NAME.hosts`.
    pub(super) key: String,
    /// Its default, if that is given as a value and not in words.
    pub(super) default: Option<Value>,
    not_in: Vec<Kind>,
}

pub(super) struct Example {
    pub(super) source: String,
    pub(super) text: String,
}

pub(super) fn reference_rows() -> Vec<Row> {
    let page = read(&Path::new(ROOT).join("docs/reference.md"));
    let mut rows = Vec::new();
    for section in page.split("\n#") {
        let mut lines = section.lines();
        let heading = lines.next().unwrap_or_default();
        let table: Vec<_> = lines.filter(|line| line.starts_with('|')).collect();
        let [header, _ruler, body @ ..] = &table[..] else {
            continue;
        };
        for prefix in prefixes(heading) {
            for line in body {
                let by_column = cells(header).zip(cells(line)).collect();
                rows.push(Row::new(&prefix, &by_column));
            }
        }
    }
    rows
}

/// What comes before each key under `heading`. A heading can name several tables, or none.
fn prefixes(heading: &str) -> Vec<String> {
    if heading.ends_with(" Sections") {
        return vec![String::new()];
    }
    let mut prefixes = Vec::new();
    for table in quoted(heading) {
        let mut prefix = String::new();
        for word in table.trim_matches(['[', ']']).split('.') {
            let is_chosen = word.starts_with(char::is_uppercase);
            prefix += if is_chosen { "NAME" } else { word };
            prefix += ".";
        }
        prefixes.push(prefix);
    }
    prefixes
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.trim_matches('|').split('|').map(str::trim)
}

/// The pieces of `text` that lie between two backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

impl Row {
    fn new(prefix: &str, cells: &HashMap<&str, &str>) -> Self {
        let key = quoted(cells["Key"]).next().unwrap();
        let default = cells.get("Default").unwrap_or(&"");
        let not_in = cells.get("Not in").unwrap_or(&"");
        Self {
            key: format!("{prefix}{key}"),
            default: serde_json::from_str(default.trim_matches('`')).ok(),
            not_in: not_in.split_terminator(", ").map(kind_named).collect(),
        }
    }

    /// Whether this row keeps `key` out of that kind of file. It speaks for the keys under it too.
    pub(super) fn forbids(&self, key: &str, kind: Kind) -> bool {
        let covers = key == self.key || key.starts_with(&format!("{}.", self.key));
        covers && self.not_in.contains(&kind)
    }
}

fn kind_named(word: &str) -> Kind {
    match word {
        "user" => Kind::User,
        "project" => Kind::Project,
        "managed" => Kind::Managed,
        "client" => Kind::Client,
        _ => panic!("{word:?} is no kind of policy file"),
    }
}

/// Each TOML file in `examples`, and each block of TOML in the manual.
pub(super) fn examples() -> Vec<Example> {
    let mut examples = Vec::new();
    for path in files_in("examples", "toml") {
        examples.push(Example::new(&path, &read(&path)));
    }
    let mut pages = files_in("docs", "md");
    pages.push(Path::new(ROOT).join("README.md"));
    for path in pages {
        for rest in read(&path).split("```toml").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            examples.push(Example::new(&path, block));
        }
    }
    // Codex's settings are TOML too.
    examples.retain(|example| !example.is_of("config.toml"));
    examples
}

impl Example {
    fn new(path: &Path, text: &str) -> Self {
        Self {
            source: path.display().to_string(),
            text: text.trim_start().to_owned(),
        }
    }

    pub(super) fn kind(&self) -> Kind {
        if self.is_of("managed.toml") {
            Kind::Managed
        } else if self.is_of("outgate.toml") {
            Kind::Project
        } else {
            Kind::for_policy(&to_json(&self.text))
        }
    }

    /// An example can say which file it shows, in a comment on its first line.
    fn is_of(&self, file_name: &str) -> bool {
        let first_line = self.text.lines().next().unwrap_or_default();
        let path = first_line.strip_prefix("# ");
        path.is_some_and(|path| Path::new(path).ends_with(file_name))
    }
}

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}
