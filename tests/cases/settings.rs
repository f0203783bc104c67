//! The settings of agents and of outgate itself, which decide what later runs may do.

use crate::lab::*;

#[test]
fn a_symlink_to_an_agents_settings_cannot_be_replaced() {
    at_each_level(|_| {
        sh("mkdir ../claude").ok();
        sh("ln -s ../claude .claude").ok();
        protected("", "ln -sfn /srv/claude .claude", Refused::Busy, ".claude");
    });
}

#[test]
fn a_protected_name_deeper_in_the_project_stays_writable() {
    at_each_level(|_| {
        sh("mkdir -p node_modules/.claude").ok();
        run("", "touch node_modules/.claude/x").ok();
    });
}

#[test]
fn an_agents_folder_that_appears_during_the_run_is_reported() {
    at_each_level(|_| {
        run("", "mkdir .codex").says(0, &[r#".codex" appeared"#]);
    });
}

#[test]
fn the_users_policy_cannot_be_written_even_with_full_access() {
    with_namespaces(|_| {
        let script = "echo >~/.config/outgate/policy.toml";
        closed("--mode full-access", script, Refused::ReadOnly);
    });
}

#[test]
fn a_policy_in_the_project_cannot_be_changed() {
    at_each_level(|_| {
        write_rules("policy.toml", &[r#""*" = "allow""#]);
        let flags = "--config policy.toml";
        protected(
            flags,
            "echo >>policy.toml",
            Refused::ReadOnly,
            "policy.toml",
        );
    });
}

#[test]
fn the_users_policy_cannot_be_written() {
    at_each_level(|_| {
        write("/srv/home/.config/outgate/policy.toml", "");
        let script = "echo >/srv/home/.config/outgate/policy.toml";
        closed("", script, Refused::ReadOnly);
    });
}

#[test]
fn a_log_in_the_project_cannot_be_removed() {
    with_namespaces(|_| closed("--log log", "rm log", Refused::Busy));
}

#[test]
fn without_mounts_a_log_in_the_project_gets_a_warning() {
    without_namespaces(|_| run("--log log", "true").says(0, &["can change the log"]));
}
