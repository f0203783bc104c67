//! Profiles, and the files that a policy includes.

use super::check::verdicts;
use crate::lab::*;

const OWN_POLICY: &str = "/srv/home/.config/outgate/policy.toml";
const TARGETS: &str = "a.example.com b.example.com c.example.com";

fn write_profile(name: &str, text: &str) {
    write(format!("{HOME}/.config/outgate/profiles/{name}.toml"), text);
}

fn allowing(host: &str) -> String {
    format!("[network.domains]\n'{host}.example.com' = 'allow'\n")
}

#[test]
fn profiles_add_to_the_users_own_policy() {
    test(|_| {
        write(OWN_POLICY, allowing("a"));
        write_profile("b", &allowing("b"));
        write_profile("c", &allowing("c"));
        assert_eq!(verdicts("", TARGETS), "allow deny deny");
        assert_eq!(verdicts("--profile b", TARGETS), "allow allow deny");
        let both = "--profile b --profile c";
        assert_eq!(verdicts(both, TARGETS), "allow allow allow");
    });
}

#[test]
fn a_profile_lifts_no_denial() {
    at_each_level(|_| {
        write_rules(OWN_POLICY, &[r#""b.example.com" = "deny""#]);
        write_profile("all", &allowing("*"));
        run("--profile all", "curl -sSf a.example.com").ok();
        let script = "curl -sSf b.example.com";
        closed("--profile all", script, Refused::Forbidden);
    });
}

#[test]
fn policy_prints_a_profile() {
    test(|_| {
        write_profile("b", &allowing("b"));
        Ran::of(&mut outgate("policy --profile b")).says(0, &[r#""b.example.com" = "allow""#]);
    });
}

#[test]
fn an_unknown_profile_stops_the_run_and_the_known_ones_are_named() {
    test(|_| {
        write_profile("web", "");
        run("--profile wbe", "true").says(125, &["no profile \"wbe\"", "wbe.toml", "web"]);
    });
}

#[test]
fn a_profiles_name_is_no_path() {
    test(|_| {
        write("planted.toml", allowing("a"));
        for name in ["../../../../project/planted", "/srv/project/planted"] {
            run(&format!("--profile {name}"), "true").says(125, &["--config"]);
        }
    });
}

#[test]
fn the_command_cannot_write_a_profile() {
    with_namespaces(|_| {
        write_profile("b", "");
        let script = "echo >~/.config/outgate/profiles/new.toml";
        closed("--mode full-access", script, Refused::ReadOnly);
    });
}

#[test]
fn a_policy_can_include_profiles_and_files_even_in_a_circle() {
    test(|_| {
        write(OWN_POLICY, "[include]\nprofiles = ['b']\nconfig = ['c']\n");
        write_profile("b", &allowing("b"));
        let circle = "[include]\nprofiles = ['b']\nconfig = ['c']\n";
        let text = format!("{circle}{}", allowing("c"));
        write("/srv/home/.config/outgate/c", text);
        assert_eq!(verdicts("", TARGETS), "deny allow allow");
    });
}

#[test]
fn a_policy_can_include_another_tools_settings() {
    test(|_| {
        let settings = r#"{"network": {"allowedDomains": ["b.example.com"]}}"#;
        write("/srv/home/settings.json", settings);
        write(OWN_POLICY, "[include]\nclaude = ['~/settings.json']\n");
        assert_eq!(verdicts("", TARGETS), "deny allow deny");
    });
}

#[test]
fn a_files_own_value_overrides_the_one_that_it_includes() {
    test(|_| {
        write_profile("open", "[network]\nunlisted = 'report'\n");
        let own = "[network]\nunlisted = 'deny'\n[include]\nprofiles = ['open']\n";
        write(OWN_POLICY, own);
        assert_eq!(verdicts("", TARGETS), "deny deny deny");
    });
}

#[test]
fn naming_a_file_tells_of_a_denial_that_the_users_policy_includes() {
    test(|_| {
        write_profile("strict", "[network.domains]\n'b.example.com' = 'deny'\n");
        write(OWN_POLICY, "[include]\nprofiles = ['strict']\n");
        write("/srv/other", "");
        run("--config /srv/other", "true").says(0, &["its denials and limits do not apply"]);
    });
}
