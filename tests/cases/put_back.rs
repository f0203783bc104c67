//! At the level `landlock` no mount protects a path, so it is saved first and put back afterwards.

use rustix::process::{Signal, kill_process};

use super::seccomp::assert_filtered;
use super::unreadable::run_as_owner;
use crate::lab::*;

const SETTINGS: &str = ".claude/settings.json";
const HOOK: &str = ".git/hooks/pre-commit";
const PUT_BACK: &str = "has been put back";

fn with_settings(body: impl FnOnce()) {
    without_namespaces(|_| {
        write(SETTINGS, "before");
        body();
    });
}

fn with_a_repository(body: impl FnOnce()) {
    without_namespaces(|_| {
        sh("git init -q").ok();
        body();
    });
}

#[track_caller]
fn assert_comes_back(script: &str) {
    protected("", script, Refused::ReadOnly, ".claude");
}

#[test]
fn contents_come_back_even_with_the_same_size_and_time() {
    with_settings(|| {
        let script = format!(
            "touch -r {SETTINGS} time; printf BEFORE >{SETTINGS}; touch -r time {SETTINGS}
            printf after >plain"
        );
        run("", &script).says(0, &[PUT_BACK]);
        assert_eq!(read(SETTINGS), "before");
        assert_eq!(read("plain"), "after");
    });
}

#[test]
fn modes_come_back() {
    with_settings(|| assert_comes_back(&format!("chmod 777 {SETTINGS}")));
}

#[test]
fn links_come_back() {
    with_settings(|| {
        sh("ln -s settings.json .claude/link").ok();
        assert_comes_back("ln -sf elsewhere .claude/link");
    });
}

#[test]
fn removed_paths_come_back() {
    with_settings(|| assert_comes_back("rm -r .claude"));
}

#[test]
fn a_hard_link_does_not_keep_a_hold_on_a_protected_file() {
    with_settings(|| {
        run("", &format!("ln {SETTINGS} alias")).says(0, &[PUT_BACK]);
        write("alias", "after");
        assert_eq!(read(SETTINGS), "before");
        assert_eq!(read(".claude.blocked/settings.json"), "after");
    });
}

#[test]
fn an_unchanged_path_is_left_alone() {
    with_settings(|| {
        let inodes = || sh("ls -aiR").out;
        let before = inodes();
        run("", "true").ok().never_says(PUT_BACK);
        assert_eq!(inodes(), before);
    });
}

#[test]
fn what_was_written_is_kept_aside() {
    with_settings(|| {
        run("", &format!("printf first >{SETTINGS}")).says(0, &[".claude.blocked"]);
        run("", &format!("printf second >{SETTINGS}")).says(0, &[".claude.blocked."]);
        assert_eq!(
            sh("cat .claude.blocked/* .claude.blocked.*/*").out,
            "firstsecond"
        );
    });
}

#[test]
fn beside_an_open_path_nothing_that_was_written_stays_in_the_protected_folder() {
    with_settings(|| {
        write(".claude/skills/mine/SKILL.md", "before");
        let modes = || sh("find .claude -printf '%p %M\\n' | sort").out;
        let before = modes();
        let script = "cd .claude/skills; printf after >mine/SKILL.md
            mkdir planted; printf planted >planted/SKILL.md; chmod 777 .; chmod 500 planted";
        run_as_owner("--write .claude/skills/mine", script).says(0, &[".claude.blocked"]);
        assert_eq!(modes(), before);
        assert_eq!(read(".claude/skills/mine/SKILL.md"), "after");
        assert_eq!(read(".claude.blocked/planted/SKILL.md"), "planted");
    });
}

#[test]
fn modes_on_the_way_do_not_keep_a_path_from_coming_back() {
    with_a_repository(|| {
        let script = format!("touch {HOOK}; chmod 000 .git/hooks .git .");
        run_as_owner("", &script).says(0, &[PUT_BACK]);
        assert!(!exists(HOOK));
        assert!(exists(".git/hooks.blocked/pre-commit"));
    });
}

#[test]
fn the_modes_of_the_saved_copies_do_not_stop_later_runs() {
    with_settings(|| {
        let folder = format!("{HOME}/.local/state/outgate/saved");
        run_as_owner("", &format!("chmod 000 {folder}/*")).ok();
        run_as_owner("", "rm -r .claude").says(0, &[PUT_BACK]);
    });
}

#[test]
fn a_link_in_place_of_a_folder_on_the_way_is_not_followed() {
    with_a_repository(|| {
        write("/srv/other/config", "other");
        run("", "mv .git moved; ln -s /srv/other .git").says(0, &[PUT_BACK]);
        assert_eq!(sh("ls /srv/other; cat /srv/other/*").out, "config\nother");
        assert_eq!(read(".git/config"), read("moved/config"));
    });
}

#[test]
fn a_link_in_place_of_the_temporary_folder_is_not_followed() {
    without_namespaces(|_| {
        write(
            format!("{HOME}/.npmrc"),
            "//npm.example.com/:_authToken=x\n",
        );
        write("/srv/other/.mirror/srv/home/.npmrc", "");
        let script = "set -e; mkdir temporary
            TMPDIR=$PWD/temporary XDG_STATE_HOME=/proc/none outgate run -- sh -ec '
                own=$(echo temporary/outgate-*); mv $own moved; ln -s /srv/other $own'";
        sh(script).ok();
        assert!(exists("/srv/other/.mirror/srv/home/.npmrc"));
        assert_eq!(sh("ls temporary").out, "");
    });
}

#[test]
fn a_run_does_not_save_what_an_overlapping_one_has_changed() {
    with_settings(|| {
        let first = UnderWay::start("first", "", &format!("printf first >{SETTINGS}"), "");
        let change = format!("printf second >{SETTINGS}");
        let second = UnderWay::start("second", "", "", &change);
        assert_eq!(read(SETTINGS), "first");
        first.finish().says(0, &[PUT_BACK]);
        second.finish().says(0, &[PUT_BACK]);
        assert_eq!(read(SETTINGS), "before");
    });
}

#[test]
fn a_run_protects_what_an_overlapping_one_has_hidden_from_its_plan() {
    with_a_repository(|| {
        let first = UnderWay::start("first", "", "mv .git moved", "mv moved .git");
        let second = UnderWay::start("second", "", "", &format!("touch {HOOK}"));
        first.finish().ok();
        second.finish().says(0, &[PUT_BACK]);
        assert!(!exists(HOOK));
        assert!(exists(".git/hooks.blocked/pre-commit"));
    });
}

#[test]
fn a_run_that_would_save_an_overlapping_ones_change_is_refused() {
    with_a_repository(|| {
        let plant = "mv .git moved; echo 'gitdir: planted' >.git";
        let first = UnderWay::start("first", "", plant, "");
        run("", "true").says(125, &["another run protects"]);
        first.finish().ok();
        assert_eq!(read(".git/config"), read("moved/config"));
        run("", "true").ok();
    });
}

#[test]
fn an_overlapping_command_cannot_lead_the_keeper_out_of_the_project() {
    with_settings(|| {
        sh("mkdir /srv/other; cd .claude; touch $(seq 300)").ok();
        let swap = "
import itertools, os, time
for turn in itertools.count():
    try:
        os.stat('.claude/1')
        os.rename('.claude', f'moved{turn}'); os.symlink('/srv/other', '.claude')
    except OSError: time.sleep(0.0001)";
        write("swap.py", swap);
        let swapping = UnderWay::start("swapping", "", "python3 swap.py &", "");
        for _ in 0..10 {
            run("", "true");
        }
        swapping.finish();
        assert_eq!(sh("ls /srv/other").out, "");
        assert_eq!(read(SETTINGS), "before");
        assert!(sh("ls -d moved*").out.lines().count() > 1, "nothing raced");
    });
}

fn start_planting_a_hook() -> UnderWay {
    let under_way = UnderWay::start("run", "", &format!("touch {HOOK} HEAD"), "sleep 600");
    assert!(exists(HOOK));
    under_way
}

fn nothing_is_planted() -> bool {
    !exists(HOOK) && !exists("HEAD")
}

#[test]
fn paths_come_back_after_a_kill_of_the_launcher() {
    with_a_repository(|| {
        let under_way = start_planting_a_hook();
        let [launcher, ..] = under_way.processes();
        kill_process(launcher, Signal::KILL).unwrap();
        under_way.finish();
        eventually("the paths are back", nothing_is_planted);
    });
}

#[test]
fn paths_come_back_after_a_kill_of_init() {
    with_a_repository(|| {
        let under_way = start_planting_a_hook();
        let [_, _, init, command] = under_way.processes();
        kill_process(init, Signal::KILL).unwrap();
        under_way.finish().says(125, &[PUT_BACK]);
        assert!(nothing_is_planted());
        assert!(!exists(format!("/proc/{}", command.as_raw_pid())));
    });
}

#[test]
fn after_a_kill_of_everything_the_next_run_puts_paths_back_first() {
    with_a_repository(|| {
        start_planting_a_hook().kill_everything();
        assert!(exists(HOOK));
        run("", &format!("test ! -e {HOOK}")).says(0, &[PUT_BACK]);
        assert!(nothing_is_planted());
    });
}

#[test]
fn after_a_kill_of_everything_the_next_run_puts_back_what_its_own_plan_lacks() {
    with_a_repository(|| {
        sh("mkdir .husky; git config core.hooksPath .husky").ok();
        let plant = "git config --unset core.hooksPath; touch .husky/pre-commit";
        UnderWay::start("run", "", plant, "").kill_everything();
        assert!(exists(".husky/pre-commit"));
        run("", "touch .husky/pre-push").says(0, &[PUT_BACK]);
        assert_eq!(sh("ls .husky; git config core.hooksPath").out, ".husky\n");
    });
}

#[test]
fn a_change_between_two_runs_stays() {
    with_settings(|| {
        run("", "true").ok();
        write(SETTINGS, "edited");
        run("", "true").ok();
        assert_eq!(read(SETTINGS), "edited");
    });
}

#[test]
fn a_secret_in_a_writable_folder_is_refused() {
    without_namespaces(|_| {
        write("secret", "");
        run("--deny-read secret", "touch ran").says(125, &["cannot hide"]);
        assert!(!exists("ran"));
        run("--deny-read secret --mode read-only", "true").ok();
    });
}

/// Gives the lab a `/dev/shm` of its own, with a secret in it.
fn put_a_secret_in_shared_memory() {
    sh("mount -t tmpfs lab /dev/shm").ok();
    write("/dev/shm/secret", "");
}

#[test]
fn a_secret_in_shared_memory_is_refused() {
    without_namespaces(|_| {
        put_a_secret_in_shared_memory();
        run("--deny-read /dev/shm/secret", "true").says(125, &["cannot hide"]);
        run("", "cat /dev/shm/secret; touch /dev/shm/new").ok();
    });
}

#[test]
fn shared_memory_can_be_closed_whole() {
    without_namespaces(|_| {
        put_a_secret_in_shared_memory();
        for script in ["cat /dev/shm/secret", "touch /dev/shm/new"] {
            closed("--deny-read /dev/shm", script, Refused::PermissionDenied);
        }
    });
}

#[test]
fn full_access_is_refused() {
    without_namespaces(|_| {
        run("--mode full-access", "touch ran").says(125, &["make / writable"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn too_many_protected_files_are_refused() {
    with_settings(|| {
        sh("mkdir .claude/many; cd .claude/many; seq 20000 | xargs touch").ok();
        run("", "true").says(125, &["more than 20000 files"]);
        run("--write .claude/many", "true").ok();
    });
}

#[test]
fn protected_folders_that_are_too_deep_are_refused() {
    with_settings(|| {
        write(format!(".claude/{}file", "a/".repeat(100)), "");
        run("", "true").says(125, &["more than 100 deep"]);
        run("--write .claude/a/a", "true").ok();
    });
}

#[test]
fn a_file_that_is_open_for_reading_cannot_be_sealed() {
    const FS_IOC_ENABLE_VERITY: i64 = 0x4080_6685;
    without_namespaces(|_| assert_filtered(nix::libc::SYS_ioctl, [-1, FS_IOC_ENABLE_VERITY]));
}

#[test]
fn the_mirror_leads_to_no_secret() {
    without_namespaces(|_| {
        write(format!("{HOME}/.ssh/id_ed25519"), "hunter2");
        write(
            format!("{HOME}/.npmrc"),
            "//npm.example.com/:_authToken=hunter2\n",
        );
        let cargo_login = "[registry]\ntoken = \"hunter2\"\n";
        write(format!("{HOME}/.cargo/credentials.toml"), cargo_login);
        write(format!("{HOME}/notes"), "plain");
        sh("cd; ln -s .ssh keys; ln -s .npmrc rc").ok();

        let script = format!("grep -Rs -e hunter2 -e plain ~/ {HOME}");
        let inside = run("", &script);
        assert_contains(&inside.out, "/mirrors/0/srv/home/notes:plain");
        inside.never_says("hunter2");
        assert_eq!(sh(&script).out.matches("hunter2").count(), 10);
    });
}

#[test]
fn the_mirror_lets_nothing_in_the_home_be_written() {
    without_namespaces(|_| {
        write(format!("{HOME}/.profile"), "");
        closed("", "echo planted >>~/.profile", Refused::PermissionDenied);
    });
}
