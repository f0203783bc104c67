//! What the caller says about the settings: which files to read, and what to add to them.

use std::fmt;
use std::path::PathBuf;

use outgate_matcher::Unlisted;

use super::{IsolationChoice, Mode};

/// Where [`Settings`](crate::Settings) come from. Each field means what the flag of that name means.
///
/// A relative path to a file that outgate itself opens starts at this process's current folder. A
/// relative path in a rule starts at the [`Context`](crate::Context)'s folder.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Sources {
    /// Policy files. If no file of any kind is named, the user's own policy is read.
    pub config: Vec<PathBuf>,
    /// The names of profiles, which add to those files or to the user's own policy.
    pub profile: Vec<String>,
    /// Codex's `config.toml` files.
    pub codex: Vec<PathBuf>,
    /// Claude Code's or sandbox-runtime's settings files.
    pub claude: Vec<PathBuf>,

    /// Rules for hosts that may be reached, such as `**.example.com:443`.
    pub allow: Vec<String>,
    /// The same for hosts that may be on internal addresses.
    pub allow_private: Vec<String>,
    /// Rules for hosts that are refused, whatever allows them.
    pub deny: Vec<String>,
    /// Package managers whose hosts may be reached, such as `npm`.
    pub registry: Vec<String>,
    /// What happens to a target that no rule names.
    pub unlisted: Option<Unlisted>,
    /// The program to ask about unlisted targets.
    pub ask_command: Option<PathBuf>,
    /// The URL of a proxy that carries the allowed traffic.
    pub upstream_proxy: Option<String>,
    /// Ranges from which a VPN answers every name.
    pub vpn_range: Vec<String>,
    /// Whether only requests that read are admitted.
    pub download_only: bool,
    /// How old a release must be, such as `7d`.
    pub min_age: Option<String>,
    /// Packages that are refused, such as `npm:name` or `pypi:name@1.0.0`.
    pub deny_package: Vec<String>,
    /// Lockfiles. If there are any, only their releases can be fetched.
    pub locked: Vec<PathBuf>,
    /// Variables whose values stay outside the sandbox, each as `VARIABLE=RULE`.
    pub credential: Vec<String>,
    /// The file that gets a JSON line for each tunnel, request or refusal.
    pub log: Option<PathBuf>,

    /// The writable folder, if it is not the one that the command starts in.
    pub project: Option<PathBuf>,
    /// Which of the kernel's mechanisms confine the command.
    pub isolation: Option<IsolationChoice>,
    /// What the command may write.
    pub mode: Option<Mode>,
    /// More paths that the command may write.
    pub write: Vec<String>,
    /// Paths or globs that it may not change.
    pub deny_write: Vec<String>,
    /// Paths that it may read, although they would be hidden.
    pub read: Vec<String>,
    /// Paths or globs to hide.
    pub deny_read: Vec<String>,
    /// Variables to keep, as `NAME`, or to set, as `NAME=VALUE`.
    pub env: Vec<String>,
    /// The machine's Unix sockets that it may connect to.
    pub socket: Vec<String>,
    /// Devices to pass in.
    pub device: Vec<String>,
    /// Servers inside that appear on the machine's loopback.
    pub publish: Vec<PublishedPort>,
    /// Whether only programs that use the proxy variables get a network.
    pub no_capture: bool,
    /// Whether the project is saved first, so that the command's changes can be undone.
    pub snapshot: bool,
    /// Whether the report also says what else the sandbox refused.
    pub explain: bool,

    /// These are for the command line alone.
    pub(crate) report: Option<PathBuf>,
    pub(crate) quiet: bool,
    pub(crate) fail_on_block: bool,
    /// A proxy by itself has no project, whatever folder it is started in.
    pub(crate) has_no_project: bool,
    /// Only a proxy by itself has named clients.
    pub(crate) may_have_clients: bool,
    pub(crate) smokescreen: Option<PathBuf>,
}

/// A port on the machine's loopback that leads to a server inside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishedPort {
    /// The port on the machine.
    pub outer: u16,
    /// The port that the server listens on inside.
    pub inner: u16,
}

impl PublishedPort {
    /// Leads the machine's port `outer` to the sandbox's port `inner`.
    pub fn new(outer: u16, inner: u16) -> Self {
        Self { outer, inner }
    }
}

/// Most fields are left out, because a variable's value or a proxy's URL may hold a secret.
impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sources")
            .field("config", &self.config)
            .field("allow", &self.allow)
            .field("deny", &self.deny)
            .finish_non_exhaustive()
    }
}

impl Sources {
    pub(crate) fn files_are_absolute(&self) -> bool {
        let mut files = self.config.iter().chain(&self.codex).chain(&self.claude);
        files.all(|file| file.is_absolute()) && self.project.iter().all(|path| path.is_absolute())
    }

    /// Whether some file takes the place of the user's own policy.
    pub(crate) fn names_a_file(&self) -> bool {
        !self.config.is_empty() || self.imports() || self.smokescreen.is_some()
    }

    pub(crate) fn has_package_rules(&self) -> bool {
        self.min_age.is_some() || !self.deny_package.is_empty() || !self.locked.is_empty()
    }

    /// Whether another tool's settings are among the files.
    pub(crate) fn imports(&self) -> bool {
        !self.codex.is_empty() || !self.claude.is_empty()
    }
}
