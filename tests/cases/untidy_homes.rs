//! Homes and machines as people have them do not stop the start.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Signal, getgid, getuid};

use crate::lab::*;

const USE_CACHES: &str = "touch ~/.cache/one ~/.npm/other";

fn latin_1(name: &str) -> std::path::PathBuf {
    OsStr::from_bytes(&[name.as_bytes(), b"caf\xe9"].concat()).into()
}

/// Mounts a FUSE file system whose server, which is the returned file, never answers.
fn mount_silent(path: &str) -> File {
    let server = File::options().read(true).write(true).open("/dev/fuse");
    let server = server.expect("this test needs access to /dev/fuse");
    let options = format!(
        "fd={},rootmode=40000,user_id={},group_id={}",
        server.as_raw_fd(),
        getuid().as_raw(),
        getgid().as_raw()
    );
    std::fs::create_dir_all(path).unwrap();
    let options = CString::new(options).unwrap();
    mount("silent", path, "fuse", MountFlags::empty(), &*options).unwrap();
    server
}

#[test]
fn a_home_behind_a_symlink_keeps_its_cache_writes() {
    at_each_level(|_| {
        sh("ln -s home /srv/link").ok();
        sh(&format!(
            "HOME=/srv/link outgate run -- sh -c '{USE_CACHES}'"
        ))
        .ok();
        sh("HOME=/srv/link outgate run -- sh -c 'test -e ~/.cache/one'").ok();
    });
}

#[test]
fn a_symlink_to_the_home_works_from_under_tmp() {
    at_each_level(|_| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let link = folder.path().join("home");
        std::os::unix::fs::symlink(HOME, &link).unwrap();
        Ran::of(outgate("run -- sh -c").arg(USE_CACHES).env("HOME", link)).ok();
    });
}

#[test]
fn a_home_that_is_no_folder_works() {
    at_each_level(|_| {
        for home in ["/dev/null", "/etc/passwd", "/nonexistent"] {
            let ran = Ran::of(outgate("run -- true").env("HOME", home)).ok();
            // Without mounts, a missing home gets caches, and an ordinary user cannot keep them.
            let mut said = ran.err.lines();
            let is_expected = |line: &str| home == "/nonexistent" && line.contains("not be kept");
            assert!(said.all(is_expected), "{home}: {}", ran.err);
        }
    });
}

#[test]
fn a_name_in_the_home_need_not_be_utf8() {
    at_each_level(|_| {
        write(latin_1("/srv/home/"), "text");
        std::os::unix::fs::symlink(latin_1(""), "/srv/home/link").unwrap();
        run("", "cat ~/caf* ~/link").says(0, &["texttext"]);
    });
}

#[test]
fn the_paths_of_the_home_and_the_project_need_not_be_utf8() {
    at_each_level(|_| {
        let home = latin_1("/srv/");
        let project = home.join(latin_1("project-"));
        std::fs::create_dir_all(&project).unwrap();
        let mut command = outgate("run -- sh -c");
        command.arg(format!("touch made; {USE_CACHES}"));
        Ran::of(command.env("HOME", home).current_dir(&project)).ok();
        assert!(exists(project.join("made")));
    });
}

#[test]
fn a_crowded_home_gets_its_caches_with_few_descriptors() {
    at_each_level(|_| {
        for number in 0..3000 {
            write(format!("{HOME}/file{number}"), "text");
        }
        let script = format!("{USE_CACHES} && cat ~/file2999");
        sh(&format!(
            "prlimit --nofile=128:128 outgate run -- sh -c '{script}'"
        ))
        .says(0, &["text"]);
    });
}

#[test]
fn many_protected_paths_need_few_descriptors() {
    with_namespaces(|_| {
        for number in 0..300 {
            write(format!("package{number}/.env"), "dummy");
        }
        let search = "grep -q dummy */.env";
        let script =
            format!("prlimit --nofile=128:128 outgate run --deny-read '*/.env' -- {search}");
        sh(&script).says(1, &[]);
        sh(search).ok();
    });
}

#[test]
fn a_silent_mount_in_the_home_does_not_hold_the_start_up() {
    at_each_level(|_| {
        let _server = mount_silent("/srv/home/remote");
        run("", USE_CACHES).ok();
    });
}

#[test]
fn a_mount_in_the_home_whose_server_has_gone_does_not_stop_the_start() {
    at_each_level(|_| {
        drop(mount_silent("/srv/home/remote"));
        drop(mount_silent("/srv/home/.kube"));
        run("", USE_CACHES).ok();
    });
}

#[test]
fn a_start_that_a_silent_mount_holds_up_can_be_ended() {
    at_each_level(|_| {
        let _server = mount_silent("/srv/remote");
        let mut launcher = outgate("run --deny-read /srv/remote/secret -- true")
            .spawn()
            .unwrap();
        let helpers = || sh("grep -ls 'outgate-ini[t]' /proc/[0-9]*/cmdline").out;
        eventually("the helper has started", || !helpers().is_empty());
        signal(&launcher, Signal::TERM);
        assert_eq!(
            launcher.wait().unwrap().signal(),
            Some(Signal::TERM.as_raw())
        );
        eventually("the helper has ended", || helpers().is_empty());
    });
}

#[test]
fn an_account_from_a_directory_service_keeps_its_name() {
    with_namespaces(|_| {
        // The launcher's stand-in for a directory knows the user, and the local files do not.
        let library = "
            #include <pwd.h>
            int getpwuid_r(uid_t id, struct passwd *entry, char *space, size_t size, struct passwd **found) {
                *entry = (struct passwd){\"remote-user\", \"*\", id, id, \"\", \"/srv/home\", \"/bin/sh\"};
                *found = entry;
                return 0;
            }";
        write("/srv/directory.c", library);
        sh("cc -shared -fPIC -o /srv/directory.so /srv/directory.c").ok();
        write("/srv/passwd", "daemon:x:1:1::/:/bin/false\n");
        mount_bind("/srv/passwd", "/etc/passwd").unwrap();
        write("/srv/nsswitch.conf", b"# caf\xe9\npasswd: files\n");
        mount_bind("/srv/nsswitch.conf", "/etc/nsswitch.conf").unwrap();

        sh("id -un").never_says("remote-user");
        let script = "LD_PRELOAD=/srv/directory.so outgate run --env LD_PRELOAD= -- id -un";
        sh(script).says(0, &["remote-user"]);
    });
}

#[test]
fn localhost_resolves_for_programs_that_ask_only_for_configured_families() {
    with_namespaces(|_| {
        run("", "getent ahostsv4 localhost").says(0, &["127.0.0.1"]);
        run("", "getent ahosts localhost").says(0, &["127.0.0.1", "::1"]);
    });
}

#[test]
fn a_variable_that_only_ends_like_a_proxys_is_passed_on() {
    at_each_level(|_| {
        let script =
            "TRUST_PROXY=1 ALL_PROXY=http://127.0.0.1:9 outgate run --env MY_HTTP_PROXY=2 -- env";
        let ran = sh(script);
        ran.says(0, &["TRUST_PROXY=1", "MY_HTTP_PROXY=2"]);
        ran.never_says("ALL_PROXY");
    });
}
