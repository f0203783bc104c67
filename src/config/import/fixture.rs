//! A small machine on which the tests of the imports load their files.

use std::fs;
use std::path::PathBuf;

use outgate_matcher::{Policy, Verdict};
use tempfile::TempDir;

use crate::config::document::Document;
use crate::config::{native, to_toml};
use crate::context::Context;
use crate::settings::{PathAction, Settings, Sources};

/// A folder with `home`, and the project in `home/project`.
pub(in crate::config) struct Machine {
    _folder: TempDir,
    pub(in crate::config) root: PathBuf,
    pub(in crate::config) context: Context,
}

impl Machine {
    pub(in crate::config) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("home/project")).unwrap();
        let variables = [
            ("HOME", root.join("home")),
            ("TMPDIR", "/scratch".into()),
            ("KEYBOARD", "us".into()),
            ("PKG_TOKEN", "dummy".into()),
        ];
        Self {
            context: Context::new(root.join("home/project"), variables),
            _folder: folder,
            root,
        }
    }

    /// Writes each of `files`, given as its path and its text, and imports them in order.
    ///
    /// It also checks that the printed policy reads back to the same.
    pub(in crate::config) fn import(&self, files: &[(&str, &str)]) -> anyhow::Result<Settings> {
        let mut sources = Sources::default();
        for (name, text) in files {
            let path = self.root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            if path.extension() == Some("json".as_ref()) {
                sources.claude.push(path);
            } else {
                sources.codex.push(path);
            }
        }
        let settings = Settings::load(&sources, &self.context).map_err(|error| error.0)?;

        let printed = to_toml(&settings);
        let mut read_back = Settings::blank();
        let file = Document::toml("printed".as_ref(), &printed).unwrap();
        native::read(&file, &self.context, &mut read_back).unwrap();
        assert_eq!(to_toml(&read_back), printed);
        Ok(settings)
    }
}

/// The paths of the rules with `action`.
pub(in crate::config) fn paths(settings: &Settings, action: PathAction) -> Vec<&str> {
    let rules = settings.paths.iter().filter(|rule| rule.action == action);
    rules.map(|rule| rule.path.as_str()).collect()
}

/// Whether the rules allow `target`, which is written as `HOST:PORT`.
pub(in crate::config) fn allows(settings: &Settings, target: &str) -> bool {
    let policy = Policy::from_rules(settings.rules.iter().cloned()).unwrap();
    matches!(policy.judge(&target.parse().unwrap()), Verdict::Allow(_))
}

#[track_caller]
pub(in crate::config) fn assert_warns(settings: &Settings, part: &str) {
    let warnings = settings.warnings.join("\n");
    assert!(warnings.contains(part), "{part:?} is not in:\n{warnings}");
}
