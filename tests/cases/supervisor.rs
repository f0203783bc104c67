//! The supervisor, which makes the command's connections on a kernel before Landlock 9.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use nix::libc;

use super::sockets::{OLD_LANDLOCK, python};
use crate::lab::*;

fn test_supervised(body: impl FnOnce()) {
    test(|_| with_landlock(OLD_LANDLOCK, body));
}

pub(super) fn race(what: &str) {
    write("/srv/race.c", include_str!("../programs/race.c"));
    sh("cc -pthread -o /srv/race /srv/race.c").ok();
    sh("ln -s own.sock link.sock; ln -s daemon.sock spare.sock").ok();
    let daemon = UnixListener::bind("daemon.sock").unwrap();
    std::thread::spawn(move || daemon.incoming().count());
    let tcp_daemon = TcpListener::bind("127.0.0.1:8124").unwrap();
    // The connections stay open for a while, so that the client can still ask for its peer.
    std::thread::spawn(move || {
        loop {
            let _held: Vec<_> = tcp_daemon.incoming().take(100).collect();
        }
    });

    let script = format!("/srv/race {what}");
    run("", &script).says(0, &["own reached, daemon missed"]);
    eventually("the race is won without a sandbox", || {
        sh(&script).out.contains("daemon reached")
    });
}

#[test]
fn swapping_the_address_during_the_call_opens_nothing() {
    test_supervised(|| race("address"));
}

#[test]
fn swapping_the_descriptor_during_the_call_opens_nothing() {
    test_supervised(|| race("descriptor"));
}

#[test]
fn swapping_a_link_during_the_call_opens_nothing() {
    test_supervised(|| race("link"));
}

#[test]
fn a_socket_that_the_machine_puts_in_the_place_of_its_own_is_closed() {
    test_supervised(|| {
        let code = "
import time
server = socket(AF_UNIX); server.bind('own.sock'); server.listen()
socket(AF_UNIX).connect('own.sock')
server.close(); os.remove('own.sock'); open('removed', 'w')
for _ in range(3000):
    if os.path.exists('replaced'): break
    time.sleep(0.01)
socket(AF_UNIX).connect('own.sock')";
        let machine = std::thread::spawn(|| {
            eventually("the command's socket is gone", || exists("removed"));
            let daemon = UnixListener::bind("own.sock").unwrap();
            write("replaced", "");
            daemon
        });
        run("", &python(code)).says(1, &["PermissionError"]);
        let _daemon = machine.join().unwrap();
        sh(&python("socket(AF_UNIX).connect('own.sock')")).ok();
    });
}

#[test]
fn a_connect_that_blocks_holds_up_no_other() {
    test_supervised(|| {
        // The first connection fills the queue, so the threads' connections wait for `accept`.
        let code = "
import signal, threading, time
signal.alarm(60)
def server(name):
    made = socket(AF_UNIX); made.bind(name); made.listen(0)
    return made
full, free = server('/tmp/full'), server('/tmp/free')
socket(AF_UNIX).connect('/tmp/full')
waiting = [threading.Thread(target=socket(AF_UNIX).connect, args=['/tmp/full']) for _ in range(20)]
for thread in waiting: thread.start()
time.sleep(0.2)
socket(AF_UNIX).connect('/tmp/free')
assert all(thread.is_alive() for thread in waiting)
for _ in range(21): full.accept()
for thread in waiting: thread.join()";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_process_that_is_closed_to_tracing_can_connect() {
    test_supervised(|| {
        let code = format!(
            "
import ctypes
assert ctypes.CDLL(None).prctl({}, 0) == 0
server = socket(AF_UNIX); server.bind('own.sock'); server.listen()
socket(AF_UNIX).connect('own.sock')",
            libc::PR_SET_DUMPABLE
        );
        run("", &python(&code)).ok();
    });
}

#[test]
fn a_datagram_pair_carries_whole_messages() {
    test_supervised(|| {
        let code = "
left, right = socketpair(AF_UNIX, SOCK_DGRAM)
left.send(b'one'); left.send(b'two'); right.send(b'back')
assert [right.recv(9), right.recv(9), left.recv(9)] == [b'one', b'two', b'back']";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_datagram_pair_has_the_flags_that_were_asked_for() {
    test_supervised(|| {
        let code = "
import ctypes
for flags, is_plain in [(0, True), (SOCK_CLOEXEC | SOCK_NONBLOCK, False)]:
    ends = (ctypes.c_int * 2)()
    assert ctypes.CDLL(None).socketpair(AF_UNIX, SOCK_DGRAM | flags, 0, ends) == 0
    for end in ends:
        assert os.get_inheritable(end) == os.get_blocking(end) == is_plain";
        run("", &python(code)).ok();
    });
}

#[test]
fn a_relative_path_can_leave_its_folder() {
    test_supervised(|| {
        let code = "
server = socket(AF_UNIX); server.bind('/tmp/own.sock'); server.listen()
os.symlink('/tmp/own.sock', 'link')
socket(AF_UNIX).connect('link')
socket(AF_UNIX).connect('../../tmp/own.sock')";
        run("", &python(code)).ok();
    });
}

#[test]
fn hosts_are_still_filtered() {
    test_supervised(|| {
        let flags = "--allow www.example.com";
        for options in ["", "--noproxy '*'"] {
            let script = format!("curl -sS {options} https://www.example.com");
            run(flags, &script).says(0, &["reached"]);
        }
        closed(flags, "curl -sSf http://example.org", Refused::Forbidden);
    });
}

#[test]
fn the_command_cannot_add_a_supervisor_of_its_own() {
    test_supervised(|| {
        let code = format!(
            "
import ctypes, struct
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, {}))
libc.prctl({}, 1, 0, 0, 0)
if libc.syscall({}, 1, {}, struct.pack('HP', 1, ctypes.addressof(allow))) < 0:
    exit(os.strerror(ctypes.get_errno()))",
            libc::SECCOMP_RET_ALLOW,
            libc::PR_SET_NO_NEW_PRIVS,
            libc::SYS_seccomp,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        );
        closed("", &python(&code), Refused::Busy);
    });
}

#[test]
fn the_command_gets_neither_the_supervisors_capabilities_nor_its_descriptors() {
    test_supervised(|| {
        let script =
            "grep CapPrm /proc/self/status; ls /proc/self/fd | xargs; readlink -v /proc/1/fd/0";
        let expected = [
            "CapPrm:\t0000000000000000",
            "0 1 2 3\n",
            "Permission denied",
        ];
        run("", script).says(1, &expected);
    });
}

#[test]
fn a_nested_run_says_that_it_has_only_pairs() {
    test_supervised(|| {
        let nested = |code: &str| run("", &format!("outgate run -- {}", python(code)));
        nested("socketpair()").says(0, &["no Unix sockets apart from pairs"]);
        nested("socket(AF_UNIX)").says(1, &["PermissionError"]);
    });
}

#[test]
fn where_no_supervisor_can_work_the_machines_sockets_stay_closed() {
    test(|_| {
        let _daemon = UnixListener::bind("daemon.sock").unwrap();
        let script = python("socket(AF_UNIX).connect('daemon.sock')");
        seccomp::refusing(libc::SYS_pidfd_getfd, || {
            with_landlock(OLD_LANDLOCK, || {
                closed("", &script, Refused::NotPermitted);
                run("--socket daemon.sock", "true").says(125, &["a seccomp filter"]);
            });
        });
    });
}
