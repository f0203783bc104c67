//! What a sandbox is to be, as plain data.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Everything that the sandbox's init needs.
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
    /// Set inside another sandbox, whose Landlock forbids mounts. The view is then enforced by
    /// Landlock alone, and whatever that cannot do must already hold.
    pub nested: bool,
    /// The Landlock version to use, at most the kernel's.
    pub landlock_abi: u32,
    /// The command's soft limit on descriptors, if the launcher has raised its own.
    pub descriptor_limit: Option<u64>,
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

/// The files as the command will see them. A [`Layout`](crate::Layout) makes one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub(crate) writable_root: bool,
    /// Parents come before their children.
    pub(crate) mounts: Vec<Mount>,
    /// Hidden paths that do not exist yet, which only Landlock can cover.
    pub(crate) absent_secrets: Vec<PathBuf>,
    pub(crate) sockets: Vec<PathBuf>,
    pub(crate) exposed: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) path: PathBuf,
    pub(crate) source: Source,
    pub(crate) point: Point,
}

/// What to do when the mount point is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Point {
    /// Fail.
    Existing,
    /// Skip the mount: a cache's layer has removed what it would cover.
    Optional,
    /// Make it: its folder is one of the sandbox's own.
    Made,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The machine's own file or tree at the same path.
    Real {
        writable: bool,
    },
    /// A device node, from the path given.
    Device(PathBuf),
    /// An empty read-only folder. `secret` says that it covers something hidden.
    Folder {
        secret: bool,
    },
    /// An empty writable folder.
    Private,
    /// A read-only file.
    File {
        content: Vec<u8>,
        secret: bool,
    },
    /// A writable layer, over the machine's folder if `warm`.
    Layer {
        warm: bool,
    },
    Symlink(PathBuf),
    Terminals,
    Proc,
}

impl View {
    /// Protected paths in folders that the command can write. A mount needs something to stand on,
    /// so check afterwards whether one has appeared, or was replaced from outside.
    pub fn exposed(&self) -> &[PathBuf] {
        &self.exposed
    }

    /// Whether the command can change the machine's own folder at `path`, which must be resolved.
    pub fn is_writable(&self, path: &std::path::Path) -> bool {
        let closest = self
            .mounts
            .iter()
            .rfind(|mount| path.starts_with(&mount.path));
        closest.map_or(self.writable_root, |mount| {
            mount.source == Source::Real { writable: true }
        })
    }
}
