//! The administrator's policy cannot be widened.

use super::check::verdicts;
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
    write("/srv/etc/outgate/managed.toml", MANAGED_POLICY);
    rustix::mount::mount_bind("/srv/etc", "/etc").unwrap();
}

#[test]
fn the_managed_rules_replace_the_users_allows() {
    test(|_| {
        let flags = "--allow ads.example.com --allow example.org";
        let targets = "a.example.com ads.example.com example.org";
        assert_eq!(verdicts(flags, targets), "deny allow allow");
        install_managed_policy();
        assert_eq!(verdicts(flags, targets), "allow deny deny");
    });
}

#[test]
fn a_path_that_the_managed_policy_hides_cannot_be_opened() {
    test(|_| {
        write("/srv/vault/file", "text");
        install_managed_policy();
        let flags = "--read /srv/vault/file";
        closed(flags, "cat /srv/vault/file", Refused::NotFound);
    });
}

#[test]
fn a_mode_that_the_managed_policy_forbids_is_an_error() {
    test(|_| {
        install_managed_policy();
        for flag in ["--mode full-access", "--unlisted report"] {
            run(flag, "true").says(125, &["is forbidden", "managed.toml"]);
        }
    });
}
