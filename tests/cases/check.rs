//! `outgate check`, which gives verdicts without connecting.

use crate::lab::*;

/// Runs `outgate check` with these words as its arguments.
pub(super) fn check(words: &str) -> Ran {
    Ran::of(&mut outgate(&format!("check {words}")))
}

/// The first word of the verdict on each target, such as `allow deny`.
#[track_caller]
pub(super) fn verdicts(flags: &str, targets: &str) -> String {
    let ran = check(&format!("{flags} {targets}"));
    assert!(matches!(ran.code, 0 | 1), "{}", ran.err);
    let mut words = Vec::new();
    for line in ran.out.lines() {
        words.push(line.split(' ').next().unwrap());
    }
    words.join(" ")
}

#[test]
fn a_urls_query_is_judged() {
    test(|_| {
        let flags = "--allow *.example.com --download-only";
        let refs = "https://www.example.com/a/info/refs";
        let fetch = check(&format!("{flags} {refs}?service=git-upload-pack"));
        fetch.says(0, &["allow"]);
        let push = check(&format!("{flags} {refs}?service=git-receive-pack#top"));
        push.says(1, &["only downloads"]);
    });
}

#[test]
fn resolve_applies_the_address_guard() {
    test(|_| {
        let ran = check("--allow *.example.com --resolve private.example.com");
        ran.says(1, &["deny", "private address"]);
    });
}

#[test]
fn a_failed_lookup_is_not_a_denial() {
    test(|_| {
        let ran = check("--allow *.example.com --resolve missing.example.com");
        ran.says(0, &["allow", "not resolved: the name does not exist"]);
    });
}

#[test]
fn a_near_miss_is_pointed_out() {
    test(|_| {
        write_rules("policy", &[r#""example.org" = "allow""#]);
        check("--config policy www.example.org").says(1, &["`example.org` is close"]);
    });
}

#[test]
fn a_rule_that_can_never_match_gets_a_warning() {
    test(|_| {
        check("--allow a.example --deny *.example a").says(1, &["can never match"]);
    });
}

#[test]
fn targets_can_come_from_the_standard_input() {
    test(|_| {
        write("targets", "a.example.com\r\n\nexample.org\n");
        let ran = sh("outgate check --allow *.example.com - <targets");
        ran.says(1, &["allow a.example.com:443", "deny example.org:443"]);
    });
}

#[test]
fn json_names_the_rule_in_its_one_spelling() {
    test(|_| {
        write_rules("policy", &[r#"" **.Example.COM " = "Allow""#]);
        let ran = check("--json --config policy https://example.com/a");
        let verdict: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
        assert_eq!(verdict["rule"], "**.example.com");
    });
}

#[test]
fn a_line_that_is_too_long_is_denied_and_the_next_is_judged() {
    test(|_| {
        let long = format!("https://a.example.com/{}", "a".repeat(2 << 20));
        write("targets", format!("{long}\nb.example.com\n"));
        let ran = sh("outgate check --allow *.example.com - <targets");
        ran.says(1, &["deny (a long line)", "allow b.example.com:443"]);
    });
}

#[test]
fn a_comment_on_the_standard_input_need_not_be_utf8() {
    test(|_| {
        write("targets", b"# caf\xe9\nexample.com\n");
        sh("outgate check --allow example.com - <targets").says(0, &["allow"]);
    });
}

#[test]
fn json_spells_out_what_a_terminal_would_act_on() {
    test(|_| {
        write("targets", "a\u{9b}2J\u{202e}b\n");
        let ran = sh("outgate check --json - <targets");
        ran.says(1, &[r#""target":"a\u009b2J\u202eb""#]);
    });
}
