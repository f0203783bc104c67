//! Asks whether an attempt would have worked without the sandbox, and whether it matters.
//!
//! The command chose these paths, so they are only looked at, and never opened.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use outgate_sandbox::{Level, Purpose, Resolved, Standing, resolve};
use rustix::fs::{Access, AtFlags, CWD};

use super::{RefusalKind, Scene};

/// Libraries try these whenever they look a name up or log a line, and do as well without them.
const HARMLESS: &[&str] = &[
    "/dev/log",
    "/run/nscd",
    "/run/systemd/journal",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/var/cache/fontconfig",
    "/var/lib/sss/pipes",
    "/var/run/nscd",
];
/// Python does as well without the compiled modules that it would keep here.
const BYTECODE_FOLDER: &str = "__pycache__";
const STICKY: u32 = 0o1000;

/// An attempt that only the sandbox stood in the way of.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) kind: RefusalKind,
    pub(super) purpose: Purpose,
    /// Where it leads on the machine.
    pub(super) path: PathBuf,
    /// The links on the way there that the command cannot see.
    pub(super) hidden_links: Vec<PathBuf>,
}

/// `existed` says whether the `path` existed at the time, if the sandbox could tell.
pub(super) fn confirm(
    purpose: Purpose,
    path: &Path,
    existed: Option<bool>,
    scene: &Scene,
) -> Option<Case> {
    if is_harmless(purpose, path) {
        return None;
    }
    let (standing, start) = scene.view.standing(path);
    if matches!(standing, Standing::Devices | Standing::Terminals) && is_device(path) {
        return confirm_device(purpose, path);
    }
    let Resolved { path, mut links } = match existed {
        Some(_) => resolve_nothing(path),
        None => follow(purpose, path)?,
    };
    links.retain(|link| !scene.view.allows(Purpose::Look, link, scene.level));
    let found = path.symlink_metadata().ok();
    let exists = existed.unwrap_or(found.is_some());
    let purpose = purpose.given(exists);
    if !would_work(purpose, &path, exists, found.as_ref()) {
        return None;
    }

    let file_type = found.map(|found| found.file_type());
    let does_no_harm = match standing {
        Standing::Redacted(content) => !purpose.writes() && is_unchanged(&start, content),
        // Programs clear the way before they make a temporary file.
        Standing::Private if purpose == Purpose::Remove => {
            scene.has_mounts() && path.parent() == Some(&start)
        }
        // A read-only mount lets a FIFO be written.
        Standing::ReadOnly if purpose == Purpose::Modify => {
            scene.level == Level::Namespaces && file_type.is_some_and(|kind| kind.is_fifo())
        }
        _ => false,
    };
    let kind = if purpose.writes() {
        RefusalKind::Write
    } else if file_type.is_some_and(|kind| kind.is_socket()) {
        RefusalKind::Socket
    } else {
        RefusalKind::Read
    };
    (!does_no_harm).then_some(Case {
        kind,
        purpose,
        path,
        hidden_links: links,
    })
}

fn is_harmless(purpose: Purpose, path: &Path) -> bool {
    let is_bytecode = purpose.writes() && path.iter().any(|name| name == BYTECODE_FOLDER);
    is_bytecode || HARMLESS.iter().any(|place| path.starts_with(place))
}

fn is_device(path: &Path) -> bool {
    let Ok(found) = path.metadata() else {
        return false;
    };
    let kind = found.file_type();
    let is_folder_of_devices = kind.is_dir() && path != Path::new("/dev");
    kind.is_char_device() || kind.is_block_device() || is_folder_of_devices
}

/// A device keeps the name that the command used, as it does with `--device`.
fn confirm_device(purpose: Purpose, path: &Path) -> Option<Case> {
    let purpose = purpose.given(true);
    let would_work = match purpose {
        Purpose::Look | Purpose::Read => may(Access::READ_OK, path),
        Purpose::Modify | Purpose::AskToWrite => may(Access::WRITE_OK, path),
        _ => false,
    };
    would_work.then(|| Case {
        kind: RefusalKind::Device,
        purpose,
        path: path.to_owned(),
        hidden_links: Vec::new(),
    })
}

fn resolve_nothing(path: &Path) -> Resolved {
    Resolved {
        path: path.to_owned(),
        links: Vec::new(),
    }
}

/// The machine may have links where the command saw nothing. Gives `None` if one leads nowhere.
fn follow(purpose: Purpose, path: &Path) -> Option<Resolved> {
    if purpose.changes_the_folder() || !path.exists() {
        let folder = path.parent().filter(|folder| folder.is_dir())?;
        let mut resolved = resolve(folder);
        resolved.path.push(path.file_name()?);
        return Some(resolved);
    }
    Some(resolve(path))
}

fn would_work(purpose: Purpose, path: &Path, exists: bool, found: Option<&Metadata>) -> bool {
    let folder = path.parent().unwrap_or(path);
    let user = rustix::process::geteuid().as_raw();
    let is_users = found.is_none_or(|found| found.uid() == user);
    let can_change_folder = || may(Access::WRITE_OK | Access::EXEC_OK, folder) && folder.is_dir();
    match purpose {
        Purpose::Look => path.exists(),
        Purpose::Read => may(Access::READ_OK, path),
        Purpose::Connect => {
            found.is_some_and(|found| found.file_type().is_socket()) && may(Access::WRITE_OK, path)
        }
        Purpose::AskToWrite => may(Access::WRITE_OK, path),
        Purpose::Modify | Purpose::ModifyOrCreate => {
            let can_be_opened = |found: &Metadata| !found.is_dir() && !found.is_symlink();
            exists && found.is_some_and(can_be_opened) && may(Access::WRITE_OK, path)
        }
        Purpose::ChangeAttributes => exists && is_users,
        Purpose::Create => !exists && can_change_folder(),
        Purpose::Remove | Purpose::Replace => {
            let guards_entries =
                |folder: Metadata| folder.mode() & STICKY != 0 && folder.uid() != user;
            let is_guarded = !is_users && folder.metadata().is_ok_and(guards_entries);
            exists && !is_guarded && can_change_folder()
        }
    }
}

fn may(access: Access, path: &Path) -> bool {
    rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS).is_ok()
}

/// Most settings hold no secret, and are shown as they are. The rules named this `file`.
fn is_unchanged(file: &Path, shown: &[u8]) -> bool {
    let has_that_size = |found: Metadata| found.is_file() && found.len() == shown.len() as u64;
    file.symlink_metadata().is_ok_and(has_that_size)
        && std::fs::read(file).is_ok_and(|content| content == shown)
}

/// Whether some program is bound to the socket. Connecting a datagram socket sends nothing.
pub(super) fn is_served(socket: &Path) -> bool {
    use std::io::ErrorKind::{ConnectionRefused, NotFound};

    let probe = std::os::unix::net::UnixDatagram::unbound();
    let outcome = probe.and_then(|probe| probe.connect(socket));
    // A path can be too long for an address, and then only its presence can be told.
    socket.exists()
        && !outcome.is_err_and(|error| matches!(error.kind(), ConnectionRefused | NotFound))
}
