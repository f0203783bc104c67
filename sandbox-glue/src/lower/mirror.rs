//! Lowers what a view substitutes, for a sandbox that has no mounts.
//!
//! Programs find their home, their caches and their settings through variables. So each such place
//! is rebuilt in a mirror, from links to the machine's entries, and its variable is pointed there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::has_content;
use super::listing::list_entries;
use crate::error::During;
use crate::view::{Fixture, Found, Location, Shown};
use crate::{Error, Rules, Stage, View, resolve, wire};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mirror {
    /// The trees to build, by their paths on the machine. None lies in another.
    pub(crate) trees: BTreeMap<OsString, Node>,
    /// The variables that are pointed at a place that has moved.
    pub(crate) variables: Vec<(OsString, Place)>,
    /// Where the command starts, if that has moved.
    pub(crate) directory: Option<Place>,
    /// The private folders that some place lies in.
    #[serde(with = "wire::Paths")]
    pub(crate) private_folders: Vec<PathBuf>,
    /// The private folders are made in this one, because a Unix socket's path must be short.
    #[serde(with = "wire::OnePath")]
    pub(crate) temporary_folder: PathBuf,
    pub(crate) notices: Vec<String>,
}

/// Where one of the machine's paths has moved to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Place {
    /// The same path in the mirror.
    Mirrored(#[serde(with = "wire::OnePath")] PathBuf),
    /// The same path in the run's temporary folder.
    Private(#[serde(with = "wire::OnePath")] PathBuf),
}

/// One entry of the mirror.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Node {
    Folder(BTreeMap<OsString, Node>),
    File(Vec<u8>),
    /// A link to the machine's own file or folder.
    Machine,
    /// A link to another of the machine's folders.
    StandIn(#[serde(with = "wire::OnePath")] PathBuf),
    /// A link to a place that has moved.
    Link(Place),
    /// A link to the cache's layer, into which these are put.
    Layer(BTreeMap<OsString, Node>),
}

struct Lowering<'a> {
    view: &'a View,
    /// The paths whose trees are needed, and have yet to be made.
    wanted: Vec<PathBuf>,
    private_folders: Vec<PathBuf>,
}

/// `temporary_folder` is the machine's.
pub(crate) fn lower(view: &View, rules: &Rules, temporary_folder: &Path) -> Result<Mirror, Error> {
    let mut lowering = Lowering {
        view,
        wanted: Vec::new(),
        private_folders: Vec::new(),
    };
    let mut mirror = Mirror {
        directory: lowering.moved_directory(&rules.directory),
        temporary_folder: resolve(temporary_folder).path,
        ..Mirror::default()
    };
    for name in &rules.place_variables {
        if let Some(value) = rules.variables.get(name)
            && let Some(place) = lowering.place_of(Path::new(value))
        {
            mirror.variables.push((name.clone(), place));
        }
    }
    mirror.trees = outermost(&lowering.make_wanted_trees()?);
    mirror.private_folders = lowering.private_folders;
    mirror.note_settings_out_of_reach(view);
    Ok(mirror)
}

/// Leaves out each tree that is part of another.
fn outermost(trees: &BTreeMap<PathBuf, Node>) -> BTreeMap<OsString, Node> {
    let mut kept = BTreeMap::new();
    for (path, node) in trees {
        let is_covered = trees.iter().any(|(other, tree)| {
            let rest = path.strip_prefix(other);
            other != path && rest.is_ok_and(|rest| tree.includes(rest))
        });
        if !is_covered {
            kept.insert(path.into(), node.clone());
        }
    }
    kept
}

impl Lowering<'_> {
    /// The command's directory moves only if it lies in a private folder.
    fn moved_directory(&mut self, directory: &Path) -> Option<Place> {
        match self.place_of(directory)? {
            private @ Place::Private(_) => Some(private),
            // The command works in the machine's own project, even if that holds a cache.
            Place::Mirrored(_) => {
                self.wanted.pop();
                None
            }
        }
    }

    /// A link in one tree can make another wanted.
    fn make_wanted_trees(&mut self) -> Result<BTreeMap<PathBuf, Node>, Error> {
        let mut trees = BTreeMap::new();
        while let Some(path) = self.wanted.pop() {
            let (_, location) = self.view.closest(&path);
            if !trees.contains_key(&path)
                && let Some(node) = self.node(location, &path)?
            {
                trees.insert(path, node);
            }
        }
        Ok(trees)
    }

    /// Says where `path` moves to, and notes the tree or the private folder that it then needs.
    ///
    /// Gives `None` if the machine's own `path` serves as it is.
    fn place_of(&mut self, path: &Path) -> Option<Place> {
        if !path.is_absolute() {
            return None;
        }
        let path = resolve(path).path;
        let (shown_at, location) = self.view.closest(&path);
        let tree = match location.shown {
            Shown::Machine { writable: true } => return None,
            Shown::Private(_) => {
                self.private_folders.push(shown_at);
                return Some(Place::Private(path));
            }
            Shown::Cache { .. }
            | Shown::StandIn(_)
            | Shown::Redacted(_)
            | Shown::Fixture(Fixture::File(_)) => shown_at,
            _ if shown_at == path && holds_substitutes(location) => shown_at,
            _ => return None,
        };
        if self.view.is_writable(tree.parent()?) {
            return None;
        }
        self.wanted.push(tree);
        Some(Place::Mirrored(path))
    }

    /// Gives `None` for what the command is not to find.
    fn node(&mut self, location: &Location, path: &Path) -> Result<Option<Node>, Error> {
        let node = match &location.shown {
            Shown::Redacted(content) | Shown::Fixture(Fixture::File(content)) => {
                Node::File(content.clone())
            }
            Shown::Cache { .. } => Node::Layer(self.children(location, path)?),
            Shown::StandIn(folder) => Node::StandIn(folder.clone()),
            Shown::Private(_) => self.link(path),
            Shown::Machine { .. } | Shown::Inherited if location.found == Found::Symlink => {
                self.link(path)
            }
            Shown::Machine { writable: false } if holds_substitutes(location) => {
                Node::Folder(self.all_entries(location, path)?)
            }
            Shown::Machine { .. } => Node::Machine,
            _ => {
                let children = self.children(location, path)?;
                return Ok((!children.is_empty()).then_some(Node::Folder(children)));
            }
        };
        Ok(Some(node))
    }

    /// The entries that some rule names.
    fn children(
        &mut self,
        folder: &Location,
        path: &Path,
    ) -> Result<BTreeMap<OsString, Node>, Error> {
        let mut nodes = BTreeMap::new();
        for (name, child) in &folder.children {
            if let Some(node) = self.node(child, &path.join(name))? {
                nodes.insert(name.clone(), node);
            }
        }
        Ok(nodes)
    }

    fn all_entries(
        &mut self,
        folder: &Location,
        path: &Path,
    ) -> Result<BTreeMap<OsString, Node>, Error> {
        let mut nodes = self.children(folder, path)?;
        let entries = list_entries(path).during(Stage::Files, format_args!("mirror {path:?}"))?;
        for (name, found) in entries {
            if folder.children.contains_key(&name) {
                continue;
            }
            let node = match found {
                Found::Symlink => self.link(&path.join(&name)),
                _ => Node::Machine,
            };
            nodes.insert(name, node);
        }
        Ok(nodes)
    }

    /// Dotfile managers link settings and caches in from elsewhere.
    fn link(&mut self, path: &Path) -> Node {
        self.place_of(path).map_or(Node::Machine, Node::Link)
    }
}

fn holds_substitutes(folder: &Location) -> bool {
    folder.children.values().any(|child| match child.shown {
        Shown::Machine { writable: true } => false,
        Shown::Redacted(_) | Shown::Cache { .. } | Shown::Fixture(Fixture::File(_)) => true,
        // A link may lead to a substitute, and a program that finds a secret closed may give up.
        Shown::Hidden | Shown::StandIn(_) => true,
        _ => holds_substitutes(child),
    })
}

impl Node {
    /// Whether this tree has a node at the `relative` path, or a link on the way there.
    fn includes(&self, relative: &Path) -> bool {
        let mut steps = relative.iter();
        let (Self::Folder(entries) | Self::Layer(entries)) = self else {
            return true;
        };
        let Some(name) = steps.next() else {
            return true;
        };
        match entries.get(name) {
            Some(entry) => entry.includes(steps.as_path()),
            // The command can make anything in a layer.
            None => matches!(self, Self::Layer(_)),
        }
    }
}

impl Mirror {
    fn note_settings_out_of_reach(&mut self, view: &View) {
        for (path, location) in view.differences() {
            if let Shown::Redacted(content) = &location.shown
                && !self.trees.keys().any(|tree| path.starts_with(tree))
                && !has_content(&path, content)
            {
                self.notices.push(format!(
                    "{path:?} is closed to the command, because it holds a secret or a proxy and \
                     no variable can lead to a copy without them"
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lower::fixture::Folder;
    use crate::{Access, Effect, Rank};

    /// The mirror for a home at `a`, and the entries of that home.
    fn mirrored_home(rules: &[(&str, Effect)]) -> (Folder, BTreeMap<OsString, Node>) {
        let folder = Folder::new();
        let home = folder.root.join("a").into_os_string();
        let mut with_home = Rules::default();
        with_home.variables.insert("HOME".into(), home.clone());
        with_home.place_variables.push("HOME".into());
        let mut mirror = lower(&folder.view(rules), &with_home, Path::new("/tmp")).unwrap();
        let Some(Node::Folder(entries)) = mirror.trees.remove(&home) else {
            panic!("the home has not moved: {mirror:?}");
        };
        assert!(mirror.trees.is_empty(), "{mirror:?}");
        (folder, entries)
    }

    #[test]
    fn a_missing_cache_gets_a_layer_beside_links_to_the_rest() {
        let (_folder, entries) = mirrored_home(&[("a/cache", Effect::Cache)]);
        assert_eq!(entries[&OsString::from("cache")], Node::Layer([].into()));
        assert_eq!(entries[&OsString::from("b")], Node::Machine);
    }

    #[test]
    fn a_secret_is_left_out() {
        let hide = Effect::Access(Access::DenyRead, Rank::User);
        let (_folder, entries) = mirrored_home(&[("a/b", hide)]);
        assert!(!entries.contains_key(&OsString::from("b")));
    }

    #[test]
    fn a_link_to_a_cache_leads_to_its_layer() {
        let (folder, entries) = mirrored_home(&[("a/b/c", Effect::Cache)]);
        let place = Place::Mirrored(folder.root.join("a/b/c"));
        assert_eq!(entries[&OsString::from("link")], Node::Link(place));
    }
}
