//! Makes the detached tree that each mount attaches.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;

use super::calls::MountOption::{Flag, Value};
use super::calls::{INERT, READ_ONLY, attach, copy_restricted, copy_tree, new_file_system, open};
use crate::Sharing;
use crate::channel::{Channel, Event};
use crate::inside::layers;
use crate::lower::mounts::{IfMissing, Mount, Source};
use crate::view::Fixture;

/// The workshop is mounted here, where the sandbox's own `/dev` will then cover it.
const WORKSHOP: &str = "/dev";

/// One tmpfs in which all of the sandbox's own files and folders are made.
pub(super) struct Workshop<'a> {
    made: usize,
    layers: Option<&'a Path>,
    launcher: &'a Channel,
}

/// What a mount takes from the machine: a copy of its tree, or the folder under a layer.
pub(super) fn take_from_machine(mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let copy = |path: &Path, attributes| copy_restricted(&open(path)?, attributes);
    let taken = match &mount.source {
        Source::Machine { writable: true } => copy(&mount.path, INERT),
        Source::Machine { writable: false } => copy(&mount.path, INERT | READ_ONLY),
        // A device works on a read-only mount, and its mode and owner cannot be changed there.
        Source::Fixture(Fixture::Device(device)) => copy(device, READ_ONLY),
        Source::Layer { warm: true } => open(&mount.path),
        _ => return Ok(None),
    };
    let may_have_gone = mount.if_missing == IfMissing::Create;
    match taken {
        Ok(taken) => Ok(Some(taken)),
        // An entry of a rebuilt folder may have been removed since the folder was listed.
        Err(error) if may_have_gone && error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

impl<'a> Workshop<'a> {
    pub(super) fn open(layers: Option<&'a Path>, launcher: &'a Channel) -> io::Result<Self> {
        let tmpfs = new_file_system("tmpfs", &[Value("mode", "755")], INERT)?;
        attach(&tmpfs, &open(Path::new(WORKSHOP))?)?;
        Ok(Self {
            made: 0,
            layers,
            launcher,
        })
    }

    /// `original` is what [`take_from_machine`] gave. Gives `None` if there is nothing to attach.
    pub(super) fn make_tree(
        &mut self,
        mount: &Mount,
        original: Option<OwnedFd>,
    ) -> io::Result<Option<OwnedFd>> {
        let tree = match &mount.source {
            Source::Machine { .. } | Source::Fixture(Fixture::Device(_)) => return Ok(original),
            Source::Fixture(Fixture::Symlink(_)) => return Ok(None),
            Source::Fixture(Fixture::Folder) => self.folder(0o755)?,
            Source::Fixture(Fixture::File(content)) => self.file(content, 0o644)?,
            Source::Fixture(Fixture::Terminals) => terminals()?,
            Source::Fixture(Fixture::Proc) => proc()?,
            Source::Mask(content) => self.file(content, 0o600)?,
            Source::Private(Sharing::Everyone) => self.folder(0o1777)?,
            Source::Private(Sharing::Owner) => self.folder(0o700)?,
            Source::Layer { .. } => self.layer(&mount.path, original)?,
        };
        Ok(Some(tree))
    }

    fn folder(&mut self, mode: u32) -> io::Result<OwnedFd> {
        let path = self.unused_path();
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        copy_tree(&open(&path)?)
    }

    fn file(&mut self, content: &[u8], mode: u32) -> io::Result<OwnedFd> {
        let path = self.unused_path();
        fs::write(&path, content)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        copy_restricted(&open(&path)?, READ_ONLY)
    }

    /// The layer for `cache`, over the machine's folder `lower` if there is one.
    fn layer(&mut self, cache: &Path, lower: Option<OwnedFd>) -> io::Result<OwnedFd> {
        let slot = match self.layers {
            Some(slot) => slot.to_owned(),
            None => self.unused_path(),
        };
        let upper = open(&layers::make_layer(&slot, cache)?)?;
        if let Some(lower) = lower {
            match overlay(&lower, &upper, &slot, cache) {
                Ok(overlay) => return Ok(overlay),
                // This happens in most containers, where the store is on an overlay itself.
                Err(error) => {
                    let notice =
                        format!("{cache:?} starts empty: it cannot take an overlay: {error}");
                    self.launcher.send(&Event::Notice(notice))?;
                }
            }
        }
        copy_restricted(&upper, INERT)
    }

    fn unused_path(&mut self) -> PathBuf {
        self.made += 1;
        Path::new(WORKSHOP).join(self.made.to_string())
    }
}

fn overlay(lower: &OwnedFd, upper: &OwnedFd, slot: &Path, cache: &Path) -> io::Result<OwnedFd> {
    let scratch = open(&layers::make_scratch(slot, cache)?)?;
    // The folders are named by descriptor, because the options cannot safely spell every path.
    let name = |folder: &OwnedFd| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let options = [
        Value("lowerdir", &name(lower)),
        Value("upperdir", &name(upper)),
        Value("workdir", &name(&scratch)),
        Flag("userxattr"),
        // This spares a sync of the whole disk at the end of each run.
        Flag("volatile"),
    ];
    new_file_system("overlay", &options, INERT)
}

fn terminals() -> io::Result<OwnedFd> {
    let options = [Value("ptmxmode", "666"), Value("mode", "620")];
    new_file_system("devpts", &options, MountAttrFlags::MOUNT_ATTR_NOSUID)
}

fn proc() -> io::Result<OwnedFd> {
    let mut attributes = INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    // Root owns the files that control the kernel, and needs no capability to write them.
    if rustix::process::geteuid().is_root() {
        attributes |= READ_ONLY;
    }
    new_file_system("proc", &[], attributes)
}
