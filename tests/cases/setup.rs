//! `outgate setup`, on a stand-in for Ubuntu's AppArmor.

use rustix::mount::{MountFlags, mount, mount_bind};

use crate::lab::*;

const PROFILE: &str = "/etc/apparmor.d/outgate";
const CALLS: &str = "/srv/calls";

/// Makes the lab look like Ubuntu 24.04, with a parser that notes its arguments and exits with `status`.
fn become_ubuntu(status: u8) {
    for folder in ["/proc/sys/kernel", "/etc"] {
        mount("lab", folder, "tmpfs", MountFlags::empty(), None).unwrap();
    }
    let setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    write(setting, "1\n");
    std::fs::create_dir("/etc/apparmor.d").unwrap();
    let parser = format!("#!/bin/sh\necho \"$@\" >>{CALLS}; echo bad line >&2; exit {status}\n");
    write_program("/srv/sbin/apparmor_parser", &parser);
    mount_bind("/srv/sbin", "/usr/sbin").unwrap();
}

fn setup_as_root(flags: &str) -> Ran {
    sh(&format!("unshare --map-root-user outgate setup {flags}"))
}

#[test]
fn it_installs_and_loads_a_profile_for_this_binary_alone() {
    test(|_| {
        become_ubuntu(0);
        setup_as_root("").says(0, &["may now make user namespaces"]);
        let program = real_binary().canonicalize().unwrap();
        let rule = format!("profile outgate {program:?} flags=(unconfined) {{\n  userns,\n}}\n");
        assert_contains(&read(PROFILE), &rule);
        assert_eq!(read(CALLS), format!("--replace --skip-cache {PROFILE}\n"));
        assert_eq!(sh("find /etc -type f").out, format!("{PROFILE}\n"));
    });
}

#[test]
fn undo_unloads_and_removes_the_profile() {
    test(|_| {
        become_ubuntu(0);
        setup_as_root("").ok();
        setup_as_root("--undo").says(0, &["Removed"]);
        assert_contains(&read(CALLS), "--remove");
        assert!(!exists(PROFILE));
        setup_as_root("--undo").says(0, &["Nothing to undo"]);
    });
}

#[test]
fn a_profile_that_does_not_load_is_not_left_behind() {
    test(|_| {
        become_ubuntu(1);
        setup_as_root("").says(2, &["nothing was changed", "bad line"]);
        assert!(!exists(PROFILE));
    });
}

#[test]
fn a_profile_that_somebody_else_wrote_is_left_alone() {
    test(|_| {
        become_ubuntu(0);
        write(PROFILE, "# mine\n");
        for flags in ["", "--undo"] {
            setup_as_root(flags).says(2, &["was not written by"]);
        }
        assert_eq!(read(PROFILE), "# mine\n");
    });
}

#[test]
fn an_ordinary_user_is_told_to_use_sudo() {
    test(|_| {
        become_ubuntu(0);
        sh("unshare --map-user=4242 outgate setup").says(2, &["sudo"]);
        assert!(!exists(PROFILE));
    });
}

#[test]
fn where_apparmor_restricts_nothing_it_changes_nothing() {
    test(|_| {
        become_ubuntu(0);
        let setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        write(setting, "0\n");
        setup_as_root("").says(0, &["Nothing to set up"]);
        assert!(!exists(PROFILE));
    });
}
