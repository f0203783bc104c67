//! Discovery, with a stand-in for npm that keeps its index and its files on two hosts.

use crate::lab::*;

/// Like the real one, it prefers the settings in the current folder to the user's.
const NPM: &str = r#"#!/bin/sh
registry=$(cat .npmrc "$HOME/.npmrc" 2>/dev/null | sed -n 's/^registry=//p' | head -n 1)
case $2 in
get) echo "$registry" ;;
list) echo '@corp:registry = "https://scoped.example.com/"' ;;
*) curl -sf "$registry" && curl -sf https://private.example.com/file ;;
esac
"#;

const CHECK_ALL_HOSTS: &str =
    "check --registry npm --resolve npm.example.com private.example.com scoped.example.com";
const ALL_HOSTS: &str =
    "npm.example.com:443, private.example.com:443 (private), scoped.example.com:443";

fn install_npm() {
    write_program("/srv/bin/npm", NPM);
    write("/srv/home/.npmrc", "registry=https://npm.example.com/\n");
}

/// Runs outgate with the project's `bin` first on its `PATH`, and the user's npm next.
fn outgate_with_npm(words: &str) -> Ran {
    sh(&format!("PATH=$PWD/bin:/srv/bin:$PATH outgate {words}"))
}

#[test]
fn discovery_finds_the_index_the_file_host_and_scoped_registries() {
    test(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).says(0, &[ALL_HOSTS]);
    });
}

#[test]
fn discovery_asks_the_users_manager_and_never_the_project() {
    test(|_| {
        install_npm();
        write_program("bin/npm", "#!/bin/sh\necho https://planted.example.com/\n");
        write(".npmrc", "registry=https://planted.example.com/\n");
        sh("/srv/bin/npm config get registry").says(0, &["planted"]);

        outgate_with_npm(CHECK_ALL_HOSTS).says(0, &[ALL_HOSTS]);
        outgate_with_npm("check --registry npm planted.example.com").says(1, &["deny"]);
    });
}

#[test]
fn what_was_discovered_is_kept() {
    test(|lab| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        assert_eq!(lab.hits().len(), 2);
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        assert_eq!(lab.hits().len(), 2, "there was a second trial fetch");
    });
}

#[test]
fn the_command_cannot_change_what_was_discovered() {
    test(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        let script = "echo | tee -a ~/.local/state/outgate/registries/npm.toml";
        closed("--mode full-access", script, Refused::NotFound);
    });
}

#[test]
fn discovery_runs_again_when_the_users_settings_change() {
    test(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        write("/srv/home/.npmrc", "registry=https://moved.example.com/\n");
        let ran = outgate_with_npm(CHECK_ALL_HOSTS);
        ran.says(1, &["moved.example.com:443", "deny npm.example.com"]);
    });
}

#[test]
fn npms_audit_counts_as_a_download_only_at_a_discovered_registry() {
    test(|_| {
        install_npm();
        let audit = "curl -sf -d x https://npm.example.com/-/npm/v1/security/advisories/bulk";
        let audit_under = |flags| outgate_with_npm(&format!("run {flags} -- {audit}"));
        audit_under("--download-only --registry npm").says(0, &["reached POST"]);
        audit_under("--download-only --allow npm.example.com").says(22, &["only downloads"]);
    });
}
