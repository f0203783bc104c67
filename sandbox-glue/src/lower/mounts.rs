//! Lowers a view to mounts: one wherever a path differs from its folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::list_entries;
use crate::error::During;
use crate::paths::entry_in;
use crate::view::{Fixture, Found, Location, Shown};
use crate::{Error, Sharing, Stage, View, wire};

/// What holds if a mount is lost, as it is when its file is replaced from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Backing {
    Landlock,
    /// So each folder on the way to a secret is rebuilt, and no longer follows the machine's.
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mounts {
    pub(crate) writable_root: bool,
    pub(crate) backing: Backing,
    /// A folder is followed at once by all that is under it.
    pub(crate) list: Vec<Mount>,
    /// What the mounts do not provide, and why.
    pub(crate) notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mount {
    #[serde(with = "wire::OnePath")]
    pub(crate) path: PathBuf,
    pub(crate) source: Source,
    pub(crate) enclosing: Enclosing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The machine's own file or tree at the same path.
    Machine {
        writable: bool,
        found: Found,
    },
    /// A read-only folder of the sandbox's own, into which the machine's entries are mounted.
    Rebuilt,
    /// A read-only file that stands in for a secret, and so only its owner can read.
    Mask(Vec<u8>),
    /// Another of the machine's folders, writable.
    StandIn(#[serde(with = "wire::OnePath")] PathBuf),
    /// An empty writable folder.
    Private(Sharing),
    /// A writable layer, over the machine's folder if `warm`.
    Layer {
        warm: bool,
    },
    Fixture(Fixture),
}

/// The closest mount above a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Enclosing {
    Machine {
        writable: bool,
    },
    Rebuilt,
    Layer,
    /// A folder of the sandbox's own, with none of the machine's entries.
    Own,
}

pub(crate) fn lower(view: &View, backing: Backing) -> Result<Mounts, Error> {
    let writable = view.root_is_writable();
    let mut mounts = Mounts {
        writable_root: writable,
        backing,
        list: Vec::new(),
        notices: Vec::new(),
    };
    let is_loose = |child: &Location| is_secret(child) && child.found != Found::Folder;
    if backing == Backing::Nothing && view.root.children.values().any(is_loose) {
        mounts.notices.push(
            "a secret directly in / would be readable if it were made or replaced during the run"
                .to_owned(),
        );
    }
    mounts.add_children(&view.root, Path::new("/"), Enclosing::Machine { writable })?;
    Ok(mounts)
}

impl Mounts {
    pub(crate) fn has_layers(&self) -> bool {
        self.list
            .iter()
            .any(|mount| matches!(mount.source, Source::Layer { .. }))
    }

    fn add_children(
        &mut self,
        folder: &Location,
        path: &Path,
        enclosing: Enclosing,
    ) -> Result<(), Error> {
        for (name, child) in &folder.children {
            self.add_location(child, &entry_in(path, name), enclosing)?;
        }
        Ok(())
    }

    fn add_location(
        &mut self,
        location: &Location,
        path: &Path,
        enclosing: Enclosing,
    ) -> Result<(), Error> {
        let is_in_machines_folder = matches!(enclosing, Enclosing::Machine { .. });
        if location.found == Found::Nothing && is_in_machines_folder {
            // A mount needs a mount point, and none may be created on the machine.
            return Ok(());
        }
        let source = match &location.shown {
            Shown::Machine { writable } => {
                return self.add_from_machine(location, path, enclosing, *writable);
            }
            Shown::Inherited => return self.add_children(location, path, enclosing),
            Shown::Hidden if location.found == Found::Nothing => return Ok(()),
            Shown::Hidden if location.found == Found::Folder => Source::Fixture(Fixture::Folder),
            Shown::Hidden => Source::Mask(Vec::new()),
            Shown::Redacted(content) => Source::Mask(content.clone()),
            Shown::Cache { warm } => Source::Layer { warm: *warm },
            Shown::StandIn(folder) => Source::StandIn(folder.clone()),
            Shown::Private(sharing) => Source::Private(*sharing),
            Shown::Fixture(fixture) => Source::Fixture(fixture.clone()),
        };
        let inside = match source {
            Source::Layer { .. } | Source::StandIn(_) => Enclosing::Layer,
            _ => Enclosing::Own,
        };
        self.push(path, source, enclosing);
        self.add_children(location, path, inside)
    }

    /// The case of a path that shows the machine's own file or folder.
    fn add_from_machine(
        &mut self,
        location: &Location,
        path: &Path,
        enclosing: Enclosing,
        writable: bool,
    ) -> Result<(), Error> {
        if !writable && let Some(entries) = self.entries_to_rebuild(location, path)? {
            return self.rebuild(location, path, enclosing, entries);
        }
        let is_in_own_folder = matches!(enclosing, Enclosing::Rebuilt | Enclosing::Own);
        if is_in_own_folder && location.found == Found::Symlink {
            self.copy_link(path);
            return Ok(());
        }
        let inside = Enclosing::Machine { writable };
        // A mount point cannot be renamed or replaced, which is how a path is pinned.
        if inside != enclosing || (location.pinned && writable) {
            let found = location.found;
            self.push(path, Source::Machine { writable, found }, enclosing);
        }
        self.add_children(location, path, inside)
    }

    /// Gives `None` if the machine's own folder can stay.
    fn entries_to_rebuild(
        &mut self,
        folder: &Location,
        path: &Path,
    ) -> Result<Option<BTreeMap<OsString, Found>>, Error> {
        let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if self.backing == Backing::Nothing
            && folder.found == Found::Folder
            && holds_a_secret(folder)
        {
            return match list_entries(path) {
                // Some machines do not let /home be listed. Only the known ways through it are kept.
                Err(error) if is_denied(&error) => Ok(Some(BTreeMap::new())),
                listed => listed
                    .map(Some)
                    .during(Stage::Files, format_args!("hide the secrets in {path:?}")),
            };
        }
        if !holds_a_missing_cache(folder) {
            return Ok(None);
        }
        let listed = list_entries(path);
        // After a denial, the user could not have created the cache there either.
        if let Err(error) = &listed
            && !is_denied(error)
        {
            self.notices.push(format!(
                "caches under {path:?} work only if they exist already: {error}"
            ));
        }
        Ok(listed.ok())
    }

    /// Puts a folder of the sandbox's own in place of the machine's, and mounts each entry into it.
    /// That makes room for more mount points.
    fn rebuild(
        &mut self,
        folder: &Location,
        path: &Path,
        enclosing: Enclosing,
        entries: BTreeMap<OsString, Found>,
    ) -> Result<(), Error> {
        self.push(path, Source::Rebuilt, enclosing);
        for (name, found) in entries {
            if folder.children.contains_key(&name) {
                continue;
            }
            if found == Found::Symlink {
                self.copy_link(&path.join(name));
            } else {
                let source = Source::Machine {
                    writable: false,
                    found,
                };
                self.push(&path.join(name), source, Enclosing::Rebuilt);
            }
        }
        self.add_children(folder, path, Enclosing::Rebuilt)
    }

    fn copy_link(&mut self, path: &Path) {
        // The link may have gone since its folder was listed.
        if let Ok(target) = path.read_link() {
            let source = Source::Fixture(Fixture::Symlink(target));
            self.push(path, source, Enclosing::Rebuilt);
        }
    }

    fn push(&mut self, path: &Path, source: Source, enclosing: Enclosing) {
        self.list.push(Mount {
            path: path.to_owned(),
            source,
            enclosing,
        });
    }
}

/// Whether `folder` is the closest existing folder above a cache that does not exist yet.
fn holds_a_missing_cache(folder: &Location) -> bool {
    folder.children.values().any(|child| {
        let is_cache = matches!(child.shown, Shown::Cache { .. });
        child.found == Found::Nothing && (is_cache || holds_a_missing_cache(child))
    })
}

/// Whether a secret lies under `folder`, with only the machine's read-only folders between them.
fn holds_a_secret(folder: &Location) -> bool {
    folder.children.values().any(|child| match child.shown {
        Shown::Machine { writable: false } | Shown::Inherited => holds_a_secret(child),
        _ => is_secret(child),
    })
}

fn is_secret(location: &Location) -> bool {
    // What a stand-in covers may hold secrets too.
    matches!(
        location.shown,
        Shown::Hidden | Shown::Redacted(_) | Shown::StandIn(_)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Access::{self, DenyRead, DenyWrite, Read, Write};
    use crate::Effect;
    use crate::Rank::{self, Always, Default, User};
    use crate::lower::fixture::Folder;

    /// The mounts that the rules lead to, as `path=source` words.
    fn mounts(rules: &[(&str, Effect)]) -> String {
        mounts_with(Backing::Landlock, rules)
    }

    fn mounts_with(backing: Backing, rules: &[(&str, Effect)]) -> String {
        let folder = Folder::new();
        let mut words = Vec::new();
        for mount in lower(&folder.view(rules), backing).unwrap().list {
            let Ok(path) = mount.path.strip_prefix(&folder.root) else {
                continue;
            };
            let source = match mount.source {
                Source::Machine { writable: true, .. } => "rw",
                Source::Machine {
                    writable: false, ..
                } => "ro",
                Source::Rebuilt => "rebuilt",
                Source::Fixture(Fixture::Folder) => "empty",
                Source::Fixture(Fixture::Symlink(_)) => "link",
                Source::Layer { .. } => "layer",
                _ => "other",
            };
            words.push(format!("{}={source}", path.display()));
        }
        words.join(" ")
    }

    fn mounts_of_two(first: (&str, Access, Rank), second: (&str, Access, Rank)) -> String {
        mounts(&[first, second].map(|(path, access, rank)| (path, Effect::Access(access, rank))))
    }

    #[test]
    fn the_folders_above_a_protected_path_are_pinned() {
        let found = mounts_of_two(("a", Write, User), ("a/b/c", DenyWrite, User));
        assert_eq!(found, "a=rw a/b=rw a/b/c=ro");
    }

    #[test]
    fn a_link_to_a_protected_path_is_pinned() {
        let found = mounts_of_two(("a", Write, User), ("a/link", DenyWrite, User));
        assert_eq!(found, "a=rw a/b=rw a/b/c=ro a/link=rw");
    }

    #[test]
    fn a_denial_wins_a_tie() {
        assert_eq!(
            mounts_of_two(("a", Write, User), ("a", DenyWrite, User)),
            ""
        );
        assert_eq!(
            mounts_of_two(("a", Write, User), ("a", DenyRead, User)),
            "a=empty"
        );
    }

    #[test]
    fn the_user_overrides_a_default_on_the_same_path() {
        assert_eq!(
            mounts_of_two(("a", Read, User), ("a", DenyRead, Default)),
            ""
        );
    }

    #[test]
    fn the_longer_path_wins() {
        let found = mounts_of_two(("a", DenyRead, User), ("a/b/c", Write, Default));
        assert_eq!(found, "a=empty a/b/c=rw");
    }

    #[test]
    fn denying_writes_shows_nothing_that_is_hidden() {
        assert_eq!(
            mounts_of_two(("a", DenyRead, User), ("a/b", DenyWrite, User)),
            "a=empty"
        );
    }

    #[test]
    fn nothing_reopens_what_is_always_denied() {
        assert_eq!(
            mounts_of_two(("a", DenyRead, Always), ("a/b", Read, User)),
            "a=empty"
        );
        assert_eq!(
            mounts_of_two(("a", DenyWrite, Always), ("a/b", Write, User)),
            ""
        );
    }

    #[test]
    fn without_landlock_the_folders_above_a_secret_are_rebuilt_even_if_it_is_absent() {
        let hide = Effect::Access(DenyRead, User);
        let found = mounts_with(Backing::Nothing, &[("a/b/later", hide)]);
        assert_eq!(found, "=rebuilt a=rebuilt a/link=link a/b=rebuilt a/b/c=ro");
    }

    #[test]
    fn a_cache_gets_a_layer() {
        assert_eq!(mounts(&[("a/b", Effect::Cache)]), "a/b=layer");
    }

    #[test]
    fn a_missing_cache_gets_room_without_being_created() {
        let found = mounts(&[("a/x/y", Effect::Cache)]);
        assert_eq!(found, "a=rebuilt a/b=ro a/link=link a/x/y=layer");
    }
}
