//! Says what a suggested flag would hand over, where that is more than it seems.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use outgate_sandbox::resolve;

use super::causes::Cause;
use super::machine::Case;
use super::{RefusalKind, Scene};
use crate::confine;

pub(super) const AGENT: &str = "it lets the command use the keys in your agent";
pub(super) const ENGINE: &str = "it controls a container engine, which is as good as root";
const DESKTOP: &str = "it lets the command run programs outside the sandbox";
const RUNS_OUTSIDE: &str = "other tools run what it holds, outside any sandbox";
/// Parts of sockets' paths, with what each such socket gives.
const KNOWN_SOCKETS: &[(&str, &str)] = &[
    ("ssh", AGENT),
    ("gpg-agent", AGENT),
    ("keyring", AGENT),
    ("/bus", DESKTOP),
    ("dbus", DESKTOP),
    ("systemd", DESKTOP),
    ("tmux", DESKTOP),
    ("X11", DESKTOP),
];
const START_UP_FILES: &str = "~/.bashrc|~/.bash_profile|~/.profile|~/.zshrc|~/.zshenv|~/.zprofile|\
    $XDG_CONFIG_HOME/fish|$XDG_CONFIG_HOME/autostart|$XDG_CONFIG_HOME/systemd|~/.gitconfig";

/// `target` is the path that the flag names.
pub(super) fn about_path(
    case: &Case,
    target: &Path,
    cause: &Cause,
    scene: &Scene,
) -> Option<String> {
    let warning = match (case.kind, cause) {
        (RefusalKind::Socket, _) => about_socket(target, scene),
        (RefusalKind::Device, _) => about_device(target),
        (RefusalKind::Write, _) if scene.holds_the_home(target) => {
            Some("the flag opens your whole home, dotfiles and all")
        }
        (_, Cause::Hidden) => Some("it is a credential store"),
        (_, Cause::Redacted) if case.kind == RefusalKind::Read => {
            Some("the real file holds credentials or a proxy")
        }
        (_, Cause::Redacted) => Some("it can hold credentials, and other tools act on it"),
        (_, Cause::Protected | Cause::GitHooks) => Some(RUNS_OUTSIDE),
        (RefusalKind::Write, _) => about_writing(target, scene),
        _ => None,
    };
    if let Some(warning) = warning {
        return Some(warning.to_owned());
    }
    // A store that does not exist yet is not hidden, and a socket can lie in one.
    let mut stores = scene.stores.iter();
    let store = stores.find(|store| case.path.starts_with(store))?;
    Some(format!("{} is a credential store", store.display()))
}

fn about_socket(socket: &Path, scene: &Scene) -> Option<&'static str> {
    if confine::controls_containers(socket) {
        return Some(ENGINE);
    }
    let agent = scene.context.variable("SSH_AUTH_SOCK").map(Path::new);
    if agent.is_some_and(|agent| resolve(agent).path == socket) {
        return Some(AGENT);
    }
    let name = socket.to_string_lossy();
    let known = KNOWN_SOCKETS.iter().find(|(part, _)| name.contains(part));
    known.map(|(_, warning)| *warning)
}

fn about_device(device: &Path) -> Option<&'static str> {
    if device.starts_with("/dev/pts") {
        return Some("the flag opens your other terminals too");
    }
    let is_disk = device.metadata().ok()?.file_type().is_block_device();
    is_disk.then_some("it is a disk, with every file on it")
}

fn about_writing(target: &Path, scene: &Scene) -> Option<&'static str> {
    let mut run_later = scene.context.all_paths(START_UP_FILES);
    let path = scene.context.variable("PATH").unwrap_or_default();
    run_later.extend(std::env::split_paths(path).filter(|folder| folder.is_absolute()));
    for place in run_later {
        let place = resolve(&place).path;
        let overlaps = place.starts_with(target) || target.starts_with(&place);
        if overlaps && !scene.view.is_writable(&place) {
            return Some(RUNS_OUTSIDE);
        }
    }
    None
}
