//! An undo loses no work after a kill or on a full disk, and the store stays within its limits.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::mount::{MountFlags, mount};

use super::undo::changes;
use crate::lab::*;

const STATE: &str = "/srv/home/.local/state";
const OBJECTS: &str = "~/.local/state/outgate/snapshots/1/objects";

/// Starts a run that does `script`, and then waits.
fn start(script: &str) -> Child {
    let mut command = outgate("run --snapshot -- sh -c");
    // `touch` would go on to set the file's times, possibly after the run was killed.
    command.arg(format!("{script}; : >ready; exec sleep 100"));
    let child = command.stdin(Stdio::null()).spawn().unwrap();
    eventually("the command has done its work", || exists("ready"));
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

fn small_disk_at(path: &str) {
    std::fs::create_dir_all(path).unwrap();
    mount(
        "small",
        path,
        "tmpfs",
        MountFlags::empty(),
        Some(c"size=1m"),
    )
    .unwrap();
}

fn limit(line: &str) {
    write(
        "/srv/home/.config/outgate/policy.toml",
        format!("[snapshots]\n{line}\n"),
    );
}

fn run_numbers() -> String {
    sh("outgate changes --list | cut -d' ' -f1 | xargs").out
}

#[test]
fn a_killed_run_is_undone_and_later_work_is_kept() {
    at_each_level(|_| {
        for file in ["deleted", "modified", "edited", "untouched"] {
            write(file, "first");
        }
        kill(start("rm deleted; echo run | tee modified edited >added"));
        eventually("the run has ended", || {
            sh("outgate changes --list").out.contains("interrupted")
        });
        std::thread::sleep(Duration::from_millis(20));
        for file in ["edited", "untouched", "mine"] {
            write(file, "later");
        }
        sh("outgate undo --yes").says(1, &["interrupted", "edited: changed since"]);
        assert_eq!([read("deleted"), read("modified")], ["first"; 2]);
        assert_eq!(
            [read("edited"), read("untouched"), read("mine")],
            ["later"; 3]
        );
        assert!(!exists("added") && !exists("ready"));
    });
}

#[test]
fn a_killed_run_with_no_later_work_is_undone_in_full() {
    test(|_| {
        write("a", "first");
        kill(start("echo run >a"));
        assert_eq!(changes(), ["modified a", "added ready"]);
        sh("outgate undo --yes").ok();
        assert_eq!(sh("ls; cat a").out, "a\nfirst");
    });
}

#[test]
fn a_run_that_is_going_on_is_shown_but_not_undone() {
    test(|_| {
        let child = start("true");
        sh("outgate changes").says(0, &["still going on", "added     ready"]);
        sh("outgate undo --yes").says(2, &["still going on"]);
        kill(child);
    });
}

#[test]
fn a_killed_undo_carries_on_when_it_is_asked_again() {
    test(|_| {
        for number in 0..3000 {
            write(format!("{}/{number}", number % 10), "first");
        }
        run(
            "--snapshot",
            "rm -r 0 1 2 3 4; touch 3; for f in */*; do echo run >$f; done",
        )
        .ok();
        let child = outgate("undo --yes").spawn().unwrap();
        while !exists("1") {
            std::thread::yield_now();
        }
        kill(child);
        assert_eq!(read("9/9"), "run\n");
        sh("outgate undo --yes").ok();
        assert_eq!(
            sh("find . -type f | wc -l; grep -rLx first .").out,
            "3000\n"
        );
    });
}

#[test]
fn a_snapshot_that_does_not_fit_on_the_disk_stops_the_run_and_frees_it() {
    test(|_| {
        small_disk_at(STATE);
        sh("for i in 1 2 3 4 5 6; do head -c 300k /dev/urandom >big$i; done").ok();
        run("--snapshot", "touch ran").says(125, &["cannot take the snapshot", "No space"]);
        assert!(!exists("ran"));
        assert_eq!(sh(&format!("find {OBJECTS} -type f")).out, "");
        sh("rm big[2-6]").ok();
        run("--snapshot", "touch ran").ok();
    });
}

#[test]
fn a_project_over_the_limit_stops_the_run() {
    test(|_| {
        limit("max_size = \"100KiB\"");
        sh("head -c 200k /dev/urandom >big").ok();
        run("--snapshot", "touch ran").says(125, &["100.0 KiB", "max_size"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn a_file_too_large_to_keep_goes_only_by_force() {
    test(|_| {
        limit("max_size = \"100KiB\"");
        write("a", "first");
        run("--snapshot", "rm a; head -c 1M /dev/urandom >big").says(0, &["big (no room"]);
        sh("outgate undo --yes").says(1, &["big: no copy"]);
        assert!(exists("a") && exists("big"));
        sh("outgate undo --yes --force").says(0, &["big: goes for good"]);
        assert!(!exists("big"));
    });
}

#[test]
fn later_work_that_cannot_be_saved_is_not_overwritten_even_by_force() {
    test(|_| {
        small_disk_at(STATE);
        write("a", "first");
        run("--snapshot", "rm a").ok();
        sh("head -c 2M /dev/urandom >a").ok();
        sh("outgate undo --yes --force").says(1, &["a: no copy"]);
        assert_eq!(sh("wc -c <a").out, "2097152\n");
    });
}

#[test]
fn a_command_that_fills_the_stores_disk_is_undone_once_there_is_room() {
    test(|_| {
        small_disk_at(STATE);
        write("a", "first");
        let fill = format!(
            "outgate run --snapshot -- sh -c 'echo run >a; until test -e go; do sleep 0.02; done' &
            until grep -q run a; do sleep 0.02; done; cat /dev/zero >{STATE}/filler; touch go; wait $!"
        );
        sh(&fill).says(0, &["could not be recorded", "1 modified"]);
        sh("outgate undo --yes").says(2, &["nothing was changed"]);
        assert_eq!(read("a"), "run\n");
        sh(&format!("rm {STATE}/filler; outgate undo --yes")).ok();
        assert_eq!(read("a"), "first");
    });
}

#[test]
fn an_undo_that_cannot_be_recorded_changes_nothing() {
    test(|_| {
        small_disk_at(STATE);
        run("--snapshot", "touch new").ok();
        sh(&format!("cat /dev/zero >{STATE}/filler")).says(1, &["No space"]);
        sh("outgate undo --yes").says(2, &["nothing was changed", "No space"]);
        assert!(exists("new"));
    });
}

#[test]
fn a_full_project_disk_leaves_each_file_whole() {
    test(|_| {
        small_disk_at("/srv/small");
        std::env::set_current_dir("/srv/small").unwrap();
        sh("head -c 600k /dev/urandom >a; cp a /srv/original").ok();
        run("--snapshot", "echo run >a").ok();
        sh("head -c 800k /dev/urandom >filler").ok();
        sh("outgate undo --yes").says(1, &["a: No space"]);
        assert_eq!(sh("ls -A; cat a").out, "a\nfiller\nrun\n");
        sh("rm filler; outgate undo --yes && cmp a /srv/original").ok();
    });
}

#[test]
fn a_damaged_object_is_not_put_into_the_project() {
    test(|_| {
        write("a", "first");
        run("--snapshot", "echo run >a").ok();
        sh(&format!("printf FIRST >$(grep -rlx first {OBJECTS})")).ok();
        sh("outgate undo --yes").says(1, &["a: the snapshot store is damaged"]);
        assert_eq!(read("a"), "run\n");
    });
}

#[test]
fn old_runs_go_and_one_that_is_going_on_stays() {
    test(|_| {
        limit("max_age = \"1s\"");
        write("a", "oldest");
        run("--snapshot", "printf needed >a").ok();
        let child = start("rm a");
        std::thread::sleep(Duration::from_millis(1100));
        run("--snapshot", "true").ok();
        assert_eq!(run_numbers(), "2 3\n");
        assert_eq!(sh(&format!("grep -rlx oldest {OBJECTS}")).out, "");
        kill(child);
        sh("outgate undo --yes --run 2").ok();
        assert_eq!(read("a"), "needed");
    });
}

#[test]
fn the_oldest_runs_make_room() {
    test(|_| {
        limit("max_size = \"1MiB\"");
        let rewrite = "head -c 220k /dev/urandom >a";
        for _ in 0..4 {
            run("--snapshot", rewrite).ok().never_says("oldest");
        }
        sh("cp a /srv/fourth").ok();
        run("--snapshot", rewrite).says(0, &["oldest snapshots"]);
        assert_eq!(run_numbers(), "3 4 5\n");
        sh("outgate undo --yes && cmp a /srv/fourth").ok();
    });
}

#[test]
fn runs_that_clean_up_beside_each_other_lose_nothing() {
    test(|_| {
        limit("max_age = \"20s\"");
        let work = "mkdir $p; cd $p; for i in 1 2 3 4 5 6; do
            rm -f ~/.local/state/outgate/snapshots/1/cleaned; echo $i >a
            outgate run --snapshot -- rm a && outgate undo --yes && grep -qx $i a || touch ../failed
            done";
        sh(&format!("for p in w x y z; do ({work}) & done; wait"))
            .ok()
            .never_says("warning");
        assert!(!exists("failed"));
    });
}

#[test]
fn a_run_that_outlasts_a_later_one_is_kept_and_named_by_its_number() {
    test(|_| {
        limit("max_age = \"1s\"");
        write("a", "needed");
        let script = "outgate run --snapshot -- sh -c \
                'rm a; touch ready; until test -e go; do sleep 0.05; done' &
            until test -e ready; do sleep 0.05; done
            outgate run --snapshot -- true; sleep 1.1; touch go; wait";
        sh(script).says(0, &["`outgate changes 1`", "`outgate undo --run 1`"]);
        sh("outgate undo --yes --run 1").ok();
        assert_eq!(read("a"), "needed");
    });
}
