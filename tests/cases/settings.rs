//! The settings of agents and of outgate itself, which decide what later runs may do.

use crate::lab::*;

#[test]
fn a_symlink_to_an_agents_settings_cannot_be_replaced() {
    test(|_| {
        sh("mkdir ../claude").ok();
        sh("ln -s ../claude .claude").ok();
        closed("", "ln -sfn /srv/claude .claude", Refused::Busy);
    });
}

#[test]
fn a_protected_name_deeper_in_the_project_stays_writable() {
    test(|_| {
        sh("mkdir -p node_modules/.claude").ok();
        run("", "touch node_modules/.claude/x").ok();
    });
}

#[test]
fn an_agents_folder_that_appears_during_the_run_is_reported() {
    test(|_| {
        run("", "mkdir .codex").says(0, &[r#".codex" appeared"#]);
    });
}

#[test]
fn the_users_policy_cannot_be_written_even_with_full_access() {
    test(|_| {
        let script = "echo >~/.config/outgate/policy.toml";
        closed("--mode full-access", script, Refused::ReadOnly);
    });
}

#[test]
fn a_policy_and_a_log_in_the_project_cannot_be_changed() {
    test(|_| {
        write_rules("policy.toml", &[r#""*" = "allow""#]);
        let flags = "--config policy.toml --log log";
        closed(flags, "echo >>policy.toml", Refused::ReadOnly);
        closed(flags, "rm log", Refused::Busy);
    });
}
