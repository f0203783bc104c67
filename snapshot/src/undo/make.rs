//! Makes files, links and folders. Each is complete before it gets its name, and nothing that
//! exists is written to, because it could be a hard link to a file outside the project.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use crate::dir::{self, Dir, TO_CHANGE};
use crate::objects::Objects;
use crate::tree::{Entry, Leaf, Node, Stat};

const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);
const RUNS_AS_OWNER: u32 = 0o6000;
const GROUPS_RIGHTS: u32 = 0o070;
const OTHERS_RIGHTS: u32 = 0o007;

/// Something that is ready in its folder, and has yet to get its name.
pub(super) struct Draft<'a> {
    dir: &'a Dir,
    /// A regular file has no name at all where that is possible, so a kill leaves nothing behind.
    unnamed: Option<File>,
    temporary_name: Option<Vec<u8>>,
}

impl<'a> Draft<'a> {
    pub(super) fn of(wanted: &Entry, dir: &'a Dir, objects: &Objects) -> io::Result<Self> {
        let mut draft = Self {
            dir,
            unnamed: None,
            temporary_name: None,
        };
        match &wanted.node {
            Node::Leaf(Leaf::File { hash, .. }) => {
                let file = draft.create_file()?;
                objects.copy_to(*hash, wanted.stat.size, &file)?;
                let mode = give_to_owner(&file, &wanted.stat)?;
                fs::fchmod(&file, Mode::from_raw_mode(mode))?;
                if draft.temporary_name.is_none() {
                    draft.unnamed = Some(file);
                }
            }
            Node::Leaf(Leaf::Link(target)) => {
                draft.create_named(|name| fs::symlinkat(&target[..], dir, name))?;
            }
            Node::Leaf(Leaf::Special(device)) => {
                let kind = fs::FileType::from_raw_mode(wanted.stat.mode);
                let name = draft.create_named(|name| {
                    fs::mknodat(dir, name, kind, PRIVATE, *device)?;
                    Ok(name.to_vec())
                })?;
                let handle = dir.pin(&name)?;
                // Another run's command could have put a hard link in its place.
                if handle.stat.links != 1 || fs::FileType::from_raw_mode(handle.stat.mode) != kind {
                    return Err(Errno::EXIST.into());
                }
                handle.set_mode(wanted.stat.permissions())?;
            }
            Node::Leaf(Leaf::Unsaved(_)) | Node::Folder(_) => return Err(Errno::INVAL.into()),
        }
        Ok(draft)
    }

    /// Gives it a name that nothing has.
    pub(super) fn add_as(mut self, name: &[u8]) -> io::Result<()> {
        if let Some(file) = &self.unnamed {
            link(file, self.dir, name)?;
        }
        if let Some(temporary) = &self.temporary_name {
            rename_to_free_name(self.dir, temporary, name)?;
            self.temporary_name = None;
        }
        Ok(())
    }

    /// Gives it the name of something else, in one step.
    pub(super) fn replace(mut self, name: &[u8]) -> io::Result<()> {
        let dir = self.dir;
        if let Some(file) = self.unnamed.take() {
            self.create_named(|temporary| link(&file, dir, temporary))?;
        }
        if let Some(temporary) = &self.temporary_name {
            fs::renameat(dir, &temporary[..], dir, name)?;
            self.temporary_name = None;
        }
        Ok(())
    }

    fn create_file(&mut self) -> io::Result<File> {
        let dir = self.dir;
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        match fs::openat(dir, ".", flags | OFlags::TMPFILE, PRIVATE) {
            Err(Errno::OPNOTSUPP) => {}
            outcome => return Ok(outcome?.into()),
        }
        let flags = flags | OFlags::CREATE | OFlags::EXCL;
        let fd = self.create_named(|name| fs::openat(dir, name, flags, PRIVATE))?;
        Ok(fd.into())
    }

    fn create_named<T>(&mut self, create: impl FnOnce(&[u8]) -> Result<T, Errno>) -> io::Result<T> {
        let name = format!(".outgate-undo-{:016x}", fastrand::u64(..)).into_bytes();
        let created = create(&name)?;
        self.temporary_name = Some(name);
        Ok(created)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            // The failure that led here is the one to report.
            let _ = fs::unlinkat(self.dir, &name[..], AtFlags::empty());
        }
    }
}

/// Makes a folder like `wanted`, in which its owner can work.
pub(super) fn folder(dir: &Dir, name: &[u8], wanted: &Stat) -> io::Result<Dir> {
    let mode = wanted.permissions() | TO_CHANGE;
    fs::mkdirat(dir, name, Mode::from_raw_mode(mode))?;
    let found = dir.look_at(name)?.ok_or(Errno::NOENT)?;
    let mut folder = dir.open_folder(name, &found.stat, TO_CHANGE)?;
    give_to_owner(&folder, wanted)?;
    // The umask may have taken some of the mode away.
    folder.set_mode(mode)?;
    Ok(folder)
}

pub(super) fn rename_to_free_name(dir: &Dir, old: &[u8], new: &[u8]) -> io::Result<()> {
    match fs::renameat_with(dir, old, dir, new, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag.
        Err(Errno::INVAL) if dir.look_at(new)?.is_none() => Ok(fs::renameat(dir, old, dir, new)?),
        outcome => Ok(outcome?),
    }
}

fn link(file: &File, dir: &Dir, name: &[u8]) -> Result<(), Errno> {
    fs::linkat(CWD, dir::path_of(file), dir, name, AtFlags::SYMLINK_FOLLOW)
}

/// Gives something new its old owner if that is allowed, and returns the mode that it may have.
fn give_to_owner(new: impl AsFd, wanted: &Stat) -> io::Result<u32> {
    let stat = dir::look_at_open(&new)?.stat;
    if stat.user == wanted.user && stat.group == wanted.group {
        return Ok(wanted.permissions());
    }
    let user = Uid::from_raw(wanted.user);
    let group = Gid::from_raw(wanted.group);
    match fs::fchown(&new, Some(user), Some(group)) {
        Ok(()) => Ok(wanted.permissions()),
        Err(Errno::PERM | Errno::INVAL) => {
            let has_group = fs::fchown(&new, None, Some(group)).is_ok();
            // A program that ran as someone else must not come to run as this user.
            let mode = wanted.permissions() & !RUNS_AS_OWNER;
            Ok(if has_group {
                mode
            } else {
                for_another_group(mode)
            })
        }
        Err(error) => Err(error.into()),
    }
}

/// The members of another group had only the rights of everyone else, and get no more.
fn for_another_group(mode: u32) -> u32 {
    let allowed = (mode & OTHERS_RIGHTS) << 3;
    mode & (!GROUPS_RIGHTS | allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_group_gains_no_rights() {
        assert_eq!(for_another_group(0o640), 0o600);
        assert_eq!(for_another_group(0o775), 0o755);
        assert_eq!(for_another_group(0o604), 0o604);
    }
}
