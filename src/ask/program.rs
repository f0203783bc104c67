//! Asks the program that `--ask-command` names.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result};
use nix::sys::signal::SigSet;
use outgate_matcher::Target;
use outgate_proxy::{Answer, Approver};

use crate::context::{Context, Variables};
use crate::engine::PasswordVariables;

pub(crate) struct AskProgram {
    pub(crate) path: PathBuf,
    variables: Variables,
    /// A reload can add to these, so they are removed anew for each question.
    passwords: PasswordVariables,
}

impl AskProgram {
    /// The program is found once, so that nothing which appears on `PATH` later can answer.
    pub(crate) fn find(program: &Path, context: &Context) -> Result<Self> {
        let mut candidates = Vec::new();
        let is_bare_name = program.components().count() == 1;
        if is_bare_name && let Some(folders) = context.variable("PATH") {
            let folders = std::env::split_paths(folders).filter(|folder| folder.is_absolute());
            candidates.extend(folders.map(|folder| folder.join(program)));
        }
        if let Ok(path) = std::path::absolute(program) {
            candidates.push(path);
        }
        let path = candidates
            .into_iter()
            .find(|path| is_executable(path))
            .with_context(|| {
                format!(
                    "--ask-command: {} is not an executable file",
                    program.display()
                )
            })?;
        Ok(Self {
            path,
            variables: context.variables().clone(),
            passwords: PasswordVariables::default(),
        })
    }

    /// Keeps the clients' passwords out of the program's environment.
    pub(crate) fn without(mut self, passwords: PasswordVariables) -> Self {
        self.passwords = passwords;
        self
    }

    /// The program runs outside the sandbox, so it must not look for code where the command can write.
    #[cfg(target_os = "linux")]
    pub(crate) fn avoid_folders(&mut self, command_can_write: impl Fn(&Path) -> bool) {
        for (name, value) in &mut self.variables {
            if !name.to_str().is_some_and(names_folders_of_code) {
                continue;
            }
            let is_unsafe = |folder: &Path| folder.is_absolute() && command_can_write(folder);
            let safe_folders = std::env::split_paths(value).filter(|folder| !is_unsafe(folder));
            *value = std::env::join_paths(safe_folders).unwrap_or_default();
        }
        self.variables
            .retain(|name, value| name != "NODE_OPTIONS" && !value.is_empty());
    }
}

impl Approver for AskProgram {
    async fn approve(&self, target: Target) -> Answer {
        self.ask(None, target).await
    }

    async fn approve_for(&self, client: &str, target: Target) -> Answer {
        self.ask(Some(client), target).await
    }
}

impl AskProgram {
    async fn ask(&self, client: Option<&str>, target: Target) -> Answer {
        let mut command = tokio::process::Command::new(&self.path);
        command
            .arg(target.to_string())
            .env_clear()
            .envs(&self.variables)
            .env("OUTGATE_HOST", target.host.to_string())
            .env("OUTGATE_PORT", target.port.to_string())
            // In the project, an interpreter could pick up files that the command wrote.
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .kill_on_drop(true);
        for variable in self.passwords.names() {
            command.env_remove(variable);
        }
        match client {
            Some(client) => command.env("OUTGATE_CLIENT", client),
            None => command.env_remove("OUTGATE_CLIENT"),
        };
        unblock_signals_in(&mut command);
        match command.status().await {
            Ok(status) if status.success() => Answer::UntilReload,
            Ok(_) => Answer::No,
            Err(error) => {
                tracing::warn!("cannot run {}: {error}", self.path.display());
                Answer::No
            }
        }
    }
}

/// A session blocks the signals that it passes on to its command, and a child would inherit that.
#[allow(unsafe_code, reason = "only the child itself can change its mask")]
fn unblock_signals_in(command: &mut tokio::process::Command) {
    let unblock = || SigSet::empty().thread_set_mask().map_err(io::Error::from);
    // SAFETY: `sigemptyset` and `pthread_sigmask` are safe after a fork, and nothing is allocated.
    unsafe { command.pre_exec(unblock) };
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Variables such as `PYTHONPATH`, `PERL5LIB` and `BASH_ENV` tell an interpreter where to load code from.
#[cfg(target_os = "linux")]
fn names_folders_of_code(variable: &str) -> bool {
    variable == "LD_PRELOAD"
        || ["PATH", "LIB", "_ENV"]
            .iter()
            .any(|ending| variable.ends_with(ending))
}
