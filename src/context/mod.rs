//! The surroundings of a run. They are read once, so that no other module asks the process.

mod places;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Result, anyhow};
use nix::unistd::{User, getuid};
#[cfg(target_os = "linux")]
use outgate_sandbox::Kernel;

pub(crate) use self::places::{MANAGED_POLICY, alternatives, has_a_colon, join, paths_in};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Where a command runs: its project, the user's home and environment, and what the kernel offers.
#[derive(Clone)]
pub struct Context {
    /// Only some commands need a folder, so a failure to find it is kept for them.
    directory: Result<PathBuf, String>,
    /// With none, the project is `directory`.
    project: Option<PathBuf>,
    home: Option<PathBuf>,
    variables: Variables,
    #[cfg(target_os = "linux")]
    kernel: Kernel,
}

impl Context {
    /// This process's own folder and environment.
    pub fn current() -> Self {
        let directory =
            env::current_dir().map_err(|error| format!("cannot find the current folder: {error}"));
        Self::from_parts(directory, env::vars_os().collect())
    }

    /// The given project folder, with this process's environment.
    pub fn in_project(project: impl AsRef<Path>) -> Self {
        Self::new(project, env::vars_os())
    }

    /// The given project folder, for a user whose environment is not this process's.
    ///
    /// The `variables` are trusted, and must be complete. They say where the home, the policy, the
    /// parent proxy and the secrets to hide are. To choose the command's variables, use
    /// [`Sources::env`](crate::Sources::env) instead.
    pub fn new<N, V>(project: impl AsRef<Path>, variables: impl IntoIterator<Item = (N, V)>) -> Self
    where
        N: Into<OsString>,
        V: Into<OsString>,
    {
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        let project = project.as_ref();
        let resolved = project
            .canonicalize()
            .map_err(|error| format!("cannot find the project {project:?}: {error}"));
        Self::from_parts(resolved, variables.collect())
    }

    fn from_parts(directory: Result<PathBuf, String>, variables: Variables) -> Self {
        let home = match variables.get(OsStr::new("HOME")) {
            Some(home) if !home.is_empty() => Some(home.into()),
            _ => account_home(),
        };
        let mut context = Self {
            directory,
            project: None,
            home,
            #[cfg(target_os = "linux")]
            kernel: probe_kernel(&variables),
            variables,
        };
        context.take_shims_off_the_path();
        context
    }

    /// Whatever outgate starts or looks for is the real program.
    fn take_shims_off_the_path(&mut self) {
        let shims = self.shims_folder();
        if let Some(path) = self.variables.get_mut(OsStr::new("PATH"))
            && let others = env::split_paths(path).filter(|folder| Some(folder) != shims.as_ref())
            && let Ok(shorter) = env::join_paths(others)
        {
            *path = shorter;
        }
    }

    /// The same surroundings, with another folder as the project.
    pub(crate) fn with_project(&self, project: &Path) -> Result<Self> {
        let resolved = project
            .canonicalize()
            .map_err(|error| anyhow!("cannot find the project {project:?}: {error}"))?;
        anyhow::ensure!(resolved.is_dir(), "the project {project:?} is no folder");
        Ok(Self {
            project: Some(resolved),
            ..self.clone()
        })
    }

    /// The folder that the command starts in, with no symlink in its path.
    pub(crate) fn directory(&self) -> Result<&Path> {
        self.directory.as_deref().map_err(|why| anyhow!("{why}"))
    }

    /// The folder that the command may write, with no symlink in its path.
    pub(crate) fn project(&self) -> Result<&Path> {
        match &self.project {
            Some(project) => Ok(project),
            None => self.directory(),
        }
    }

    /// The folder that the command starts in and those above it, as far as they lie inside the project.
    pub(crate) fn folders_inside_project(&self) -> Result<impl Iterator<Item = &Path>> {
        let project = self.project()?;
        let is_inside = move |folder: &&Path| folder.starts_with(project) && *folder != project;
        Ok(self.directory()?.ancestors().filter(is_inside))
    }

    pub(crate) fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    pub(crate) fn variables(&self) -> &Variables {
        &self.variables
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
    }

    /// A variable's value, if it is set and is UTF-8.
    pub(crate) fn text_variable(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    /// Whether this process is inside another outgate's sandbox.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_nested(&self) -> bool {
        self.kernel.is_nested()
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn is_nested(&self) -> bool {
        false
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn kernel(&self) -> Kernel {
        self.kernel
    }
}

/// The home that the account database gives, whatever `HOME` says.
pub(crate) fn account_home() -> Option<PathBuf> {
    let user = User::from_uid(getuid()).ok()??;
    Some(user.dir)
}

#[cfg(target_os = "linux")]
fn probe_kernel(variables: &Variables) -> Kernel {
    let mut kernel = Kernel::probe();
    // At each version, the level that a run takes by itself keeps every promise.
    if let Some(text) = variables.get(OsStr::new("OUTGATE_LANDLOCK_ABI"))
        && let Ok(abi) = text.to_string_lossy().parse()
    {
        kernel = kernel.with_landlock_at_most(abi);
    }
    kernel
}

/// The variables are left out, because they hold secrets.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("directory", &self.directory)
            .field("project", &self.project)
            .field("home", &self.home)
            .finish_non_exhaustive()
    }
}
