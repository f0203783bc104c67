//! Turns rules about paths into a list of mounts. It reads the file system and changes nothing.
//!
//! Reading and writing are decided apart. For each, the rule on the longest path wins; on one path
//! the higher [`Rank`] wins, and then the denial.

mod tree;

use std::path::{Path, PathBuf};

use self::tree::{Node, Special};
use crate::paths::Survey;
use crate::plan::{Source, View};
use crate::{Error, Stage, resolve};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// What a rule does to a path and everything under it.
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

/// Collects rules, and works out the [`View`] that they add up to.
#[derive(Debug)]
pub struct Layout {
    root: Node,
    sockets: Vec<PathBuf>,
    survey: Survey,
}

impl Default for Layout {
    /// The machine read-only, with a `/proc` and a minimal `/dev` of the sandbox's own.
    fn default() -> Self {
        let mut layout = Self {
            root: Node::default(),
            sockets: Vec::new(),
            survey: Survey::default(),
        };
        let dev = Path::new("/dev");
        layout.fix(Path::new("/proc"), Source::Proc);
        layout.fix(dev, Source::Folder { secret: false });
        layout.fix(&dev.join("pts"), Source::Terminals);
        layout.node(&dev.join("shm")).special = Some(Special::Private);
        DEVICES
            .iter()
            .map(|name| dev.join(name))
            .filter(|path| path.exists())
            .for_each(|path| layout.device(&path, &path));
        DEVICE_LINKS
            .iter()
            .for_each(|(name, target)| layout.fix(&dev.join(name), Source::Symlink(target.into())));
        layout.rule(Path::new("/sys"), Access::DenyWrite, Rank::Always);
        layout
    }
}

impl Layout {
    /// Adds a rule for an absolute `path`, or for what it leads to.
    pub fn rule(&mut self, path: &Path, access: Access, rank: Rank) {
        let resolved = self.survey.resolve(path);
        // A store is often switched off by linking it to /dev/null, which must stay as it is.
        if rank == Rank::Default
            && resolved.path.starts_with("/dev")
            && !resolved.path.starts_with("/dev/shm")
        {
            return;
        }
        let node = self.node(&resolved.path);
        let (read, write) = match access {
            Access::Read => (Some((rank, false)), None),
            Access::DenyRead => (Some((rank, true)), None),
            Access::Write => (Some((rank, false)), Some((rank, false))),
            Access::DenyWrite => (None, Some((rank, true))),
        };
        (node.read, node.write) = (node.read.max(read), node.write.max(write));
        if matches!(access, Access::DenyRead | Access::DenyWrite) {
            resolved
                .links
                .iter()
                .chain([&resolved.path])
                .for_each(|path| self.pin(path));
        }
    }

    /// Whether `path` leads to anything. Each path is looked at only once.
    pub fn exists(&mut self, path: &Path) -> bool {
        let resolved = self.survey.resolve(path);
        self.survey.kind(&resolved.path).is_some()
    }

    /// Makes `path` an empty, writable folder that ends with the sandbox.
    pub fn private(&mut self, path: &Path) {
        self.resolved_node(path).special = Some(Special::Private);
    }

    /// Keeps `path` visible if it lies in a private folder. This never shows what a rule hides.
    pub fn keep(&mut self, path: &Path) {
        self.resolved_node(path).kept = true;
    }

    /// Makes the folder at `path` look warm and writable, with the writes kept in a layer.
    pub fn cache(&mut self, path: &Path) {
        let path = self.survey.resolve(path).path;
        self.node(&path).special.get_or_insert(Special::Cache);
        if let Some(existing) = path
            .ancestors()
            .find(|folder| self.survey.kind(folder).is_some())
            .filter(|folder| *folder != path)
        {
            self.node(existing).grows = true;
        }
    }

    /// Hides everything at the top of the file system that no other rule shows. The root itself
    /// cannot be covered.
    pub fn hide_everything(&mut self) {
        for entry in Path::new("/").read_dir().into_iter().flatten().flatten() {
            let node = self.node(&entry.path());
            if node.special.is_none() && !entry.path().is_symlink() {
                node.read = node.read.max(Some((Rank::Default, true)));
            }
        }
    }

    /// Shows `content` in place of a file that holds secrets. A user's rule to read it overrides this.
    pub fn redact(&mut self, path: &Path, content: Vec<u8>) {
        self.rule(path, Access::DenyWrite, Rank::Default);
        self.resolved_node(path).special = Some(Special::Redacted(content));
    }

    /// Shows `content` at `path`, which must exist or lie in a folder of the sandbox's own.
    pub fn file(&mut self, path: &Path, content: Vec<u8>) {
        self.resolved_node(path).special = Some(Special::Fixed(Source::File {
            content,
            secret: false,
        }));
    }

    /// Passes the machine's device, or folder of devices, in at `path`.
    pub fn device(&mut self, device: &Path, path: &Path) {
        self.fix(path, Source::Device(resolve(device).path));
    }

    /// Lets the command connect to the machine's Unix socket at `path`.
    pub fn socket(&mut self, path: &Path) {
        self.rule(path, Access::Read, Rank::User);
        self.sockets.push(resolve(path).path);
    }

    /// Works out the mounts.
    pub fn view(mut self) -> Result<View, Error> {
        if matches!(self.root.read, Some((_, true))) {
            return Err(Error::new(
                Stage::Files,
                "hide /",
                "no program could run; name the folders to hide",
            ));
        }
        Ok(View {
            sockets: self.sockets,
            ..self.root.view(&mut self.survey)
        })
    }

    fn fix(&mut self, path: &Path, source: Source) {
        self.node(path).special = Some(Special::Fixed(source));
    }

    fn pin(&mut self, path: &Path) {
        // Nothing is there to swap out, and a needless mount point only gets in the way of renames.
        if self.survey.kind(path).is_some() {
            path.ancestors()
                .for_each(|path| self.node(path).pinned = true);
        }
    }

    fn resolved_node(&mut self, path: &Path) -> &mut Node {
        let resolved = self.survey.resolve(path);
        self.node(&resolved.path)
    }

    fn node(&mut self, path: &Path) -> &mut Node {
        path.iter().skip(1).fold(&mut self.root, |node, name| {
            node.children.entry(name.to_owned()).or_default()
        })
    }
}

#[cfg(test)]
mod tests {
    use Access::*;
    use Rank::*;

    use super::*;
    use crate::plan::Mount;

    /// The mounts under a fresh folder with `a/b/c` and a link to it, as `path=source` words.
    fn mounts(build: impl FnOnce(&mut Layout, &dyn Fn(&str) -> PathBuf)) -> String {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b/c")).unwrap();
        std::os::unix::fs::symlink("b/c", root.join("a/link")).unwrap();
        let mut layout = Layout::default();
        build(&mut layout, &|path| root.join(path));
        let word = |mount: &Mount| {
            let source = match &mount.source {
                Source::Real { writable: true } => "rw",
                Source::Real { writable: false } => "ro",
                Source::Folder { secret: true } => "hidden",
                Source::Folder { secret: false } => "mirror",
                Source::Layer { .. } => "layer",
                _ => "other",
            };
            Some(format!(
                "{}={source}",
                mount.path.strip_prefix(&root).ok()?.display()
            ))
        };
        layout
            .view()
            .unwrap()
            .mounts
            .iter()
            .filter_map(word)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn rules_add_up_to_these_mounts() {
        for (rules, expected) in [
            (
                &[("a", Write, User), ("a/b/c", DenyWrite, User)][..],
                "a=rw a/b=rw a/b/c=ro",
            ),
            (
                &[("a", Write, User), ("a/link", DenyWrite, User)],
                "a=rw a/b=rw a/b/c=ro a/link=rw",
            ),
            (&[("a", Write, User), ("a", DenyWrite, User)], ""),
            (&[("a", Write, User), ("a", DenyRead, User)], "a=hidden"),
            (&[("a", Read, User), ("a", DenyRead, Default)], ""),
            (
                &[("a", DenyRead, User), ("a/b/c", Write, Default)],
                "a=hidden a/b/c=rw",
            ),
            (
                &[("a", DenyRead, User), ("a/b", DenyWrite, User)],
                "a=hidden",
            ),
            (&[("a", DenyRead, Always), ("a/b", Read, User)], "a=hidden"),
            (&[("a", DenyWrite, Always), ("a/b", Write, User)], ""),
        ] {
            let found = mounts(|layout, at| {
                rules
                    .iter()
                    .for_each(|&(path, access, rank)| layout.rule(&at(path), access, rank))
            });
            assert_eq!(found, expected, "{rules:?}");
        }
    }

    #[test]
    fn a_missing_cache_gets_a_place_without_being_created() {
        assert_eq!(mounts(|layout, at| layout.cache(&at("a/b"))), "a/b=layer");
        assert_eq!(
            mounts(|layout, at| layout.cache(&at("a/x/y"))),
            "a=mirror a/b=ro a/link=other a/x/y=layer"
        );
    }
}
