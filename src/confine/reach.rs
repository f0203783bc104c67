//! Tells the user's own files from those that the project could have written.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_sandbox::Survey;

use super::roots;
use super::{files, git, planted};
use crate::context::Context;
use crate::files::{decode, is_absent};
use crate::registry::UserSettings;
use crate::settings::Settings;

/// The folders that the repository, or an earlier run in it, may have filled.
pub(super) struct ProjectsReach {
    folders: Vec<PathBuf>,
    /// The files that are asked about share most of their folders.
    survey: RefCell<Survey>,
}

/// Reads the managers' settings. Those within the project's reach are marked as not trusted.
pub(crate) fn user_settings(settings: &Settings, context: &Context) -> Result<UserSettings> {
    let mut reach = ProjectsReach::of(settings, context)?;
    // A folder that holds the home also holds the user's own settings.
    reach
        .folders
        .retain(|folder| !files::holds_the_home(folder, context));
    let named: Vec<_> = settings.registries.iter().map(|r| r.manager).collect();
    let is_trusted = |path: &Path| !reach.includes(path);
    Ok(UserSettings::read(&named, context, &is_trusted))
}

/// Whether a file of the project that is called `name` mentions `setting`, or cannot be read.
pub(super) fn project_may_set(name: &str, setting: &str, context: &Context) -> bool {
    let (Ok(project), Ok(inner)) = (context.project(), context.folders_inside_project()) else {
        return true;
    };
    inner.chain([project]).any(|folder| {
        let file = folder.join(name);
        match roots::read(&file) {
            Ok(bytes) => decode(&bytes).contains(setting),
            Err(_) => !is_absent(&file),
        }
    })
}

impl ProjectsReach {
    pub(super) fn of(settings: &Settings, context: &Context) -> Result<Self> {
        let mut folders = planted::suspect_folders(settings, context)?;
        if let Some(work_tree) = git::work_tree(context.project()?, context) {
            folders.push(work_tree.to_owned());
        }
        Ok(Self {
            folders,
            survey: RefCell::default(),
        })
    }

    /// Whoever can replace a link on the way to a file decides what that file holds.
    pub(super) fn includes(&self, path: &Path) -> bool {
        let resolved = self.survey.borrow_mut().resolve(path);
        let mut steps = resolved.links.iter().chain([&resolved.path]);
        steps.any(|step| self.folders.iter().any(|folder| step.starts_with(folder)))
    }
}
