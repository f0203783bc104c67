//! Rules that this kernel can enforce, lowered and ready to apply.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kernel::SocketGuard;
use crate::lower::mirror::{self, Mirror};
use crate::lower::mounts::Mounts;
use crate::lower::{Enforcement, fifos, landlock_alone, lower};
use crate::{Error, Kernel, LayerStore, Level, Network, Rules, View, resolve, wire};

const TEMPORARY_FOLDER_VARIABLES: [&str; 3] = ["TMPDIR", "TMP", "TEMP"];

/// A plan for a sandbox. Having one proves that the kernel can enforce all of its rules.
#[derive(Clone, Debug)]
pub struct CheckedPlan {
    pub(crate) view: Arc<View>,
    pub(crate) instructions: Instructions,
}

/// Everything that the keeper and init need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Instructions {
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    #[serde(with = "wire::OnePath")]
    pub(crate) directory: PathBuf,
    pub(crate) descriptor_limit: Option<u64>,
    pub(crate) files: Enforcement,
    /// Only the `landlock` level has one.
    pub(crate) mirror: Option<Mirror>,
    /// The machine's Unix sockets that the command may connect to.
    #[serde(with = "wire::Paths")]
    pub(crate) sockets: Vec<PathBuf>,
    pub(crate) layer_store: LayerStore,
    #[serde(with = "wire::OnePath")]
    pub(crate) project: PathBuf,
    #[serde(with = "wire::Paths")]
    pub(crate) program_places: Vec<PathBuf>,
    #[serde(with = "wire::MaybePath")]
    pub(crate) save_folder: Option<PathBuf>,
    pub(crate) network: Network,
    pub(crate) kernel: Kernel,
    pub(crate) level: Level,
    pub(crate) watch: Option<Watch>,
}

/// What init needs in order to tell which of the command's calls are refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Watch {
    pub(crate) view: View,
    /// Where the keeper has built the mirror.
    #[serde(with = "wire::MaybePath")]
    pub(crate) mirror: Option<PathBuf>,
}

impl Instructions {
    pub(crate) fn socket_guard(&self) -> SocketGuard {
        self.kernel.socket_guard(self.level)
    }
}

impl CheckedPlan {
    /// Plans to run `command`, which is a program and its arguments, under `rules`.
    ///
    /// With an empty command, the sandbox is built and then exits with 0. The level is the
    /// kernel's [strongest](Kernel::strongest_level).
    pub fn new(command: Vec<OsString>, rules: Rules, kernel: Kernel) -> Result<Self, Error> {
        Self::at(kernel.strongest_level(), command, rules, kernel)
    }

    /// The same at `level`.
    pub fn at(
        level: Level,
        command: Vec<OsString>,
        mut rules: Rules,
        kernel: Kernel,
    ) -> Result<Self, Error> {
        kernel.check(level)?;
        if level == Level::Namespaces {
            fifos::cover_for_root(&mut rules.paths);
        }
        if level == Level::Landlock {
            landlock_alone::share_memory(&mut rules.paths);
        }
        let view = View::new(std::mem::take(&mut rules.paths))?;
        let mut files = lower(&view, kernel, level)?;
        let mirror = match level {
            Level::Landlock => {
                files.to_save.keep_absent(&view, &rules.kept_absent);
                Some(plan_mirror(&view, &mut rules)?)
            }
            Level::Full | Level::Namespaces => {
                redirect_temporary_files(&mut rules.variables, &view, &rules.directory);
                None
            }
        };
        let has_layers = mirror.is_some() || files.mounts.as_ref().is_some_and(Mounts::has_layers);
        let is_watched = rules.is_watched && kernel.obstacle_to_watching(level).is_none();
        let watch = is_watched.then(|| Watch {
            view: view.clone(),
            mirror: None,
        });
        let instructions = Instructions {
            command,
            environment: rules.variables.into_iter().collect(),
            project: rules.project.unwrap_or_else(|| rules.directory.clone()),
            program_places: rules.program_places,
            directory: rules.directory,
            descriptor_limit: rules.descriptor_limit,
            files,
            mirror,
            sockets: view.sockets.clone(),
            layer_store: usable_store(has_layers.then_some(rules.layer_store)),
            save_folder: rules.save_folder.map(|folder| resolve(&folder).path),
            network: rules.network,
            kernel,
            level,
            watch,
        };
        Ok(Self {
            view: Arc::new(view),
            instructions,
        })
    }

    /// The files as the command will see them.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The same for a caller that outlives the plan.
    pub fn shared_view(&self) -> Arc<View> {
        self.view.clone()
    }

    pub(crate) fn notices(&self) -> Vec<String> {
        let mut notices = self.view.notices.clone();
        if let Some(mounts) = &self.instructions.files.mounts {
            notices.extend_from_slice(&mounts.notices);
        }
        if let Some(mirror) = &self.instructions.mirror {
            notices.extend_from_slice(&mirror.notices);
        }
        if let SocketGuard::OnlyPairs(obstacle) = self.instructions.socket_guard() {
            notices.push(format!(
                "the command can make no Unix sockets apart from pairs, because {obstacle}"
            ));
        }
        notices
    }
}

/// The helper follows no symlink, so those on the way to the store are followed here.
pub(crate) fn usable_store(needed: Option<LayerStore>) -> LayerStore {
    match needed {
        Some(LayerStore::Kept(folder)) => LayerStore::Kept(resolve(&folder).path),
        Some(LayerStore::Discarded(folder)) => LayerStore::Discarded(resolve(&folder).path),
        _ => LayerStore::Memory,
    }
}

/// Without mounts, the private `/tmp` too is reached only through variables.
fn plan_mirror(view: &View, rules: &mut Rules) -> Result<Mirror, Error> {
    let [main_variable, ..] = TEMPORARY_FOLDER_VARIABLES;
    let chosen = rules.variables.entry(main_variable.into()).or_default();
    if !Path::new(chosen).is_absolute() || !Path::new(chosen).is_dir() {
        *chosen = "/tmp".into();
    }
    let temporary_folder = PathBuf::from(&chosen);
    redirect_temporary_files(&mut rules.variables, view, &rules.directory);
    let names = TEMPORARY_FOLDER_VARIABLES.map(OsString::from);
    rules.place_variables.extend(names);
    mirror::lower(view, rules, &temporary_folder)
}

/// A variable that names a temporary folder which the command cannot write gets `/tmp` instead.
fn redirect_temporary_files(
    variables: &mut BTreeMap<OsString, OsString>,
    view: &View,
    directory: &Path,
) {
    for name in TEMPORARY_FOLDER_VARIABLES {
        if let Some(folder) = variables.get_mut(OsStr::new(name))
            && !view.is_writable(&resolve(&directory.join(&folder)).path)
        {
            *folder = "/tmp".into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervision::Supervision;
    use crate::{Access, Effect, Rank, Stage};

    fn kernel(landlock_abi: u32) -> Kernel {
        Kernel {
            landlock_abi,
            enclosing: None,
            supervision: Supervision::Taken,
        }
    }

    fn failing_stage(rules: Rules, kernel: Kernel) -> Option<Stage> {
        let plan = CheckedPlan::new(Vec::new(), rules, kernel);
        plan.err().map(|error| error.stage())
    }

    #[test]
    fn before_landlock_2_the_plan_is_for_the_namespaces_level() {
        let level = |abi| {
            let plan = CheckedPlan::new(Vec::new(), Rules::default(), kernel(abi));
            plan.unwrap().instructions.level
        };
        assert_eq!(
            [0, 1, 2].map(level),
            [Level::Namespaces, Level::Namespaces, Level::Full]
        );
    }

    #[test]
    fn before_landlock_2_there_is_no_plan_for_another_level() {
        for level in [Level::Full, Level::Landlock] {
            let plan = CheckedPlan::at(level, Vec::new(), Rules::default(), kernel(1));
            assert_eq!(plan.unwrap_err().stage(), Stage::Landlock);
        }
    }

    #[test]
    fn there_is_no_plan_that_passes_a_socket_in_without_landlock_9_or_a_supervisor() {
        let mut rules = Rules::default();
        rules.paths.add("/run/example.sock", Effect::Socket);
        assert_eq!(failing_stage(rules.clone(), kernel(9)), None);
        assert_eq!(failing_stage(rules, kernel(8)), Some(Stage::Landlock));
    }

    #[test]
    fn there_is_no_plan_that_hides_the_root() {
        let mut rules = Rules::default();
        rules.paths.access("/", Access::DenyRead, Rank::User);
        assert_eq!(failing_stage(rules, kernel(9)), Some(Stage::Files));
    }
}
