//! Other tools' settings give the same verdicts in outgate, and convert to its own format.

use super::check::{check, verdicts};
use crate::lab::*;

const CLAUDE_SETTINGS: &str = r#"{
    "permissions": { "allow": ["WebFetch(domain:example.net)"] },
    "sandbox": {
        "network": {
            "allowedDomains": ["pkg.example.com", "*.example.net"],
            "deniedDomains": ["ads.example.net"]
        }
    }
}"#;

const CODEX_PROFILES: &str = r#"
    default_permissions = "chosen"

    [permissions.base]
    extends = ":workspace"
    network.domains = { "pkg.example.com" = "allow", "**.example.net" = "allow", "ads.example.net" = "deny" }

    [permissions.chosen]
    extends = "base"
    network.enabled = true

    [permissions.unused.network.domains]
    "example.org" = "allow"
"#;

const CODEX_FEATURES: &str = r#"
    model = "m"
    sandbox_workspace_write.network_access = true

    [features.network_proxy]
    domains = { "pkg.example.com" = "allow", "**.example.net" = "allow", "ads.example.net" = "deny" }
"#;

/// Asserts the verdicts that all three files above stand for, before and after conversion.
#[track_caller]
fn assert_imports_and_converts(flag: &str, settings: &str) {
    write("theirs", settings);
    let import = format!("{flag} theirs");
    let converted = Ran::of(&mut outgate(&format!("policy {import}"))).ok();
    write("ours", converted.out);

    for flags in [import.as_str(), "--config ours"] {
        let allowed = verdicts(flags, "pkg.example.com example.net a.example.net");
        assert_eq!(allowed, "allow allow allow", "{flags}");
        let denied = verdicts(flags, "ads.example.net example.org");
        assert_eq!(denied, "deny deny", "{flags}");
    }
}

#[test]
fn claudes_settings_are_imported() {
    test(|_| assert_imports_and_converts("--claude", CLAUDE_SETTINGS));
}

#[test]
fn codexs_chosen_profile_is_imported() {
    test(|_| assert_imports_and_converts("--codex", CODEX_PROFILES));
}

#[test]
fn codexs_proxy_feature_is_imported() {
    test(|_| assert_imports_and_converts("--codex", CODEX_FEATURES));
}

#[test]
fn codexs_open_network_opens_only_public_hosts_and_gets_a_warning() {
    test(|_| {
        write("theirs", "sandbox_workspace_write.network_access = true");
        let ran = check("--codex theirs example.org 10.0.0.1");
        ran.says(1, &["opens everything", "allow example.org", "deny 10."]);
    });
}

#[test]
fn a_restriction_that_outgate_cannot_honour_is_an_error() {
    test(|_| {
        let settings = r#"{"network": {
            "denyWrite": ["example.com"]
        }}"#;
        write("theirs", settings);
        check("--claude theirs a").says(2, &["theirs:2: outgate cannot honour `denyWrite`"]);
    });
}
