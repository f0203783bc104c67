//! Turns the grants into a Landlock ruleset.
//!
//! A Landlock rule belongs to a file, not to a path. So this runs after the mounts are made, and
//! opens each path as the command will see it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{ABI, Access, AccessFs, BitFlags, RulesetCreated, make_bitflags};
use rustix::fs::{Mode, OFlags};

use crate::descriptors::{is_folder, standard_streams};
use crate::error::During;
use crate::kernel::deny_everything;
use crate::lower::grants::Grants;
use crate::lower::secrets::Secrets;
use crate::{Error, Kernel, Stage, sys};

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | Execute});
const WRITE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
/// Even in a writable folder, the command may not use the machine's sockets or make a device.
const NEVER_IMPLIED: Rights = make_bitflags!(AccessFs::{ResolveUnix | MakeChar | MakeBlock});

struct RulesetBuilder {
    ruleset: OwnedFd,
    abi: ABI,
}

pub(super) fn ruleset(grants: &Grants, kernel: Kernel) -> Result<RulesetCreated, Error> {
    build(grants, kernel.usable_landlock()).during(Stage::Landlock, "build the Landlock rules")
}

fn build(grants: &Grants, abi: ABI) -> io::Result<RulesetCreated> {
    let ruleset = deny_everything(abi).map_err(io::Error::other)?;
    let descriptor: Option<OwnedFd> = ruleset.try_clone()?.into();
    let builder = RulesetBuilder {
        ruleset: descriptor.ok_or(io::ErrorKind::Unsupported)?,
        abi,
    };
    let root = Path::new("/");
    let change = AccessFs::from_all(abi) & !NEVER_IMPLIED;
    if grants.writable_root {
        builder.allow(root, change)?;
    } else {
        builder.allow(root, AccessFs::ReadDir.into())?;
    }
    builder.allow_reading(root, Some(&grants.secrets))?;
    for path in &grants.reopened {
        builder.allow_reading(path, grants.secrets.at(path))?;
    }
    for path in &grants.writable {
        builder.allow(path, change)?;
    }
    for device in &grants.devices {
        builder.allow(device, READ | WRITE | AccessFs::IoctlDev)?;
    }
    if AccessFs::from_all(abi).contains(AccessFs::ResolveUnix) {
        for socket in &grants.sockets {
            builder.allow(socket, AccessFs::ResolveUnix.into())?;
        }
    }
    for stream in standard_streams() {
        builder.allow_reopening(stream);
    }
    Ok(ruleset)
}

impl RulesetBuilder {
    /// Lets the command read `path` and what is under it, apart from the `secrets` there.
    ///
    /// A rule covers everything under its path, and none can be taken back. So a folder on the way
    /// to a secret gets no rule, and each of its other entries gets one.
    fn allow_reading(&self, path: &Path, secrets: Option<&Secrets>) -> io::Result<()> {
        let secrets = match secrets {
            Some(secrets) if secrets.is_closed => return Ok(()),
            Some(secrets) if !secrets.entries.is_empty() => secrets,
            _ => return self.allow(path, READ),
        };
        let names: Vec<OsString> = match path.read_dir() {
            Ok(entries) => entries
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
                .map(|entry| entry.file_name())
                .collect(),
            Err(_) if !path.is_dir() => return self.allow(path, READ),
            // Some machines do not let /home be listed. Only the known ways through it are taken.
            Err(_) => secrets.entries.keys().cloned().collect(),
        };
        for name in names {
            self.allow_reading(&path.join(&name), secrets.entries.get(&name))?;
        }
        Ok(())
    }

    /// A path that cannot be opened gets no rule, and so stays closed.
    fn allow(&self, path: &Path, rights: Rights) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        match rustix::fs::open(path, flags, Mode::empty()) {
            Ok(opened) => self.allow_opened(opened.as_fd(), rights),
            Err(_) => Ok(()),
        }
    }

    fn allow_opened(&self, opened: BorrowedFd<'_>, rights: Rights) -> io::Result<()> {
        // The kernel refuses a rule that gives a file a right which only folders can have.
        let for_files = AccessFs::from_file(self.abi);
        let possible = if for_files.contains(rights) || is_folder(opened) != Ok(true) {
            for_files
        } else {
            AccessFs::from_all(self.abi)
        };
        sys::add_landlock_rule(self.ruleset.as_fd(), opened, (rights & possible).bits())
    }

    /// Lets `/dev/stdout` and its kin be opened again, with no more access than they came with.
    fn allow_reopening(&self, stream: BorrowedFd<'_>) {
        let Ok(flags) = rustix::fs::fcntl_getfl(stream) else {
            return;
        };
        let rights = match flags & (OFlags::RWMODE | OFlags::PATH) {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => WRITE,
            OFlags::RDWR => WRITE | AccessFs::ReadFile | AccessFs::IoctlDev,
            _ => return,
        };
        // Pipes and sockets take no rule, and need none.
        let _ = self.allow_opened(stream, rights);
    }
}
