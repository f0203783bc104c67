//! What a file's place, and the files beside it, mean for its settings.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::document::Document;
use crate::config::import::{folder_name, folder_of, is_set};
use crate::context::Context;

pub(super) const BLOCK_READS: &str = "permissions.blockReadsOutsideWorkingDirectories";
/// Where Claude Code keeps the user's own settings.
pub(super) const USER_FOLDER: &str = "$CLAUDE_CONFIG_DIR|~/.claude";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tool {
    ClaudeCode,
    SandboxRuntime,
}

pub(super) struct Scope {
    pub(super) tool: Tool,
    /// The folder that a relative path to open starts at.
    pub(super) opening_base: String,
    /// A relative denial starts at each of these. There are two where the file's place leaves doubt.
    pub(super) denial_bases: Vec<String>,
    /// Each of these names the setting, if there is one, that voids what this file opens.
    pub(super) lock_on_hosts: Option<&'static str>,
    pub(super) lock_on_permissions: Option<&'static str>,
    pub(super) lock_on_reading: Option<&'static str>,
    pub(super) lock_on_writing: Option<&'static str>,
}

/// Where a file of Claude Code's lies.
enum Place {
    /// It is among the user's own settings, in this folder.
    User(PathBuf),
    /// It is in the `.claude` of this repository.
    Repository(PathBuf),
    /// It is in this other folder. It may be meant for there, or be a copy of the project's.
    Other(PathBuf),
    Pipe,
}

impl Scope {
    pub(super) fn of(file: &Document, all_files: &[Document], context: &Context) -> Result<Self> {
        let place = place_of(&file.path, context);
        let lock = |key| lock_from_others(key, file, &place, all_files);
        let mut scope = Self {
            tool: Tool::ClaudeCode,
            opening_base: ".".to_owned(),
            denial_bases: vec![".".to_owned()],
            lock_on_hosts: lock("sandbox.network.allowManagedDomainsOnly")?,
            lock_on_permissions: lock("allowManagedPermissionRulesOnly")?,
            lock_on_reading: lock("sandbox.filesystem.allowManagedReadPathsOnly")?,
            lock_on_writing: None,
        };
        // A repository cannot reopen what this setting hides, whichever tool its file claims to be for.
        if matches!(place, Place::Repository(_)) && any_sets(BLOCK_READS, all_files)? {
            scope.lock_on_reading = Some(BLOCK_READS);
            scope.lock_on_writing = Some(BLOCK_READS);
        }
        // sandbox-runtime needs this table, and its paths start at the current folder.
        if file.root.entry("filesystem").is_some() {
            scope.tool = Tool::SandboxRuntime;
            return Ok(scope);
        }
        match place {
            Place::User(folder) => {
                scope.opening_base = folder_name(&folder, context)?;
                scope.denial_bases = vec![scope.opening_base.clone()];
            }
            Place::Repository(root) => {
                let name = folder_name(&root, context)?;
                if context
                    .project()
                    .is_ok_and(|project| project.starts_with(&root))
                {
                    scope.opening_base.clone_from(&name);
                }
                scope.denial_bases.push(name);
            }
            Place::Other(folder) => scope.denial_bases.push(folder_name(&folder, context)?),
            Place::Pipe => {}
        }
        scope.denial_bases.dedup();
        Ok(scope)
    }
}

pub(super) fn is_a_repositorys(file: &Document, context: &Context) -> bool {
    matches!(place_of(&file.path, context), Place::Repository(_))
}

fn place_of(file: &Path, context: &Context) -> Place {
    let Some(folder) = folder_of(file) else {
        return Place::Pipe;
    };
    if let Some(user_folder) = context.first_path(USER_FOLDER) {
        // A dotfile manager links the file in from a folder of its own.
        let is_the_users = lead_to_the_same(&folder, &user_folder)
            || lead_to_the_same(file, &user_folder.join("settings.json"));
        if is_the_users {
            return Place::User(user_folder);
        }
    }
    // The name counts as it was given, because `.claude` may be a link.
    let named = std::path::absolute(file).unwrap_or_default();
    if let Some(named_folder) = named.parent()
        && named_folder.ends_with(".claude")
        && let Some(Ok(root)) = named_folder.parent().map(Path::canonicalize)
    {
        return Place::Repository(root);
    }
    Place::Other(folder)
}

fn lead_to_the_same(one: &Path, other: &Path) -> bool {
    match (one.canonicalize(), other.canonicalize()) {
        (Ok(one), Ok(other)) => one == other,
        _ => false,
    }
}

/// A file that sets a lock is the administrator's, and the lock holds for all the other files.
///
/// The user's own file and a repository's are never the administrator's. So they cannot escape a
/// lock by setting it too.
fn lock_from_others(
    key: &'static str,
    file: &Document,
    place: &Place,
    all_files: &[Document],
) -> Result<Option<&'static str>> {
    if matches!(place, Place::Other(_) | Place::Pipe) && is_set(&file.root, key)? {
        return Ok(None);
    }
    let others = all_files.iter().filter(|other| other.path != file.path);
    Ok(any_sets(key, others)?.then_some(key))
}

fn any_sets<'a>(key: &str, files: impl IntoIterator<Item = &'a Document>) -> Result<bool> {
    for file in files {
        if is_set(&file.root, key)? {
            return Ok(true);
        }
    }
    Ok(false)
}
