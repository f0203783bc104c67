//! Turns the settings into a sandbox's plan: its files, its environment, its trust and its network.

mod environment;
mod files;
mod git;
mod network;
mod secrets;
mod tamper;
mod tokens;
mod trust;
mod wiring;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outgate_matcher::{Policy, Target};
use outgate_proxy::{Authority, Credential};
use outgate_sandbox::{Access, Layout, Machine, Plan, Rank, View, resolve};

use self::environment::Variables;
pub(crate) use self::files::{unplanted, writable_roots};
pub(crate) use self::git::work_tree;
pub(crate) use self::tamper::Seals;
use self::tokens::Broker;
pub(crate) use self::tokens::without_passwords;
pub(crate) use self::wiring::{Published, Wiring};
use crate::config::Settings;
use crate::{engine, places};

/// A plan in the making.
pub(crate) struct Confinement<'a> {
    settings: &'a Settings,
    pub(crate) layout: Layout,
    pub(crate) variables: Variables,
    pub(crate) directory: PathBuf,
    pub(crate) layer_store: Option<PathBuf>,
    credentials: Vec<Credential>,
}

/// What the proxy needs to know about a plan, and the sandbox must not.
pub(crate) struct ProxySide {
    pub(crate) authority: Option<Authority>,
    pub(crate) credentials: Vec<Credential>,
    pub(crate) forwards: BTreeMap<u16, Target>,
}

impl<'a> Confinement<'a> {
    /// For an untrusted command in the current folder.
    pub(crate) fn new(settings: &'a Settings, policy: &Policy) -> Result<Self> {
        let project = std::env::current_dir().context("cannot find the current folder")?;
        let mut layout = files::layout(settings, &project)?;
        secrets::hide_stores(&mut layout);
        let named = engine::credentials(settings)?;
        let mut broker = Broker::new(settings, policy, &named);
        let mut variables = environment::inherited(settings, &mut broker)?;
        tokens::redact_settings(&mut layout, &mut broker);
        let mut credentials = broker.finish();
        for engine::Named {
            variable,
            credential,
        } in named
        {
            environment::replace_secret(&mut variables, &variable, credential.placeholder());
            credentials.push(credential);
        }
        // A read-only run must leave nothing for a later, more trusted one to pick up.
        let keeps_writes =
            !places::is_nested() && settings.mode != Some(crate::cli::Mode::ReadOnly);
        let layer_store = places::layer_store(&project).filter(|_| keeps_writes);
        Ok(Self {
            settings,
            layout,
            variables,
            directory: project,
            layer_store,
            credentials,
        })
    }

    /// For the user's own package manager, which needs its tokens, in an empty folder. No write outlasts it.
    pub(crate) fn for_trial(settings: &'a Settings) -> Result<Self> {
        let mut layout = files::base(settings);
        settings
            .paths
            .iter()
            .try_for_each(|rule| files::apply(rule, Path::new("/tmp"), &[], &mut layout))?;
        secrets::hide_stores(&mut layout);
        let (variables, directory) = (std::env::vars_os().collect(), PathBuf::from("/tmp"));
        Ok(Self {
            settings,
            layout,
            variables,
            directory,
            layer_store: None,
            credentials: Vec::new(),
        })
    }

    /// Keeps the command from changing a file that outgate relies on.
    pub(crate) fn protect(&mut self, path: &Path) {
        if path.is_file() {
            self.layout.rule(path, Access::DenyWrite, Rank::Always);
        }
    }

    pub(crate) fn plan(
        mut self,
        command: Vec<OsString>,
        capture: bool,
    ) -> Result<(Plan, ProxySide)> {
        let forwards = network::forwards(self.settings)?;
        let mut plan = Plan::default();
        plan.network = network::set_up(&mut self.layout, &mut self.variables, &forwards, capture);
        files::keep_what_is_named(&mut self.layout, &self.variables, command.first());
        let inspects = self.settings.limits_requests() || !self.credentials.is_empty();
        let authority = inspects.then(Authority::generate).transpose()?;
        if let Some(authority) = &authority {
            trust::add(authority, &mut self.layout, &mut self.variables)?;
        }
        plan.view = self.layout.view()?;
        environment::finish(&mut self.variables, &plan.view, &self.directory);
        (plan.command, plan.environment) = (command, self.variables.into_iter().collect());
        (plan.directory, plan.layer_store, plan.nested) =
            (self.directory, self.layer_store, places::is_nested());
        // A lower version only closes more, or refuses to start.
        let pretended = std::env::var("OUTGATE_LANDLOCK_ABI")
            .ok()
            .and_then(|version| version.parse().ok());
        plan.landlock_abi = Machine::landlock_abi().min(pretended.unwrap_or(u32::MAX));
        Ok((
            plan,
            ProxySide {
                authority,
                credentials: self.credentials,
                forwards,
            },
        ))
    }
}

/// Whether the command could put another file at `path`, were that not protected by a mount.
pub(crate) fn is_exposed(view: &View, path: &Path) -> bool {
    let resolved = resolve(path);
    resolved
        .links
        .iter()
        .chain([&resolved.path])
        .flat_map(|step| step.ancestors().skip(1))
        .any(|folder| view.is_writable(folder))
}

/// A sandbox's failure, with what `doctor` would say about it.
pub(crate) fn diagnosed(error: outgate_sandbox::Error) -> anyhow::Error {
    match Machine::inspect().advice(&error) {
        Some(advice) => anyhow::anyhow!("{error}\n{advice}"),
        None => error.into(),
    }
}
