//! A picture of a folder, in memory. Pictures share the subfolders in which nothing differs.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::fs::FileType as RawType;
use serde::{Deserialize, Serialize};

use crate::content::Hash;

pub(crate) const PERMISSIONS: u32 = 0o7777;

/// One name in a folder. The project itself is an entry with an empty name.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: Box<[u8]>,
    pub(crate) stat: Stat,
    pub(crate) node: Node,
}

/// What the file system says about an entry. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stat {
    /// The type and the permissions.
    pub(crate) mode: u32,
    pub(crate) user: u32,
    pub(crate) group: u32,
    pub(crate) links: u32,
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) modified: i64,
    /// The ctime, which no program can set.
    pub(crate) changed: i64,
    /// It is zero where the file system does not record it.
    pub(crate) born: i64,
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Folder(Arc<Folder>),
    Leaf(Leaf),
}

/// Anything that has no entries in the picture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Leaf {
    File {
        hash: Hash,
        /// It was read so long after its last change that any further one must change its ctime.
        is_settled: bool,
    },
    Link(Box<[u8]>),
    /// A FIFO, a socket, or a device with this number.
    Special(u64),
    /// A file or a folder whose contents are not in the store.
    Unsaved(Reason),
}

#[derive(Debug, Default)]
pub(crate) struct Folder {
    /// They are sorted by name.
    pub(crate) entries: Vec<Entry>,
    /// It had more entries than a picture may hold, so a name that is absent here may exist.
    pub(crate) is_partial: bool,
    /// It is set once the folder is an object of its own in the store.
    pub(crate) stored_as: OnceLock<Hash>,
}

/// Why something was not saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// It is a folder that git ignores.
    Ignored,
    /// It is a `.git` folder.
    Repository,
    /// Another file system is mounted on it.
    MountPoint,
    /// The user may not read it.
    Unreadable,
    /// It lies too many folders deep.
    TooDeep,
    /// It is a folder with too many new entries.
    TooMany,
    /// It did not fit under the store's limit, or on its disk.
    NoRoom,
}

/// What a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A FIFO, a socket or a device.
    Special,
}

impl Entry {
    pub(crate) fn folder(&self) -> Option<&Arc<Folder>> {
        match &self.node {
            Node::Folder(folder) => Some(folder),
            Node::Leaf(_) => None,
        }
    }

    pub(crate) fn hash(&self) -> Option<Hash> {
        match self.node {
            Node::Leaf(Leaf::File { hash, .. }) => Some(hash),
            _ => None,
        }
    }

    pub(crate) fn unsaved(&self) -> Option<Reason> {
        match self.node {
            Node::Leaf(Leaf::Unsaved(reason)) => Some(reason),
            _ => None,
        }
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.stat.file_type() == FileType::Folder
    }

    /// Whether it is a folder of which the picture holds only some entries.
    pub(crate) fn is_partial(&self) -> bool {
        self.folder().is_some_and(|folder| folder.is_partial)
    }

    /// Why it was not looked into, if it is such a folder.
    pub(crate) fn unsaved_folder(&self) -> Option<Reason> {
        if !self.is_folder() {
            return None;
        }
        self.unsaved()
    }

    /// Whether a user would see no difference. A folder's entries are not looked at.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        if self.stat.mode != other.stat.mode {
            return false;
        }
        if self.unsaved().is_some() || other.unsaved().is_some() {
            return self.stat == other.stat;
        }
        match (&self.node, &other.node) {
            (Node::Leaf(Leaf::File { .. }), _) => self.hash() == other.hash(),
            (Node::Leaf(ours), Node::Leaf(theirs)) => ours == theirs,
            _ => true,
        }
    }

    /// Whether the other entry can stand in for this one in every respect.
    pub(crate) fn is_identical_to(&self, other: &Self) -> bool {
        let has_same_node = match (&self.node, &other.node) {
            (Node::Folder(ours), Node::Folder(theirs)) => Folder::is_shared(ours, theirs),
            (Node::Leaf(ours), Node::Leaf(theirs)) => ours == theirs,
            _ => false,
        };
        has_same_node && self.stat == other.stat && self.name == other.name
    }
}

impl Stat {
    pub(crate) fn file_type(&self) -> FileType {
        match RawType::from_raw_mode(self.mode) {
            RawType::RegularFile => FileType::File,
            RawType::Directory => FileType::Folder,
            RawType::Symlink => FileType::Link,
            _ => FileType::Special,
        }
    }

    pub(crate) fn permissions(&self) -> u32 {
        self.mode & PERMISSIONS
    }

    /// An inode's number is reused at once, but its time of birth is not.
    pub(crate) fn identity(&self) -> (u64, i64) {
        (self.inode, self.born)
    }
}

impl Folder {
    pub(crate) fn get(&self, name: &[u8]) -> Option<&Entry> {
        let position = self
            .entries
            .binary_search_by(|entry| (*entry.name).cmp(name));
        Some(&self.entries[position.ok()?])
    }

    /// A quick test that two folders are equal to any depth. Equal ones can fail it.
    pub(crate) fn is_shared(ours: &Arc<Self>, theirs: &Arc<Self>) -> bool {
        let hash = ours.stored_as.get();
        Arc::ptr_eq(ours, theirs) || (hash.is_some() && hash == theirs.stored_as.get())
    }
}

/// Dropping a deep tree by recursion would overflow the caller's stack.
impl Drop for Folder {
    fn drop(&mut self) {
        let mut waiting = vec![std::mem::take(&mut self.entries)];
        while let Some(entries) = waiting.pop() {
            for entry in entries {
                if let Node::Folder(shared) = entry.node
                    && let Some(mut folder) = Arc::into_inner(shared)
                {
                    waiting.push(std::mem::take(&mut folder.entries));
                }
            }
        }
    }
}

impl Reason {
    /// Whether every snapshot leaves such a folder out, so that nobody expects it to be undone.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Ignored | Self::Repository)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "ignored by git",
            Self::Repository => "a repository",
            Self::MountPoint => "a mount point",
            Self::Unreadable => "unreadable",
            Self::TooDeep => "too deep",
            Self::TooMany => "too many entries",
            Self::NoRoom => "no room in the store",
        })
    }
}

/// The entry called `name` in `parent`, if that is a folder and has one.
pub(crate) fn child<'a>(parent: Option<&'a Entry>, name: &[u8]) -> Option<&'a Entry> {
    parent?.folder()?.get(name)
}

/// The entries of `parent`, which are none unless it is a folder.
pub(crate) fn children(parent: Option<&Entry>) -> &[Entry] {
    match parent.and_then(Entry::folder) {
        Some(folder) => &folder.entries,
        None => &[],
    }
}

/// Paths start at the project, whose own path is empty.
pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() {
        return name.to_vec();
    }
    [folder, b"/", name].concat()
}

/// Whether `path` is `folder` or lies in it.
pub(crate) fn is_within(path: &[u8], folder: &[u8]) -> bool {
    match path.strip_prefix(folder) {
        Some(rest) => folder.is_empty() || rest.is_empty() || rest.starts_with(b"/"),
        None => false,
    }
}

/// The path as callers see it, where the project itself is `.`.
pub(crate) fn to_path(path: &[u8]) -> PathBuf {
    if path.is_empty() {
        return ".".into();
    }
    OsStr::from_bytes(path).into()
}
