//! Tells which folders a walk must stay out of, without touching them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::files::read_bytes;

const MAX_TABLE_BYTES: u64 = 64 << 20;

/// The machine's mount points, each with the kind of the mount on top.
pub(super) struct Mounts(BTreeMap<PathBuf, Terrain>);

/// What entering a folder would mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Terrain {
    Files,
    /// It is like `/proc` or `/sys`, and holds none of the user's files.
    Kernel,
    /// Entering it would start a mount, which may wait for a server.
    Automount,
}

impl Mounts {
    pub(super) fn read() -> Result<Self> {
        let table = read_bytes(Path::new("/proc/self/mounts"), MAX_TABLE_BYTES)?;
        Ok(Self::parse(&table))
    }

    pub(super) fn parse(table: &[u8]) -> Self {
        let mut mounts = BTreeMap::new();
        for line in table.split(|&byte| byte == b'\n') {
            let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
            let [_source, point, kind, ..] = fields[..] else {
                continue;
            };
            let terrain = match kind {
                b"proc" | b"sysfs" => Terrain::Kernel,
                b"autofs" => Terrain::Automount,
                _ => Terrain::Files,
            };
            mounts.insert(unescape(point), terrain);
        }
        Self(mounts)
    }

    /// What `folder` is, if the folder above it may be entered.
    pub(super) fn terrain(&self, folder: &Path) -> Terrain {
        match self.0.get(folder) {
            // An automount with mounts in it is a folder of mount points, which is safe to list.
            Some(Terrain::Automount) if self.has_mounts_in(folder) => Terrain::Files,
            Some(&terrain) => terrain,
            None => {
                let parent = folder.parent().and_then(|parent| self.0.get(parent));
                match parent {
                    Some(Terrain::Automount) => Terrain::Automount,
                    _ => Terrain::Files,
                }
            }
        }
    }

    /// What lies on the way to `path`.
    pub(super) fn terrain_up_to(&self, path: &Path) -> Terrain {
        let mut terrains = path.ancestors().map(|folder| self.terrain(folder));
        let obstacle = terrains.find(|&terrain| terrain != Terrain::Files);
        obstacle.unwrap_or(Terrain::Files)
    }

    fn has_mounts_in(&self, folder: &Path) -> bool {
        self.0.keys().any(|point| point.parent() == Some(folder))
    }
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    let mut rest = field;
    loop {
        rest = match rest {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                after @ ..,
            ] => {
                bytes.push((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'));
                after
            }
            [byte, after @ ..] => {
                bytes.push(*byte);
                after
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
        proc /proc proc rw 0 0\n\
        map /home autofs rw 0 0\n\
        server:/me /home/me nfs4 rw 0 0\n\
        systemd-1 /my\\040disk autofs rw 0 0\n\
        systemd-1 /boot autofs rw 0 0\n\
        /dev/sda1 /boot vfat rw 0 0\n";

    fn terrain(path: &str) -> Terrain {
        Mounts::parse(TABLE.as_bytes()).terrain_up_to(Path::new(path))
    }

    #[test]
    fn an_automount_is_an_obstacle_until_it_is_mounted() {
        assert_eq!(terrain("/my disk/a"), Terrain::Automount);
        assert_eq!(terrain("/home/other/a"), Terrain::Automount);
        assert_eq!(terrain("/home/me/a"), Terrain::Files);
        assert_eq!(terrain("/boot/a"), Terrain::Files);
    }

    #[test]
    fn the_kernels_files_are_an_obstacle() {
        assert_eq!(terrain("/proc/1/root"), Terrain::Kernel);
        assert_eq!(terrain("/process"), Terrain::Files);
    }
}
