//! The `filesystem` table of a permission profile.

use std::path::Path;

use anyhow::Result;

use crate::config::import::globs::{self, THEIR_WILDCARDS};
use crate::config::import::{Import, join, without_contents};
use crate::config::node::{Node, Value};
use crate::settings::{PathAction, Reach};

const PERMISSIONS: &[(&str, Permission)] = &[
    ("read", Permission::Read),
    ("write", Permission::Write),
    ("none", Permission::Deny),
    ("deny", Permission::Deny),
];
/// What `:minimal` stands for, which is enough for programs to start.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/sbin",
    "/usr",
    "/etc",
    "/lib",
    "/lib64",
    "/nix/store",
    "/run/current-system/sw",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Permission {
    Read,
    Write,
    Deny,
}

/// What the key of an entry stands for.
enum Key<'a> {
    /// A path or a glob, as it is written.
    Written(&'a str),
    Folders(Vec<&'a str>),
    /// The machine's temporary folder, if it has this one.
    Temporary(Option<&'a str>),
    Unknown,
}

pub(super) fn read(table: &Node, workspaces: &[&str], import: &mut Import<'_>) -> Result<()> {
    for entry in table.entries()? {
        // Here a glob is followed to any depth, which only denies more.
        if entry.key == "glob_scan_max_depth" {
            continue;
        }
        let key = key_of(entry, workspaces, import);
        // A table under a path holds permissions for paths relative to it.
        let Value::Table(relatives) = &entry.value else {
            add(entry, &key, ".", import)?;
            continue;
        };
        for relative in relatives {
            add(relative, &key, &relative.key, import)?;
        }
    }
    Ok(())
}

fn key_of<'a, 'c: 'a>(entry: &'a Node, workspaces: &[&'a str], import: &Import<'c>) -> Key<'a> {
    match entry.key.as_str() {
        ":root" => Key::Folders(vec!["/"]),
        ":minimal" => {
            let exists = |folder: &&str| Path::new(folder).exists();
            Key::Folders(SYSTEM_FOLDERS.iter().copied().filter(exists).collect())
        }
        ":workspace_roots" | ":project_roots" => Key::Folders(workspaces.to_vec()),
        ":cwd" | ":current_working_directory" => Key::Folders(vec!["."]),
        ":slash_tmp" => Key::Temporary(Some("/tmp")),
        ":tmpdir" => {
            let folder = import.context.text_variable("TMPDIR");
            Key::Temporary(folder.filter(|folder| folder.starts_with('/')))
        }
        special if special.starts_with(':') => Key::Unknown,
        path => Key::Written(path),
    }
}

/// Gives the permission that `node` holds to `relative`, under what `key` stands for.
fn add(node: &Node, key: &Key<'_>, relative: &str, import: &mut Import<'_>) -> Result<()> {
    let permission = node.one_of(PERMISSIONS)?;
    match key {
        Key::Written(path) if relative == "." => add_under(node, permission, None, path, import),
        Key::Written(folder) => add_under(node, permission, Some(folder), relative, import),
        Key::Folders(folders) => {
            for folder in folders {
                add_under(node, permission, Some(folder), relative, import)?;
            }
            Ok(())
        }
        // The command has a `/tmp` of its own, and never writes the machine's.
        Key::Temporary(Some(folder))
            if permission == Permission::Deny
                && Path::new(folder).join(relative) != Path::new("/tmp") =>
        {
            add_under(node, permission, Some(folder), relative, import)
        }
        Key::Temporary(_) => Ok(()),
        Key::Unknown if permission == Permission::Deny => Err(node.cannot_honour()),
        Key::Unknown => {
            import.leave_out(node);
            Ok(())
        }
    }
}

/// `written` may be a glob. No character is special in `folder`.
fn add_under(
    node: &Node,
    permission: Permission,
    folder: Option<&str>,
    written: &str,
    import: &mut Import<'_>,
) -> Result<()> {
    if permission == Permission::Deny {
        // Codex masks each match by itself, so opening a folder among them shows nothing.
        let reach = Reach {
            always: written.contains(THEIR_WILDCARDS),
            ..Reach::default()
        };
        return import.deny(node, PathAction::DenyRead, &denial(folder, written), reach);
    }
    let written = without_contents(written);
    let path = folder.map_or(written.to_owned(), |folder| join(folder, written));
    if permission == Permission::Write {
        return import.open(node, PathAction::Write, &path);
    }
    import.open(node, PathAction::Read, &path)?;
    let denial = denial(folder, written);
    import.deny(node, PathAction::DenyWrite, &denial, Reach::default())
}

/// Codex's globs have outgate's syntax, but braces alone do not make one.
pub(super) fn denial(folder: Option<&str>, written: &str) -> String {
    let glob = if written.contains(THEIR_WILDCARDS) {
        written.to_owned()
    } else {
        globs::literal(written)
    };
    match folder {
        Some(folder) => join(&globs::literal(folder), &glob),
        None => glob,
    }
}
