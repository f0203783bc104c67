//! The machine's Unix sockets are closed, and the command's own work.

use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::lab::*;

/// Landlock tells the command's sockets from the machine's since this version.
const LANDLOCK_FOR_SOCKETS: u32 = 9;
/// With this version, which Ubuntu 24.04 has, the supervisor does that.
pub(super) const OLD_LANDLOCK: u32 = 4;

/// Runs `body` once for each way of telling the sockets apart.
fn test_on_each_kernel(body: impl Fn()) {
    let version = outgate_sandbox::Kernel::probe().landlock_abi();
    assert!(
        version >= LANDLOCK_FOR_SOCKETS,
        "this test needs Landlock {LANDLOCK_FOR_SOCKETS}, and this kernel has Landlock {version}"
    );
    at_each_level(|_| {
        for version in [LANDLOCK_FOR_SOCKETS, OLD_LANDLOCK] {
            println!("with Landlock {version}:");
            with_landlock(version, &body);
            sh("rm -f /srv/*.sock *.sock").ok();
        }
    });
}

/// A script that runs Python's `code`, with `socket` and `os` imported whole.
pub(super) fn python(code: &str) -> String {
    format!("python3 - <<'END'\nfrom socket import *\nimport os\n{code}\nEND\n")
}

fn connect_to(path: &str) -> String {
    python(&format!("socket(AF_UNIX).connect('{path}')"))
}

#[test]
fn the_machines_sockets_are_closed() {
    test_on_each_kernel(|| {
        let _daemon = UnixListener::bind("/srv/daemon.sock").unwrap();
        let script = connect_to("/srv/daemon.sock");
        closed("", &script, Refused::PermissionDenied);
        if Level::current().has_namespaces() {
            closed("--mode full-access", &script, Refused::PermissionDenied);
        }
    });
}

#[test]
fn the_machines_socket_in_the_project_is_closed() {
    test_on_each_kernel(|| {
        let _daemon = UnixListener::bind("daemon.sock").unwrap();
        closed("", &connect_to("daemon.sock"), Refused::PermissionDenied);
    });
}

#[test]
fn a_link_does_not_open_the_machines_socket() {
    test_on_each_kernel(|| {
        let _daemon = UnixListener::bind("daemon.sock").unwrap();
        for link in ["ln -f", "ln -sf"] {
            let script = format!("{link} daemon.sock link.sock; {}", connect_to("link.sock"));
            closed("", &script, Refused::PermissionDenied);
        }
    });
}

#[test]
fn the_machines_datagram_sockets_are_closed() {
    test_on_each_kernel(|| {
        let _daemon = UnixDatagram::bind("log.sock").unwrap();
        // A raw socket is a datagram socket.
        for sender in [
            "socket(AF_UNIX, SOCK_DGRAM)",
            "socket(AF_UNIX, SOCK_RAW)",
            "socketpair(AF_UNIX, SOCK_RAW)[0]",
        ] {
            let script = python(&format!("{sender}.sendto(b'x', 'log.sock')"));
            run("", &script).says(1, &["PermissionError"]);
            sh(&script).ok();
        }
    });
}

#[test]
fn one_end_of_a_datagram_pair_cannot_send_to_the_machines_socket() {
    test_on_each_kernel(|| {
        let daemon = UnixDatagram::bind("log.sock").unwrap();
        daemon.set_nonblocking(true).unwrap();
        let code = "
print('started', flush=True)
pair = socketpair(AF_UNIX, SOCK_DGRAM); pair[0].sendto(b'x', 'log.sock')";
        assert_eq!(run("", &python(code)).out, "started\n");
        assert!(daemon.recv(&mut [0]).is_err());
        sh(&python(code)).ok();
        assert_eq!(daemon.recv(&mut [0]).unwrap(), 1);
    });
}

#[test]
fn the_commands_own_sockets_work() {
    test_on_each_kernel(|| {
        let script = "python3 -c 'import multiprocessing; multiprocessing.Manager().dict()'";
        run("", script).ok();
    });
}

#[test]
fn its_own_socket_works_by_any_kind_of_name() {
    test_on_each_kernel(|| {
        let code = "
tmp = os.environ.get('TMPDIR', '/tmp')
os.makedirs(f'{tmp}/deep'); os.symlink(f'{tmp}/deep', f'{tmp}/link')
folder = os.open(f'{tmp}/deep', os.O_PATH)
latin_1 = tmp.encode() + b'/caf\\xe9'
for kind, bound, name in [
    (SOCK_STREAM, 'own.sock', 'own.sock'),
    (SOCK_STREAM, f'{tmp}/deep/a', f'{tmp}/link/a'),
    (SOCK_STREAM, f'{tmp}/deep/b', f'/proc/self/fd/{folder}/b'),
    (SOCK_STREAM, latin_1, latin_1),
    (SOCK_STREAM, '\\0abstract', '\\0abstract'),
    (SOCK_SEQPACKET, 'packets.sock', 'packets.sock'),
]:
    server = socket(AF_UNIX, kind); server.bind(bound); server.listen()
    client = socket(AF_UNIX, kind); client.connect(name); client.send(b'x')
    assert server.accept()[0].recv(1) == b'x'";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_server_sees_its_clients_user() {
    test_on_each_kernel(|| {
        let code = "
import struct
server = socket(AF_UNIX); server.bind('own.sock'); server.listen()
socket(AF_UNIX).connect('own.sock')
_, user, group = struct.unpack('3i', server.accept()[0].getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
assert (user, group) == (os.getuid(), os.getgid())";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_socket_on_which_nothing_listens_refuses_the_connection() {
    test_on_each_kernel(|| {
        drop(UnixListener::bind("stale.sock").unwrap());
        run("", &connect_to("stale.sock")).says(1, &["ConnectionRefusedError"]);
        run("", &connect_to("absent.sock")).says(1, &["FileNotFoundError"]);
        let early = "server = socket(AF_UNIX); server.bind('own.sock'); \
            socket(AF_UNIX).connect('own.sock')";
        run("", &python(early)).says(1, &["ConnectionRefusedError"]);
    });
}

#[test]
fn a_named_socket_opens_and_no_other() {
    test_on_each_kernel(|| {
        let _named = UnixListener::bind("/srv/named.sock").unwrap();
        let _other = UnixListener::bind("/srv/other.sock").unwrap();
        let flags = "--socket /srv/named.sock";
        run(flags, &connect_to("/srv/named.sock")).ok();
        closed(
            flags,
            &connect_to("/srv/other.sock"),
            Refused::PermissionDenied,
        );
    });
}

#[test]
fn naming_dockers_socket_gets_a_warning() {
    at_each_level(|_| {
        let _docker = UnixListener::bind("/srv/docker.sock").unwrap();
        run("--socket /srv/docker.sock", "true").says(0, &["warning", "Docker"]);
    });
}
