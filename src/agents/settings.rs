//! Carries the user's settings into an agent's stand-in folder.
//!
//! A file is copied again only once the user's own has changed, so what the agent saves in it lasts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use globset::{Glob, GlobSet};
use outgate_sandbox::resolve;

use super::folder::{Entry, names_in};
use super::surroundings::Surroundings;
use super::{Folders, merge};
use crate::confine::reject_symlinks;
use crate::settings::Agent;

/// The user's settings that are not copied, and so need rules.
#[derive(Default)]
pub(super) struct InPlace {
    /// These are too large to copy, and are to be mounted.
    pub(super) subfolders: Vec<PathBuf>,
    /// What the user's links lead to, which may lie in the project.
    pub(super) link_targets: Vec<PathBuf>,
}

pub(super) fn carry_in(
    agent: &Agent,
    outside_files: &[PathBuf],
    folders: &Folders,
    surroundings: &Surroundings,
) -> Result<InPlace> {
    folders.stand_in.unlock()?;
    let mut in_place = InPlace::default();
    for (name, path) in sources(agent, outside_files, folders, surroundings)? {
        let wanted =
            wanted_for(&path, surroundings).with_context(|| format!("cannot read {path:?}"))?;
        match &wanted {
            Entry::Folder => in_place.subfolders.push(path),
            Entry::Link(target) if *target != path => in_place.link_targets.push(target.clone()),
            _ => {}
        }
        carry(&name, &wanted, folders)
            .with_context(|| format!("cannot write {:?}", folders.stand_in.path().join(&name)))?;
    }
    Ok(in_place)
}

/// Each name to look at, and the user's path for it. One that was carried in earlier may be gone.
fn sources(
    agent: &Agent,
    outside_files: &[PathBuf],
    folders: &Folders,
    surroundings: &Surroundings,
) -> Result<BTreeMap<OsString, PathBuf>> {
    let globs: Result<Vec<_>, _> = agent.state.iter().map(|glob| Glob::new(glob)).collect();
    let state = GlobSet::new(globs?)?;
    let mut sources = BTreeMap::new();
    for name in [names_in(&folders.real)?, names_in(folders.carried.path())?].concat() {
        if !state.is_match(&name) && agent.login.as_deref().map(OsStr::new) != Some(&name) {
            let path = folders.real.join(&name);
            sources.insert(name, path);
        }
    }
    for file in outside_files {
        let name = file.file_name().unwrap_or_default().to_owned();
        sources.insert(name, reject_symlinks(file, &surroundings.suspect)?);
    }
    Ok(sources)
}

/// What stands for the user's `path` in the stand-in.
fn wanted_for(path: &Path, surroundings: &Surroundings) -> Result<Entry> {
    if surroundings.hides(path) {
        return Ok(Entry::Absent);
    }
    Ok(match Entry::at(path)? {
        // The sandbox's rules decide whether the command can read what it leads to.
        Entry::Link(_) => Entry::Link(resolve(path).path),
        Entry::Folder if !surroundings.has_mounts => Entry::Link(path.to_owned()),
        Entry::Other => Entry::Absent,
        entry => entry,
    })
}

fn carry(name: &OsStr, wanted: &Entry, folders: &Folders) -> Result<()> {
    let earlier = folders.carried.read(name)?;
    // What cannot be read is replaced.
    let inside = folders.stand_in.read(name).unwrap_or(Entry::Other);
    let next = match (&earlier, wanted, &inside) {
        (Entry::Absent, Entry::Absent, _) => return Ok(()),
        (_, Entry::File { .. }, Entry::File { .. }) if earlier == *wanted => return Ok(()),
        (Entry::File { content: base, .. }, Entry::File { content, mode }, _) => {
            let merged = inside
                .content()
                .and_then(|own| merge::json(base, content, own));
            Entry::File {
                content: merged.unwrap_or_else(|| content.clone()),
                mode: *mode,
            }
        }
        _ => wanted.clone(),
    };
    if next != inside {
        folders.stand_in.put(name, &next)?;
    }
    if *wanted != earlier {
        folders.carried.put(name, wanted)?;
    }
    Ok(())
}
