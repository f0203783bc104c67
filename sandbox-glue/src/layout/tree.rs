//! Walks the tree of rules from the root, and emits a mount wherever a path differs from its folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::Rank;
use crate::paths::Survey;
use crate::plan::{Mount, Point, Source, View};

/// A folder with more entries is not rebuilt just to give a missing cache a place.
const MAX_MIRRORED: usize = 2000;

/// A rank, and whether the rule denies: the greater of two wins.
type Ruling = Option<(Rank, bool)>;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) read: Ruling,
    pub(super) write: Ruling,
    pub(super) special: Option<Special>,
    /// Something protected lies at or under this path, so it must not be renamed or replaced.
    pub(super) pinned: bool,
    /// It stays visible although a private folder covers it.
    pub(super) kept: bool,
    /// A cache that does not exist yet needs a place under this folder.
    pub(super) grows: bool,
    pub(super) children: BTreeMap<OsString, Node>,
}

#[derive(Debug)]
pub(super) enum Special {
    Private,
    Cache,
    /// A file's content without its secrets, unless the user asks for the real one.
    Redacted(Vec<u8>),
    Fixed(Source),
}

/// What the command finds at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shown {
    Real,
    /// The machine's entries, in a folder of the sandbox's own.
    Mirror,
    Layer,
    Hidden,
    /// A folder of the sandbox's own, with none of the machine's entries.
    Own,
}

#[derive(Clone, Copy)]
struct State {
    shown: Shown,
    writable: bool,
    always_hidden: bool,
    always_read_only: bool,
}

impl Node {
    /// The view from the root down.
    pub(super) fn view(&mut self, survey: &mut Survey) -> View {
        let writable = matches!(self.write, Some((_, false)));
        let always_read_only = self.write == Some((Rank::Always, true));
        let mut view = View {
            writable_root: writable,
            ..View::default()
        };
        let state = State {
            shown: Shown::Real,
            writable,
            always_hidden: false,
            always_read_only,
        };
        self.visit_children(Path::new("/"), state, &mut view, survey);
        view
    }

    fn visit_children(&mut self, path: &Path, state: State, view: &mut View, survey: &mut Survey) {
        for (name, child) in &mut self.children {
            child.visit(&path.join(name), state, view, survey);
        }
    }

    fn visit(&mut self, path: &Path, parent: State, view: &mut View, survey: &mut Survey) {
        let mut state = State {
            shown: parent.shown,
            always_hidden: parent.always_hidden || self.read == Some((Rank::Always, true)),
            always_read_only: parent.always_read_only || self.write == Some((Rank::Always, true)),
            writable: self.write.map_or(parent.writable, |(_, denies)| !denies),
        };
        state.writable &= !state.always_read_only;
        let source = self.source(path, parent, &mut state, view, survey);
        let point = match parent.shown {
            Shown::Real => Point::Existing,
            Shown::Layer => Point::Optional,
            Shown::Mirror | Shown::Hidden | Shown::Own => Point::Made,
        };
        view.mounts.extend(source.map(|source| Mount {
            path: path.to_owned(),
            source,
            point,
        }));
        self.visit_children(path, state, view, survey);
    }

    /// Decides what is shown at `path`, and what must be mounted to make it so.
    fn source(
        &mut self,
        path: &Path,
        parent: State,
        state: &mut State,
        view: &mut View,
        survey: &mut Survey,
    ) -> Option<Source> {
        let kind = survey.kind(path);
        let is_folder = kind.is_some_and(|kind| kind.is_dir());
        let visible = matches!(parent.shown, Shown::Real | Shown::Mirror | Shown::Layer);
        let (hides, shows) = (
            matches!(self.read, Some((_, true))),
            matches!(self.read, Some((_, false))),
        );
        let has_place = kind.is_some() || !matches!(parent.shown, Shown::Real | Shown::Layer);
        if (hides || matches!(self.write, Some((_, true)))) && visible && parent.writable {
            view.exposed.push(path.to_owned());
        }
        if hides || state.always_hidden {
            state.shown = Shown::Hidden;
            view.absent_secrets
                .extend((visible && kind.is_none()).then(|| path.to_owned()));
            let mask = if is_folder {
                Source::Folder { secret: true }
            } else {
                Source::File {
                    content: Vec::new(),
                    secret: true,
                }
            };
            return (visible && kind.is_some()).then_some(mask);
        }
        let shown_by_user = shows && self.read > Some((Rank::Default, true));
        let (shown, source) = match self.special.take() {
            Some(Special::Fixed(source)) if has_place => (Shown::Own, source),
            Some(Special::Private) if has_place && !shows => (Shown::Own, Source::Private),
            Some(Special::Redacted(content)) if visible && kind.is_some() && !shown_by_user => (
                Shown::Own,
                Source::File {
                    content,
                    secret: true,
                },
            ),
            Some(Special::Cache)
                if has_place
                    && (is_folder || kind.is_none())
                    && parent.shown != Shown::Layer
                    && !state.writable
                    && !state.always_read_only
                    && self.write.is_none() =>
            {
                let warm = is_folder && (shows || parent.shown != Shown::Hidden);
                (Shown::Layer, Source::Layer { warm })
            }
            _ if kind.is_none() => return None,
            _ => {
                return self.real(
                    path,
                    parent,
                    state,
                    visible,
                    shows || (self.kept && parent.shown == Shown::Own),
                );
            }
        };
        state.shown = shown;
        Some(source)
    }

    /// The case of a path that exists, and is neither hidden nor replaced.
    fn real(
        &mut self,
        path: &Path,
        parent: State,
        state: &mut State,
        visible: bool,
        shows: bool,
    ) -> Option<Source> {
        if (!visible && !shows) || (parent.shown == Shown::Layer && self.write.is_none()) {
            return None;
        }
        state.shown = Shown::Real;
        if self.grows && !state.writable && self.adopt_entries(path) {
            state.shown = Shown::Mirror;
            return Some(Source::Folder { secret: false });
        }
        if let Some(Ok(target)) = (parent.shown == Shown::Mirror).then(|| path.read_link()) {
            return Some(Source::Symlink(target));
        }
        let differs = parent.shown != Shown::Real || state.writable != parent.writable;
        (differs || (self.pinned && parent.writable)).then_some(Source::Real {
            writable: state.writable,
        })
    }

    /// A mount needs a mount point, and none may be created on the machine. So the folder is
    /// rebuilt inside, entry by entry, with room for more.
    fn adopt_entries(&mut self, path: &Path) -> bool {
        let Ok(entries) = path.read_dir() else {
            return false;
        };
        let names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name())
            .take(MAX_MIRRORED + 1)
            .collect();
        let fits = names.len() <= MAX_MIRRORED;
        for name in names.into_iter().filter(|_| fits) {
            self.children.entry(name).or_default();
        }
        fits
    }
}
