//! A sandbox that cannot be built never runs the command, and outgate says why.

use nix::libc;

use crate::lab::seccomp::refusing;
use crate::lab::*;

/// Calls that a container's filter or an old kernel refuses, each with a part of outgate's advice.
const NEEDED_CALLS: [(i64, &str); 2] = [
    (libc::SYS_unshare, "seccomp filter"),
    (libc::SYS_mount_setattr, "seccomp filter"),
];

fn doctor() -> Ran {
    Ran::of(&mut outgate("doctor"))
}

#[test]
fn a_missing_kernel_feature_stops_the_run_with_advice() {
    with_namespaces(|_| {
        for (call, advice) in NEEDED_CALLS {
            refusing(call, || run("", "touch ran")).says(125, &[advice]);
            assert!(!exists("ran"), "it ran without system call {call}");
        }
        run("", "touch ran").ok();
        assert!(exists("ran"));
    });
}

#[test]
fn a_filter_that_cannot_be_loaded_stops_the_run() {
    at_each_level(|_| {
        refusing(libc::SYS_seccomp, || run("", "touch ran")).says(125, &["cannot"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn landlock_rules_that_cannot_be_applied_stop_the_run() {
    at_levels(&[Level::Full, Level::Landlock], |_| {
        let call = libc::SYS_landlock_restrict_self;
        refusing(call, || run("", "touch ran")).says(125, &["cannot"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn a_masked_proc_stops_the_run() {
    with_namespaces(|_| {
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
