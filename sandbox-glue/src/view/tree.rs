//! Sorts rules into a tree, by the paths that they really lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::aliases::MountTable;
use super::{Fixture, View, decide};
use crate::error::During;
use crate::paths::{Resolved, Sighting, Survey, entry_in, is_too_long};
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
    /// The user's folders that are closed whole, because what is in them cannot be looked at.
    closed_folders: BTreeSet<PathBuf>,
    /// The first rule that could not be added.
    failure: Option<Error>,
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
    /// A rule denies this path, but it cannot be looked at, and so no mount can cover it.
    pub(super) out_of_reach: Option<Errno>,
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
    ColdCache,
    StandIn(PathBuf),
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
            closed_folders: BTreeSet::new(),
            failure: None,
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
            Effect::HideEntries => {
                let outcome = self.hide_entries(path);
                if let Err(error) = outcome.during(Stage::Files, format_args!("list {path:?}")) {
                    self.failure.get_or_insert(error);
                }
            }
            Effect::Private(sharing) => self.substitute(path, Substitute::Private(sharing)),
            Effect::Keep => self.keep(path),
            Effect::Cache => {
                if let Some(node) = self.resolved_node(path) {
                    node.substitute.get_or_insert(Substitute::Cache);
                }
            }
            Effect::ColdCache => self.substitute(path, Substitute::ColdCache),
            Effect::StandIn(folder) => {
                let folder = self.survey.resolve(&folder).path;
                self.substitute(path, Substitute::StandIn(folder));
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
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        self.hide_aliases_of_secrets()?;
        let mut view = decide::view(self.root, &mut self.survey)?;
        view.sockets = self.sockets;
        for folder in self.closed_folders {
            view.notices.push(format!(
                "{folder:?} cannot be entered, so all of it is protected; \
                 `chmod u+x` on it would undo that"
            ));
        }
        Ok(view)
    }

    fn hide_aliases_of_secrets(&mut self) -> Result<(), Error> {
        let mut secrets = Vec::new();
        self.root
            .find_secrets(Path::new("/"), &mut self.survey, &mut secrets);
        if secrets.is_empty() {
            return Ok(());
        }
        let mounts = MountTable::read().during(Stage::Files, "list the machine's mounts")?;
        for secret in secrets {
            let aliases = mounts.aliases_of(&secret).during(
                Stage::Files,
                format_args!("find the other paths of {secret:?}"),
            )?;
            for alias in aliases {
                // A rule for the alias itself stands, such as the one that opens the project.
                if self.node(&alias).read.is_none() {
                    self.add_access(&alias, Access::DenyRead, Rank::Default);
                }
            }
        }
        Ok(())
    }

    /// Whether `path` leads to anything.
    pub(crate) fn exists(&mut self, path: &Path) -> bool {
        let resolved = self.survey.resolve(path);
        matches!(self.survey.look(&resolved.path), Sighting::Present(_))
    }

    fn add_access(&mut self, path: &Path, access: Access, rank: Rank) {
        let Some(resolved) = self.resolve_or_fail(path) else {
            return;
        };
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
        if !denies {
            return;
        }
        for link in &resolved.links {
            self.pin(link);
        }
        match self.survey.look(&resolved.path) {
            // An absent path has nothing to swap out, and a pin would get in the way of renames.
            Sighting::Absent => {}
            Sighting::Present(_) => self.pin(&resolved.path),
            Sighting::Unknown(errno) => self.deny_unknown(&resolved.path, access, errno),
        }
    }

    /// The case of a denied path that cannot be looked at. It must not be taken for absent.
    fn deny_unknown(&mut self, path: &Path, access: Access, errno: Errno) {
        let folder = self.survey.last_known_folder(path);
        if errno != Errno::ACCESS || can_enter(folder) {
            self.node(path).out_of_reach = Some(errno);
        } else if belongs_to_another_user(folder) {
            // The command cannot enter the folder either, and cannot change that.
            self.pin(folder);
        } else {
            // The command could give the folder its mode back, and an earlier one may have taken
            // it away for just that purpose.
            self.add_access(folder, access, Rank::Always);
            self.closed_folders.insert(folder.to_owned());
        }
    }

    fn hide_entries(&mut self, folder: &Path) -> io::Result<()> {
        let hidden = Some(Ruling {
            rank: Rank::Default,
            denies: true,
        });
        for entry in folder.read_dir()? {
            let entry = entry?;
            let node = self.node(&entry.path());
            if node.substitute.is_none() && !entry.file_type()?.is_symlink() {
                node.read = node.read.max(hidden);
            }
        }
        Ok(())
    }

    /// The links on the way are kept too, so that `path` still leads to the same place.
    fn keep(&mut self, path: &Path) {
        let Some(resolved) = self.resolve_or_fail(path) else {
            return;
        };
        for step in resolved.links.iter().chain([&resolved.path]) {
            self.node(step).kept = true;
        }
    }

    /// Marks `path` and the folders above it, since renaming any of them would swap it out.
    fn pin(&mut self, path: &Path) {
        for step in path.ancestors() {
            self.node(step).pinned = true;
        }
    }

    fn substitute(&mut self, path: &Path, substitute: Substitute) {
        if let Some(node) = self.resolved_node(path) {
            node.substitute = Some(substitute);
        }
    }

    /// A fixture goes exactly where `path` says, whatever link the machine has there.
    fn provide(&mut self, path: &Path, fixture: Fixture) {
        self.node(path).substitute = Some(Substitute::Fixture(fixture));
    }

    fn resolved_node(&mut self, path: &Path) -> Option<&mut RuleNode> {
        let resolved = self.resolve_or_fail(path)?;
        Some(self.node(&resolved.path))
    }

    /// After `None`, there will be no view. The tree is walked by recursion, and a command can plant
    /// links that lead deep enough to overflow the stack.
    fn resolve_or_fail(&mut self, path: &Path) -> Option<Resolved> {
        let resolved = self.survey.resolve(path);
        if is_too_long(&resolved.path) {
            let action = format_args!("apply a rule to {path:?}");
            let error = Error::new(Stage::Files, action, "it leads to a path that is too long");
            self.failure.get_or_insert(error);
            return None;
        }
        Some(resolved)
    }

    fn node(&mut self, path: &Path) -> &mut RuleNode {
        let mut node = &mut self.root;
        for name in path.iter().skip(1) {
            node = node.children.entry(name.to_owned()).or_default();
        }
        node
    }
}

impl RuleNode {
    /// Collects the paths, at and under this node's `path`, that exist and are hidden or redacted.
    fn find_secrets(&self, path: &Path, survey: &mut Survey, secrets: &mut Vec<PathBuf>) {
        if !matches!(survey.look(path), Sighting::Present(_)) {
            return;
        }
        let is_redacted = matches!(self.substitute, Some(Substitute::Redacted(_)));
        let is_secret = match self.read {
            Some(ruling) if ruling.denies => true,
            Some(ruling) if ruling.rank > Rank::Default => false,
            _ => is_redacted,
        };
        if is_secret {
            secrets.push(path.to_owned());
        }
        for (name, child) in &self.children {
            child.find_secrets(&entry_in(path, name), survey, secrets);
        }
    }
}

fn can_enter(folder: &Path) -> bool {
    let search = rustix::fs::Access::EXEC_OK;
    rustix::fs::accessat(rustix::fs::CWD, folder, search, AtFlags::EACCESS).is_ok()
}

fn belongs_to_another_user(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    folder
        .metadata()
        .is_ok_and(|metadata| metadata.uid() != user)
}
