//! One sandbox inside another.

use super::network::fetch_directly;
use crate::lab::*;

/// Runs `script` in two sandboxes. Only `www.example.com` is allowed by both.
fn run_nested(script: &str) -> Ran {
    let mut command = outgate("run --allow *.example.com --");
    command.arg(binary());
    command.args(["run", "--allow", "www.example.com"]);
    command.args(["--allow", "example.org"]);
    command.args(["--", "sh", "-c", script]);
    Ran::of(&mut command)
}

#[test]
fn a_host_that_both_policies_allow_is_reached() {
    test(|_| {
        run_nested("curl -sS https://www.example.com").says(0, &["reached"]);
        run_nested(&fetch_directly("www.example.com")).says(0, &["reached"]);
    });
}

#[test]
fn a_host_that_only_one_policy_allows_is_refused() {
    test(|_| {
        for host in ["other.example.com", "example.org"] {
            let script = format!("curl -sSf {host}");
            run_nested(&script).says(22, &["returned error: 403"]);
            sh(&script).ok();
        }
    });
}

#[test]
fn the_project_stays_writable_and_its_git_folder_stays_closed() {
    test(|_| {
        sh("git init -q").ok();
        run_nested("touch made").ok();
        run_nested("touch .git/x").says(1, &["Read-only file system"]);
        sh("touch .git/x").ok();
    });
}
