//! Asks the real parser what it takes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::place::{Place, Step};
use crate::config::document::Document;
use crate::config::node::{self, Node};
use crate::config::{managed, project};
use crate::context::Context;
use crate::settings::{Settings, Sources};

/// It resembles no key or word, so the parser answers it with all that it expects.
pub(super) const UNKNOWN: &str = "nothing_like_any_known_word";

/// The kinds of policy file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    User,
    Project,
    Managed,
    Client,
}

/// A folder that is both the home and the project.
pub(super) struct Machine {
    folder: TempDir,
    context: Context,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::User, Self::Project, Self::Managed, Self::Client];

    /// A kind of file that may have the sections of `policy`.
    pub(super) fn for_policy(policy: &Value) -> Self {
        match policy.get("limits") {
            Some(_) => Self::Managed,
            None => Self::User,
        }
    }
}

impl Machine {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let context = Context::new(folder.path(), [("HOME", folder.path())]);
        Self { folder, context }
    }

    /// The dotted name of every key that the parser expects.
    pub(super) fn keys(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        let mut tables = vec![Place::default()];
        while let Some(table) = tables.pop() {
            let policy = table.policy_with(json!({ UNKNOWN: true }));
            for key in self.expected_keys_in(&policy) {
                let place = table.then(Step::key(&key));
                keys.insert(place.name());
                // Its value could be a table, or hold tables by name or in a list.
                tables.extend([place.then(Step::Name), place.then(Step::Item), place]);
            }
        }
        keys
    }

    fn expected_keys_in(&self, policy: &Value) -> BTreeSet<String> {
        self.listed_after(&format!("key `{UNKNOWN}`; expected one of: "), policy)
    }

    /// The words that the parser expects in place of the value [`UNKNOWN`], if it takes only a few.
    pub(super) fn expected_in(&self, policy: &Value) -> BTreeSet<String> {
        self.listed_after(&format!("be {UNKNOWN:?}; expected one of: "), policy)
    }

    fn listed_after(&self, start: &str, policy: &Value) -> BTreeSet<String> {
        let Err(error) = self.load(Kind::for_policy(policy), policy) else {
            return BTreeSet::new();
        };
        match error.root_cause().to_string().split_once(start) {
            Some((_, list)) => list.split(", ").map(str::to_owned).collect(),
            None => BTreeSet::new(),
        }
    }

    pub(super) fn load(&self, kind: Kind, policy: &Value) -> Result<()> {
        self.load_text(kind, &toml_entries(policy).join("\n"))
    }

    pub(super) fn load_text(&self, kind: Kind, text: &str) -> Result<()> {
        self.write_files_named_in(&to_json(text));
        let path = self.write("tested.toml", text);
        match kind {
            Kind::User => self.load_file(path),
            Kind::Project => {
                project::Policy::parse(self.folder.path(), text, &self.context).map(drop)
            }
            Kind::Managed => {
                let file = Document::toml(&path, text)?;
                managed::apply(&file, &self.context, &mut Settings::blank())
            }
            Kind::Client => {
                let main = "clients.a = { certificate = 'a', policy = 'tested.toml' }";
                self.load_file(self.write("main.toml", main))
            }
        }
    }

    fn load_file(&self, path: PathBuf) -> Result<()> {
        let sources = Sources {
            config: vec![path],
            may_have_clients: true,
            ..Sources::default()
        };
        let loaded = Settings::load(&sources, &self.context);
        loaded.map(drop).map_err(|error| error.0)
    }

    /// A policy does not load without the files that it includes, so this makes empty ones.
    fn write_files_named_in(&self, policy: &Value) {
        let included = |key: &str| {
            let list = policy["include"][key].as_array();
            list.into_iter().flatten().filter_map(Value::as_str)
        };
        for name in included("profiles") {
            self.write(&format!(".config/outgate/profiles/{name}.toml"), "");
        }
        for path in included("config").chain(included("codex")) {
            self.write(path, "");
        }
        for path in included("claude") {
            self.write(path, "{}");
        }
        for (_, client) in policy["clients"].as_object().into_iter().flatten() {
            if let Some(path) = client["policy"].as_str() {
                self.write(path, "");
            }
        }
    }

    fn write(&self, path: &str, text: &str) -> PathBuf {
        let is_inside = !path.starts_with('/') && !path.contains("..");
        assert!(is_inside, "{path} would lie outside the test's folder");
        let path = self.folder.path().join(path.trim_start_matches("~/"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }
}

fn toml_entries(table: &Value) -> Vec<String> {
    let mut entries = Vec::new();
    for (key, value) in table.as_object().unwrap() {
        entries.push(format!("{key:?} = {}", toml_value(value)));
    }
    entries
}

fn toml_value(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{ {} }}", toml_entries(value).join(", ")),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(toml_value).collect();
            format!("[{}]", items.join(", "))
        }
        _ => value.to_string(),
    }
}

/// The data in a TOML text, as a validator sees it.
pub(super) fn to_json(text: &str) -> Value {
    let parsed = Document::toml(Path::new("policy"), text);
    let document = parsed.unwrap_or_else(|error| panic!("{error}, in:\n{text}"));
    node_to_json(&document.root)
}

fn node_to_json(node: &Node) -> Value {
    match &node.value {
        node::Value::Text(text) => json!(text),
        node::Value::Flag(flag) => json!(flag),
        node::Value::Integer(number) => json!(number),
        node::Value::List(items) => items.iter().map(node_to_json).collect(),
        node::Value::Table(entries) => entries
            .iter()
            .map(|entry| (entry.key.clone(), node_to_json(entry)))
            .collect(),
        node::Value::Other => Value::Null,
    }
}
