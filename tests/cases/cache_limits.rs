//! Layers age out, and stay under a cap.

use crate::lab::caches::{CACHES, enter_project, store};
use crate::lab::*;

/// Without overlays, only a run of a second or more is followed by upkeep at once.
fn fill(project: &str, megabytes: u32) -> Ran {
    enter_project(project);
    let mut script = format!("head -c {megabytes}M /dev/zero >~/.cache/note");
    if !Level::current().has_namespaces() {
        script.push_str("; sleep 1");
    }
    run("", &script).ok()
}

fn set_limit(line: &str) {
    let policy = "/srv/home/.config/outgate/policy.toml";
    write(policy, format!("[caches]\n{line}\n"));
}

fn has_layers(project: &str) -> bool {
    enter_project(project);
    exists(store())
}

fn let_time_pass(time: &str) {
    sh(&format!(
        "find {CACHES} -exec touch -h -d '{time} ago' {{}} +"
    ))
    .ok();
}

#[test]
fn layers_age_out_after_30_days() {
    at_each_level(|_| {
        fill("old", 1);
        enter_project("project");
        let_time_pass("29 days");
        assert_eq!(run("", "true").err, "");
        let_time_pass("31 days");
        let line = "outgate: removed the cache layers of \"/srv/old\" (1.0 MiB), \
                    which were over [caches] max_age\n";
        assert_eq!(run("", "true").err, line);
        assert!(!has_layers("old"));
    });
}

#[test]
fn the_age_can_be_set_and_a_run_that_only_reads_counts_as_use() {
    at_each_level(|_| {
        fill("old", 1);
        fill("project", 1);
        set_limit("max_age = \"2d\"");
        let_time_pass("3 days");
        run("--quiet", "true").never_says("removed");
        assert!(has_layers("project"));
        assert!(!has_layers("old"));
    });
}

#[test]
fn the_least_recently_used_layers_go_first() {
    at_each_level(|_| {
        set_limit("max_size = \"5MiB\"");
        fill("first", 2);
        fill("second", 2).never_says("removed");
        enter_project("first");
        run("", "true").ok();
        fill("third", 2).says(0, &["\"/srv/second\" (2.0 MiB)", "max_size"]);
        let left = ["first", "second", "third"].map(has_layers);
        assert_eq!(left, [true, false, true]);
    });
}

#[test]
fn a_project_that_is_over_the_cap_by_itself_takes_no_other_along() {
    test(|_| {
        set_limit("max_size = \"5MiB\"");
        fill("small", 1);
        fill("large", 6).says(0, &["\"/srv/large\" (6.0 MiB)"]);
        assert_eq!(["small", "large"].map(has_layers), [true, false]);
    });
}

#[test]
fn layers_that_a_run_is_using_are_never_evicted() {
    at_each_level(|_| {
        fill("busy", 1);
        let mut running = Background::start("");
        enter_project("project");
        let_time_pass("31 days");
        run("", "true").never_says("removed");
        assert_eq!(running.ask("wc -c <~/.cache/note"), "1048576\n");
        running.end();
    });
}

#[test]
fn a_long_job_is_finished_in_the_background_and_a_later_run_tells_of_it() {
    at_each_level(|_| {
        let layer = format!("{CACHES}/old-0123/0/%srv%home%.cache");
        sh(&format!(
            "mkdir -p {layer}; cd {layer}; seq 3000 | xargs touch"
        ))
        .ok();
        let_time_pass("31 days");
        assert_eq!(run("", "true").err, "");
        eventually("a run tells of the eviction", || {
            run("", "true").err.contains("removed the cache layers")
        });
        assert_eq!(sh(&format!("find {CACHES} -mindepth 2")).out, "");
        assert_eq!(run("", "true").err, "");
    });
}
