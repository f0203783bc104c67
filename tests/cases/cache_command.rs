//! `outgate cache list` and `outgate cache clean`.

use serde_json::Value;

use crate::lab::caches::{CACHES, enter_project, store};
use crate::lab::*;

const FILL: &str = "head -c 3M /dev/zero >~/.cache/note";

fn listed(flags: &str) -> Vec<Value> {
    let text = sh(&format!("outgate cache list --json {flags}")).ok().out;
    let whole: Value = serde_json::from_str(&text).unwrap();
    whole["projects"].as_array().unwrap().clone()
}

fn paths() -> Vec<Value> {
    listed("").iter().map(|one| one["path"].clone()).collect()
}

fn fill_two_projects() {
    enter_project("other");
    run("", FILL).ok();
    enter_project("project");
    run("", FILL).ok();
}

#[test]
fn the_list_has_each_projects_path_size_and_last_use() {
    at_each_level(|_| {
        fill_two_projects();
        let parts = ["3.0 MiB", "/srv/project", "/srv/other", "6.0 MiB  in all"];
        sh("outgate cache list").says(0, &parts);
        assert_eq!(paths(), ["/srv/project", "/srv/other"]);
        let [other] = &listed("--project ../other")[..] else {
            panic!("the list is not of one project");
        };
        assert_eq!(other["bytes"].as_u64().unwrap() >> 20, 3);
        let time = humantime::parse_rfc3339(other["last_use"].as_str().unwrap());
        assert!(time.unwrap().elapsed().unwrap().as_secs() < 60);

        run("", "head -c 2M /dev/zero >~/.npm/more").ok();
        sh("outgate cache list").says(0, &["5.0 MiB"]);
    });
}

#[test]
fn a_project_that_wrote_nothing_is_not_listed() {
    at_each_level(|_| {
        run("", "true").ok();
        assert!(!exists("/srv/home/.local"));
        sh("outgate cache list").says(0, &["No cache layers"]);
        sh("outgate cache clean").says(0, &["No cache layers"]);
    });
}

#[test]
fn clean_removes_this_projects_layers_from_a_subfolder() {
    at_each_level(|_| {
        fill_two_projects();
        let cleaned = sh("mkdir -p src/deep; cd src/deep; outgate cache clean");
        cleaned.says(0, &["Freed 3.0 MiB of /srv/project"]);
        assert_eq!(paths(), ["/srv/other"]);
        run("", "test ! -e ~/.cache/note").ok();
    });
}

#[test]
fn clean_stops_at_the_top_of_a_repository() {
    test(|_| {
        run("", FILL).ok();
        sh("git init -q inner; cd inner; outgate cache clean").says(0, &["No cache layers"]);
        assert_eq!(paths(), ["/srv/project"]);
    });
}

#[test]
fn clean_takes_the_trusted_project_from_a_repository_inside_it() {
    test(|_| {
        write("outgate.toml", "");
        sh("outgate trust --yes").ok();
        run("", FILL).ok();
        let cleaned = sh("git init -q inner; cd inner; outgate cache clean");
        cleaned.says(0, &["Freed 3.0 MiB of /srv/project"]);
    });
}

#[test]
fn clean_takes_a_project_that_has_been_deleted() {
    test(|_| {
        fill_two_projects();
        sh("rmdir ../other; outgate cache clean --project /srv/other").says(0, &["Freed"]);
        assert_eq!(paths(), ["/srv/project"]);
    });
}

#[test]
fn clean_leaves_what_a_run_is_using_and_says_so() {
    at_each_level(|_| {
        fill_two_projects();
        let mut running = Background::start("");
        assert_eq!(listed("")[0]["in_use"], true);
        let left = "Left 3.0 MiB of /srv/project: a run is using it";
        sh("outgate cache clean --all").says(0, &[left, "Freed 3.0 MiB of /srv/other"]);
        assert_eq!(running.ask("wc -c <~/.cache/note"), "3145728\n");
        running.end();
        sh("outgate cache clean --all").says(0, &["Freed 3.0 MiB of /srv/project"]);
        assert_eq!(sh(&format!("find {CACHES} -mindepth 2")).out, "");
    });
}

#[test]
fn a_layer_with_closed_folders_and_links_is_measured_and_removed() {
    at_each_level(|_| {
        write("/srv/home/precious/file", "precious");
        let script = "cd ~/.cache; mkdir -p go/mod closed; head -c 3M /dev/zero >closed/file
            ln -s /srv/home/precious go/mod/link; mkfifo go/pipe; chmod 555 go/mod go; chmod 0 closed";
        run("", script).ok();
        // The lab's processes have capabilities, with which no mode would matter.
        let plain_user = "setpriv --inh-caps=-all --ambient-caps=-all --bounding-set=-all";
        sh(&format!("{plain_user} find {CACHES} -name file")).says(1, &["Permission denied"]);
        sh(&format!("rm -f {}/size", store().display())).ok();
        sh(&format!("{plain_user} outgate cache list")).says(0, &["3.0 MiB"]);
        sh(&format!("{plain_user} outgate cache clean")).says(0, &["Freed 3.0 MiB"]);
        assert_eq!(sh(&format!("find {CACHES} -mindepth 2")).out, "");
        assert_eq!(read("/srv/home/precious/file"), "precious");
    });
}

#[test]
fn another_projects_store_of_version_1_is_listed_by_its_name() {
    test(|_| {
        write(format!("{CACHES}/old-0123/0/%srv%home%.cache/note"), "");
        sh("outgate cache list").says(0, &["old-0123 (path unknown)"]);
        assert_eq!(paths(), [Value::Null]);
        sh("outgate cache clean --all").says(0, &["Freed"]);
        assert!(paths().is_empty());
    });
}

#[test]
fn doctor_points_to_the_command() {
    test(|_| sh("outgate doctor").says(0, &["outgate cache list"]));
}

#[test]
fn json_spells_out_what_a_terminal_would_act_on() {
    test(|_| {
        enter_project("a\u{9b}b");
        run("", "touch ~/.cache/note").ok();
        sh("outgate cache list --json").says(0, &[r"/srv/a\u009bb"]);
    });
}
