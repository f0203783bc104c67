//! What cannot be looked at is not taken for absent, so one run cannot lift the next one's protections.

use std::process::Command;

use crate::lab::*;

/// Runs a script in a sandbox whose launcher is bound by files' modes, as an ordinary user's is.
pub(super) fn run_as_owner(flags: &str, script: &str) -> Ran {
    let mut command = Command::new("setpriv");
    for set in ["--inh-caps", "--ambient-caps", "--bounding-set"] {
        command.args([set, "-dac_override,-dac_read_search"]);
    }
    command
        .arg(binary())
        .arg("run")
        .args(flags.split_whitespace());
    Ran::of(command.args(["--", "sh", "-c", script]))
}

#[test]
fn a_repository_that_cannot_be_entered_stops_the_run() {
    at_each_level(|_| {
        sh("git init -q").ok();
        run_as_owner("--write .git", "true").ok();
        sh("chmod 000 .git").ok();
        let script = "chmod 755 .git; touch .git/hooks/pre-commit";
        run_as_owner("--write .git", script).says(125, &["chmod u+rx"]);
        assert!(!exists(".git/hooks/pre-commit"));
    });
}

#[test]
fn a_folder_that_cannot_be_entered_is_protected_whole() {
    with_namespaces(|_| {
        write("settings/locked", "before");
        sh("chmod 000 settings").ok();
        let script = "chmod 755 settings; echo after >settings/locked";
        run_as_owner("--deny-write settings/locked", script).says(2, &["all of it is protected"]);
        assert_eq!(read("settings/locked"), "before");
        run_as_owner("", script).ok();
    });
}

#[test]
fn a_secret_in_a_folder_that_cannot_be_entered_stays_hidden() {
    at_each_level(|_| {
        write("keys/deploy", "dummy");
        sh("chmod 000 keys").ok();
        let script = "chmod 755 keys; cat keys/deploy";
        run_as_owner("--deny-read keys/deploy", script).never_says("dummy");
        run_as_owner("", script).says(0, &["dummy"]);
    });
}

#[test]
fn a_project_whose_path_is_too_long_to_protect_is_refused() {
    at_each_level(|_| {
        const LONGEST_THAT_OPENS: usize = 4093;
        let mut length = PROJECT.len();
        while length < LONGEST_THAT_OPENS {
            let name = "d".repeat((LONGEST_THAT_OPENS - length - 1).clamp(1, 200));
            std::fs::create_dir(&name).unwrap();
            std::env::set_current_dir(&name).unwrap();
            length += 1 + name.len();
        }
        std::fs::create_dir_all(".git/hooks").unwrap();
        for mode in ["workspace-write", "full-access --deny-write .git"] {
            run(&format!("--mode {mode}"), "touch .git/hooks/x").says(125, &["too long"]);
        }
        assert!(!exists(".git/hooks/x"));
    });
}

#[test]
fn a_planted_commondir_is_moved_aside_whatever_the_command_did_to_prevent_that() {
    at_each_level(|_| {
        sh("git init -q").ok();
        for trick in [
            "mkdir -p .git/commondir.blocked/x",
            "chmod 000 .git",
            "chmod 555 .git",
        ] {
            let script = format!("echo ../elsewhere >.git/commondir; {trick}");
            run_as_owner("--write .git", &script).says(0, &["commondir.blocked"]);
            assert!(!exists(".git/commondir"), "{trick}");
        }
    });
}

#[test]
fn a_bare_repository_stays_protected_after_a_run_has_removed_its_head() {
    at_each_level(|_| {
        sh("git init -q --bare ../bare").ok();
        run("--write ../bare", "rm ../bare/HEAD").ok();
        protected(
            "--write ../bare",
            "touch ../bare/hooks/post-receive",
            Refused::ReadOnly,
            "../bare/hooks",
        );
    });
}

#[test]
fn a_submodule_stays_protected_after_a_run_has_spoilt_the_list_of_them() {
    at_each_level(|_| {
        let script = "set -e
            git init -q ../library
            git -C ../library commit -q --allow-empty -m first
            git init -q
            git -c protocol.file.allow=always submodule add -q --name other/name ../library lib";
        sh(script).ok();
        for spoil in ["echo '<<<<<<<' >.gitmodules", "rm .gitmodules"] {
            run("", spoil).ok();
            protected("", "echo >>lib/.git", Refused::ReadOnly, "lib/.git");
        }
    });
}

#[test]
fn outgates_usual_folders_stay_protected_while_a_variable_moves_them() {
    with_namespaces(|_| {
        write("/srv/home/.config/outgate/policy.toml", "");
        let script = "XDG_CONFIG_HOME=/srv/moved outgate run --mode full-access -- \
            touch ~/.config/outgate/policy.toml";
        sh(script).says(1, &["Read-only file system"]);
    });
}

#[test]
fn a_stray_variable_does_not_make_a_run_count_as_nested() {
    with_namespaces(|_| {
        write("/srv/home/file", "");
        let script = "OUTGATE_SANDBOX=1 outgate run -- chmod 777 ~/file";
        sh(script).says(1, &["Read-only file system"]);
        sh("chmod 777 ~/file").ok();
    });
}

#[test]
fn hooks_stay_protected_after_a_run_has_made_the_project_look_bare() {
    at_each_level(|_| {
        sh("git init -q; mkdir .husky; git config core.hooksPath .husky").ok();
        run("", "touch HEAD objects").ok();
        protected("", "touch .husky/pre-commit", Refused::ReadOnly, ".husky");
    });
}

#[test]
fn without_mounts_a_protected_path_that_cannot_be_saved_stops_the_run() {
    without_namespaces(|_| {
        write("settings/locked", "before");
        sh("chmod 000 settings").ok();
        run_as_owner("--deny-write settings/locked", "true").says(125, &["cannot save"]);
    });
}
