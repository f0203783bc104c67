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

/// It serves small modules itself, and sends large ones to storage that is shared with strangers.
const GO: &str = r#"#!/bin/sh
case $1 in
env) echo https://go.example.com,direct ;;
*) curl -sf https://go.example.com/small ;;
esac
"#;
const CURL_THAT_IS_REDIRECTED: &str = r#"#!/bin/sh
case $* in
*redirect_url*) echo 'https://storage.example.com/modules/a.zip?signed=1' ;;
*) exec /usr/bin/curl "$@" ;;
esac
"#;

pub(super) fn install_npm() {
    write_program("/srv/bin/npm", NPM);
    write("/srv/home/.npmrc", "registry=https://npm.example.com/\n");
}

/// Runs outgate with the project's `bin` first on its `PATH`, and the user's npm next.
pub(super) fn outgate_with_npm(words: &str) -> Ran {
    sh(&format!("PATH=$PWD/bin:/srv/bin:$PATH outgate {words}"))
}

#[test]
fn discovery_finds_the_index_the_file_host_and_scoped_registries() {
    at_each_level(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).says(0, &[ALL_HOSTS]);
    });
}

#[test]
fn discovery_asks_the_users_manager_and_never_the_project() {
    at_each_level(|_| {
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
    at_each_level(|lab| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        assert_eq!(lab.hits().len(), 2);
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        assert_eq!(lab.hits().len(), 2, "there was a second trial fetch");
    });
}

#[test]
fn the_command_cannot_change_what_was_discovered() {
    at_each_level(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        let script = "echo | tee -a /srv/home/.local/state/outgate/registries/npm.toml";
        closed("", script, Refused::NotFound);
        if Level::current().has_namespaces() {
            closed("--mode full-access", script, Refused::NotFound);
        }
    });
}

#[test]
fn discovery_runs_again_when_the_users_settings_change() {
    at_each_level(|_| {
        install_npm();
        outgate_with_npm(CHECK_ALL_HOSTS).ok();
        write("/srv/home/.npmrc", "registry=https://moved.example.com/\n");
        let ran = outgate_with_npm(CHECK_ALL_HOSTS);
        ran.says(1, &["moved.example.com:443", "deny npm.example.com"]);
    });
}

#[test]
fn npms_audit_counts_as_a_download_only_at_a_discovered_registry() {
    at_each_level(|_| {
        install_npm();
        let audit = "curl -sf -d x https://npm.example.com/-/npm/v1/security/advisories/bulk";
        let audit_under = |flags| outgate_with_npm(&format!("run {flags} -- {audit}"));
        audit_under("--download-only --registry npm").says(0, &["reached POST"]);
        audit_under("--download-only --allow npm.example.com").says(22, &["only downloads"]);
    });
}

#[test]
fn a_manager_that_downloads_itself_on_first_use_works() {
    at_each_level(|_| {
        install_npm();
        let download = "#!/bin/sh\ncurl -sf -o /dev/null https://tools.example.com/ || exit";
        write_program("/srv/bin/npm", &NPM.replace("#!/bin/sh", download));
        outgate_with_npm("check --registry npm tools.example.com npm.example.com").ok();
    });
}

#[test]
fn an_unreachable_registry_is_named_and_not_tried_for_ever() {
    at_each_level(|_| {
        let stubborn = NPM.replace(
            "*) curl -sf",
            "*) curl -sf --retry 150 --retry-delay 1 --retry-all-errors",
        );
        write_program("/srv/bin/npm", &stubborn);
        write(
            "/srv/home/.npmrc",
            "registry=https://missing.example.com/\n",
        );
        let ran = outgate_with_npm("run --registry npm -- true");
        ran.says(0, &["cannot reach missing.example.com:443"]);
        assert!(!exists(
            "/srv/home/.local/state/outgate/registries/npm.toml"
        ));
    });
}

#[test]
fn a_manager_that_is_not_installed_is_reported_with_the_fix() {
    at_each_level(|_| {
        // This copy hides any real one, and exits as a shell does for a program that it lacks.
        write_program("/srv/bin/bun", "#!/bin/sh\nexit 127\n");
        let ran = outgate_with_npm("run --registry bun -- true");
        ran.says(125, &["not installed", "--allow"]);
    });
}

#[test]
fn only_a_manager_that_the_project_has_is_said_not_to_run_outside_it() {
    test(|_| {
        sh("mkdir -p /srv/few && ln -s $(which outgate mktemp sleep) /srv/few").ok();
        let line = "PATH=$PWD/bin:/srv/few outgate run --registry cargo -- true";
        let ran = sh(line);
        ran.says(125, &["cargo is not installed, or is not on your PATH"]);
        ran.never_says("outside the project");

        write_program("bin/cargo", "#!/bin/sh\n");
        sh(line).says(125, &["cargo does not run outside the project"]);
    });
}

#[test]
fn a_manager_that_fails_outside_the_project_is_reported_with_the_fix() {
    at_each_level(|_| {
        write_program("/srv/bin/pip", "#!/bin/sh\nexit 1\n");
        let ran = outgate_with_npm("run --registry pip -- true");
        ran.says(125, &["status 1.", "virtual environment", "--allow"]);
    });
}

#[test]
fn a_gradle_that_a_wrapper_installed_outside_is_asked_and_the_projects_wrapper_is_not() {
    with_namespaces(|_| {
        let fetch = |host| format!("#!/bin/sh\ncurl -sf https://{host}.example.com/\n");
        let installed = "/srv/home/.gradle/wrapper/dists/a/b/c/bin/gradle";
        write_program(installed, &fetch("jars"));
        write_program("gradlew", &fetch("planted"));
        // This `PATH` has what the trial needs, and no real Gradle.
        sh("mkdir /srv/few && cd /usr/bin && cp -s $PWD/curl $PWD/mktemp $PWD/sleep /srv/few").ok();
        let mut command = outgate("check --registry gradle jars.example.com planted.example.com");
        let ran = Ran::of(command.env("PATH", "/srv/few"));
        ran.says(1, &["allow jars.example.com", "deny planted.example.com"]);
    });
}

#[test]
fn shared_storage_is_allowed_only_for_the_registrys_own_folder() {
    at_each_level(|_| {
        write_program("/srv/bin/go", GO);
        write_program("/srv/bin/curl", CURL_THAT_IS_REDIRECTED);
        let fetch =
            |path| format!("run --registry go -- curl -sf https://storage.example.com{path}");
        outgate_with_npm(&fetch("/modules/b.zip")).says(0, &["reached GET"]);
        outgate_with_npm(&fetch("/strangers/b.zip")).says(22, &["blocked"]);
    });
}

#[test]
fn uvs_tools_are_writable_in_a_layer() {
    at_each_level(|_| {
        write_program(
            "/srv/bin/uv",
            "#!/bin/sh\ncurl -sf https://pip.example.com/\n",
        );
        let touch = "sh -c 'touch ~/.local/share/uv/tools/.lock'";
        outgate_with_npm(&format!("run --registry uv -- {touch}")).ok();
        assert!(!exists("/srv/home/.local/share/uv"));
    });
}

#[test]
fn a_run_in_the_folder_of_the_users_settings_warns_and_stores_nothing() {
    test(|_| {
        let with_a_default = r#""$HOME/.npmrc" /srv/default"#;
        write_program(
            "/srv/bin/npm",
            &NPM.replace(r#""$HOME/.npmrc""#, with_a_default),
        );
        write("/srv/default", "registry=https://public.example.com/\n");
        write("npmrc", "registry=https://npm.example.com/\n");
        sh("ln -s $PWD/npmrc ~/.npmrc; mkdir /srv/other").ok();
        let check = "check --registry npm npm.example.com";
        outgate_with_npm(check).says(1, &[".npmrc does not count", "not stored"]);

        std::env::set_current_dir("/srv/other").unwrap();
        outgate_with_npm(check)
            .ok()
            .never_says("public.example.com");
        std::env::set_current_dir(PROJECT).unwrap();
        outgate_with_npm(check).ok().never_says("asking npm");
    });
}

#[test]
fn an_answer_that_leaves_out_writable_settings_is_not_stored() {
    test(|_| {
        write_program("/srv/bin/uv", &program_that_fetches_from("pip"));
        let settings = "extra-index-url = ['https://extra.example.com/']\n";
        write("/srv/home/.config/uv/uv.toml", settings);
        let fetch = "--registry uv -- curl -sf https://extra.example.com/";
        outgate_with_npm(&format!("run --write ~/.config/uv {fetch}")).says(22, &["not stored"]);
        outgate_with_npm(&format!("run {fetch}")).ok();
    });
}

fn program_that_fetches_from(host: &str) -> String {
    format!("#!/bin/sh\ncurl -sf -o /dev/null https://{host}.example.com/\n")
}

#[test]
fn each_release_of_yarn_is_asked_for_itself() {
    test(|_| {
        write_program("/srv/classic/yarn", &program_that_fetches_from("classic"));
        write_program("/srv/modern/yarn", &program_that_fetches_from("modern"));
        let check = |release| {
            let words = format!("check --registry yarn {release}.example.com");
            sh(&format!("PATH=/srv/{release}:$PATH outgate {words}")).ok()
        };
        check("classic");
        check("modern");
        check("modern").never_says("asking yarn");

        let choice = "/srv/home/.cache/node/corepack/lastKnownGood.json";
        write(choice, r#"{"yarn": "4.0.0"}"#);
        check("modern").says(0, &["asking yarn"]);
    });
}

#[test]
fn a_node_modules_folder_on_path_counts_unless_it_is_a_workspaces() {
    test(|_| {
        write_program("/srv/bin/npm", &program_that_fetches_from("usual"));
        let own = program_that_fetches_from("own");
        write_program("/srv/project/node_modules/.bin/npm", &own);
        write_program("/srv/tools/node_modules/.bin/npm", &own);
        for (variables, package, host) in [
            ("", "/srv/tools", "own"),
            ("npm_lifecycle_event=test", "/srv/tools", "usual"),
            ("", "/srv/project", "usual"),
        ] {
            let path = format!("{package}/node_modules/.bin:/srv/bin:$PATH");
            let script = format!(
                "rm -rf ~/.local/state; mkdir -p member; cd member
                {variables} PATH={path} outgate check --registry npm {host}.example.com"
            );
            sh(&script).ok();
        }
    });
}
