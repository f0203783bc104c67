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

#[test]
fn a_hooks_folder_that_the_users_own_settings_name_is_closed() {
    test(|_| {
        sh("git init -q && mkdir hooks && git config --global core.hooksPath hooks").ok();
        closed("", "touch hooks/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn a_hooks_folder_that_an_included_file_names_is_closed() {
    test(|_| {
        write(
            "team.gitconfig",
            "[core] hooksPath = \"the hooks\" # shared\r\n",
        );
        sh("git init -q && mkdir 'the hooks' && git config include.path ../team.gitconfig").ok();
        closed("", "touch 'the hooks/pre-commit'", Refused::ReadOnly);
        closed("", "touch team.gitconfig", Refused::ReadOnly);
    });
}

#[test]
fn a_link_to_the_hooks_folder_cannot_be_replaced() {
    test(|_| {
        sh("git init -q && mkdir real && ln -s real hooks && git config core.hooksPath hooks").ok();
        closed("", "rm hooks", Refused::Busy);
    });
}

#[test]
fn a_hooks_folder_is_closed_when_the_project_is_part_of_a_larger_repository() {
    test(|_| {
        sh("git init -q && mkdir -p web/.husky && git config core.hooksPath web/.husky").ok();
        std::env::set_current_dir("web").unwrap();
        run("", "touch made").ok();
        closed("", "touch .husky/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn a_hooks_folder_that_links_into_the_work_tree_is_closed() {
    test(|_| {
        sh("git init -q; mkdir githooks; rm -rf .git/hooks; ln -s ../githooks .git/hooks").ok();
        closed("", "touch githooks/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn a_submodules_own_hooks_folder_is_closed() {
    test(|_| {
        sh("git init -q; mkdir -p .git/modules sub/.husky").ok();
        sh("git init -q --separate-git-dir .git/modules/sub sub").ok();
        sh("git -C sub config core.worktree ../../../sub").ok();
        sh("git -C sub config core.hooksPath .husky").ok();
        closed("", "touch sub/.husky/pre-commit", Refused::ReadOnly);
    });
}

#[test]
fn settings_that_a_linked_worktree_includes_from_its_repository_are_closed() {
    test(|_| {
        let identity = "-c user.name=a -c user.email=a@example.com";
        sh(&format!(
            "git init -q ../main; git -C ../main {identity} commit -qm a --allow-empty"
        ))
        .ok();
        sh("git -C ../main worktree add -q \"$PWD\"").ok();
        sh("git config include.path more; touch ../main/.git/more").ok();
        closed(
            "--write .git",
            "echo >>../main/.git/more",
            Refused::ReadOnly,
        );
    });
}
