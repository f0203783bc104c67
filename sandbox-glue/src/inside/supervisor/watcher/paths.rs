//! Picks out the uses of a path that the view does not allow, and gives each the machine's name.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::path_calls::{PathUse, UNNAMED};
use crate::paths::{Sighting, is_too_long};
use crate::plan::{Instructions, Watch};
use crate::{Attempt, Level, Purpose, Standing, Survey, View};

pub(super) struct PathFilter {
    view: View,
    level: Level,
    mirror: Option<PathBuf>,
    /// Without mounts, these writable folders stand in for the caches and the private folders.
    substitutes: Vec<PathBuf>,
}

impl PathFilter {
    pub(super) fn new(watch: &Watch, instructions: &Instructions) -> Self {
        let mut substitutes = Vec::new();
        if instructions.level == Level::Landlock
            && let Some(grants) = &instructions.files.grants
        {
            substitutes.clone_from(&grants.writable);
            substitutes.retain(|folder| !watch.view.is_writable(folder));
        }
        Self {
            view: watch.view.clone(),
            level: instructions.level,
            mirror: watch.mirror.clone(),
            substitutes,
        }
    }

    /// Gives `None` if the view allows this use.
    ///
    /// `given` is absolute. Only the types of its steps are looked at, and nothing is opened.
    pub(super) fn attempt_for(&self, path_use: PathUse, given: &Path) -> Option<Attempt> {
        let mut survey = Survey::default();
        let (purpose, inside) = locate(path_use, given, &mut survey)?;
        let sighting = survey.look(&inside);
        let exists = matches!(sighting, Sighting::Present(_));
        let has_mounts = self.level != Level::Landlock;
        let cannot_be_refused = match purpose {
            Purpose::Look | Purpose::Create => exists,
            // Landlock covers neither these nor the listing of a folder.
            Purpose::AskToWrite | Purpose::ChangeAttributes => !has_mounts,
            Purpose::Read => !has_mounts && sighting == Sighting::Present(FileType::Directory),
            _ => false,
        };
        if cannot_be_refused {
            return None;
        }

        let path = self.name_on_machine(purpose, given, &inside, exists)?;
        let settled = purpose.given(exists);
        if self.view.allows(settled, &path, self.level) {
            return None;
        }
        let mut existed = None;
        match self.view.standing(&path).0 {
            Standing::Private | Standing::Devices if has_mounts && exists => return None,
            Standing::Private if has_mounts && settled == Purpose::Create => {
                if matches!(survey.look(inside.parent()?), Sighting::Present(_)) {
                    return Some(Attempt::Made(path));
                }
            }
            Standing::Writable | Standing::ReadOnly if path == inside => existed = Some(exists),
            _ => {}
        }
        Some(Attempt::Path {
            purpose,
            path,
            existed,
        })
    }

    /// Gives `None` for a place of the command's own.
    fn name_on_machine(
        &self,
        purpose: Purpose,
        given: &Path,
        inside: &Path,
        exists: bool,
    ) -> Option<PathBuf> {
        let mut substitutes = self.substitutes.iter();
        if !substitutes.any(|folder| inside.starts_with(folder)) {
            return Some(self.out_of_mirror(inside).unwrap_or_else(|| inside.into()));
        }
        // A cache can hold a secret, as cargo's does. Its layer then has none, or a redacted copy.
        let path = self.out_of_mirror(given)?;
        let is_secret = match self.view.standing(&path).0 {
            Standing::Hidden => !exists,
            standing => matches!(standing, Standing::Redacted(_)),
        };
        (is_secret && !purpose.writes()).then_some(path)
    }

    fn out_of_mirror(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(self.mirror.as_ref()?).ok()?;
        Some(Path::new("/").join(rest))
    }
}

/// Follows the links that the call would follow.
fn locate(path_use: PathUse, given: &Path, survey: &mut Survey) -> Option<(Purpose, PathBuf)> {
    let (purpose, folder, name) = match path_use {
        PathUse::UnnamedFile => (Purpose::Create, given, Some(UNNAMED.as_ref())),
        PathUse::Entry(purpose) if given.file_name().is_some() => {
            (purpose, given.parent()?, given.file_name())
        }
        PathUse::Entry(purpose) | PathUse::Followed(purpose) => (purpose, given, None),
    };
    let mut resolved = survey.resolve(folder);
    resolved.path.extend(name);
    // The links in /proc lead elsewhere for the command than they do for init.
    let lies_in_proc = |step: &PathBuf| step.starts_with("/proc");
    let is_in_proc = lies_in_proc(&resolved.path) || resolved.links.iter().any(lies_in_proc);
    if is_in_proc || is_too_long(&resolved.path) {
        return None;
    }
    Some((purpose, resolved.path))
}
