//! Sorts rules into a tree, by the paths that they really lead to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Fixture, View, decide};
use crate::paths::Survey;
use crate::{Access, Effect, Error, Rank, Sharing, Stage};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

#[derive(Debug)]
pub(crate) struct RuleTree {
    root: RuleNode,
    sockets: Vec<PathBuf>,
    survey: Survey,
}

/// What the rules say about one path.
#[derive(Debug, Default)]
pub(super) struct RuleNode {
    pub(super) read: Option<Ruling>,
    pub(super) write: Option<Ruling>,
    pub(super) substitute: Option<Substitute>,
    /// Something protected lies at or under this path.
    pub(super) pinned: bool,
    /// It stays visible although a private folder covers it.
    pub(super) kept: bool,
    pub(super) children: BTreeMap<OsString, RuleNode>,
}

/// One rule's word on reading or on writing. Of two rulings, the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ruling {
    pub(super) rank: Rank,
    pub(super) denies: bool,
}

/// What a rule puts in place of the machine's own file or folder.
#[derive(Debug)]
pub(super) enum Substitute {
    Private(Sharing),
    Cache,
    Redacted(Vec<u8>),
    Fixture(Fixture),
}

impl Default for RuleTree {
    /// The machine is read-only, and the sandbox has its own `/proc` and a minimal `/dev`.
    fn default() -> Self {
        let mut tree = Self {
            root: RuleNode::default(),
            sockets: Vec::new(),
            survey: Survey::default(),
        };
        let dev = Path::new("/dev");
        tree.provide(Path::new("/proc"), Fixture::Proc);
        tree.provide(dev, Fixture::Folder);
        tree.provide(&dev.join("pts"), Fixture::Terminals);
        tree.node(&dev.join("shm")).substitute = Some(Substitute::Private(Sharing::Everyone));
        for name in DEVICES {
            let path = dev.join(name);
            if tree.exists(&path) {
                tree.add(&path, Effect::Device(path.clone()));
            }
        }
        for (name, target) in DEVICE_LINKS {
            tree.provide(&dev.join(name), Fixture::Symlink(target.into()));
        }
        tree.add_access(Path::new("/sys"), Access::DenyWrite, Rank::Always);
        tree
    }
}

impl RuleTree {
    pub(crate) fn add(&mut self, path: &Path, effect: Effect) {
        match effect {
            Effect::Access(access, rank) => self.add_access(path, access, rank),
            Effect::HideEntries => self.hide_entries(path),
            Effect::Private(sharing) => self.substitute(path, Substitute::Private(sharing)),
            Effect::Keep => self.resolved_node(path).kept = true,
            Effect::Cache => {
                let node = self.resolved_node(path);
                node.substitute.get_or_insert(Substitute::Cache);
            }
            Effect::Redact(content) => {
                self.add_access(path, Access::DenyWrite, Rank::Default);
                self.substitute(path, Substitute::Redacted(content));
            }
            Effect::Replace(content) => {
                self.substitute(path, Substitute::Fixture(Fixture::File(content)));
            }
            Effect::Device(device) => {
                let device = self.survey.resolve(&device).path;
                self.provide(path, Fixture::Device(device));
            }
            Effect::Socket => {
                self.add_access(path, Access::Read, Rank::User);
                self.sockets.push(self.survey.resolve(path).path);
            }
        }
    }

    pub(crate) fn into_view(mut self) -> Result<View, Error> {
        if self.root.read.is_some_and(|ruling| ruling.denies) {
            let cause = "no program could run; name the folders to hide";
            return Err(Error::new(Stage::Files, "hide /", cause));
        }
        let mut view = decide::view(self.root, &mut self.survey);
        view.sockets = self.sockets;
        Ok(view)
    }

    /// Whether `path` leads to anything.
    pub(crate) fn exists(&mut self, path: &Path) -> bool {
        let resolved = self.survey.resolve(path);
        self.survey.kind(&resolved.path).is_some()
    }

    fn add_access(&mut self, path: &Path, access: Access, rank: Rank) {
        let resolved = self.survey.resolve(path);
        // People switch a store off by linking it to /dev/null, and that device must keep working.
        let is_device = resolved.path.starts_with("/dev") && !resolved.path.starts_with("/dev/shm");
        if rank == Rank::Default && is_device {
            return;
        }
        let denies = matches!(access, Access::DenyRead | Access::DenyWrite);
        let ruling = Some(Ruling { rank, denies });
        let node = self.node(&resolved.path);
        if access != Access::DenyWrite {
            node.read = node.read.max(ruling);
        }
        if matches!(access, Access::Write | Access::DenyWrite) {
            node.write = node.write.max(ruling);
        }
        if denies {
            for link in &resolved.links {
                self.pin(link);
            }
            self.pin(&resolved.path);
        }
    }

    fn hide_entries(&mut self, folder: &Path) {
        let hidden = Some(Ruling {
            rank: Rank::Default,
            denies: true,
        });
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let node = self.node(&path);
            if node.substitute.is_none() && !path.is_symlink() {
                node.read = node.read.max(hidden);
            }
        }
    }

    /// Marks `path` and the folders above it, since renaming any of them would swap it out.
    fn pin(&mut self, path: &Path) {
        // An absent path has nothing to swap out, and a needless pin would get in the way of renames.
        if self.survey.kind(path).is_none() {
            return;
        }
        for step in path.ancestors() {
            self.node(step).pinned = true;
        }
    }

    fn substitute(&mut self, path: &Path, substitute: Substitute) {
        self.resolved_node(path).substitute = Some(substitute);
    }

    /// A fixture goes exactly where `path` says, whatever link the machine has there.
    fn provide(&mut self, path: &Path, fixture: Fixture) {
        self.node(path).substitute = Some(Substitute::Fixture(fixture));
    }

    fn resolved_node(&mut self, path: &Path) -> &mut RuleNode {
        let resolved = self.survey.resolve(path);
        self.node(&resolved.path)
    }

    fn node(&mut self, path: &Path) -> &mut RuleNode {
        let mut node = &mut self.root;
        for name in path.iter().skip(1) {
            node = node.children.entry(name.to_owned()).or_default();
        }
        node
    }
}
