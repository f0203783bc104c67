//! Finds the other paths at which the machine shows a file, because its folder is mounted twice.
//!
//! A mask covers one path. WSL2, for one, shows the whole disk again at `/mnt/wslg/distro`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;

/// The machine's mounts.
#[derive(Default)]
pub(super) struct MountTable {
    by_id: HashMap<u64, Entry>,
    by_source: HashMap<Source, Vec<u64>>,
}

struct Entry {
    source: Source,
    point: PathBuf,
}

/// A file system's device number, and a path in that file system.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Source {
    device: Vec<u8>,
    path: PathBuf,
}

impl MountTable {
    pub(super) fn read() -> io::Result<Self> {
        let mut table = Self::default();
        let text = std::fs::read("/proc/self/mountinfo")?;
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let (id, entry) = parse(line).ok_or(io::ErrorKind::InvalidData)?;
            let same_source = table.by_source.entry(entry.source.clone()).or_default();
            same_source.push(id);
            table.by_id.insert(id, entry);
        }
        Ok(table)
    }

    /// The other paths of the file at `path`, which must hold no symlink.
    pub(super) fn aliases_of(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let own_id = match mount_id(path) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(Vec::new()),
            found => found?,
        };
        // In a chroot, the table lacks the mount that holds the root.
        let Some(own) = self.by_id.get(&own_id) else {
            return Ok(Vec::new());
        };
        let in_file_system = moved(path, &own.point, &own.source.path)?;

        let mut aliases = Vec::new();
        for folder in in_file_system.ancestors() {
            let source = Source {
                device: own.source.device.clone(),
                path: folder.to_owned(),
            };
            for &id in self.by_source.get(&source).into_iter().flatten() {
                let alias = moved(&in_file_system, folder, &self.by_id[&id].point)?;
                if alias != path && may_lie_on(&alias, id) {
                    aliases.push(alias);
                }
            }
        }
        Ok(aliases)
    }
}

/// Where `path` is if the folder `from`, which is at or above it, is called `to`.
fn moved(path: &Path, from: &Path, to: &Path) -> io::Result<PathBuf> {
    let rest = path.strip_prefix(from).map_err(io::Error::other)?;
    Ok(to.iter().chain(rest).collect())
}

/// Another mount may cover the path, and then it shows something else.
fn may_lie_on(path: &Path, id: u64) -> bool {
    match mount_id(path) {
        Ok(found) => found == id,
        Err(Errno::NOENT | Errno::NOTDIR) => false,
        Err(_) => true,
    }
}

fn mount_id(path: &Path) -> rustix::io::Result<u64> {
    // A network or FUSE server need not be asked. It might not answer.
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(CWD, path, flags, StatxFlags::MNT_ID)?.stx_mnt_id)
}

/// A line starts with `ID PARENT DEVICE SOURCE POINT`.
fn parse(line: &[u8]) -> Option<(u64, Entry)> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let [id, _, device, source, point, ..] = fields[..] else {
        return None;
    };
    let source = Source {
        device: device.to_vec(),
        path: unescape(source)?,
    };
    let point = unescape(point)?;
    let id = str::from_utf8(id).ok()?.parse().ok()?;
    Some((id, Entry { source, point }))
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        bytes.extend(rest);
    }
    Some(OsString::from_vec(bytes).into())
}
