//! The second layer behind the mounts.
//!
//! It closes what a read-only mount leaves open: the machine's Unix sockets and FIFOs. It also keeps
//! a secret hidden if it appears during the run, or if it is replaced, which detaches its mask.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags};

use super::nested;
use crate::diagnosis::During;
use crate::plan::{Source, View};
use crate::{Error, Plan, Stage};

/// The first version that tells the command's Unix sockets from the machine's.
pub(super) const UNIX_SOCKET_ABI: u32 = 9;
const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | Execute});
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

pub(super) fn ruleset(plan: &Plan) -> Result<RulesetCreated, Error> {
    if plan.landlock_abi == 0 {
        return Err(Error::new(
            Stage::Landlock,
            "apply Landlock",
            "the kernel does not offer it",
        ));
    }
    if plan.landlock_abi < UNIX_SOCKET_ABI && !plan.view.sockets.is_empty() {
        let cause = "this kernel's Landlock cannot open one socket without opening them all (it needs version 9)";
        return Err(Error::new(Stage::Landlock, "pass a socket in", cause));
    }
    build(
        &plan.view,
        plan.nested,
        ABI::from(plan.landlock_abi.min(UNIX_SOCKET_ABI) as i32),
    )
    .during(Stage::Landlock, "build the Landlock rules")
}

fn build(view: &View, is_nested: bool, abi: ABI) -> Result<RulesetCreated, RulesetError> {
    // The crate's default would enforce what it can and call that success.
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut rules = Rules {
        ruleset: ruleset.create()?,
        abi,
    };
    let change =
        AccessFs::from_all(abi) & !make_bitflags!(AccessFs::{ResolveUnix | MakeChar | MakeBlock});
    let root = Path::new("/");
    rules.allow(
        root,
        if view.writable_root {
            change
        } else {
            AccessFs::ReadDir.into()
        },
    )?;

    let mut closed: BTreeSet<&Path> = view.absent_secrets.iter().map(AsRef::as_ref).collect();
    let mut masked = BTreeSet::new();
    for mount in &view.mounts {
        match mount.source {
            Source::Folder { secret: true } | Source::File { secret: true, .. } => {
                let stands_in = !is_nested || nested::is_already_masked(mount);
                if stands_in { &mut masked } else { &mut closed }.insert(mount.path.as_path());
            }
            _ if is_nested
                && !nested::is_writable(mount)
                && matches!(mount.source, Source::Layer { .. }) => {}
            Source::Real { writable: true } | Source::Private | Source::Layer { .. } => {
                rules.allow(&mount.path, change)?
            }
            Source::Real { writable: false }
                if is_nested && !closed.iter().any(|secret| mount.path.starts_with(secret)) => {}
            Source::Real { writable: false } if is_nested => {
                rules.allow_reading(&mount.path, &closed, &masked)?
            }
            Source::Device(_) | Source::Terminals | Source::Proc => {
                rules.allow(&mount.path, READ | WRITE | AccessFs::IoctlDev)?
            }
            _ => {}
        }
    }
    rules.allow_reading(root, &closed, &masked)?;
    // A folder that cannot be listed gave no rules above.
    for mount in view
        .mounts
        .iter()
        .filter(|mount| !is_nested && mount.source == Source::Real { writable: false })
    {
        if mount.point != crate::plan::Point::Made {
            rules.allow_reading(&mount.path, &closed, &masked)?;
        }
    }
    view.sockets
        .iter()
        .try_for_each(|socket| rules.allow(socket, AccessFs::ResolveUnix.into()))?;
    [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ]
    .into_iter()
    .for_each(|it| rules.reopen(it));
    Ok(rules.ruleset)
}

impl Rules {
    /// A rule covers everything under it and none can be taken back. So each folder on the way to a
    /// secret gets none, and its other entries get one each.
    fn allow_reading(
        &mut self,
        path: &Path,
        closed: &BTreeSet<&Path>,
        masked: &BTreeSet<&Path>,
    ) -> Result<(), RulesetError> {
        use std::ops::Bound::{Excluded, Unbounded};
        let leads_to = |secrets: &BTreeSet<&Path>| {
            secrets
                .range::<Path, _>((Excluded(path), Unbounded))
                .next()
                .is_some_and(|secret| secret.starts_with(path))
        };
        if closed.contains(path) {
            return Ok(());
        }
        match (leads_to(closed) || leads_to(masked)).then(|| path.read_dir()) {
            None => self.allow(path, READ),
            Some(Ok(entries)) => {
                let entries = entries
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
                entries
                    .into_iter()
                    .try_for_each(|entry| self.allow_reading(&entry.path(), closed, masked))
            }
            Some(Err(_)) if !path.is_dir() => self.allow(path, READ),
            // It cannot be listed, as /home sometimes cannot, so only the known ways through it are taken.
            Some(Err(_)) => {
                let below = closed
                    .iter()
                    .chain(masked)
                    .filter_map(|secret| secret.strip_prefix(path).ok()?.iter().next());
                below
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .try_for_each(|name| self.allow_reading(&path.join(name), closed, masked))
            }
        }
    }

    /// A path that cannot be opened gets no rule, and so stays closed.
    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        match rustix::fs::open(
            path,
            OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW,
            Mode::empty(),
        ) {
            Ok(opened) => self.allow_opened(opened.as_fd(), access),
            Err(_) => Ok(()),
        }
    }

    fn allow_opened(
        &mut self,
        opened: BorrowedFd<'_>,
        access: BitFlags<AccessFs>,
    ) -> Result<(), RulesetError> {
        let is_folder = access != READ
            && rustix::fs::fstat(opened)
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        let access = access
            & if is_folder {
                AccessFs::from_all(self.abi)
            } else {
                AccessFs::from_file(self.abi)
            };
        (&mut self.ruleset)
            .add_rule(PathBeneath::new(opened, access))
            .map(drop)
    }

    /// Lets `/dev/stdout` and its kin be opened again, with no more access than they came with.
    fn reopen(&mut self, stream: BorrowedFd<'_>) {
        let access = match rustix::fs::fcntl_getfl(stream)
            .map(|flags| flags & (OFlags::RWMODE | OFlags::PATH))
        {
            Ok(OFlags::RDONLY) => AccessFs::ReadFile.into(),
            Ok(OFlags::WRONLY) => WRITE,
            Ok(OFlags::RDWR) => WRITE | AccessFs::ReadFile | AccessFs::IoctlDev,
            _ => return,
        };
        // Pipes and sockets take no rule, and need none.
        let _ = self.allow_opened(stream, access);
    }
}
