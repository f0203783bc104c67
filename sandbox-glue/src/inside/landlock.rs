//! Turns the grants into a Landlock ruleset.
//!
//! A Landlock rule belongs to a file, not to a path. So this runs after the mounts are made, and
//! opens each path as the command will see it.

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags};

use crate::error::During;
use crate::lower::grants::Grants;
use crate::{Error, Kernel, Stage};

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | Execute});
const WRITE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
/// Even in a writable folder, the command may not use the machine's sockets or make a device.
const NEVER_IMPLIED: Rights = make_bitflags!(AccessFs::{ResolveUnix | MakeChar | MakeBlock});

struct RulesetBuilder<'a> {
    ruleset: RulesetCreated,
    abi: ABI,
    grants: &'a Grants,
}

pub(super) fn ruleset(grants: &Grants, kernel: Kernel) -> Result<RulesetCreated, Error> {
    build(grants, kernel.usable_landlock())
        .map_err(io::Error::other)
        .during(Stage::Landlock, "build the Landlock rules")
}

fn build(grants: &Grants, abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut builder = RulesetBuilder {
        ruleset: deny_everything(abi)?,
        abi,
        grants,
    };
    let root = Path::new("/");
    let change = AccessFs::from_all(abi) & !NEVER_IMPLIED;
    if grants.writable_root {
        builder.allow(root, change)?;
    } else {
        builder.allow(root, AccessFs::ReadDir.into())?;
    }
    builder.allow_reading(root)?;
    for path in &grants.reopened {
        builder.allow_reading(path)?;
    }
    for path in &grants.writable {
        builder.allow(path, change)?;
    }
    for device in &grants.devices {
        builder.allow(device, READ | WRITE | AccessFs::IoctlDev)?;
    }
    for socket in &grants.sockets {
        builder.allow(socket, AccessFs::ResolveUnix.into())?;
    }
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        builder.allow_reopening(stream);
    }
    Ok(builder.ruleset)
}

fn deny_everything(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    // The crate's default would enforce what it can, and call that success.
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    let scopes = Scope::from_all(abi);
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    ruleset.create()
}

impl RulesetBuilder<'_> {
    /// Lets the command read `path` and what is under it, apart from the secrets.
    ///
    /// A rule covers everything under its path, and none can be taken back. So a folder on the way
    /// to a secret gets no rule, and each of its other entries gets one.
    fn allow_reading(&mut self, path: &Path) -> Result<(), RulesetError> {
        if self.grants.closed.contains(path) {
            return Ok(());
        }
        if self.secrets_under(path).next().is_none() {
            return self.allow(path, READ);
        }
        let entries: BTreeSet<PathBuf> = match path.read_dir() {
            Ok(entries) => entries
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
                .map(|entry| entry.path())
                .collect(),
            Err(_) if !path.is_dir() => return self.allow(path, READ),
            // Some machines do not let /home be listed. Only the known ways through it are taken.
            Err(_) => self
                .secrets_under(path)
                .filter_map(|secret| secret.ancestors().find(|step| step.parent() == Some(path)))
                .map(Path::to_owned)
                .collect(),
        };
        for entry in entries {
            self.allow_reading(&entry)?;
        }
        Ok(())
    }

    fn secrets_under(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        // In a sorted set, the paths under a folder come right after it.
        [&self.grants.closed, &self.grants.masked]
            .into_iter()
            .flat_map(move |secrets| {
                secrets
                    .range::<Path, _>((Excluded(folder), Unbounded))
                    .take_while(move |secret| secret.starts_with(folder))
            })
    }

    /// A path that cannot be opened gets no rule, and so stays closed.
    fn allow(&mut self, path: &Path, rights: Rights) -> Result<(), RulesetError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        match rustix::fs::open(path, flags, Mode::empty()) {
            Ok(opened) => self.allow_opened(opened.as_fd(), rights),
            Err(_) => Ok(()),
        }
    }

    fn allow_opened(&mut self, opened: BorrowedFd<'_>, rights: Rights) -> Result<(), RulesetError> {
        // The kernel refuses a rule that gives a file a right which only folders can have.
        let for_files = AccessFs::from_file(self.abi);
        let possible = if for_files.contains(rights) || !is_folder(opened) {
            for_files
        } else {
            AccessFs::from_all(self.abi)
        };
        (&mut self.ruleset).add_rule(PathBeneath::new(opened, rights & possible))?;
        Ok(())
    }

    /// Lets `/dev/stdout` and its kin be opened again, with no more access than they came with.
    fn allow_reopening(&mut self, stream: BorrowedFd<'_>) {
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

fn is_folder(opened: BorrowedFd<'_>) -> bool {
    rustix::fs::fstat(opened).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}
