//! What the user has trusted in one project. It is stored outside every sandbox's reach.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use super::lists_of;
use crate::config::compile::MAX_LIST_BYTES;
use crate::files::{self, digest, is_absent};
use crate::settings::Settings;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    /// It is for people. The record's name is what ties it to its folder.
    project: String,
    /// The SHA-256 of the policy file.
    policy: String,
    /// That of each allow list that it names, and then of each deny list.
    lists: Vec<String>,
}

impl Record {
    /// `own` is what `text` says by itself.
    pub(crate) fn of(root: &Path, text: &str, own: &Settings) -> Result<Self> {
        let lists = lists_of(own).map(|list| digest_of_list(list));
        Ok(Self {
            version: VERSION,
            project: root.display().to_string(),
            policy: digest(text.as_bytes()),
            lists: lists.collect::<Result<_>>()?,
        })
    }

    /// The name is part of the stored format.
    pub(crate) fn path(store: &Path, root: &Path) -> PathBuf {
        let name = digest(root.as_os_str().as_encoded_bytes());
        store.join(name).with_extension("json")
    }

    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        if is_absent(path) {
            return Ok(None);
        }
        let unusable = || format!("cannot use {}; delete it, and trust again", path.display());
        let bytes = files::read_regular(path, MAX_BYTES)?;
        let record: Self = serde_json::from_slice(&bytes).with_context(unusable)?;
        ensure!(
            record.version == VERSION,
            "{} was written by a later outgate",
            path.display()
        );
        Ok(Some(record))
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let store = path.parent().unwrap_or(path);
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(store)?;
            let text = serde_json::to_string_pretty(self)? + "\n";
            Ok(files::replace(path, text.as_bytes(), 0o600)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn covers_policy(&self, text: &str) -> bool {
        self.policy == digest(text.as_bytes())
    }

    pub(super) fn covers_list(&self, position: usize, digest: &str) -> bool {
        self.lists
            .get(position)
            .is_some_and(|known| known == digest)
    }
}

pub(super) fn digest_of_list(list: &Path) -> Result<String> {
    Ok(digest(&files::read_regular(list, MAX_LIST_BYTES)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_opens() {
        let store = tempfile::tempdir().unwrap();
        let name = "8a5edab282632443219e051e4ade2d1d5bbc671c781051bf1437897cbdfea0f1.json";
        let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        let text = format!(r#"{{"version": 1, "project": "/", "policy": "{empty}", "lists": []}}"#);
        std::fs::write(store.path().join(name), text).unwrap();

        let record = Record::read(&Record::path(store.path(), Path::new("/")));
        assert!(record.unwrap().unwrap().covers_policy(""));
    }
}
