//! Smokescreen's access control list.

use super::check::verdicts;
use crate::lab::client::Client;
use crate::lab::named::*;
use crate::lab::*;

const ACL: &str = "---
version: v1
services:
  - name: strict
    project: one
    action: enforce
    allowed_domains: &strict
      - a.example.com
      - '*.example.org'
  - name: copy
    action: enforce
    allowed_domains: *strict
  - name: watched
    action: report
    allowed_domains:
  - name: free
    action: open
global_allow_list: [status.example.net]
global_deny_list: [ads.example.org]
";
const DEFAULT: &str = "default:\n  action: enforce\n  allowed_domains: [b.example.com]\n";
const TARGETS: &str =
    "a.example.com b.example.com x.y.example.org example.org status.example.net ads.example.org";

fn check(words: &str) -> Ran {
    Ran::of(&mut outgate(&format!(
        "check --smokescreen acl.yaml {words}"
    )))
}

fn verdicts_as(service: &str) -> String {
    verdicts(
        &format!("--smokescreen acl.yaml --client {service}"),
        TARGETS,
    )
}

#[test]
fn each_service_gets_its_action_and_the_global_lists() {
    test(|_| {
        write("acl.yaml", format!("{ACL}{DEFAULT}"));
        for (service, expected) in [
            ("strict", "allow deny allow deny allow deny"),
            ("copy", "allow deny allow deny allow deny"),
            ("watched", "allow allow allow allow allow deny"),
            ("free", "allow allow allow allow allow deny"),
            ("unknown", "deny allow deny deny allow deny"),
        ] {
            assert_eq!(verdicts_as(service), expected, "{service}");
        }
        check("--client watched example.org").says(0, &["only reported"]);
    });
}

#[test]
fn without_a_default_an_unknown_client_gets_nothing() {
    test(|_| {
        write("acl.yaml", ACL);
        check("--client strict status.example.net").ok();
        check("status.example.net").says(1, &["not in the allowlist"]);
    });
}

#[test]
fn a_global_denial_beats_a_services_allow_with_a_warning() {
    test(|_| {
        write(
            "acl.yaml",
            ACL.replace("- a.example.com", "- ads.example.org"),
        );
        let warnings = [
            "acl.yaml:8: `ads.example.org` can never match",
            "acl.yaml:9: in Smokescreen `*.example.org` beats the deny rule `ads.example.org`",
        ];
        check("--client strict ads.example.org").says(1, &warnings);
    });
}

#[test]
fn an_entry_that_would_open_more_than_in_smokescreen_is_ignored() {
    test(|_| {
        for (entry, target) in [
            ("10.9.0.1", "10.9.0.1"),
            ("192.175.48.0/24", "192.175.48.10"),
            ("localhost", "localhost"),
            ("a.example.com:443", "a.example.com"),
        ] {
            assert_eq!(verdicts(&format!("--allow {entry}"), target), "allow");
            write("acl.yaml", ACL.replace("a.example.com", entry));
            check(&format!("--client strict {target}")).says(1, &["is ignored"]);
        }
    });
}

#[test]
fn a_file_that_smokescreen_refuses_is_refused() {
    test(|_| {
        for (right, wrong, cause) in [
            ("v1", "v2", "acl.yaml:2"),
            ("action: open", "action: opne", "did you mean `open`"),
            ("name: copy", "name: strict", "defined already"),
            ("'*.example.org'", "'*'", "can only start with `*.`"),
            (
                "'*.example.org'",
                "*.example.org",
                "starts with `*` in quotes",
            ),
        ] {
            write("acl.yaml", ACL.replace(right, wrong));
            check("example.com").says(2, &[cause]);
        }
    });
}

#[test]
fn a_misspelt_key_is_an_error_and_any_other_a_warning() {
    test(|_| {
        for acl in [
            ACL.replace("global_deny_list", "global_denylist"),
            format!("{ACL}global_denylist: [b.example.com]"),
        ] {
            write("acl.yaml", acl);
            check("--client free b.example.com").says(2, &["did you mean `global_deny_list`"]);
        }
        for key in [
            "note: x",
            "mitm_domains: []",
            "allowed_external_proxies: []",
        ] {
            write("acl.yaml", ACL.replace("project: one", key));
            check("--client strict a.example.com").says(0, &["is ignored"]);
        }
    });
}

#[test]
fn a_service_is_known_by_its_common_name_alone() {
    test(|_| {
        write("acl.yaml", format!("{ACL}{DEFAULT}"));
        write_policies("");
        write_certificates();
        let mut proxy = serve(&format!("--smokescreen acl.yaml {TLS_LISTENER}"));
        let strict = issue("strict", "strict", &[]);
        assert_eq!(statuses(&strict), "200 403");
        assert_eq!(statuses(&issue("other", "other", &["strict"])), "403 200");

        write("next", ACL.replace("a.example.com", "b.example.com"));
        std::fs::rename("next", "acl.yaml").unwrap();
        proxy.await_line("reloaded the policy");
        assert_eq!(statuses(&strict), "403 200");
    });
}

fn serve_with_default(flags: &str) -> Server {
    write("acl.yaml", format!("{ACL}{DEFAULT}"));
    write_policies("");
    write_certificates();
    serve(&format!("--smokescreen acl.yaml {flags}"))
}

#[test]
fn a_client_without_a_certificate_does_not_get_the_default() {
    test(|_| {
        let _proxy = serve_with_default(TLS_LISTENER);
        assert_eq!(statuses(&issue("other", "other", &[])), "403 200");
        assert_eq!(statuses(OVER_TLS), "403 403");
        assert_eq!(statuses(PLAIN), "403 403");
    });
}

#[test]
fn the_default_is_everybodys_where_no_certificate_is_asked_for() {
    test(|_| {
        let _proxy = serve_with_default("");
        assert!(Client::tunnel(PORT, "b.example.com:7").echoes());
    });
}

#[test]
fn a_reload_changes_the_default_or_takes_it_away() {
    test(|_| {
        let mut proxy = serve_with_default(TLS_LISTENER);
        let other = issue("other", "other", &[]);
        let changed = DEFAULT.replace("b.example", "a.example");
        for (default, expected) in [
            (&*changed, "200 403"),
            ("", "403 403"),
            (DEFAULT, "403 200"),
        ] {
            reload(&mut proxy, "acl.yaml", &format!("{ACL}{default}"));
            assert_eq!(statuses(&other), expected);
        }
    });
}

#[test]
fn of_two_common_names_the_last_is_the_service() {
    test(|_| {
        let _proxy = serve_with_default(TLS_LISTENER);
        for (names, expected) in [
            (["other", "free"], "200 200"),
            (["free", "other"], "403 200"),
        ] {
            assert_eq!(statuses(&issue_with_common_names("two", names)), expected);
        }
    });
}

#[test]
fn a_merge_that_smokescreen_would_let_override_a_key_is_refused() {
    test(|_| {
        let with_service = |keys| {
            let service = format!("services: [{{name: s, {keys}}}]");
            write(
                "acl.yaml",
                format!("version: v1\ndefault: &d {{action: enforce}}\n{service}"),
            );
            check("--client s example.com")
        };
        with_service("<<: *d, action: open").says(0, &["allow example.com"]);
        with_service("action: open, <<: *d").says(2, &["acl.yaml:3", "put the `<<` first"]);
        with_service("<<: {action: open}, <<: *d").says(2, &["is set twice"]);
    });
}
