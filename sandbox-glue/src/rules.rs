//! What a command may do, as plain data that says nothing about how it is enforced.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::wire;

pub(crate) const DNS_PORT: u16 = 53;

/// Everything that a sandbox is to allow. [`CheckedPlan`](crate::CheckedPlan) lowers it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// What the command may read and write.
    pub paths: PathRules,
    /// The command's whole environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// The variables that tell programs where a file or folder is, such as `HOME`.
    ///
    /// Without mounts, a cache, a private folder or a file's other content is reached only through
    /// these. Each one that leads to such a thing is pointed at its substitute.
    pub place_variables: Vec<OsString>,
    /// The folder in which protected paths are saved, where no mount can protect them. Runs that
    /// overlap must name the same one, or a later run could save what an earlier one had changed.
    pub save_folder: Option<PathBuf>,
    /// Protected paths that are too dangerous to leave in place if the command creates them. Where
    /// paths are saved, these are moved aside even if the caller has been killed.
    pub kept_absent: Vec<PathBuf>,
    /// What listens inside.
    pub network: Network,
    /// Where the command starts.
    pub directory: PathBuf,
    /// Where the command's writes to its caches go.
    pub layer_store: LayerStore,
    /// The project that a kept store is listed under, if that is not where the command starts.
    pub project: Option<PathBuf>,
    /// Where in the caches programs get installed, for [`CacheUse`](crate::CacheUse).
    ///
    /// A step that is `*` stands for any name. A place that ends in one stands for each program in
    /// its folder. Any other names a file that an installer writes, and stands for that file's folder.
    pub program_places: Vec<PathBuf>,
    /// The command's soft limit on descriptors, if it is not to inherit the launcher's.
    pub descriptor_limit: Option<u64>,
    /// Whether the launcher gets the command's [`Attempts`](crate::Attempts), which slows it down.
    ///
    /// This has no effect if the kernel has an [obstacle](crate::Kernel::obstacle_to_watching).
    pub is_watched: bool,
}

/// Where the command's writes to its caches go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LayerStore {
    /// They stay in memory. Before Linux 6.6, the command then cannot remove a cache's old folders.
    #[default]
    Memory,
    /// They go to this folder, where later runs that name it find them.
    Kept(#[serde(with = "wire::OnePath")] PathBuf),
    /// They go to this folder, and are removed at the end. No later run sees them.
    Discarded(#[serde(with = "wire::OnePath")] PathBuf),
}

/// Rules about absolute paths. With none, the machine is readable and nothing is writable.
///
/// A rule applies to what its path leads to, and to everything under that. Reading and writing are
/// decided apart. For each, the rule on the longest path wins. On one path the higher [`Rank`]
/// wins, and then the denial.
#[derive(Clone, Debug, Default)]
pub struct PathRules(Vec<(PathBuf, Effect)>);

/// What a rule does to its path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Allows or denies reading or writing.
    Access(Access, Rank),
    /// Hides each entry of the folder that no other rule shows. This is how `/` is hidden, which
    /// cannot itself be covered.
    HideEntries,
    /// Makes it an empty, writable folder that ends with the sandbox.
    Private(Sharing),
    /// Keeps it visible if it lies in a private folder. This never shows what a rule hides.
    Keep,
    /// Makes the folder look warm and writable, while the writes are kept in a layer.
    Cache,
    /// Shows the machine's folder that is named here, writable, in place of this one, which must exist.
    ///
    /// A [`Cache`](Self::Cache) directly under the path appears where that folder has a subfolder of
    /// its name. Without mounts, the folder is found only through [`Rules::place_variables`].
    StandIn(PathBuf),
    /// Shows this content in place of a file that holds secrets. The user's rule to read the file
    /// overrides it.
    Redact(Vec<u8>),
    /// Shows this content. The path must exist, or lie in a folder of the sandbox's own.
    Replace(Vec<u8>),
    /// Shows the machine's device, or folder of devices, that is named here.
    Device(PathBuf),
    /// Lets the command connect to the machine's Unix socket.
    Socket,
    /// Makes a cache that starts empty, also inside another cache or a writable folder.
    ///
    /// It needs mounts. Without them, use [`Cache`](Self::Cache), which then starts empty too.
    ColdCache,
}

/// A permission or a denial, for a path and everything under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Shows it.
    Read,
    /// Hides it.
    DenyRead,
    /// Shows it and lets it be changed.
    Write,
    /// Keeps it from being changed. This never shows what is hidden.
    DenyWrite,
}

/// Who made a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A default, which the user can override on the same path.
    Default,
    /// The user.
    User,
    /// A denial of this rank holds for everything under it, whatever other rules say.
    Always,
}

/// The mode that programs expect a private folder to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    /// Anyone may add to it, like `/tmp`.
    Everyone,
    /// Only its owner may enter, like the runtime folder.
    Owner,
}

/// The sandbox's own listeners, all on loopback.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// The port for programs that use a proxy.
    pub proxy_port: u16,
    /// The port that direct TCP and DNS are redirected to, if they are.
    pub capture_port: Option<u16>,
    /// Also redirects DNS for 127.0.0.1, where the C library asks when it has no `resolv.conf`.
    pub capture_loopback_dns: bool,
    /// Ports that stand for the machine's own.
    pub forwards: Vec<u16>,
}

impl PathRules {
    /// Adds a rule.
    pub fn add(&mut self, path: impl Into<PathBuf>, effect: Effect) {
        self.0.push((path.into(), effect));
    }

    /// Adds a rule that allows or denies reading or writing.
    pub fn access(&mut self, path: impl Into<PathBuf>, access: Access, rank: Rank) {
        self.add(path, Effect::Access(access, rank));
    }

    /// The rules, in the order in which they were added.
    pub fn as_slice(&self) -> &[(PathBuf, Effect)] {
        &self.0
    }

    pub(crate) fn into_vec(self) -> Vec<(PathBuf, Effect)> {
        self.0
    }
}
