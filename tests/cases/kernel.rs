//! Processes, sockets, system calls, and failing closed.

use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use nix::libc;
use rustix::process::Signal;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::lab::*;

/// Runs `body` where a system call fails, always or for one value of one argument, as in a container.
pub(super) fn refusing<T: Send>(
    call: i64,
    argument: Option<(u8, u64)>,
    body: impl FnOnce() -> T + Send,
) -> T {
    let condition = argument.map(|(place, value)| {
        SeccompCondition::new(place, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value)
    });
    let rules = condition
        .map(|condition| SeccompRule::new(vec![condition.unwrap()]).unwrap())
        .into_iter()
        .collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        [(call, rules)].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(1),
        architecture,
    );
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    std::thread::scope(|scope| {
        scope
            .spawn(|| seccompiler::apply_filter(&filter).map(|()| body()).unwrap())
            .join()
            .unwrap()
    })
}

fn python(code: &str) -> String {
    format!(
        "python3 -c 'import ctypes, multiprocessing; from socket import *; libc = ctypes.CDLL(None, use_errno=True); {code}'"
    )
}

#[test]
fn the_status_and_the_arguments_are_the_commands() {
    test(|_| {
        assert_eq!(
            [run("", "exit 7").code, run("", "kill -9 $$").code],
            [7, 137]
        );
        assert_eq!(
            [
                "run -- nothing-here",
                "run -- /etc/passwd",
                "run --bad -- true"
            ]
            .map(|it| Ran::of(&mut outgate(it)).code),
            [127, 126, 125]
        );
        assert_eq!(
            Ran::of(outgate("run -- printf %s|").args(["a b", "$HOME", "", "--"])).out,
            "a b|$HOME||--|"
        );
        assert_eq!(run("", "id -u; ulimit -n").out, sh("id -u; ulimit -n").out);
    });
}

#[test]
fn the_machines_sockets_are_closed_and_the_commands_own_work() {
    test(|_| {
        let _daemons = (
            UnixListener::bind("/srv/docker.sock").unwrap(),
            UnixDatagram::bind("/srv/project/log.sock").unwrap(),
        );
        let connect = python("socket(AF_UNIX).connect(\"/srv/docker.sock\")");
        let send = python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b\"x\", \"log.sock\")");
        for script in [&connect, &send] {
            closed("", script);
            closed("--mode full-access", script);
            Ran::of(
                outgate("run -- sh -c")
                    .arg(script)
                    .env("OUTGATE_LANDLOCK_ABI", "4"),
            )
            .says(1, &["PermissionError"]);
        }
        sh(&format!(
            "OUTGATE_LANDLOCK_ABI=4 outgate run -- {}",
            python("socketpair()")
        ))
        .ok();
        sh("OUTGATE_LANDLOCK_ABI=4 outgate run --socket /srv/docker.sock -- true")
            .says(125, &["Landlock"]);
        if outgate_sandbox::Machine::landlock_abi() >= 9 {
            run("", &python("multiprocessing.Manager().dict()")).ok();
            run("--socket /srv/docker.sock", &connect).says(0, &["warning", "Docker"]);
        }
    });
}

#[test]
fn the_command_has_no_privilege_and_sees_no_other_process() {
    test(|_| {
        run("", "cat /proc/self/status").says(
            0,
            &[
                "CapEff:\t0000000000000000",
                "CapBnd:\t0000000000000000",
                "NoNewPrivs:\t1",
            ],
        );
        closed("", "grep -qs nocaptur[e] /proc/[0-9]*/cmdline");
        closed("", "cat /proc/1/environ");
        assert_eq!(
            sh("exec 9</etc/passwd; ls /proc/self/fd/9 && outgate run -- ls /proc/self/fd/9").code,
            2
        );
        sh("outgate run -- true </srv").says(125, &["folder"]);
        // Were the launcher in the command's group, it would die too, with no status.
        assert_eq!(run("", "kill -9 0").code, 137);
    });
}

#[test]
fn seccomp_closes_ways_around_the_namespaces() {
    test(|_| {
        // With these arguments each call fails anyway, and the control shows that it is not with EPERM.
        let calls = [
            (libc::SYS_io_uring_enter, -1),
            (libc::SYS_keyctl, -1),
            (libc::SYS_socket, libc::AF_VSOCK),
            (0x4000_0003, -1),
        ];
        for (call, argument) in calls {
            closed(
                "",
                &python(&format!(
                    "libc.syscall({call}, {argument}, -1, 0); assert ctypes.get_errno() != 1"
                )),
            );
        }
        let injection = (1u64 << 32) | libc::TIOCSTI;
        closed(
            "",
            &python(&format!(
                "libc.ioctl(0, ctypes.c_ulong({injection}), 0); assert ctypes.get_errno() != 1"
            )),
        );
    });
}

#[test]
fn everything_dies_with_the_launcher_and_nothing_is_left() {
    test(|_| {
        let files = || sh("find /srv/home /srv/project | sort").out;
        let (before, running) = (files(), || {
            sh("grep -ls 9876[5] /proc/[0-9]*/cmdline")
                .out
                .lines()
                .count()
        });
        for signal_sent in [Signal::KILL, Signal::TERM] {
            let mut launcher = outgate("run -- sh -c")
                .arg("setsid sleep $((98764+1)) & sleep $((98764+1))")
                .spawn()
                .unwrap();
            eventually("it runs", || running() == 2);
            signal(&launcher, signal_sent);
            assert_eq!(
                launcher.wait().unwrap().code(),
                (signal_sent == Signal::TERM).then_some(143)
            );
            eventually("all is gone", || running() == 0 && files() == before);
        }
    });
}

#[test]
fn a_sandbox_that_cannot_be_built_never_runs_the_command() {
    test(|_| {
        Ran::of(&mut outgate("doctor")).says(0, &["works here"]);
        for (call, advice) in [
            (libc::SYS_unshare, "seccomp filter"),
            (libc::SYS_mount_setattr, "seccomp filter"),
            (libc::SYS_landlock_create_ruleset, "lsm="),
        ] {
            refusing(call, None, || run("", "touch ran")).says(125, &[advice]);
            refusing(call, None, || Ran::of(&mut outgate("doctor"))).says(1, &["missing", advice]);
        }
        for call in [libc::SYS_landlock_restrict_self, libc::SYS_seccomp] {
            refusing(call, None, || run("", "touch ran")).says(125, &["cannot"]);
        }
        rustix::mount::mount_bind("/dev/null", "/proc/uptime").unwrap();
        run("", "touch ran").says(125, &["/proc are masked"]);
        assert!(!Path::new("ran").exists());
    });
}
