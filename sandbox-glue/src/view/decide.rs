//! Walks the tree of rules from the root, and decides what is shown at each path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::tree::{RuleNode, Ruling, Substitute};
use super::{Found, Location, Shown, View};
use crate::error::During;
use crate::paths::{Sighting, Survey, entry_in};
use crate::{Error, Rank, Stage};

const ALWAYS_DENIED: Option<Ruling> = Some(Ruling {
    rank: Rank::Always,
    denies: true,
});

/// What a folder passes down to its entries.
#[derive(Clone, Copy)]
struct PassedDown {
    contents: Contents,
    writable: bool,
    always_hidden: bool,
    always_read_only: bool,
}

/// Where the entries of a folder come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Machine,
    Cache,
    /// Denials count here too, because without mounts the machine's own folder can still be reached.
    StandIn,
    Hidden,
    /// The folder is the sandbox's own, and has none of the machine's entries.
    Own,
}

struct Walk<'a> {
    survey: &'a mut Survey,
    exposed: Vec<PathBuf>,
}

pub(super) fn view(root: RuleNode, survey: &mut Survey) -> Result<View, Error> {
    let writable = allows(root.write);
    let parent = PassedDown {
        contents: Contents::Machine,
        writable,
        always_hidden: false,
        always_read_only: root.write == ALWAYS_DENIED,
    };
    let mut walk = Walk {
        survey,
        exposed: Vec::new(),
    };
    let children = walk.children(root.children, Path::new("/"), parent)?;
    Ok(View {
        root: Location {
            shown: Shown::Machine { writable },
            found: Found::Folder,
            pinned: false,
            children,
        },
        exposed: walk.exposed,
        ..View::default()
    })
}

impl Walk<'_> {
    fn children(
        &mut self,
        nodes: BTreeMap<OsString, RuleNode>,
        folder: &Path,
        parent: PassedDown,
    ) -> Result<BTreeMap<OsString, Location>, Error> {
        let mut locations = BTreeMap::new();
        for (name, node) in nodes {
            let location = self.location(node, &entry_in(folder, &name), parent)?;
            locations.insert(name, location);
        }
        Ok(locations)
    }

    fn location(
        &mut self,
        mut node: RuleNode,
        path: &Path,
        parent: PassedDown,
    ) -> Result<Location, Error> {
        let found = match self.survey.look(path) {
            // No mount can go where nothing can be seen. Landlock keeps a secret there closed.
            Sighting::Absent | Sighting::Unknown(_) => Found::Nothing,
            Sighting::Present(FileType::Directory) => Found::Folder,
            Sighting::Present(FileType::Symlink) => Found::Symlink,
            Sighting::Present(_) => Found::File,
        };
        let is_protected = denies(node.read) || denies(node.write);
        if is_protected && parent.shows_the_machine() && parent.writable {
            // In a writable folder, only a mount can protect a path.
            if let Some(errno) = node.out_of_reach {
                return Err(errno).during(Stage::Files, format_args!("protect {path:?}"));
            }
            self.exposed.push(path.to_owned());
        }

        let mut here = parent.with_rules_of(&node);
        let shown = if denies(node.read) || here.always_hidden {
            here.contents = Contents::Hidden;
            if parent.shows_the_machine() {
                Shown::Hidden
            } else {
                Shown::Inherited
            }
        } else {
            let shown = substitute(&mut node, found, parent, here)
                .unwrap_or_else(|| show_from_machine(&node, found, parent, here));
            here.contents = match shown {
                Shown::Inherited => parent.contents,
                Shown::Machine { .. } => Contents::Machine,
                Shown::Cache { .. } => Contents::Cache,
                Shown::StandIn(_) => Contents::StandIn,
                _ => Contents::Own,
            };
            shown
        };
        // Rules can name paths under a file, as they do when `HOME` is `/dev/null`.
        if found == Found::File {
            node.children.clear();
        }
        Ok(Location {
            shown,
            found,
            pinned: node.pinned,
            children: self.children(node.children, path, here)?,
        })
    }
}

/// What stands in for the machine's own file or folder, if a rule asks for that and it can apply.
fn substitute(
    node: &mut RuleNode,
    found: Found,
    parent: PassedDown,
    here: PassedDown,
) -> Option<Shown> {
    let exists = found != Found::Nothing;
    // Nothing may be created in the machine's folders.
    let has_room = exists || !parent.shows_the_machine();
    let is_shown = allows(node.read);
    match node.substitute.take()? {
        Substitute::Fixture(fixture) if has_room => Some(Shown::Fixture(fixture)),
        Substitute::Private(sharing) if has_room && !is_shown => Some(Shown::Private(sharing)),
        Substitute::Fixture(_) | Substitute::Private(_) => None,
        Substitute::StandIn(folder) => (found == Found::Folder).then_some(Shown::StandIn(folder)),
        Substitute::Redacted(content) => {
            let user_wants_the_original =
                is_shown && node.read.is_some_and(|ruling| ruling.rank > Rank::Default);
            let applies = exists && parent.shows_the_machine() && !user_wants_the_original;
            applies.then_some(Shown::Redacted(content))
        }
        Substitute::ColdCache => (found == Found::Folder).then_some(Shown::Cache { warm: false }),
        Substitute::Cache => {
            let can_be_a_folder = matches!(found, Found::Folder | Found::Nothing);
            let writing_is_decided = here.writable || here.always_read_only || node.write.is_some();
            let applies =
                can_be_a_folder && !writing_is_decided && parent.contents != Contents::Cache;
            let warm = exists && (is_shown || parent.contents != Contents::Hidden);
            applies.then_some(Shown::Cache { warm })
        }
    }
}

/// The case of a path that is neither hidden nor substituted.
fn show_from_machine(node: &RuleNode, found: Found, parent: PassedDown, here: PassedDown) -> Shown {
    let is_shown = match parent.contents {
        Contents::Machine => true,
        // Only a rule about writing takes a path out of its cache's layer.
        Contents::Cache => node.write.is_some(),
        Contents::StandIn => false,
        Contents::Hidden => allows(node.read),
        Contents::Own => allows(node.read) || node.kept,
    };
    if is_shown && found != Found::Nothing {
        Shown::Machine {
            writable: here.writable,
        }
    } else {
        Shown::Inherited
    }
}

impl PassedDown {
    fn with_rules_of(self, node: &RuleNode) -> Self {
        let always_read_only = self.always_read_only || node.write == ALWAYS_DENIED;
        let writable = node.write.map_or(self.writable, |ruling| !ruling.denies);
        Self {
            contents: self.contents,
            writable: writable && !always_read_only,
            always_hidden: self.always_hidden || node.read == ALWAYS_DENIED,
            always_read_only,
        }
    }

    fn shows_the_machine(self) -> bool {
        matches!(
            self.contents,
            Contents::Machine | Contents::Cache | Contents::StandIn
        )
    }
}

fn allows(ruling: Option<Ruling>) -> bool {
    ruling.is_some_and(|ruling| !ruling.denies)
}

fn denies(ruling: Option<Ruling>) -> bool {
    ruling.is_some_and(|ruling| ruling.denies)
}
