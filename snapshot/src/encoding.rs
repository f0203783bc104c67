//! Turns a picture into objects, and back.
//!
//! A small folder is written inside its parent, so that a picture takes few reads. A large one is
//! an object of its own, so that a change costs only the objects on the way to it.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::content::Hash;
use crate::error::{Error, Result};
use crate::objects::Objects;
use crate::tree::{Entry, Folder, Leaf, Node, Stat};

const MAX_INLINE_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    name: &'a [u8],
    stat: Stat,
    body: Body,
}

#[derive(Serialize, Deserialize)]
enum Body {
    Leaf(Leaf),
    /// A [`FolderHead`] and the folder's entries follow.
    Inline,
    /// They are in this object.
    Apart(Hash),
}

#[derive(Serialize, Deserialize)]
struct FolderHead {
    entries: usize,
    is_partial: bool,
}

/// Stores a picture. This recurses, so it needs a worker's stack.
pub(crate) fn save(objects: &Objects, root: &Entry) -> Result<Hash> {
    let mut bytes = Vec::new();
    write_entry(objects, root, &mut bytes)?;
    objects.add_bytes(&bytes)
}

/// Reads a picture. This recurses, so it needs a worker's stack.
pub(crate) fn load(objects: &Objects, hash: Hash) -> Result<Entry> {
    read_entry(objects, &mut &objects.read(hash)?[..])
}

/// Calls `is_new` with each object that a picture needs. Where it gives false, the objects that
/// lie under that one are passed over.
pub(crate) fn for_each_object(
    objects: &Objects,
    root: Hash,
    mut is_new: impl FnMut(Hash, Role) -> bool,
) -> Result<()> {
    if !is_new(root, Role::Entries) {
        return Ok(());
    }
    let mut waiting = vec![root];
    while let Some(hash) = waiting.pop() {
        let bytes = match objects.read(hash) {
            Ok(bytes) => bytes,
            // Nothing can reach what lies under a damaged part, but the rest is still needed.
            Err(Error::Damaged(_)) => continue,
            Err(error) => return Err(error),
        };
        let mut rest = &bytes[..];
        if hash != root {
            take::<FolderHead>(&mut rest)?;
        }
        while !rest.is_empty() {
            match take::<Head>(&mut rest)?.body {
                Body::Leaf(Leaf::File { hash, .. }) => {
                    is_new(hash, Role::Contents);
                }
                Body::Leaf(_) => {}
                Body::Inline => {
                    take::<FolderHead>(&mut rest)?;
                }
                Body::Apart(hash) => {
                    if is_new(hash, Role::Entries) {
                        waiting.push(hash);
                    }
                }
            }
        }
    }
    Ok(())
}

/// What an object is for. A file can hold the very bytes of a picture, so one can have both roles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is a file's contents.
    Contents,
    /// It is a part of a picture.
    Entries,
}

fn write_entry(objects: &Objects, entry: &Entry, out: &mut Vec<u8>) -> Result<()> {
    let mut inline = Vec::new();
    let body = match &entry.node {
        Node::Leaf(leaf) => Body::Leaf(leaf.clone()),
        Node::Folder(folder) => write_folder(objects, folder, &mut inline)?,
    };
    let head = Head {
        name: &entry.name,
        stat: entry.stat,
        body,
    };
    put(&head, out)?;
    out.extend(inline);
    Ok(())
}

fn write_folder(objects: &Objects, folder: &Folder, inline: &mut Vec<u8>) -> Result<Body> {
    if let Some(hash) = folder.stored_as.get() {
        return Ok(Body::Apart(*hash));
    }
    let head = FolderHead {
        entries: folder.entries.len(),
        is_partial: folder.is_partial,
    };
    put(&head, inline)?;
    for entry in &folder.entries {
        write_entry(objects, entry, inline)?;
    }
    if inline.len() <= MAX_INLINE_BYTES {
        return Ok(Body::Inline);
    }
    let hash = objects.add_bytes(inline)?;
    inline.clear();
    Ok(Body::Apart(*folder.stored_as.get_or_init(|| hash)))
}

fn read_entry(objects: &Objects, rest: &mut &[u8]) -> Result<Entry> {
    let head: Head = take(rest)?;
    let node = match head.body {
        Body::Leaf(leaf) => Node::Leaf(leaf),
        Body::Inline => read_folder(objects, rest, OnceLock::new())?,
        Body::Apart(hash) => read_folder(objects, &mut &objects.read(hash)?[..], hash.into())?,
    };
    Ok(Entry {
        name: head.name.into(),
        stat: head.stat,
        node,
    })
}

fn read_folder(objects: &Objects, rest: &mut &[u8], stored_as: OnceLock<Hash>) -> Result<Node> {
    let head: FolderHead = take(rest)?;
    let mut entries = Vec::with_capacity(head.entries.min(rest.len()));
    for _ in 0..head.entries {
        entries.push(read_entry(objects, rest)?);
    }
    Ok(Node::Folder(Arc::new(Folder {
        entries,
        is_partial: head.is_partial,
        stored_as,
    })))
}

pub(crate) fn put(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    *out = postcard::to_extend(value, std::mem::take(out)).map_err(damaged)?;
    Ok(())
}

pub(crate) fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T> {
    let (value, after) = postcard::take_from_bytes(rest).map_err(damaged)?;
    *rest = after;
    Ok(value)
}

fn damaged(error: postcard::Error) -> Error {
    Error::Damaged(error.to_string())
}
