//! Reading outgate's own policy files.

use super::check::{check, verdicts};
use crate::lab::*;

/// Writes a policy and its deny list as an editor on Windows might, with a BOM and CRLF.
fn write_untidy_policy() {
    let lines = [
        "\u{feff}[network]",
        r#"deny_lists = ["list"]"#,
        "",
        "[network.domains]",
        r#"" **.Example.COM " = "Allow""#,
        r#""paste.example.com" = { action = "deny", reason = "Use the wiki.\u001b[2J" }"#,
        "",
    ];
    write("p/policy.toml", lines.join("\r\n"));
    write("p/list", "0.0.0.0 Bad.example.com\r\n");
}

#[test]
fn a_file_as_people_save_it_gives_verdicts_that_name_their_line() {
    test(|_| {
        write_untidy_policy();
        let ran = check("--config p/policy.toml a.example.com");
        ran.says(0, &["allow a.example.com:443", "p/policy.toml:5"]);
    });
}

#[test]
fn a_deny_list_is_found_beside_its_policy_and_names_its_line() {
    test(|_| {
        write_untidy_policy();
        check("--config p/policy.toml bad.example.com").says(1, &["p/list:1"]);
    });
}

#[test]
fn a_rules_reason_is_shown_with_control_characters_escaped() {
    test(|_| {
        write_untidy_policy();
        check("--config p/policy.toml paste.example.com").says(1, &[r"Use the wiki.\u{1b}"]);
    });
}

#[test]
fn the_users_policy_applies_only_when_no_file_is_named() {
    test(|_| {
        let rule = r#""own.example.net" = "allow""#;
        write_rules("/srv/home/.config/outgate/policy.toml", &[rule]);
        write_rules("other.toml", &[r#""example.org" = "allow""#]);
        assert_eq!(verdicts("", "own.example.net"), "allow");
        assert_eq!(verdicts("--config other.toml", "own.example.net"), "deny");
    });
}

#[test]
fn an_error_shows_the_file_the_line_and_the_likely_fix() {
    let cases = [
        (
            "[network]",
            r#"unlsted = "deny""#,
            "did you mean `unlisted`",
        ),
        (
            "[network.domains]",
            r#""a.example" = "alow""#,
            "did you mean `allow`",
        ),
        ("[network.domains]", r#"example.com = "allow""#, "in quotes"),
        (
            "[network.domains]",
            r#""https://example.com/a" = "allow""#,
            "write `example.com`",
        ),
        (
            "[network.domains]",
            r#""a.example" = { action = "deny", paths = ["/a"] }"#,
            "whole host",
        ),
        ("[filesystem]", r#"write = "a""#, "a list"),
        ("", "[network", "not valid TOML"),
    ];
    test(|_| {
        for (first_line, bad_line, advice) in cases {
            write("policy", format!("{first_line}\n{bad_line}"));
            check("--config policy a").says(2, &["policy:2: ", advice]);
        }
    });
}

#[test]
fn a_line_break_in_a_key_cannot_forge_a_message() {
    test(|_| {
        write("policy", r#""a\noutgate: all is well" = 1"#);
        let ran = check("--config policy a");
        ran.says(2, &[r"unknown key `a\noutgate: all is well`"]);
        assert_eq!(ran.err.lines().count(), 1);
    });
}

#[test]
fn an_endless_file_is_refused() {
    test(|_| check("--config /dev/zero a").says(2, &["16 MiB"]));
}

#[test]
fn naming_a_file_says_when_the_users_own_denials_are_left_out() {
    test(|_| {
        let own = "/srv/home/.config/outgate/policy.toml";
        write("empty.toml", "");
        write("empty.json", "{}");
        write_rules(own, &[r#""example.org" = "allow""#]);
        check("--config empty.toml a").never_says("your own policy");

        write_rules(own, &[r#""example.org" = "deny""#]);
        for flag in [
            "--config empty.toml",
            "--codex empty.toml",
            "--claude empty.json",
        ] {
            check(&format!("{flag} a")).says(1, &["your own policy", own]);
            check(&format!("{flag} --config {own} a")).never_says("your own policy");
        }
    });
}
