//! Which isolation level a run gets, and what outgate says about it.

use nix::libc;

use super::managed::install;
use super::registries::{install_npm, outgate_with_npm};
use crate::lab::seccomp::refusing;
use crate::lab::*;

const FALLBACK_WARNING: &str = "using the `landlock` level";

/// Tells the levels apart by what a command finds: its init's arguments name the first two.
fn level_of(flags: &str) -> String {
    let ran = run(flags, r"tr '\0' ' ' </proc/1/cmdline").ok();
    match ran.out.strip_prefix("outgate-init ") {
        Some(level) => level.trim().to_owned(),
        None => "landlock".to_owned(),
    }
}

fn in_a_container(body: impl FnOnce()) {
    test(|_| {
        seccomp::become_a_container();
        body();
    });
}

fn doctor() -> Ran {
    Ran::of(&mut outgate("doctor"))
}

#[test]
fn the_default_and_the_best_are_full_where_that_works() {
    test(|_| {
        assert_eq!(level_of(""), "full");
        assert_eq!(level_of("--isolation best"), "full");
        assert_eq!(run("--isolation best", "true").ok().err, "");
    });
}

#[test]
fn a_named_level_is_the_one_that_is_used() {
    test(|_| {
        for level in ["full", "namespaces", "landlock"] {
            assert_eq!(level_of(&format!("--isolation {level}")), level);
        }
    });
}

#[test]
fn the_policy_can_name_the_level_and_the_flag_overrides_it() {
    test(|_| {
        write("/srv/policy", "[sandbox]\nisolation = 'namespaces'\n");
        assert_eq!(level_of("--config /srv/policy"), "namespaces");
        assert_eq!(level_of("--config /srv/policy --isolation full"), "full");
    });
}

#[test]
fn without_a_landlock_that_moves_files_the_default_is_namespaces() {
    test(|_| {
        for version in [0, 1] {
            with_landlock(version, || {
                assert_eq!(level_of(""), "namespaces");
                run("", "mkdir -p a b; touch a/x; ln -f a/x b/x").ok();
            });
        }
        let level = refusing(libc::SYS_landlock_create_ruleset, || level_of(""));
        assert_eq!(level, "namespaces");
    });
}

#[test]
fn a_named_level_that_does_not_work_is_not_replaced_by_another() {
    test(|_| {
        for level in ["full", "landlock"] {
            let flags = format!("--isolation {level}");
            let call = libc::SYS_landlock_create_ruleset;
            let ran = refusing(call, || run(&flags, "touch ran"));
            ran.says(125, &["lsm=", "`--isolation namespaces` works here"]);
            assert!(!exists("ran"));
        }
    });
}

#[test]
fn in_a_container_the_default_refuses_and_offers_the_choices() {
    in_a_container(|| {
        run("", "touch ran").says(125, &["--security-opt", "--isolation best"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn in_a_container_a_registry_is_not_blamed_for_the_namespaces() {
    in_a_container(|| {
        install_npm();
        let ran = outgate_with_npm("run --registry npm -- true");
        ran.says(
            125,
            &["outgate: cannot make the namespaces", "--isolation best"],
        );
        ran.never_says("--registry");
    });
}

#[test]
fn in_a_container_the_best_is_landlock_and_says_so_in_one_short_line() {
    in_a_container(|| {
        assert_eq!(level_of("--isolation best"), "landlock");
        let said = run("--isolation best", "true").ok().err;
        assert_eq!(said.matches(FALLBACK_WARNING).count(), 1, "{said}");
        assert_contains(
            &said,
            "protects git and processes less; see `outgate doctor`",
        );
        assert!(said.len() <= 120, "{said}");
    });
}

#[test]
fn a_managed_fallback_lists_what_it_gives_up() {
    test(|_| {
        install("[limits]\nisolation = ['landlock']\n");
        let parts = [
            FALLBACK_WARNING,
            "\n  - The command can see other processes",
        ];
        run("--isolation best", "true").says(0, &parts);
    });
}

#[test]
fn in_a_container_without_landlock_nothing_runs() {
    in_a_container(|| {
        with_landlock(0, || {
            let ran = run("--isolation best", "touch ran");
            ran.says(125, &["does not work here either"]);
            assert!(!exists("ran"));
        });
    });
}

#[test]
fn the_administrator_can_forbid_a_level() {
    test(|_| {
        install("[limits]\nisolation = ['full']\n");
        run("--isolation landlock", "true").says(125, &["forbidden", "managed.toml"]);
        assert_eq!(level_of(""), "full");
    });
}

#[test]
fn a_variable_cannot_lead_to_a_level_that_the_administrator_forbids() {
    test(|_| {
        install("[limits]\nisolation = ['full']\n");
        with_landlock(0, || run("", "true").says(125, &["forbidden"]));
    });
}

#[test]
fn the_best_does_not_fall_back_to_a_level_that_the_administrator_forbids() {
    test(|_| {
        install("[limits]\nisolation = ['full', 'namespaces']\n");
        seccomp::become_a_container();
        let ran = run("--isolation best", "touch ran");
        ran.says(125, &["cannot make the namespaces"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn doctor_names_the_level() {
    test(|_| {
        doctor().says(0, &["at the level `full`"]);
        let without_landlock = refusing(libc::SYS_landlock_create_ruleset, doctor);
        without_landlock.says(0, &["at the level `namespaces`", "FIFOs", "lsm="]);
    });
}

#[test]
fn in_a_container_doctor_says_what_works_and_what_would_raise_it() {
    in_a_container(|| {
        let parts = ["at the level `landlock`", "no UDP", "--security-opt"];
        doctor().says(1, &parts);
    });
}

#[test]
fn landlock_works_under_the_filter_of_docker_20() {
    in_a_container(|| {
        refusing(libc::SYS_process_vm_readv, || {
            let flags = "--isolation best --allow www.example.com";
            run(flags, "curl -sS www.example.com").says(0, &["reached"]);
            let direct = super::network::fetch_directly("127.0.0.1");
            closed(flags, &direct, Refused::NoConnection);
        });
    });
}
