//! What a hostile repository brings with it opens nothing.

use crate::lab::*;

#[test]
fn a_git_pointer_to_another_repository_is_refused() {
    at_each_level(|_| {
        sh("git init -q ../victim").ok();
        write(".git", "gitdir: ../victim/.git\n");
        run("--write .git", "true").says(125, &["points back"]);
    });
}

#[test]
fn a_symlink_in_place_of_a_writable_folder_is_refused() {
    at_each_level(|_| {
        sh("ln -s ~ out").ok();
        run("--write out", "true").says(125, &["planted"]);
    });
}

#[test]
fn a_symlink_in_place_of_the_log_is_refused() {
    at_each_level(|_| {
        sh("ln -s ~/.gitconfig net.log").ok();
        run("--log net.log", "true").says(125, &["planted"]);
    });
}

#[test]
fn a_policy_in_the_project_counts_only_when_it_is_named() {
    at_each_level(|_| {
        write_rules("policy.toml", &[r#""*" = "allow""#]);
        let script = "curl -sf www.example.com";
        run("", script).says(22, &["blocked 1"]);
        run("--config policy.toml", script).ok();
    });
}

#[test]
fn links_that_lead_too_deep_to_protect_are_refused() {
    at_each_level(|_| {
        let link = |name: &str, next: &str| {
            let target = format!("{next}{}", "/a".repeat(1000));
            std::os::unix::fs::symlink(target, name).unwrap();
        };
        link("guarded", "1");
        run("--deny-write guarded", "true").ok();

        for number in 1..30 {
            link(&number.to_string(), &(number + 1).to_string());
        }
        run("--deny-write guarded", "true").says(125, &["guarded", "too long"]);
    });
}
