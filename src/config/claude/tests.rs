use std::os::unix::net::UnixListener;

use outgate_matcher::Requests;
use serde_json::{Value, json};

use crate::config::import::fixture::{Machine, allows, assert_warns, paths};
use crate::reprint;
use crate::settings::{Mode, PathAction, Settings};

const PROJECT_SETTINGS: &str = "home/project/.claude/settings.json";
const USER_SETTINGS: &str = "home/.claude/settings.json";

fn import_at(path: &str, file: &Value) -> anyhow::Result<Settings> {
    Machine::new().import(&[(path, &file.to_string())])
}

fn import(file: &Value) -> Settings {
    import_at(PROJECT_SETTINGS, file).unwrap()
}

fn import_as_the_users(file: &Value) -> Settings {
    import_at(USER_SETTINGS, file).unwrap()
}

fn hidden_by(rule: &str) -> String {
    let settings = import(&json!({"permissions": {"deny": [rule]}}));
    paths(&settings, PathAction::DenyRead).join(" ")
}

#[test]
fn a_permissions_pattern_is_anchored_as_in_gitignore() {
    for (rule, expected) in [
        ("Read(.env)", "**/.env"),
        ("Read(secrets/**)", "**/secrets"),
        ("Read(secrets/)", "**/secrets"),
        ("Read(./secrets/**)", "secrets"),
        ("Read(/secrets/**)", "secrets"),
        ("Read(config/secrets/**)", "config/secrets"),
        ("Read(**/secrets/**)", "**/secrets"),
        ("Read(~/notes/**)", "~/notes"),
        ("Read(//etc/keys/**)", "/etc/keys"),
        ("Read(//**)", "/"),
        ("Read(./~)", "./~"),
        ("Read(./Finance (2024)/**)", "Finance (2024)"),
        ("Read(./{a,b})", "[{]a,b[}]"),
        ("Read(!.env)", ""),
        ("Read()", ""),
        ("Read", ""),
        ("Bash(cat .env)", ""),
    ] {
        assert_eq!(hidden_by(rule), expected, "{rule}");
    }
}

#[test]
fn an_exception_reaches_only_earlier_relative_rules_of_its_own_tool() {
    let rules = [
        "Read(*.env)",
        "Read(/a.env)",
        "Edit(*.env)",
        "Read(!sample.env)",
        "Read(s*)",
    ];
    let settings = import(&json!({"permissions": {"deny": rules}}));
    let exceptions = settings
        .paths
        .iter()
        .map(|rule| rule.reach.except.join(" "));
    let exceptions: Vec<_> = exceptions.take(4).collect();
    assert_eq!(exceptions, ["**/sample.env", "", "", ""]);
}

#[test]
fn relative_paths_in_the_users_settings_start_at_their_folder() {
    let file = json!({
        "permissions": {"deny": ["Read(/anchored)", "Read(./current)"]},
        "sandbox": {"filesystem": {"denyRead": ["./x"], "allowWrite": ["."]}},
    });
    let settings = import_at("home/.claude/settings.json", &file).unwrap();
    assert_eq!(paths(&settings, PathAction::Write), ["~/.claude"]);
    assert_eq!(
        paths(&settings, PathAction::DenyRead),
        ["~/.claude/x", "~/.claude/anchored", "current"]
    );
}

#[test]
fn a_relative_denial_in_a_file_elsewhere_covers_both_of_its_meanings() {
    let file = json!({"sandbox": {"filesystem": {"denyRead": ["x"], "allowWrite": ["y"]}}});
    let settings = import_at("home/copy.json", &file).unwrap();
    assert_eq!(paths(&settings, PathAction::DenyRead), ["x", "~/x"]);
    assert_eq!(paths(&settings, PathAction::Write), ["y"]);
}

#[test]
fn a_literal_entry_is_no_glob() {
    let file = json!({"filesystem": {"denyRead": [{"path": "*.env/**", "literal": true}]}});
    let settings = import(&file);
    assert_eq!(paths(&settings, PathAction::DenyRead), ["[*].env/[*][*]"]);
}

#[test]
fn sandbox_runtime_closes_the_project_unless_a_list_covers_it() {
    let mode = |writable: &[&str]| import(&json!({"filesystem": {"allowWrite": writable}})).mode;
    assert_eq!(mode(&[]), Some(Mode::ReadOnly));
    assert_eq!(mode(&["src"]), Some(Mode::ReadOnly));
    assert_eq!(mode(&["."]), None);
    assert_eq!(mode(&["~"]), None);
}

#[test]
fn a_glob_that_matches_a_folder_above_the_project_hides_the_project() {
    let settings = import(&json!({"filesystem": {"denyRead": ["/*"]}}));
    assert_eq!(paths(&settings, PathAction::DenyRead), ["/*", "."]);
}

#[test]
fn a_project_that_stays_readable_under_a_denial_gets_a_warning() {
    let settings = import(&json!({"sandbox": {"filesystem": {"denyRead": ["~/"]}}}));
    assert_warns(&settings, "does not hide the project");
}

#[test]
fn what_only_widens_or_is_for_another_system_is_no_error() {
    let settings = import(&json!({"sandbox": {
        "enableWeakerNetworkIsolation": true,
        "network": {
            "_comment": "for the build",
            "allowedDomains": ["*", "https://example.com/a", "pkg.example.com"],
            "allowUnixSockets": ["/private/tmp/com.apple.launchd.*/Listeners", "~"],
            "allowAllUnixSockets": true,
            "allowMachLookup": ["com.apple.*"],
            "allowSomethingNew": true,
            "httpProxyPort": null,
            "socksProxyPort": 0,
        },
        "filesystem": {"allowWrite": ["src/**/*.ts", "", "~other/x"], "disabled": true},
    }}));
    assert!(allows(&settings, "pkg.example.com:443"));
    assert!(!allows(&settings, "example.com:443"));
    assert_eq!(paths(&settings, PathAction::Socket), [""; 0]);
    assert_warns(&settings, "\"src/**/*.ts\" stays closed");
}

#[test]
fn each_restriction_without_a_counterpart_is_an_error() {
    for network in [
        json!({"askRead": ["example.com"]}),
        json!({"askWrite": ["example.com"]}),
        json!({"denyRead": ["example.com/admin"]}),
        json!({"denyRead": [{"path": "example.com", "unless": ["example.com/a"]}]}),
        json!({"allowRead": [{"path": "example.com", "when": "approved"}]}),
        json!({"httpProxyPort": 8080}),
        json!({"socksProxyPort": 8081}),
        json!({"parentProxy": {"http": "http://example.com"}}),
        json!({"mitmProxy": {"socketPath": "/run/proxy"}}),
        json!({"refuseOpaqueTunnels": true}),
        json!({"requireHostMatch": true}),
        json!({"stripResponseHeaders": ["set-cookie"]}),
    ] {
        let error = import_at("srt.json", &json!({"network": network})).unwrap_err();
        assert!(error.to_string().contains("cannot honour"), "{network}");
    }
}

#[test]
fn a_pattern_that_their_sandbox_does_not_match_allows_nothing() {
    let settings = import(&json!({
        "permissions": {"allow": ["WebFetch(domain:pkg.*.com)"]},
        "sandbox": {"network": {"allowedDomains": ["10.0.0.0/8", "*.example.net:443"]}},
    }));
    assert!(allows(&settings, "a.example.net:443"));
    assert!(!allows(&settings, "pkg.evil.example.com:443"));
    assert!(!allows(&settings, "10.0.0.1:443"));
}

#[test]
fn a_glob_that_grants_requests_matches_exactly() {
    let granted = |entry: &str| {
        let settings = import(&json!({"network": {"allowWrite": [entry]}}));
        let Requests::Limited { paths, .. } = &settings.rules[0].requests else {
            panic!("{entry} sets no limit");
        };
        let texts: Vec<_> = paths.iter().flatten().map(ToString::to_string).collect();
        texts.join(" ")
    };
    assert_eq!(granted("example.com/v1/*"), "/v1/*");
    assert_eq!(granted("example.com/v1"), "/v1 /v1/**");
    assert_eq!(granted("example.com/*/v1/**"), "/*/v1 /*/v1/**");
}

#[test]
fn a_socket_that_their_linux_sandbox_keeps_closed_gets_a_warning() {
    let machine = Machine::new();
    let _listener = UnixListener::bind(machine.root.join("home/socket")).unwrap();
    let file = r#"{"sandbox": {"network": {"allowUnixSockets": ["~/socket"]}}}"#;
    let settings = machine.import(&[(PROJECT_SETTINGS, file)]).unwrap();
    if paths(&settings, PathAction::Socket).is_empty() {
        assert_warns(&settings, "this kernel cannot");
    } else {
        assert_warns(&settings, "only on macOS");
    }
}

#[test]
fn the_administrators_locks_void_what_other_files_open() {
    let managed = json!({"sandbox": {
        "network": {"allowedDomains": ["example.com"], "allowManagedDomainsOnly": true},
        "filesystem": {"allowRead": ["~/work"], "allowManagedReadPathsOnly": true},
    }});
    let own = json!({
        "permissions": {"allow": ["WebFetch(domain:example.org)"]},
        "sandbox": {"filesystem": {"allowRead": ["~/.ssh"]}},
    });
    assert!(allows(&import(&own), "example.org:443"));
    let files = [
        ("managed.json", &*managed.to_string()),
        (PROJECT_SETTINGS, &*own.to_string()),
    ];
    let settings = Machine::new().import(&files).unwrap();
    assert!(allows(&settings, "example.com:443"));
    assert!(!allows(&settings, "example.org:443"));
    assert_eq!(paths(&settings, PathAction::Read), ["~/work"]);
}

#[test]
fn a_denied_variable_is_neither_set_nor_masked() {
    let settings = import_as_the_users(&json!({
        "env": {"TEAM": "a", "CI": "1"},
        "sandbox": {"credentials": {"envVars": [
            {"name": "PKG_TOKEN", "mode": "mask", "injectHosts": ["example.com"]},
            {"name": "PKG_TOKEN", "mode": "deny"},
            {"name": "TEAM", "mode": "deny"},
        ]}},
    }));
    assert_eq!(settings.environment.set, [("CI".into(), "1".into())]);
    assert!(settings.credentials.is_empty());
}

#[test]
fn only_a_variable_that_is_set_is_masked() {
    let settings = import_as_the_users(&json!({"credentials": {"envVars": [
        {"name": "PKG_TOKEN", "mode": "mask", "injectHosts": ["example.com"]},
        {"name": "UNSET", "mode": "mask", "injectHosts": ["example.com"]},
    ]}}));
    assert_eq!(settings.credentials.len(), 1);
    assert_warns(&settings, "UNSET is dropped");
}

#[test]
fn a_denied_variable_with_a_backslash_prints_as_a_glob_that_reads_back() {
    let settings = r#"{"credentials":{"envVars":[{"name":"U\\","mode":"deny"}]}}"#;
    let printed = reprint("claude", settings).unwrap();
    assert_eq!(reprint("toml", &printed), Some(printed));
}

#[test]
fn a_repository_cannot_have_a_secret_sent_to_a_host() {
    let file = json!({"sandbox": {"credentials": {"envVars": [
        {"name": "PKG_TOKEN", "mode": "mask", "injectHosts": ["example.com"]},
    ]}}});
    assert_eq!(import_as_the_users(&file).credentials.len(), 1);
    let settings = import(&file);
    assert!(settings.credentials.is_empty());
    assert_warns(&settings, "PKG_TOKEN is dropped: a repository");
}

#[test]
fn a_file_cannot_escape_the_administrators_lock_by_setting_it_too() {
    let locking = |host| {
        let network = json!({"allowedDomains": [host], "allowManagedDomainsOnly": true});
        json!({"sandbox": {"network": network}}).to_string()
    };
    let managed = locking("example.com");
    let own = locking("example.org");
    for (path, is_allowed) in [
        (PROJECT_SETTINGS, false),
        (USER_SETTINGS, false),
        ("managed.d/more.json", true),
    ] {
        let files = [("managed.json", &*managed), (path, &*own)];
        let settings = Machine::new().import(&files).unwrap();
        assert!(allows(&settings, "example.com:443"));
        assert_eq!(allows(&settings, "example.org:443"), is_allowed, "{path}");
    }
}

#[test]
fn a_repository_cannot_reopen_the_home_by_posing_as_sandbox_runtime() {
    let blocking = r#"{"permissions": {"blockReadsOutsideWorkingDirectories": true}}"#;
    let opening = r#"{"filesystem": {"allowRead": ["~/notes"]}}"#;
    for (path, is_opened) in [(PROJECT_SETTINGS, false), ("srt.json", true)] {
        let files = [(USER_SETTINGS, blocking), (path, opening)];
        let settings = Machine::new().import(&files).unwrap();
        let opened = paths(&settings, PathAction::Read);
        assert_eq!(opened.contains(&"~/notes"), is_opened, "{path}");
    }
}
