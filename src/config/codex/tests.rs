use crate::config::import::fixture::{Machine, allows, assert_warns, paths};
use crate::settings::{Mode, PathAction, Settings};

const CONFIG: &str = "home/.codex/config.toml";
const OPEN_NETWORK: &str = "
    sandbox_mode = 'workspace-write'
    sandbox_workspace_write.network_access = true
";

fn import(text: &str) -> Settings {
    Machine::new().import(&[(CONFIG, text)]).unwrap()
}

fn with_requirements(requirements: &str, config: &str) -> anyhow::Result<Settings> {
    Machine::new().import(&[("requirements.toml", requirements), (CONFIG, config)])
}

fn profile(body: &str) -> Settings {
    import(&format!(
        "default_permissions = 'own'\n[permissions.own]\n{body}"
    ))
}

fn with_domains(domains: &str) -> Settings {
    import(&format!(
        "{OPEN_NETWORK}\n[features.network_proxy.domains]\n{domains}"
    ))
}

#[test]
fn a_deny_rule_covers_every_port() {
    let settings = with_domains("'*.example.com' = 'allow'\n'www.example.com:443' = 'deny'");
    assert!(allows(&settings, "other.example.com:80"));
    assert!(!allows(&settings, "www.example.com:80"));
}

#[test]
fn an_allow_rule_that_codex_never_matches_allows_nothing() {
    let settings = with_domains("'10.0.0.0/8' = 'allow'\n'10.1.1.1' = 'allow'\n'a/b' = 'allow'");
    assert!(allows(&settings, "10.1.1.1:80"));
    assert!(!allows(&settings, "10.2.2.2:80"));
    assert_warns(&settings, "bad rule \"a/b\"");
}

#[test]
fn each_place_where_outgate_grants_more_gets_a_warning() {
    assert_warns(&import(""), "Codex may keep the project read-only");
    assert_warns(&import("profile = 'absent'"), "is not in this file");
    assert_warns(
        &import("features.network_proxy.mode = 'limited'"),
        "git's fetch",
    );
    assert_warns(
        &import("shell_environment_policy.inherit = 'core'"),
        "wider",
    );
    assert_warns(&profile("network.enabled = false"), "lists no path");
    assert_warns(&profile("extends = ':danger-full-access'"), "Codex refuses");
    let reopening = "filesystem = { '~/a' = 'deny', '~/a/b' = 'read' }";
    assert_warns(&profile(reopening), "Codex on Linux hides it");
    assert_eq!(import("sandbox_mode = 'workspace-write'").warnings, [""; 0]);
}

#[test]
fn what_only_widens_is_no_error() {
    let settings = profile(
        "extends = ':workspace'
        filesystem = { ':future' = 'write', '~/a*' = 'write', ':tmpdir' = 'write' }
        network.transparent_tcp = true
        network.dangerously_allow_all_unix_sockets = true
        network.unix_sockets = { '/' = 'allow' }
        network.mitm = { version = 2 }",
    );
    assert!(settings.paths.is_empty());
}

#[test]
fn each_restriction_without_a_counterpart_is_an_error() {
    for text in [
        "features.network_proxy.mitm.hooks.api = { host = 'example.com' }",
        "experimental_network.review_domains = ['example.com']",
        "experimental_network.header_injections = [{ host = 'example.com' }]",
        "default_permissions = 'own'\npermissions.own.filesystem.':future' = 'deny'",
    ] {
        let error = Machine::new().import(&[(CONFIG, text)]).unwrap_err();
        assert!(error.to_string().contains("cannot honour"), "{text}");
    }
}

#[test]
fn a_relative_writable_root_starts_at_the_files_folder() {
    let settings = import("sandbox_workspace_write.writable_roots = ['out', '~/other', '.']");
    assert_eq!(
        paths(&settings, PathAction::Write),
        ["~/.codex/out", "~/other", "."]
    );
}

#[test]
fn a_profile_that_lists_only_a_part_of_the_root_hides_the_rest() {
    let settings = profile("filesystem.':root' = { usr = 'read' }");
    assert_eq!(paths(&settings, PathAction::DenyRead), ["/", "."]);
}

#[test]
fn a_denied_temporary_folder_is_hidden_unless_it_is_the_sandboxs_own() {
    let settings = profile(
        "extends = ':workspace'
        filesystem = { ':tmpdir' = 'deny', ':slash_tmp' = 'deny' }",
    );
    assert_eq!(paths(&settings, PathAction::DenyRead), ["/scratch"]);
}

#[test]
fn filters_become_globs_in_which_only_two_characters_are_special() {
    let settings = import(
        "[shell_environment_policy.filters]
        'TEAM_*' = 'exclude'
        '[A]?' = 'include'",
    );
    assert_eq!(settings.environment.exclude, ["TEAM_*"]);
    assert_eq!(settings.environment.include_only, ["[[]A[]]?"]);
}

#[test]
fn the_names_to_include_also_limit_what_is_set() {
    let settings = import(
        "[shell_environment_policy]
        set = { CI = '1', OTHER = '2' }
        include_only = ['c?']",
    );
    assert_eq!(settings.environment.set, [("CI".into(), "1".into())]);
}

#[test]
fn the_default_excludes_drop_what_outgate_would_keep() {
    let settings = import("shell_environment_policy.ignore_default_excludes = false");
    assert_eq!(settings.environment.exclude, ["KEYBOARD"]);
}

#[test]
fn a_later_file_can_narrow_an_earlier_files_profile() {
    let first = "default_permissions = 'own'\npermissions.own.extends = ':workspace'";
    let second = "permissions.own.filesystem.'~/notes' = 'deny'";
    let files = [(CONFIG, first), ("second.toml", second)];
    let settings = Machine::new().import(&files).unwrap();
    assert_eq!(paths(&settings, PathAction::DenyRead), ["~/notes"]);
}

#[test]
fn a_later_files_mode_replaces_an_earlier_files_profile() {
    let files = [
        (CONFIG, "default_permissions = ':workspace'"),
        ("second.toml", "sandbox_mode = 'read-only'"),
    ];
    let settings = Machine::new().import(&files).unwrap();
    assert_eq!(settings.mode, Some(Mode::ReadOnly));
}

#[test]
fn requirements_alone_give_their_mode_hosts_and_denials() {
    let settings = import(
        "allowed_sandbox_modes = ['read-only', 'workspace-write']
        permissions.filesystem.deny_read = ['~/notes']
        [experimental_network]
        enabled = true
        allowed_domains = ['*.example.com']
        denied_domains = ['ads.example.com']",
    );
    assert!(allows(&settings, "pkg.example.com:443"));
    assert!(!allows(&settings, "ads.example.com:443"));
    assert_eq!(paths(&settings, PathAction::DenyRead), ["~/notes"]);
    assert!(settings.paths[0].reach.always);
    let mode = import("allowed_sandbox_modes = ['read-only']").mode;
    assert_eq!(mode, Some(Mode::ReadOnly));
}

#[test]
fn required_filtering_closes_an_open_network() {
    assert!(allows(&import(OPEN_NETWORK), "example.org:443"));
    let settings = with_requirements("experimental_network.enabled = true", OPEN_NETWORK).unwrap();
    assert!(!allows(&settings, "example.org:443"));
}

#[test]
fn only_managed_domains_voids_the_users_own() {
    let requirements = "[experimental_network]
        managed_allowed_domains_only = true
        domains = { 'example.com' = 'allow' }";
    let config = format!("{OPEN_NETWORK}\nfeatures.network_proxy.domains.'example.org' = 'allow'");
    assert!(allows(&import(&config), "example.org:443"));
    let settings = with_requirements(requirements, &config).unwrap();
    assert!(allows(&settings, "example.com:443"));
    assert!(!allows(&settings, "example.org:443"));
}

#[test]
fn a_sandbox_that_the_requirements_forbid_is_an_error() {
    let only_reading = "allowed_sandbox_modes = ['read-only']";
    let only_one_profile = "allowed_permission_profiles = { ':read-only' = true }";
    let own_profile = "default_permissions = 'own'
        permissions.own = { extends = ':read-only', filesystem = { '~/out' = 'write' } }";
    for requirements in [only_reading, only_one_profile] {
        with_requirements(requirements, "sandbox_mode = 'read-only'").unwrap();
        for config in [
            OPEN_NETWORK,
            "default_permissions = ':workspace'",
            own_profile,
        ] {
            let error = with_requirements(requirements, config).unwrap_err();
            assert!(error.to_string().contains("is forbidden by"), "{config}");
        }
    }
}

#[test]
fn a_config_cannot_escape_only_managed_domains_by_posing_as_requirements() {
    let lock = "experimental_network.managed_allowed_domains_only = true\n";
    let requirements = format!("{lock}experimental_network.allowed_domains = ['example.com']");
    for own_lock in ["", lock] {
        let own_hosts = "experimental_network.allowed_domains = ['example.org']";
        let config = format!("{own_lock}{own_hosts}\n{OPEN_NETWORK}");
        assert!(allows(&import(&config), "example.org:443"));
        let files = [
            ("requirements.toml", &*requirements),
            ("config.toml", &*config),
        ];
        let settings = Machine::new().import(&files).unwrap();
        assert!(allows(&settings, "example.com:443"));
        assert!(!allows(&settings, "example.org:443"));
    }
}
