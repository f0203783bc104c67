//! A secret stays hidden where the machine mounts its folder a second time.

use crate::lab::*;

/// The kernel's table of mounts has an escape for the space.
const SECOND_HOME: &str = "'/srv/second home'";

fn mount_the_home_again() {
    let script = format!("mkdir {SECOND_HOME} && mount --bind {HOME} {SECOND_HOME}");
    sh(&script).ok();
}

#[test]
fn a_store_is_hidden_under_both_paths() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id_test", "hunter2");
        write("/srv/home/notes", "text");
        mount_the_home_again();
        let script = format!("cat {SECOND_HOME}/.ssh/id_test");
        closed("", &script, Refused::NotFound);
        run("", &format!("cat {SECOND_HOME}/notes")).says(0, &["text"]);
    });
}

#[test]
fn redacted_settings_are_hidden_under_the_second_path() {
    at_each_level(|_| {
        write("/srv/home/.npmrc", "//example.com/:_authToken=hunter2\n");
        mount_the_home_again();
        let script = format!("grep hunter2 {SECOND_HOME}/.npmrc");
        closed("", &script, Refused::Hidden);
    });
}

#[test]
fn a_secret_in_a_mounted_project_is_hidden_at_its_source() {
    with_namespaces(|_| {
        write("/srv/source/.env", "hunter2");
        sh(&format!("mount --bind /srv/source {PROJECT}")).ok();
        std::env::set_current_dir(PROJECT).unwrap();
        let script = "grep hunter2 /srv/source/.env";
        closed("--deny-read .env", script, Refused::Hidden);
    });
}

#[test]
fn what_another_mount_shows_at_the_second_path_stays_readable() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id_test", "hunter2");
        mount_the_home_again();
        sh(&format!("mount -t tmpfs other {SECOND_HOME}")).ok();
        write("/srv/second home/.ssh/notes", "text");
        run("", &format!("cat {SECOND_HOME}/.ssh/notes")).says(0, &["text"]);
    });
}

#[test]
fn a_store_that_the_user_opens_is_readable_under_both_paths() {
    at_each_level(|_| {
        write("/srv/home/.ssh/id_test", "hunter2");
        mount_the_home_again();
        let script = format!("cat {SECOND_HOME}/.ssh/id_test");
        run("--read ~/.ssh", &script).says(0, &["hunter2"]);
    });
}

#[test]
fn hiding_the_source_of_a_mounted_project_leaves_the_project() {
    with_namespaces(|_| {
        write("/srv/source/notes", "text");
        sh(&format!("mount --bind /srv/source {PROJECT}")).ok();
        std::env::set_current_dir(PROJECT).unwrap();
        run("--deny-read /srv/source", "cat notes").says(0, &["text"]);
    });
}
