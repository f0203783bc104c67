//! Carries a plan out. A step that fails is reported, and the others go on.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::make::{self, Draft};
use super::outcome::{Left, Outcome};
use super::step::{Action, Step, Then};
use crate::content::{self, Hash};
use crate::dir::{Dir, TO_CHANGE};
use crate::objects::Objects;
use crate::tree::{self, Entry, FileType, Leaf, Node};
use crate::witness;

struct Applier<'a> {
    objects: &'a Objects,
    sign_of_life: &'a File,
    outcome: &'a mut Outcome,
}

type Attempt = Result<(), Left>;

/// `step` is the one for the project itself. This recurses, so it needs a worker's stack.
pub(super) fn apply(
    project: &Path,
    step: Step,
    objects: &Objects,
    sign_of_life: &File,
    outcome: &mut Outcome,
) {
    let mut applier = Applier {
        objects,
        sign_of_life,
        outcome,
    };
    if let Err(why) = applier.in_project(project, &step.action) {
        applier.outcome.leave(b"", why);
    }
}

impl Applier<'_> {
    fn in_project(&mut self, project: &Path, action: &Action) -> Attempt {
        let mut dir = Dir::open_path(project, TO_CHANGE)?;
        if let Action::Enter { inside, then } = action {
            self.steps(&dir, b"", inside);
            if let Then::SetMode(mode) = then {
                dir.set_mode(*mode)?;
                self.outcome.restore(b"");
            }
        }
        Ok(())
    }

    fn steps(&mut self, dir: &Dir, folder: &[u8], steps: &[Step]) {
        // Removals come first, because they make room on a full disk.
        let (removals, others): (Vec<_>, Vec<_>) =
            steps.iter().partition(|step| step.frees_its_name());
        for step in removals.into_iter().chain(others) {
            if let Action::Several(steps) = &step.action {
                self.steps(dir, folder, steps);
                continue;
            }
            let path = tree::join(folder, &step.name);
            if let Err(why) = self.step(dir, &step.name, &path, &step.action) {
                self.outcome.leave(&path, why);
            }
            witness::touch(self.sign_of_life);
        }
    }

    fn step(&mut self, dir: &Dir, name: &[u8], path: &[u8], action: &Action) -> Attempt {
        match action {
            Action::Put { wanted, found } => {
                self.put(dir, name, wanted, found.as_ref())?;
                self.outcome.restore(path);
            }
            Action::Remove(found) => {
                remove(dir, name, found)?;
                self.outcome.remove(path);
            }
            Action::MakeFolder {
                wanted,
                found,
                inside,
            } => {
                if let Some(found) = found {
                    remove(dir, name, found)?;
                }
                let mut folder = make::folder(dir, name, &wanted.stat)?;
                self.steps(&folder, path, inside);
                folder.set_mode(wanted.stat.permissions())?;
                if inside.is_empty() {
                    self.outcome.restore(path);
                }
            }
            Action::Enter { inside, then } => self.enter(dir, name, path, inside, then)?,
            // `steps` has taken these apart.
            Action::Several(_) => {}
        }
        Ok(())
    }

    fn enter(
        &mut self,
        dir: &Dir,
        name: &[u8],
        path: &[u8],
        inside: &[Step],
        then: &Then,
    ) -> Attempt {
        let found = dir.look_at(name)?.ok_or(Left::ChangedSince)?;
        if found.stat.file_type() != FileType::Folder || found.is_mount_point {
            return Err(Left::ChangedSince);
        }
        let mut folder = dir.open_folder(name, &found.stat, TO_CHANGE)?;
        let left_before = self.outcome.left.count();
        self.steps(&folder, path, inside);
        match then {
            Then::Keep => return Ok(()),
            Then::SetMode(mode) => folder.set_mode(*mode)?,
            Then::Remove => {
                match fs::unlinkat(dir, name, AtFlags::REMOVEDIR) {
                    // What is still in it has been named already.
                    Err(Errno::NOTEMPTY) if self.outcome.left.count() > left_before => {}
                    outcome => outcome?,
                }
                if inside.is_empty() {
                    self.outcome.remove(path);
                }
                return Ok(());
            }
            Then::Replace(wanted) => {
                let draft = Draft::of(wanted, dir, self.objects)?;
                fs::unlinkat(dir, name, AtFlags::REMOVEDIR)?;
                draft.add_as(name)?;
            }
            Then::MoveAside(new_name, wanted) => {
                let draft = Draft::of(wanted, dir, self.objects)?;
                make::rename_to_free_name(dir, name, new_name)?;
                draft.add_as(name)?;
            }
        }
        self.outcome.restore(path);
        Ok(())
    }

    fn put(&self, dir: &Dir, name: &[u8], wanted: &Entry, found: Option<&Entry>) -> Attempt {
        let Some(found) = found else {
            return Ok(Draft::of(wanted, dir, self.objects)?.add_as(name)?);
        };
        if wanted.hash().is_some() && wanted.hash() == found.hash() {
            let handle = dir.pin(name)?;
            let is_the_same_file = handle.stat.identity() == wanted.stat.identity();
            if is_the_same_file && handle.is_lone_file() {
                check_unchanged(dir, name, found)?;
                return Ok(handle.set_mode(wanted.stat.permissions())?);
            }
        }
        // Writing can take long, so the check comes after it.
        let draft = Draft::of(wanted, dir, self.objects)?;
        check_unchanged(dir, name, found)?;
        Ok(draft.replace(name)?)
    }
}

fn remove(dir: &Dir, name: &[u8], found: &Entry) -> Attempt {
    check_unchanged(dir, name, found)?;
    Ok(fs::unlinkat(dir, name, AtFlags::empty())?)
}

/// Fails unless `name` is still what the undo saved as `saved`.
fn check_unchanged(dir: &Dir, name: &[u8], saved: &Entry) -> Attempt {
    let found = dir.look_at(name)?.ok_or(Left::ChangedSince)?;
    let stat = found.stat;
    if stat.mode != saved.stat.mode || stat.size != saved.stat.size {
        return Err(Left::ChangedSince);
    }
    let is_unchanged = match &saved.node {
        Node::Leaf(Leaf::File { is_settled, .. }) if *is_settled && stat == saved.stat => true,
        // Removing another of its hard links also changes a file's ctime.
        Node::Leaf(Leaf::File { hash, .. }) => has_hash(dir, name, stat.size, *hash)?,
        Node::Leaf(Leaf::Link(target)) => dir.read_link(name)? == *target,
        Node::Leaf(Leaf::Special(device)) => found.device == *device,
        Node::Leaf(Leaf::Unsaved(_)) | Node::Folder(_) => {
            stat.identity() == saved.stat.identity() && stat.modified == saved.stat.modified
        }
    };
    if !is_unchanged {
        return Err(Left::ChangedSince);
    }
    Ok(())
}

/// Whether the file has this hash, and did not change while it was read.
fn has_hash(dir: &Dir, name: &[u8], length: u64, hash: Hash) -> io::Result<bool> {
    let (file, opened) = dir.open_file(name)?;
    if content::scan(&file, length, |_, _| Ok(()))? != hash {
        return Ok(false);
    }
    let afterwards = dir.look_at(name)?;
    Ok(afterwards.is_some_and(|found| found.stat == opened.stat))
}

impl From<io::Error> for Left {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
        match error.kind() {
            AlreadyExists | DirectoryNotEmpty => Self::ChangedSince,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<Errno> for Left {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}
