//! Keeps the command from the files that outgate itself uses while it runs.

use std::path::Path;

use anyhow::{Result, ensure};
use outgate_sandbox::{CheckedPlan, resolve};

use super::protected::is_in_writable_folder;
use crate::confine::Confinement;
use crate::settings::Settings;

pub(super) struct OwnFiles<'a> {
    pub(super) log: Option<&'a Path>,
    pub(super) ask_program: Option<&'a Path>,
}

impl OwnFiles<'_> {
    pub(super) fn protect(&self, settings: &Settings, confinement: &mut Confinement) {
        // Putting the log back would undo its new lines.
        if settings.has_no_namespaces() {
            return;
        }
        for file in [self.log, self.ask_program].into_iter().flatten() {
            confinement.protect(file);
        }
    }

    pub(super) fn check_without_mounts(&self, plan: &CheckedPlan) -> Result<()> {
        let is_exposed = |file: &Path| {
            is_in_writable_folder(plan.view(), file) || plan.view().is_writable(&resolve(file).path)
        };
        if let Some(program) = self.ask_program {
            ensure!(
                !is_exposed(program),
                "--ask-command: at the `landlock` level the command could change {program:?}, \
                 which runs outside the sandbox; keep it outside the writable folders"
            );
        }
        if let Some(log) = self.log.filter(|log| is_exposed(log)) {
            tracing::warn!(
                "at the `landlock` level the command can change the log {log:?}; \
                 keep it outside the writable folders"
            );
        }
        Ok(())
    }
}
