//! Everything dies with the launcher, and nothing is left.

use std::process::ExitStatus;

use rustix::process::Signal;

use crate::lab::*;

/// Sends `sent` to a launcher whose command has two processes, and waits until no trace is left.
fn end_a_run_with(sent: Signal) -> ExitStatus {
    let files_before = list_files();
    // The shell does the sum, so that only the sleepers have the number in their arguments.
    let script = "
        setsid sleep $((98764 + 1)) &
        sleep $((98764 + 1))";
    let mut launcher = outgate("run -- sh -c").arg(script).spawn().unwrap();
    eventually("both processes run", || count_sleepers() == 2);

    signal(&launcher, sent);
    let status = launcher.wait().unwrap();
    eventually("both processes are gone", || count_sleepers() == 0);
    eventually("no file is left", || list_files() == files_before);
    status
}

fn list_files() -> String {
    sh("find /srv/home /srv/project | sort").out
}

fn count_sleepers() -> usize {
    // The brackets keep grep from finding itself.
    let found = sh("grep -ls '9876[5]' /proc/[0-9]*/cmdline");
    found.out.lines().count()
}

#[test]
fn sigkill_to_the_launcher_leaves_nothing() {
    at_each_level(|_| {
        assert_eq!(end_a_run_with(Signal::KILL).code(), None);
    });
}

#[test]
fn sigterm_to_the_launcher_is_passed_on_and_leaves_nothing() {
    at_each_level(|_| {
        assert_eq!(end_a_run_with(Signal::TERM).code(), Some(143));
    });
}

#[test]
fn a_command_that_keeps_init_from_listening_is_ended() {
    with_namespaces(|_| {
        // The orphan wakes init up.
        let script = "prlimit --pid 1 --nofile=0:0; (true &); sleep 20; touch survived";
        run("", script).says(125, &["the sandbox failed"]);
        assert!(!exists("survived"));
    });
}

/// A container's first process often collects no orphans, so each would stay as a zombie.
#[test]
fn no_process_is_orphaned_whether_or_not_there_is_a_plan() {
    const ADOPTER: &str = "
import ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
status = subprocess.run(sys.argv[1:]).returncode
try:
    os.wait()
    print(status, 'with an orphan')
except ChildProcessError:
    print(status, 'alone')
";
    at_each_level(|_| {
        write("/srv/adopter.py", ADOPTER);
        let adopting = |command: &str| sh(&format!("python3 /srv/adopter.py {command}"));
        adopting("sh -c 'sleep 0.1 &'").says(0, &["0 with an orphan"]);

        adopting("outgate run -- true").says(0, &["0 alone"]);
        let too_long = "/folder".repeat(1000);
        let without_a_plan = adopting(&format!("outgate run --deny-read {too_long} -- true"));
        without_a_plan.says(0, &["a path that is too long", "125 alone"]);
    });
}
