//! What is known about a run before its command starts, and so cannot be the command's doing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_sandbox::{CheckedPlan, Level, Rules, View, resolve};

use super::denials::Denials;
use crate::confine::{self, ClosestRepository, UsersDenial};
use crate::context::Context;
use crate::settings::Settings;

pub(crate) struct Scene {
    pub(super) settings: Settings,
    pub(super) context: Context,
    pub(super) level: Level,
    pub(super) rules: Rules,
    pub(super) view: View,
    pub(super) denials: Denials,
    pub(super) project: PathBuf,
    pub(super) repository: Option<ClosestRepository>,
    /// The real paths of the home, and of the credential stores.
    pub(super) home: Option<PathBuf>,
    pub(super) stores: Vec<PathBuf>,
}

impl Scene {
    /// The `plan` was made from the `rules`.
    pub(crate) fn new(
        rules: Rules,
        denials: &[UsersDenial],
        plan: &CheckedPlan,
        settings: &Settings,
        context: &Context,
    ) -> Result<Self> {
        let stores = confine::stores_touched_by(Path::new("/"), context);
        Ok(Self {
            settings: settings.clone(),
            context: context.clone(),
            level: settings.level().into(),
            denials: Denials::new(&rules.paths, denials),
            rules,
            view: plan.view().clone(),
            project: context.project()?.to_owned(),
            repository: ClosestRepository::find(context),
            home: context.home().map(|home| resolve(home).path),
            stores: stores.iter().map(|store| resolve(store).path).collect(),
        })
    }

    pub(super) fn obstacle(&self) -> Option<&'static str> {
        self.context.kernel().obstacle_to_watching(self.level)
    }

    pub(super) fn has_mounts(&self) -> bool {
        self.level != Level::Landlock
    }

    pub(super) fn holds_the_home(&self, folder: &Path) -> bool {
        let home = self.home.as_ref();
        home.is_some_and(|home| home.starts_with(folder))
    }

    /// Whether `folder` holds the files of many programs, as `/usr` and `~/.config` do.
    pub(super) fn is_wide(&self, folder: &Path) -> bool {
        let is_at_the_top = folder.parent().is_none_or(|above| above == Path::new("/"));
        let holds = |store: &PathBuf| store.starts_with(folder) && store != folder;
        is_at_the_top || self.holds_the_home(folder) || self.stores.iter().any(holds)
    }
}
