//! The administrator's policy cannot be widened.

use super::check::{check, verdicts};
use crate::lab::client::status_of;
use crate::lab::*;

const MANAGED_POLICY: &str = r#"
    [network.domains]
    "*.example.com" = "allow"
    "ads.example.com" = "deny"

    [filesystem]
    deny_read = ["/srv/vault"]

    [limits]
    only_managed_allows = true
    modes = ["workspace-write"]
"#;

/// Covers the lab's `/etc` with one that holds only the managed policy.
fn install_managed_policy() {
    install(MANAGED_POLICY);
}

pub(super) fn install(policy: &str) {
    write("/srv/etc/outgate/managed.toml", policy);
    rustix::mount::mount_bind("/srv/etc", "/etc").unwrap();
}

#[test]
fn the_managed_rules_replace_the_users_allows() {
    at_each_level(|_| {
        let flags = "--allow ads.example.com --allow example.org";
        let targets = "a.example.com ads.example.com example.org";
        assert_eq!(verdicts(flags, targets), "deny allow allow");
        install_managed_policy();
        assert_eq!(verdicts(flags, targets), "allow deny deny");
    });
}

#[test]
fn a_path_that_the_managed_policy_hides_cannot_be_opened() {
    at_each_level(|_| {
        write("/srv/vault/file", "text");
        install_managed_policy();
        let flags = "--read /srv/vault/file";
        closed(flags, "cat /srv/vault/file", Refused::NotFound);
    });
}

#[test]
fn a_mode_that_the_managed_policy_forbids_is_an_error() {
    at_each_level(|_| {
        install_managed_policy();
        for flag in ["--mode full-access", "--unlisted report"] {
            run(flag, "true").says(125, &["is forbidden", "managed.toml"]);
        }
    });
}

#[test]
fn only_the_managed_allow_lists_apply() {
    at_each_level(|_| {
        write("/srv/etc/outgate/theirs", ".example.com");
        write("mine", ".example.org");
        write("policy", "[network]\nallow_lists = ['mine']");
        let targets = "a.example.com a.example.org";
        assert_eq!(verdicts("--config policy", targets), "deny allow");
        install("[network]\nallow_lists = ['theirs']\n[limits]\nonly_managed_allows = true");
        assert_eq!(verdicts("--config policy", targets), "allow deny");
        check("--config policy a").says(1, &["ignored: the allow list"]);
    });
}

#[test]
fn only_managed_paths_makes_each_flag_that_opens_a_path_an_error() {
    at_each_level(|_| {
        write("/srv/shared/file", "");
        run("--write /srv/shared", "touch /srv/shared/mine").ok();
        install("[limits]\nonly_managed_paths = true");
        for flag in ["--write", "--read", "--socket", "--device"] {
            run(&format!("{flag} /srv/shared"), "true").says(125, &["only its own paths"]);
        }
    });
}

#[test]
fn only_managed_paths_keeps_its_own_paths_and_the_users_denials() {
    at_each_level(|_| {
        write("/srv/shared/secret", "text");
        install("[filesystem]\nwrite = ['/srv/shared']\n[limits]\nonly_managed_paths = true");
        let script = "touch /srv/shared/new; cat /srv/shared/secret";
        run("", script).says(0, &["text"]);
        assert!(exists("/srv/shared/new"));
        run("--deny-read /srv/shared/secret", script).never_says("text");
    });
}

const ONLY_GET: &str = r#"
    [network.domains]
    "*.example.com" = { action = "allow", methods = ["GET"] }
"#;

#[test]
fn a_plain_allow_lifts_no_managed_limit_on_requests() {
    at_each_level(|_| {
        let status = |method| {
            let proxy = Server::start("--allow www.example.com");
            status_of(proxy.port, method, "http://www.example.com/")
        };
        assert_eq!(status("DELETE"), 200);
        // The proxy needs the lab's resolver, so the lab's `/etc` is copied first.
        sh("mkdir /srv/etc && cp -L /etc/resolv.conf /etc/hosts /srv/etc").ok();
        install(ONLY_GET);
        assert_eq!(status("GET"), 200);
        assert_eq!(status("DELETE"), 403);
    });
}

#[test]
fn a_rule_that_would_lift_a_managed_limit_on_requests_becomes_a_denial() {
    at_each_level(|_| {
        write_rules(
            "policy",
            &[
                r#""a.example.com" = { action = "allow", methods = ["GET", "PUT"] }"#,
                r#""b.example.com" = { action = "allow", inspect = false }"#,
                r#""c.example.com" = { action = "allow", download_posts = ["/**"] }"#,
                r#""d.example.com" = "allow""#,
            ],
        );
        let targets = "a.example.com b.example.com c.example.com d.example.com";
        assert_eq!(
            verdicts("--config policy", targets),
            "allow allow allow allow"
        );
        install(ONLY_GET);
        assert_eq!(verdicts("--config policy", targets), "deny deny deny allow");
    });
}

#[test]
fn the_managed_mode_and_unlisted_can_be_narrowed_but_not_widened() {
    at_each_level(|_| {
        install("[network]\nunlisted = 'ask'\n[filesystem]\nmode = 'workspace-write'");
        let wider = sh("outgate policy --unlisted report --mode full-access");
        wider.says(
            0,
            &[r#""ask""#, r#""workspace-write""#, "full-access is ignored"],
        );
        let narrower = sh("outgate policy --unlisted deny --mode read-only");
        narrower.says(0, &[r#""deny""#, r#""read-only""#]);
    });
}

#[test]
fn limits_can_offer_a_wider_choice_than_the_managed_default() {
    at_each_level(|_| {
        install("[network]\nunlisted = 'deny'\n[limits]\nunlisted = ['deny', 'report']");
        assert_eq!(verdicts("", "example.com"), "deny");
        assert_eq!(verdicts("--unlisted report", "example.com"), "allow");
    });
}

#[test]
fn the_printed_policy_reads_back_under_the_managed_one() {
    at_each_level(|_| {
        write("/srv/etc/outgate/list", "example.org");
        install(&format!(
            "[network]
            allow_lists = ['list']
            allow_local_binding = true
            {ONLY_GET}
            [filesystem]
            write = ['/srv/shared']
            [limits]
            only_managed_allows = true
            only_managed_paths = true"
        ));
        sh("outgate policy --deny ads.example.com >printed").ok();
        let again = sh("outgate policy --config printed").ok();
        assert_eq!(again.out, read("printed"));
        assert_eq!(again.err, "");
    });
}
