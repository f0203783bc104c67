//! Policy files, other tools' settings, and the administrator's limits.

use crate::lab::*;

fn verdicts(flags: &str, targets: &str) -> String {
    let ran = Ran::of(&mut outgate(&format!("check {flags} {targets}")));
    assert!(ran.code < 2, "{}", ran.err);
    ran.out.lines().map(|line| &line[..1]).collect()
}

#[test]
fn a_file_as_people_save_it_gives_verdicts_that_name_their_line() {
    test(|_| {
        write(
            "p/policy.toml",
            "\u{feff}[network]\r\ndeny_lists = [\"list\"]\r\n\r\n[network.domains]\r\n\" **.Example.COM \" = \"Allow\"\r\n\
            \"paste.example.com\" = { action = \"deny\", reason = \"Use the wiki.\\u001b[2J\" }\r\n\"example.org\" = \"allow\"\r\n",
        );
        write("p/list", "0.0.0.0 Bad.example.com\r\n");
        let ran = sh(
            "printf 'a.example.com\\r\\n\\npaste.example.com\\nbad.example.com\\nwww.example.org\\n' | outgate check --config p/policy.toml -",
        );
        ran.says(
            1,
            &[
                "allow a.example.com:443",
                "p/policy.toml:5",
                "Use the wiki.\\u{1b}",
                "p/list:1",
                "`example.org` is close",
            ],
        );
        let json = Ran::of(&mut outgate(
            "check --json --config p/policy.toml https://example.com/a",
        ))
        .out;
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&json).unwrap()["rule"],
            "**.example.com"
        );
        write(
            "/srv/home/.config/outgate/policy.toml",
            "[network.domains]\n\"own.example.net\" = \"allow\"\n",
        );
        assert_eq!(
            [
                verdicts("", "own.example.net"),
                verdicts("--config p/policy.toml", "own.example.net")
            ],
            ["a", "d"]
        );
    });
}

#[test]
fn an_error_shows_the_file_the_line_and_the_likely_fix() {
    test(|_| {
        for (text, advice) in [
            ("[network]\nunlsted = \"deny\"", "did you mean `unlisted`"),
            (
                "[network.domains]\n\"a.example\" = \"alow\"",
                "did you mean `allow`",
            ),
            ("[network.domains]\nexample.com = \"allow\"", "in quotes"),
            (
                "[network.domains]\n\"https://example.com/a\" = \"allow\"",
                "write `example.com`",
            ),
            (
                "[network.domains]\n\"a.example\" = { action = \"deny\", paths = [\"/a\"] }",
                "whole host",
            ),
            ("[filesystem]\nwrite = \"a\"", "a list"),
            ("\n[network", "not valid TOML"),
        ] {
            write("policy", text);
            Ran::of(&mut outgate("check --config policy a")).says(2, &["policy:2: ", advice]);
        }
        Ran::of(&mut outgate("check --config /dev/zero a")).says(2, &["16 MiB"]);
        Ran::of(&mut outgate("check --allow a.example --deny *.example a"))
            .says(1, &["can never match"]);
    });
}

#[test]
fn other_tools_settings_give_the_same_verdicts_and_convert() {
    test(|_| {
        let domains = r#"domains = { "pkg.example.com" = "allow", "**.example.net" = "allow", "ads.example.net" = "deny" }"#;
        let claude = r#"{"permissions": {"allow": ["WebFetch(domain:example.net)"]}, "sandbox": {"network":
            {"allowedDomains": ["pkg.example.com", "*.example.net"], "deniedDomains": ["ads.example.net"]}}}"#;
        let profile = format!(
            "default_permissions = \"b\"\n[permissions.a]\nextends = \":workspace\"\nnetwork.{domains}\n\
            [permissions.b]\nextends = \"a\"\nnetwork.enabled = true\n[permissions.c.network.domains]\n\"example.org\" = \"allow\""
        );
        let features = format!(
            "model = \"m\"\nsandbox_workspace_write.network_access = true\n[features.network_proxy]\n{domains}"
        );
        for (flag, text) in [
            ("--claude", claude),
            ("--codex", &profile),
            ("--codex", &features),
        ] {
            write("theirs", text);
            write(
                "ours",
                Ran::of(&mut outgate(&format!("policy {flag} theirs")))
                    .ok()
                    .out,
            );
            for flags in [&format!("{flag} theirs"), "--config ours"] {
                assert_eq!(
                    verdicts(
                        flags,
                        "pkg.example.com example.net a.example.net ads.example.net example.org"
                    ),
                    "aaadd"
                );
            }
        }
        write("theirs", "sandbox_workspace_write.network_access = true");
        Ran::of(&mut outgate("check --codex theirs example.org 10.0.0.1"))
            .says(1, &["opens everything", "allow example.org", "deny 10."]);
        write(
            "theirs",
            "{\"network\": {\n\"denyWrite\": [\"example.com\"]}}",
        );
        Ran::of(&mut outgate("check --claude theirs a"))
            .says(2, &["theirs:2: outgate cannot honour `denyWrite`"]);
    });
}

#[test]
fn the_managed_policy_cannot_be_widened() {
    test(|_| {
        write(
            "/srv/etc/outgate/managed.toml",
            "[network.domains]\n\"*.example.com\" = \"allow\"\n\"ads.example.com\" = \"deny\"\n\
            [filesystem]\ndeny_read = [\"/srv/vault\"]\n[limits]\nonly_managed_allows = true\nmodes = [\"workspace-write\"]\n",
        );
        write("/srv/vault/file", "text");
        let (flags, targets) = (
            "--allow ads.example.com --allow example.org",
            "a.example.com ads.example.com example.org",
        );
        assert_eq!(verdicts(flags, targets), "daa");
        rustix::mount::mount_bind("/srv/etc", "/etc").unwrap();
        assert_eq!(verdicts(flags, targets), "add");
        closed("--read /srv/vault/file", "cat /srv/vault/file");
        for flag in ["--mode full-access", "--unlisted report"] {
            run(flag, "true").says(125, &["is forbidden", "managed.toml"]);
        }
    });
}
