//! Says when an install could not set up git's hooks. husky, for one, exits 0 all the same.
//!
//! A write that a read-only mount refuses leaves no trace, and only `--explain` pays for watching
//! it. So the common case is recognised from outside: an install ran, and the hooks are missing.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::confine::ClosestRepository;
use crate::context::Context;
use crate::registry;
use crate::settings::{Mode, Settings};

/// The arguments with which a manager runs a project's `prepare` script or its like.
const INSTALLING: &[&str] = &["install", "i", "ci", "add", "prepare", "sync"];

struct Tool {
    name: &'static str,
    /// A project that has one of these uses the tool.
    signs: &'static [&'static str],
    /// With none, any hook counts as the tool's.
    own_hook: Option<&'static str>,
    command: &'static str,
}

/// The tools that an install sets up by itself. pre-commit is not one: its user runs it.
const TOOLS: &[Tool] = &[
    Tool {
        name: "husky",
        signs: &[".husky", "node_modules/husky"],
        own_hook: Some("husky.sh"),
        command: "npx husky",
    },
    Tool {
        name: "lefthook",
        signs: &[
            "lefthook.yml",
            ".lefthook.yml",
            "lefthook.yaml",
            "lefthook.toml",
        ],
        own_hook: None,
        command: "lefthook install",
    },
    Tool {
        name: "simple-git-hooks",
        signs: &["node_modules/simple-git-hooks"],
        own_hook: None,
        command: "npx simple-git-hooks",
    },
];

/// A run that may install packages into a repository whose config and hooks are protected.
pub(crate) struct HookCheck {
    repository: ClosestRepository,
    project: PathBuf,
    /// An install from a warm cache reaches no registry, so the command's words count too.
    says_install: bool,
}

impl HookCheck {
    /// For any other run this looks at no file.
    pub(crate) fn prepare(
        command: &[OsString],
        settings: &Settings,
        context: &Context,
    ) -> Option<Self> {
        let (program, arguments) = command.split_first()?;
        let name = Path::new(program).file_name()?.to_string_lossy();
        let is_manager = name != "git" && registry::with_command(&name).is_some();
        let installs = |word: &OsString| INSTALLING.iter().any(|known| word == known);
        let says_install = is_manager && arguments.iter().any(installs);
        let is_unwanted = context.text_variable("HUSKY") == Some("0");
        let is_protected = settings.mode != Some(Mode::FullAccess);
        if is_unwanted || !is_protected || (settings.registries.is_empty() && !says_install) {
            return None;
        }
        Some(Self {
            repository: ClosestRepository::find(context)?,
            project: context.project().ok()?.to_owned(),
            says_install,
        })
    }

    /// `status` is the command's, and `reached` is the number of its connections.
    pub(crate) fn hint(&self, status: u8, reached: u64) -> Option<String> {
        // An install that failed may never have come as far as the hooks.
        if status != 0 {
            return None;
        }
        if reached == 0 && !self.says_install {
            return None;
        }
        let has = |sign: &&str| self.project.join(sign).symlink_metadata().is_ok();
        let tool = TOOLS.iter().find(|tool| tool.signs.iter().any(has))?;
        // What cannot be read may well hold the hooks.
        if self.repository.has_hooks(tool.own_hook).unwrap_or(true) {
            return None;
        }
        Some(format!(
            "{}'s hooks are not installed, because git could not write its protected config or \
             hooks; run `{}` outside the sandbox",
            tool.name, tool.command
        ))
    }
}
