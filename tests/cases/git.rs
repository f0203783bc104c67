//! Git's hooks and settings, which would run code outside the sandbox later.

use crate::lab::*;

/// Makes a second worktree of the project, and moves the test into it.
fn enter_linked_worktree() {
    let script = "set -e
        git init -q
        git commit -q --allow-empty -m first
        git worktree add -q ../linked";
    sh(script).ok();
    std::env::set_current_dir("../linked").unwrap();
}

#[test]
fn a_hook_cannot_be_added() {
    test(|_| {
        sh("git init -q").ok();
        closed("", "touch .git/hooks/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn the_git_folder_cannot_be_moved_aside() {
    test(|_| {
        sh("git init -q").ok();
        closed("", "mv .git moved", Refused::Busy);
    });
}

#[test]
fn commits_can_be_allowed() {
    test(|_| {
        sh("git init -q").ok();
        let script = "set -e
            touch file
            git add file
            git commit -qm inside";
        run("--write .git", script).ok();
    });
}

#[test]
fn hooks_and_config_stay_closed_when_commits_are_allowed() {
    test(|_| {
        sh("git init -q").ok();
        let flags = "--write .git";
        closed(flags, "touch .git/hooks/post-commit", Refused::ReadOnly);
        closed(flags, "git config core.pager x", Refused::Busy);
    });
}

#[test]
fn a_hooks_folder_that_the_config_names_is_closed() {
    test(|_| {
        let script = "set -e
            git init -q
            git config core.hooksPath hooks
            mkdir hooks";
        sh(script).ok();
        closed("", "touch hooks/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn a_submodules_pointer_is_closed() {
    test(|_| {
        let script = "set -e
            git init -q
            git config -f .gitmodules submodule.lib.path lib
            mkdir lib
            touch lib/.git";
        sh(script).ok();
        closed("", "echo >lib/.git", Refused::ReadOnly);
    });
}

#[test]
fn a_new_pointer_to_another_git_folder_is_reported() {
    test(|_| {
        sh("git init -q").ok();
        sh("mkdir elsewhere").ok();
        run("--write .git", "echo ../elsewhere >.git/commondir").says(0, &["commondir"]);
    });
}

#[test]
fn a_linked_worktree_can_commit_only_when_allowed() {
    test(|_| {
        enter_linked_worktree();
        let commit = "git commit -q --allow-empty -m linked";
        closed("", commit, Refused::ReadOnly);
        run("--write .git", commit).ok();
    });
}

#[test]
fn a_linked_worktree_cannot_change_the_shared_hooks() {
    test(|_| {
        enter_linked_worktree();
        let script = "touch ../project/.git/hooks/pre-push";
        closed("--write .git", script, Refused::ReadOnly);
    });
}
