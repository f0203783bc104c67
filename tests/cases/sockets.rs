//! The machine's Unix sockets are closed, and the command's own work.

use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::lab::*;

/// Landlock tells the command's sockets from the machine's since this version.
const LANDLOCK_FOR_SOCKETS: u32 = 9;

const CONNECT: &str = r#"python3 -c '
from socket import *
socket(AF_UNIX).connect("/srv/docker.sock")
'"#;

/// One end of a datagram pair can still send to any path.
const SEND: &str = r#"python3 -c '
from socket import *
one_end, _ = socketpair(AF_UNIX, SOCK_DGRAM)
one_end.sendto(b"x", "log.sock")
'"#;

/// The sockets that [`CONNECT`] and [`SEND`] reach for as long as they are kept.
fn bind_the_machines_sockets() -> (UnixListener, UnixDatagram) {
    let listener = UnixListener::bind("/srv/docker.sock").unwrap();
    let datagrams = UnixDatagram::bind("/srv/project/log.sock").unwrap();
    (listener, datagrams)
}

#[track_caller]
fn require_landlock_for_sockets() {
    let version = outgate_sandbox::Kernel::probe().landlock_abi();
    assert!(
        version >= LANDLOCK_FOR_SOCKETS,
        "this test needs Landlock {LANDLOCK_FOR_SOCKETS}, and this kernel has Landlock {version}"
    );
}

/// Like [`run`], with outgate told to use only what an old kernel has.
fn run_with_old_landlock(flags: &str, script: &str) -> Ran {
    let mut command = outgate(&format!("run {flags} -- sh -c"));
    command.arg(script).env("OUTGATE_LANDLOCK_ABI", "4");
    Ran::of(&mut command)
}

#[test]
fn the_machines_sockets_are_closed() {
    require_landlock_for_sockets();
    test(|_| {
        let _sockets = bind_the_machines_sockets();
        for script in [CONNECT, SEND] {
            closed("", script, Refused::PermissionDenied);
            closed("--mode full-access", script, Refused::PermissionDenied);
        }
    });
}

#[test]
fn the_commands_own_sockets_work() {
    require_landlock_for_sockets();
    test(|_| {
        let script = "python3 -c 'import multiprocessing; multiprocessing.Manager().dict()'";
        run("", script).ok();
    });
}

#[test]
fn a_named_socket_opens_and_dockers_gets_a_warning() {
    require_landlock_for_sockets();
    test(|_| {
        let _sockets = bind_the_machines_sockets();
        run("--socket /srv/docker.sock", CONNECT).says(0, &["warning", "Docker"]);
    });
}

#[test]
fn on_an_old_kernel_the_machines_sockets_are_closed_too() {
    test(|_| {
        let _sockets = bind_the_machines_sockets();
        for script in [CONNECT, SEND] {
            run_with_old_landlock("", script).says(1, &["PermissionError"]);
            sh(script).ok();
        }
    });
}

#[test]
fn on_an_old_kernel_a_connected_pair_works() {
    test(|_| {
        run_with_old_landlock("", "python3 -c 'import socket; socket.socketpair()'").ok();
    });
}

#[test]
fn on_an_old_kernel_naming_a_socket_is_refused() {
    test(|_| {
        let _sockets = bind_the_machines_sockets();
        run_with_old_landlock("--socket /srv/docker.sock", "true").says(125, &["Landlock"]);
    });
}
