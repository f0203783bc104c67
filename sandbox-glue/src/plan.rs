//! Rules that this kernel can enforce, lowered and ready to apply.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::kernel::SocketGuard;
use crate::lower::mounts::Mounts;
use crate::lower::{Enforcement, lower};
use crate::{Error, Kernel, LayerStore, Network, Rules, View, resolve, wire};

const TEMPORARY_FOLDER_VARIABLES: [&str; 3] = ["TMPDIR", "TMP", "TEMP"];

/// A plan for a sandbox. Having one proves that the kernel can enforce all of its rules.
#[derive(Clone, Debug)]
pub struct CheckedPlan {
    pub(crate) view: View,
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
    pub(crate) layer_store: LayerStore,
    pub(crate) network: Network,
    pub(crate) kernel: Kernel,
}

impl CheckedPlan {
    /// Plans to run `command`, which is a program and its arguments, under `rules`.
    ///
    /// With an empty command, the sandbox is built and then exits with 0.
    pub fn new(command: Vec<OsString>, mut rules: Rules, kernel: Kernel) -> Result<Self, Error> {
        let view = View::new(rules.paths)?;
        let files = lower(&view, kernel)?;
        redirect_temporary_files(&mut rules.variables, &view, &rules.directory);
        let instructions = Instructions {
            command,
            environment: rules.variables.into_iter().collect(),
            directory: rules.directory,
            descriptor_limit: rules.descriptor_limit,
            layer_store: usable_store(rules.layer_store, &files),
            files,
            network: rules.network,
            kernel,
        };
        Ok(Self { view, instructions })
    }

    /// The files as the command will see them.
    pub fn view(&self) -> &View {
        &self.view
    }

    pub(crate) fn notices(&self) -> Vec<String> {
        let mut notices = self.view.notices.clone();
        if let Some(mounts) = &self.instructions.files.mounts {
            notices.extend_from_slice(&mounts.notices);
        }
        if let SocketGuard::OnlyPairs(obstacle) = self.instructions.kernel.socket_guard() {
            notices.push(format!(
                "the command can make no Unix sockets apart from pairs, because {obstacle}"
            ));
        }
        notices
    }
}

/// The helper follows no symlink, so those on the way to the store are followed here.
pub(crate) fn usable_store(store: LayerStore, files: &Enforcement) -> LayerStore {
    let has_layers = files.mounts.as_ref().is_some_and(Mounts::has_layers);
    match store {
        LayerStore::Kept(folder) if has_layers => LayerStore::Kept(resolve(&folder).path),
        LayerStore::Discarded(folder) if has_layers => LayerStore::Discarded(resolve(&folder).path),
        _ => LayerStore::Memory,
    }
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
            is_nested: false,
            supervision: Supervision::Taken,
        }
    }

    fn failing_stage(rules: Rules, kernel: Kernel) -> Option<Stage> {
        let plan = CheckedPlan::new(Vec::new(), rules, kernel);
        plan.err().map(|error| error.stage())
    }

    #[test]
    fn there_is_no_plan_without_landlock() {
        assert_eq!(failing_stage(Rules::default(), kernel(1)), None);
        assert_eq!(
            failing_stage(Rules::default(), kernel(0)),
            Some(Stage::Landlock)
        );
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
