//! [`Plan`] and [`Layout`], which programs written for the first release use.
//!
//! Both are thin wrappers around [`CheckedPlan`] and the tree of rules.
#![allow(deprecated, reason = "this module defines them")]

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::lower::lower;
use crate::lower::mounts::Mounts;
use crate::plan::{Instructions, usable_store};
use crate::supervision::Supervision;
use crate::view::RuleTree;
use crate::{
    Access, CheckedPlan, Effect, Error, Kernel, LayerStore, Level, Listeners, Network, Rank,
    Sandbox, Sharing, Stage, Streams, View,
};

/// Everything that the sandbox's init needs. It is checked only when the sandbox is built.
#[deprecated = "make a `CheckedPlan` from `Rules`"]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The program and its arguments. With none, the sandbox is built and exits with 0.
    pub command: Vec<OsString>,
    /// The command's whole environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Where the command starts.
    pub directory: PathBuf,
    /// What the files look like inside.
    pub view: View,
    /// What listens inside.
    pub network: Network,
    /// The folder that keeps the caches' layers. With none, they last for this run.
    pub layer_store: Option<PathBuf>,
    /// Set inside another sandbox, whose Landlock forbids mounts.
    pub nested: bool,
    /// The Landlock version to use, at most the kernel's.
    pub landlock_abi: u32,
    /// The command's soft limit on descriptors, if the launcher has raised its own.
    pub descriptor_limit: Option<u64>,
}

/// Collects rules about paths, and works out the [`View`] that they add up to.
#[deprecated = "use `PathRules`"]
#[derive(Debug, Default)]
pub struct Layout(RuleTree);

impl Sandbox {
    /// Does what [`Sandbox::begin`] does, for a command that reads nothing and writes to `output`.
    #[deprecated = "use `Sandbox::begin_with`"]
    pub fn begin_captured(output: OwnedFd) -> Result<Self, Error> {
        let open = || -> io::Result<Streams> {
            Ok(Streams {
                input: Some(File::open("/dev/null")?.into()),
                errors: Some(output.try_clone()?),
                output: Some(output),
            })
        };
        Self::begin_with(&open().during(Stage::Launch, "start the helper")?, None)
    }

    /// Checks `plan`, and then does what [`Sandbox::apply`] does.
    #[deprecated = "use `Sandbox::apply`"]
    pub fn build<T>(
        &mut self,
        plan: &Plan,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(Listeners, T), Error> {
        self.apply(&plan.clone().check()?, meanwhile)
    }
}

impl Plan {
    fn check(self) -> Result<CheckedPlan, Error> {
        let kernel = Kernel {
            landlock_abi: self.landlock_abi,
            enclosing: self.nested.then_some(Level::Full),
            supervision: Supervision::probe(),
        };
        let level = kernel.strongest_level();
        kernel.check(level)?;
        let files = lower(&self.view, kernel, level)?;
        let has_layers = files.mounts.as_ref().is_some_and(Mounts::has_layers);
        let store = self
            .layer_store
            .map_or(LayerStore::Memory, LayerStore::Kept);
        let instructions = Instructions {
            command: self.command,
            environment: self.environment,
            project: self.directory.clone(),
            program_places: Vec::new(),
            directory: self.directory,
            descriptor_limit: self.descriptor_limit,
            layer_store: usable_store(has_layers.then_some(store)),
            files,
            mirror: None,
            sockets: self.view.sockets.clone(),
            save_folder: None,
            network: self.network,
            kernel,
            level,
            watch: None,
        };
        Ok(CheckedPlan {
            view: self.view.into(),
            instructions,
        })
    }
}

impl Layout {
    /// Adds a rule for an absolute `path`, or for what it leads to.
    pub fn rule(&mut self, path: &Path, access: Access, rank: Rank) {
        self.0.add(path, Effect::Access(access, rank));
    }

    /// Whether `path` leads to anything. Each path is looked at only once.
    pub fn exists(&mut self, path: &Path) -> bool {
        self.0.exists(path)
    }

    /// Adds [`Effect::Private`]. A folder named `tmp` or `shm` is shared with everyone.
    pub fn private(&mut self, path: &Path) {
        let sharing = if path.ends_with("tmp") || path.ends_with("shm") {
            Sharing::Everyone
        } else {
            Sharing::Owner
        };
        self.0.add(path, Effect::Private(sharing));
    }

    /// Adds [`Effect::Keep`].
    pub fn keep(&mut self, path: &Path) {
        self.0.add(path, Effect::Keep);
    }

    /// Adds [`Effect::Cache`].
    pub fn cache(&mut self, path: &Path) {
        self.0.add(path, Effect::Cache);
    }

    /// Adds [`Effect::HideEntries`] for the top of the file system.
    pub fn hide_everything(&mut self) {
        self.0.add(Path::new("/"), Effect::HideEntries);
    }

    /// Adds [`Effect::Redact`].
    pub fn redact(&mut self, path: &Path, content: Vec<u8>) {
        self.0.add(path, Effect::Redact(content));
    }

    /// Adds [`Effect::Replace`].
    pub fn file(&mut self, path: &Path, content: Vec<u8>) {
        self.0.add(path, Effect::Replace(content));
    }

    /// Passes the machine's device, or folder of devices, in at `path`.
    pub fn device(&mut self, device: &Path, path: &Path) {
        self.0.add(path, Effect::Device(device.to_owned()));
    }

    /// Adds [`Effect::Socket`].
    pub fn socket(&mut self, path: &Path) {
        self.0.add(path, Effect::Socket);
    }

    /// Works out what the command will see.
    pub fn view(self) -> Result<View, Error> {
        self.0.into_view()
    }
}
