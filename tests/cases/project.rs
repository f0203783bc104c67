//! `--project`: a writable folder other than the current one.

use crate::lab::*;

fn enter_src() {
    std::fs::create_dir_all("src").unwrap();
    std::env::set_current_dir("src").unwrap();
}

#[test]
fn the_command_starts_here_and_can_write_the_project() {
    at_each_level(|_| {
        enter_src();
        let ran = run("--project ..", "touch ../built; pwd").ok();
        assert_eq!(ran.out, "/srv/project/src\n");
        closed("--project ..", "touch ../../beside", Refused::ReadOnly);
    });
}

#[test]
fn the_current_folder_is_not_writable_unless_it_is_in_the_project() {
    at_each_level(|_| {
        sh("mkdir out").ok();
        run("--project out", "touch out/file").ok();
        closed("--project out", "touch file", Refused::ReadOnly);
    });
}

#[test]
fn a_flags_path_starts_here_and_a_files_path_at_the_project() {
    at_each_level(|_| {
        write("/srv/policy", "filesystem.deny_write = ['by-file']");
        write("by-file", "");
        enter_src();
        write("by-flag", "");
        let flags = "--project .. --config /srv/policy --deny-write by-flag";
        protected(flags, "echo >by-flag", Refused::ReadOnly, "by-flag");
        protected(flags, "echo >../by-file", Refused::ReadOnly, "../by-file");
    });
}

#[test]
fn a_repository_between_here_and_the_project_stays_protected() {
    at_each_level(|_| {
        enter_src();
        sh("git init -q").ok();
        let script = "touch .git/hooks/pre-commit";
        protected("--project ..", script, Refused::ReadOnly, ".git/hooks");
    });
}

#[test]
fn subfolders_share_the_projects_caches() {
    at_each_level(|_| {
        run("", "echo kept >~/.cache/note").ok();
        enter_src();
        run("--project ..", "cat ~/.cache/note").says(0, &["kept"]);
    });
}

#[test]
fn a_policy_can_name_the_project_relative_to_itself() {
    test(|_| {
        write("policy", "sandbox.project = '.'");
        enter_src();
        run("--config ../policy", "touch ../built").ok();
    });
}

#[test]
fn a_link_that_a_command_could_have_planted_is_no_project() {
    test(|_| {
        sh("ln -s /srv/home out").ok();
        run("--project out", "touch out/file").says(125, &["could have planted"]);
        assert!(!exists("/srv/home/file"));
    });
}

#[test]
fn a_project_that_is_missing_or_no_folder_is_refused() {
    test(|_| {
        write("file", "");
        run("--project missing", "true").says(125, &["cannot find the project"]);
        run("--project file", "true").says(125, &["is no folder"]);
    });
}

#[test]
fn a_link_in_the_current_folder_opens_nothing_although_another_is_the_project() {
    test(|_| {
        write("/srv/home/notes", "text");
        sh("mkdir out; ln -s /srv/home/notes link").ok();
        for flag in ["--write", "--log", "--report"] {
            let flags = format!("--project out {flag} link");
            run(&flags, "echo >link").says(125, &["could have planted"]);
        }
        assert_eq!(read("/srv/home/notes"), "text");
    });
}

#[test]
fn a_link_elsewhere_in_the_repository_is_no_project() {
    test(|_| {
        sh("git init -q; ln -s /srv/home out").ok();
        enter_src();
        run("--project ../out", "true").says(125, &["could have planted"]);
    });
}

#[test]
fn a_link_in_the_home_can_lead_to_the_project() {
    test(|_| {
        sh("ln -s /srv/project ~/work; cd; outgate run --project work -- touch work/made").ok();
    });
}

#[test]
fn a_flags_denial_holds_although_the_administrators_is_spelled_the_same() {
    test(|_| {
        super::managed::install("filesystem.deny_read = ['secret']");
        enter_src();
        write("secret", "dummy");
        let flags = "--project .. --deny-read secret";
        closed(flags, "grep dummy secret", Refused::Hidden);
    });
}
