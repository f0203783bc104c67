//! Makes the mounts, in two rounds.
//!
//! The first round takes what will be out of reach once the machine is read-only and partly covered.
//! Those are few. The second makes and attaches one mount at a time, so that thousands of them need
//! no more descriptors than one.

mod calls;
mod input;
mod layer;
mod points;
mod sources;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::mount::{self, MountPropagationFlags};
use rustix::thread::UnshareFlags;

use self::calls::{INERT, READ_ONLY, attach, copy_restricted, copy_tree, open, open_in};
pub(super) use self::input::ReopenedInput;
use self::layer::LayerSource;
use self::sources::Staging;
use super::layers::LayerPaths;
use crate::channel::Channel;
use crate::error::During;
use crate::lower::mounts::{Backing, Enclosing, Mount, Mounts, Source};
use crate::sys::{self, Reach};
use crate::view::Fixture;
use crate::{Error, Sharing, Stage};

/// What the first round took for each mount that needs it, by the mount's path.
type Taken<'a> = HashMap<&'a Path, OwnedFd>;

/// The state of the second round.
struct Assembly<'a> {
    taken: Taken<'a>,
    staging: Staging,
    /// The sandbox's own folders above the present mount. They stay writable while mount points
    /// are made in them.
    still_writable: Vec<OwnFolder<'a>>,
}

struct OwnFolder<'a> {
    mount: &'a Mount,
    tree: OwnedFd,
}

/// Without `layers`, the command's writes to its caches are kept in memory.
pub(super) fn apply(
    mounts: &Mounts,
    layers: Option<LayerPaths>,
    launcher: &Channel,
) -> Result<Option<ReopenedInput>, Error> {
    sys::unshare(UnshareFlags::NEWNS).during(Stage::Namespaces, "make the mount namespace")?;
    // A disk that is mounted later would otherwise appear inside, writable.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).during(Stage::Files, "make the mounts private")?;
    let mut input = None;
    if mounts.backing == Backing::Nothing {
        input =
            ReopenedInput::install().during(Stage::Files, "make the standard input read-only")?;
    }

    // The staging folder covers the machine's /dev, so what comes from the machine is taken first.
    let mut taken = Taken::new();
    for mount in &mounts.list {
        if let Some(original) = during_mount(take_early(mount), mount)? {
            taken.insert(&mount.path, original);
        }
    }
    let mut staging = Staging::open().during(Stage::Files, "mount a tmpfs")?;
    let layer_source = LayerSource {
        paths: layers.unwrap_or_else(|| LayerPaths::only(staging.slot_in_memory())),
        launcher,
    };
    for mount in &mounts.list {
        if let Source::Layer { .. } = mount.source {
            let lower = taken.get(mount.path.as_path());
            let layer = during_mount(layer_source.mount(&mount.path, lower), mount)?;
            taken.insert(&mount.path, layer);
        }
    }
    restrict_machine(mounts, &staging).during(Stage::Files, "make / read-only")?;

    let mut assembly = Assembly {
        taken,
        staging,
        still_writable: Vec::new(),
    };
    for mount in &mounts.list {
        assembly.finish_folders_not_above(&mount.path)?;
        during_mount(assembly.add(mount), mount)?;
    }
    assembly.finish_folders_not_above(Path::new("/"))?;
    if mounts.backing == Backing::Nothing {
        move_onto_a_copy().during(Stage::Files, "anchor the mounts")?;
    }
    Ok(input)
}

/// Keeps the protected paths pinned, although the command can make mount namespaces of its own.
///
/// The kernel refuses to rename or remove a mount point only if it is one in the caller's namespace.
/// With `pivot_root`, the command can drop every mount under its root. So its root is a copy, which
/// lies on top of the real tree. That tree stays in every namespace that the command can make.
fn move_onto_a_copy() -> io::Result<()> {
    let root = open(Path::new("/"))?;
    let copy = copy_tree(&root)?;
    attach(&copy, &root)?;
    rustix::process::fchdir(&copy)?;
    Ok(rustix::process::chroot(".")?)
}

/// Takes a copy of the machine's tree, or opens the folder that a mount will be built from.
fn take_early(mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let taken = match (&mount.source, mount.enclosing) {
        // These can still be reached in the second round.
        (Source::Machine { .. }, Enclosing::Machine { writable: true })
        | (
            Source::Machine {
                writable: false, ..
            },
            Enclosing::Rebuilt,
        ) => return Ok(None),
        (Source::Machine { writable, .. }, _) => copy_from_machine(&open(&mount.path)?, *writable)?,
        (Source::StandIn(folder), _) => copy_from_machine(&open(folder)?, true)?,
        // A device works on a read-only mount, and its mode and owner cannot be changed there.
        (Source::Fixture(Fixture::Device(device)), _) => {
            copy_restricted(&open(device)?, READ_ONLY)?
        }
        (Source::Rebuilt | Source::Layer { warm: true }, _) => open(&mount.path)?,
        _ => return Ok(None),
    };
    Ok(Some(taken))
}

fn copy_from_machine(original: &OwnedFd, writable: bool) -> io::Result<OwnedFd> {
    copy_restricted(original, if writable { INERT } else { INERT | READ_ONLY })
}

fn restrict_machine(mounts: &Mounts, staging: &Staging) -> io::Result<()> {
    let attributes = if mounts.writable_root {
        INERT
    } else {
        INERT | READ_ONLY
    };
    let root = open(Path::new("/"))?;
    sys::restrict_mount(root.as_fd(), attributes, Reach::WholeTree)?;
    staging.make_writable_again()
}

impl<'a> Assembly<'a> {
    fn add(&mut self, mount: &'a Mount) -> io::Result<()> {
        let tree = match &mount.source {
            Source::Fixture(Fixture::Symlink(target)) => {
                return points::make_link(&mount.path, target);
            }
            Source::Machine {
                writable: false, ..
            } if mount.enclosing == Enclosing::Rebuilt => {
                // The entry may have gone since its folder was listed, or be a mount that no longer
                // works. Leaving it out shows no more than the rules do.
                let Ok(original) = self.open_beneath_rebuilt(&mount.path) else {
                    return Ok(());
                };
                copy_from_machine(&original, false)?
            }
            Source::Machine { writable, .. } => match self.taken.remove(mount.path.as_path()) {
                Some(tree) => tree,
                None => copy_from_machine(&open(&mount.path)?, *writable)?,
            },
            Source::Layer { .. } | Source::StandIn(_) | Source::Fixture(Fixture::Device(_)) => self
                .taken
                .remove(mount.path.as_path())
                .ok_or(io::ErrorKind::NotFound)?,
            Source::Rebuilt | Source::Fixture(Fixture::Folder) => self.staging.folder(0o755)?,
            Source::Private(Sharing::Everyone) => self.staging.folder(0o1777)?,
            Source::Private(Sharing::Owner) => self.staging.folder(0o700)?,
            Source::Mask(content) => self.staging.read_only_file(content, 0o600)?,
            Source::Fixture(Fixture::File(content)) => {
                self.staging.read_only_file(content, 0o644)?
            }
            Source::Fixture(Fixture::Terminals) => sources::terminals()?,
            Source::Fixture(Fixture::Proc) => sources::proc()?,
        };
        let Some(point) = points::find_or_make(mount, &tree)? else {
            return Ok(());
        };
        attach(&tree, &point)?;
        if matches!(
            mount.source,
            Source::Rebuilt | Source::Fixture(Fixture::Folder)
        ) {
            self.still_writable.push(OwnFolder { mount, tree });
        }
        Ok(())
    }

    /// Opens the machine's own entry, whose folder has been rebuilt over it.
    fn open_beneath_rebuilt(&self, path: &Path) -> io::Result<OwnedFd> {
        let folder = path.parent().and_then(|folder| self.taken.get(folder));
        let folder = folder.ok_or(io::ErrorKind::NotFound)?;
        open_in(folder, path.file_name().unwrap_or_default())
    }

    /// Makes read-only the folders in which no later mount can lie.
    fn finish_folders_not_above(&mut self, next: &Path) -> Result<(), Error> {
        while let Some(folder) = self
            .still_writable
            .pop_if(|folder| !next.starts_with(&folder.mount.path))
        {
            let outcome = sys::restrict_mount(folder.tree.as_fd(), READ_ONLY, Reach::OneMount);
            during_mount(outcome, folder.mount)?;
        }
        Ok(())
    }
}

/// Names the `mount` in a failure.
fn during_mount<T>(outcome: io::Result<T>, mount: &Mount) -> Result<T, Error> {
    let stage = match mount.source {
        Source::Fixture(Fixture::Proc) => Stage::Proc,
        _ => Stage::Files,
    };
    outcome.during(stage, format_args!("mount {:?}", mount.path))
}
