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
    at_each_level(|_| {
        sh("git init -q").ok();
        protected(
            "",
            "touch .git/hooks/pre-commit",
            Refused::ReadOnly,
            ".git/hooks",
        );
    });
}

#[test]
fn the_git_folder_cannot_be_moved_aside() {
    at_each_level(|_| {
        sh("git init -q").ok();
        protected("", "mv .git moved", Refused::Busy, ".git/hooks");
    });
}

#[test]
fn commits_can_be_allowed() {
    at_each_level(|_| {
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
    at_each_level(|_| {
        sh("git init -q").ok();
        let flags = "--write .git";
        protected(
            flags,
            "touch .git/hooks/post-commit",
            Refused::ReadOnly,
            ".git/hooks",
        );
        protected(
            flags,
            "git config core.pager x",
            Refused::Busy,
            ".git/config",
        );
    });
}

#[test]
fn a_hooks_folder_that_the_config_names_is_closed() {
    at_each_level(|_| {
        let script = "set -e
            git init -q
            git config core.hooksPath hooks
            mkdir hooks";
        sh(script).ok();
        protected("", "touch hooks/pre-commit", Refused::ReadOnly, "hooks");
    });
}

#[test]
fn a_submodules_pointer_is_closed() {
    at_each_level(|_| {
        let script = "set -e
            git init -q
            git config -f .gitmodules submodule.lib.path lib
            mkdir lib
            touch lib/.git";
        sh(script).ok();
        protected("", "echo >lib/.git", Refused::ReadOnly, "lib/.git");
    });
}

#[test]
fn a_new_pointer_to_another_git_folder_is_reported() {
    at_each_level(|_| {
        sh("git init -q").ok();
        sh("mkdir elsewhere").ok();
        run("--write .git", "echo ../elsewhere >.git/commondir").says(0, &["commondir"]);
    });
}

#[test]
fn a_linked_worktree_can_commit_only_when_allowed() {
    at_each_level(|_| {
        enter_linked_worktree();
        let commit = "git commit -q --allow-empty -m linked";
        closed("", commit, Refused::ReadOnly);
        run("--write .git", commit).ok();
    });
}

#[test]
fn a_linked_worktree_cannot_change_the_shared_hooks() {
    at_each_level(|_| {
        enter_linked_worktree();
        let script = "touch ../project/.git/hooks/pre-push";
        protected(
            "--write .git",
            script,
            Refused::ReadOnly,
            "../project/.git/hooks",
        );
    });
}

#[test]
fn a_hooks_folder_that_the_users_own_settings_name_is_closed() {
    at_each_level(|_| {
        sh("git init -q && mkdir hooks && git config --global core.hooksPath hooks").ok();
        protected("", "touch hooks/pre-commit", Refused::ReadOnly, "hooks");
    });
}

#[test]
fn a_hooks_folder_that_an_included_file_names_is_closed() {
    at_each_level(|_| {
        write(
            "team.gitconfig",
            "[core] hooksPath = \"the hooks\" # shared\r\n",
        );
        sh("git init -q && mkdir 'the hooks' && git config include.path ../team.gitconfig").ok();
        protected(
            "",
            "touch 'the hooks/pre-commit'",
            Refused::ReadOnly,
            "the hooks",
        );
        protected(
            "",
            "echo >>team.gitconfig",
            Refused::ReadOnly,
            "team.gitconfig",
        );
    });
}

#[test]
fn a_link_to_the_hooks_folder_cannot_be_replaced() {
    at_each_level(|_| {
        sh("git init -q && mkdir real && ln -s real hooks && git config core.hooksPath hooks").ok();
        protected("", "rm hooks", Refused::Busy, "hooks");
    });
}

#[test]
fn a_hooks_folder_is_closed_when_the_project_is_part_of_a_larger_repository() {
    at_each_level(|_| {
        sh("git init -q && mkdir -p web/.husky && git config core.hooksPath web/.husky").ok();
        std::env::set_current_dir("web").unwrap();
        run("", "touch made").ok();
        protected("", "touch .husky/pre-commit", Refused::ReadOnly, ".husky");
    });
}

#[test]
fn a_hooks_folder_that_links_into_the_work_tree_is_closed() {
    at_each_level(|_| {
        sh("git init -q; mkdir githooks; rm -rf .git/hooks; ln -s ../githooks .git/hooks").ok();
        protected(
            "",
            "touch githooks/pre-commit",
            Refused::ReadOnly,
            "githooks",
        );
    });
}

#[test]
fn a_submodules_own_hooks_folder_is_closed() {
    at_each_level(|_| {
        sh("git init -q; mkdir -p .git/modules sub/.husky").ok();
        sh("git init -q --separate-git-dir .git/modules/sub sub").ok();
        sh("git -C sub config core.worktree ../../../sub").ok();
        sh("git -C sub config core.hooksPath .husky").ok();
        protected(
            "",
            "touch sub/.husky/pre-commit",
            Refused::ReadOnly,
            "sub/.husky",
        );
    });
}

#[test]
fn settings_that_a_linked_worktree_includes_from_its_repository_are_closed() {
    at_each_level(|_| {
        let identity = "-c user.name=a -c user.email=a@example.com";
        sh(&format!(
            "git init -q ../main; git -C ../main {identity} commit -qm a --allow-empty"
        ))
        .ok();
        sh("git -C ../main worktree add -q \"$PWD\"").ok();
        sh("git config include.path more; touch ../main/.git/more").ok();
        protected(
            "--write .git",
            "echo >>../main/.git/more",
            Refused::ReadOnly,
            "../main/.git/more",
        );
    });
}
