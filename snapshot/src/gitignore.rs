//! Which folders git ignores.
//!
//! A run is judged by the rules that held when it began, so a command cannot hide its changes by
//! writing a `.gitignore`. Rules that cannot be read are left out, which only means that more is
//! saved.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};
use serde::{Deserialize, Serialize};

use crate::dir::Dir;
use crate::tree::{FileType, join};

pub(crate) const IGNORE_FILE: &[u8] = b".gitignore";
pub(crate) const REPOSITORY: &[u8] = b".git";
/// Each folder is matched against all the rules above it, so their size is bounded.
const MAX_RULE_BYTES: u64 = 256 << 10;
/// Each `**` doubles the time that a rule can take to match.
const MAX_DOUBLE_STARS: usize = 4;
/// The repository's own files are only looked at, so none of their modes is widened.
const AS_IT_IS: u32 = 0;

/// The text of a file of rules that lies outside what is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OuterFile {
    /// The way to the project from the folder that the rules start at.
    way_to_project: Vec<u8>,
    text: Vec<u8>,
}

/// The rules from outside the project, the strongest first.
pub(crate) struct OuterRules(Vec<(Vec<u8>, Vec<Pattern>)>);

/// The rules of one folder in the project, and of those above it.
pub(crate) struct Rules<'a> {
    patterns: Vec<Pattern>,
    /// The length of the folder's path, with the slash after it.
    path_length: usize,
    /// The size of these rules and of all those above.
    bytes: u64,
    above: Option<&'a Rules<'a>>,
}

impl<'a> Rules<'a> {
    pub(crate) fn has_room(above: Option<&Self>, bytes: u64) -> bool {
        bytes <= MAX_RULE_BYTES - above.map_or(0, |rules| rules.bytes)
    }

    pub(crate) fn new(folder: &[u8], text: &[u8], above: Option<&'a Self>) -> Self {
        Self {
            patterns: parse(text),
            path_length: join(folder, b"").len(),
            bytes: text.len() as u64 + above.map_or(0, |rules| rules.bytes),
            above,
        }
    }
}

impl OuterRules {
    pub(crate) fn new(files: &[OuterFile]) -> Self {
        let parsed = |file: &OuterFile| (file.way_to_project.clone(), parse(&file.text));
        Self(files.iter().map(parsed).collect())
    }

    /// Whether git ignores the folder at `path`, above which `inner` are the nearest rules.
    pub(crate) fn ignores(&self, path: &[u8], mut inner: Option<&Rules>) -> bool {
        while let Some(rules) = inner {
            if let Some(is_ignored) = judge(&rules.patterns, &path[rules.path_length..]) {
                return is_ignored;
            }
            inner = rules.above;
        }
        for (way_to_project, patterns) in &self.0 {
            if let Some(is_ignored) = judge(patterns, &join(way_to_project, path)) {
                return is_ignored;
            }
        }
        false
    }
}

/// Reads the rules between `project` and the top of its repository, that repository's
/// `info/exclude`, and then the user's own.
pub(crate) fn outer_files(project: &Path, users_rules: &[u8]) -> Vec<OuterFile> {
    let is_top = |folder: &&Path| folder.join(".git").symlink_metadata().is_ok();
    let top = project.ancestors().find(is_top).unwrap_or(project);
    let file_for = |folder: &Path, text: Vec<u8>| {
        let way = project.strip_prefix(folder).unwrap_or(Path::new(""));
        let way_to_project = way.as_os_str().as_bytes().to_vec();
        OuterFile {
            way_to_project,
            text,
        }
    };
    let mut files = Vec::new();
    for folder in project.ancestors().skip(1) {
        if folder.starts_with(top)
            && let Some(text) = read_rules(folder, IGNORE_FILE)
        {
            files.push(file_for(folder, text));
        }
    }
    if let Some(text) = read_rules(&top.join(".git/info"), b"exclude") {
        files.push(file_for(top, text));
    }
    if users_rules.len() as u64 <= MAX_RULE_BYTES {
        files.push(file_for(top, users_rules.to_vec()));
    }
    // A repository of dotfiles ignores everything, and says nothing about the projects in it.
    files.retain(|file| !file.ignores_the_project());
    files
}

impl OuterFile {
    fn ignores_the_project(&self) -> bool {
        let patterns = parse(&self.text);
        let mut path = Vec::new();
        for name in self.way_to_project.split(|&byte| byte == b'/') {
            path = join(&path, name);
            if !path.is_empty() && judge(&patterns, &path) == Some(true) {
                return true;
            }
        }
        false
    }
}

fn read_rules(folder: &Path, name: &[u8]) -> Option<Vec<u8>> {
    let folder = Dir::open_path(folder, AS_IT_IS).ok()?;
    let stat = folder.look_at(name).ok()??.stat;
    if stat.file_type() != FileType::File || stat.size > MAX_RULE_BYTES {
        return None;
    }
    let (file, _) = folder.open_file(name).ok()?;
    let mut text = Vec::new();
    file.take(MAX_RULE_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}

fn parse(text: &[u8]) -> Vec<Pattern> {
    let lines = gix_ignore::parse(text, false);
    let mut patterns = Vec::new();
    for (pattern, _, _) in lines {
        let double_stars = pattern.text.windows(2).filter(|pair| pair == b"**");
        if double_stars.count() <= MAX_DOUBLE_STARS {
            patterns.push(pattern);
        } else if pattern.is_negative() {
            // Without this exception, the rules before it could ignore a folder that git does not.
            patterns.clear();
        }
    }
    patterns
}

/// The last pattern that matches decides.
fn judge(patterns: &[Pattern], folder: &[u8]) -> Option<bool> {
    let last_slash = folder.iter().rposition(|&byte| byte == b'/');
    let deciding = patterns.iter().rev().find(|pattern| {
        pattern.matches_repo_relative_path(
            folder.into(),
            last_slash.map(|position| position + 1),
            Some(true),
            Case::Sensitive,
            wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
        )
    })?;
    Some(!deciding.is_negative())
}
