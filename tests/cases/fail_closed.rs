//! A sandbox that cannot be built never runs the command, and outgate says why.

use nix::libc;

use crate::lab::seccomp::refusing;
use crate::lab::*;

/// Calls that a container's filter or an old kernel refuses, each with a part of outgate's advice.
const NEEDED_CALLS: [(i64, &str); 3] = [
    (libc::SYS_unshare, "seccomp filter"),
    (libc::SYS_mount_setattr, "seccomp filter"),
    (libc::SYS_landlock_create_ruleset, "lsm="),
];

fn doctor() -> Ran {
    Ran::of(&mut outgate("doctor"))
}

#[test]
fn a_missing_kernel_feature_stops_the_run_with_advice() {
    test(|_| {
        for (call, advice) in NEEDED_CALLS {
            refusing(call, || run("", "touch ran")).says(125, &[advice]);
            assert!(!exists("ran"), "it ran without system call {call}");
        }
        run("", "touch ran").ok();
        assert!(exists("ran"));
    });
}

#[test]
fn a_restriction_that_cannot_be_applied_stops_the_run() {
    test(|_| {
        for call in [libc::SYS_landlock_restrict_self, libc::SYS_seccomp] {
            refusing(call, || run("", "touch ran")).says(125, &["cannot"]);
            assert!(!exists("ran"), "it ran without system call {call}");
        }
    });
}

#[test]
fn a_masked_proc_stops_the_run() {
    test(|_| {
        rustix::mount::mount_bind("/dev/null", "/proc/uptime").unwrap();
        run("", "touch ran").says(125, &["/proc are masked"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn doctor_passes_where_the_sandbox_works() {
    test(|_| doctor().says(0, &["works here"]));
}

#[test]
fn doctor_names_a_missing_kernel_feature() {
    test(|_| {
        for (call, advice) in NEEDED_CALLS {
            refusing(call, doctor).says(1, &["missing", advice]);
        }
    });
}
