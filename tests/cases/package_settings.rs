//! Where package rules come from, how their layers add up, and what a run says about them.
//!
//! The lab's origin answers every path, so a file's URL stands for a release here.

use rustix::process::Signal;

use super::check::verdicts;
use super::managed::install;
use crate::lab::caches::CACHES;
use crate::lab::*;

const OWN_POLICY: &str = "/srv/home/.config/outgate/policy.toml";
const MARKED: &str =
    "[network.domains]\n'npm.example.com' = { action = 'allow', packages = 'npm' }\n";
/// A stand-in for npm or Go, as far as discovery needs one.
const MANAGER: &str = "#!/bin/sh\ncurl -sf -o /dev/null https://npm.example.com/\n";

/// A script that prints the status of a request for a release's file.
fn fetch(name: &str, version: &str) -> String {
    status_of(&format!("{name}/-/{name}-{version}.tgz"))
}

fn status_of(path: &str) -> String {
    format!("curl -s -o /dev/null -w '%{{http_code}} ' https://npm.example.com/{path};")
}

fn write_own_policy(packages: &str) {
    write(OWN_POLICY, format!("{MARKED}[packages]\n{packages}\n"));
}

/// Writes npm's lockfile with version 1.0.0 of each of these packages.
fn write_lockfile(path: &str, names: &[&str]) {
    let mut packages = serde_json::json!({ "": { "name": "app" } });
    for name in names {
        packages[format!("node_modules/{name}")] = serde_json::json!({ "version": "1.0.0" });
    }
    let lockfile = serde_json::json!({ "lockfileVersion": 3, "packages": packages });
    write(path, lockfile.to_string());
}

fn trust(policy: &str) -> Ran {
    write("outgate.toml", policy);
    sh("outgate trust --yes")
}

#[test]
fn a_flag_denies_a_release_on_a_marked_host() {
    at_each_level(|_| {
        write_own_policy("");
        let both = fetch("a", "1.0.0") + &fetch("a", "1.1.0");
        assert_eq!(run("", &both).out, "200 200 ");
        assert_eq!(run("--deny-package npm:a@1.1.0", &both).out, "200 403 ");
    });
}

#[test]
fn a_registrys_hosts_are_marked_even_if_an_earlier_release_stored_them() {
    test(|_| {
        write_program("/srv/bin/npm", MANAGER);
        run("--registry npm", "true").ok();
        let stored = read("/srv/home/.local/state/outgate/registries/npm.toml");
        assert_contains(&stored, "npm.example.com");
        assert_lacks(&stored, "packages");

        let script = fetch("a", "1.0.0") + &fetch("b", "1.0.0");
        let ran = run("--registry npm --deny-package npm:b", &script);
        assert_eq!(ran.out, "200 403 ");
    });
}

#[test]
fn another_managers_registry_on_the_same_host_passes_once_it_is_named() {
    test(|_| {
        write_program("/srv/bin/npm", MANAGER);
        write_program("/srv/bin/go", MANAGER);
        let settings = "GOPROXY=https://npm.example.com/go|direct\n";
        write("/srv/home/.config/go/env", settings);
        let script = status_of("go/example.com/m/@v/v1.0.0.zip") + &fetch("b", "1.0.0");
        let flags = "--registry npm --deny-package npm:b";
        assert_eq!(run(flags, &script).out, "403 403 ");
        let with_go = run(&format!("{flags} --registry go"), &script);
        assert_eq!(with_go.out, "200 403 ");
    });
}

#[test]
fn rules_that_apply_to_no_host_get_a_warning() {
    test(|_| {
        run("--min-age 7d", "true").says(0, &["apply to no host", "--registry"]);
        write_own_policy("");
        assert_eq!(run("--min-age 7d", "true").ok().err, "");
    });
}

#[test]
fn a_bad_flag_stops_the_run_and_is_named() {
    test(|_| {
        write("notes.txt", "hello");
        sh("mkfifo pipe; truncate -s 65M huge").ok();
        for (flags, cause) in [
            ("--min-age 7", "--min-age"),
            ("--deny-package left-pad", "npm:NAME"),
            ("--locked absent.json", "absent.json"),
            ("--locked notes.txt", "not a lockfile"),
            ("--locked pipe", "not a regular file"),
            ("--locked huge", "64 MiB"),
        ] {
            run(flags, "true").says(125, &[cause]);
        }
    });
}

#[test]
fn check_tells_a_package_from_a_host_and_explains_a_bad_one() {
    test(|_| {
        let flags = "--allow npm:443 --deny-package npm:a";
        assert_eq!(verdicts(flags, "npm:443 npm:a npm:b"), "allow deny allow");
        for text in ["npm:a@1", "npm:a*"] {
            sh(&format!("outgate check '{text}'")).says(2, &["one whole version"]);
        }
    });
}

#[test]
fn lockfiles_add_up_in_one_layer_and_narrow_across_layers() {
    test(|_| {
        write_lockfile("ab.json", &["a", "b"]);
        write_lockfile("c.json", &["c"]);
        let flags = "--locked ab.json --locked c.json";
        let all = "npm:a@1.0.0 npm:b@1.0.0 npm:c@1.0.0 npm:d@1.0.0";
        assert_eq!(verdicts(flags, all), "allow allow allow deny");

        write_lockfile("/srv/home/.config/outgate/own.json", &["b", "c", "d"]);
        write_own_policy("locked = ['own.json']");
        assert_eq!(verdicts(flags, all), "deny allow allow deny");
        sh(&format!("outgate policy {flags} >printed.toml")).ok();
        assert_eq!(
            verdicts("--config printed.toml", all),
            "deny allow allow deny"
        );
    });
}

#[test]
fn serve_keeps_a_lockfile_as_it_was_at_the_start() {
    test(|_| {
        write_lockfile("lock.json", &["a"]);
        write_own_policy("");
        let mut proxy = Server::start(&format!("--locked lock.json {}", tls::WITH_LAB_CA));
        write_lockfile("lock.json", &["a", "b"]);
        signal(&proxy.child, Signal::HUP);
        proxy.await_line("reloaded the policy");

        let both = fetch("a", "1.0.0") + &fetch("b", "1.0.0");
        let script = format!("export https_proxy=http://127.0.0.1:{}; {both}", proxy.port);
        assert_eq!(sh(&script).out, "200 403 ");
        assert_eq!(run("--locked lock.json", &both).out, "200 200 ");
    });
}

#[test]
fn a_reload_under_run_adds_package_rules_and_lifts_none() {
    test(|_| {
        write_own_policy("deny = ['npm:a']");
        let second = fetch("b", "1.0.0");
        let first = fetch("a", "1.0.0");
        let then = format!("until [ $({second}) = 403 ]; do sleep 0.05; done; {first}");
        let under_way = UnderWay::start("install", "--quiet", &second, &then);
        write_own_policy("deny = ['npm:b']");
        assert_eq!(under_way.finish().out, "200 403 ");
        assert_eq!(run("", &first).out, "200 ");
    });
}

#[test]
fn no_later_layer_loosens_the_managed_rules() {
    test(|_| {
        write_lockfile("/srv/a.json", &["a"]);
        write_lockfile("ab.json", &["a", "b"]);
        write_own_policy("exempt = ['npm:*']\nindexes.other = ['https://npm.example.com/go/']");
        let flags = "--min-age 1h --locked ab.json";
        let check = || sh(&format!("outgate check {flags} npm:a@1.0.0 npm:b@1.0.0"));
        check().ok().never_says("old");
        sh("outgate policy").says(0, &["/go/"]);

        install("[packages]\nmin_age = '7d'\nlocked = ['/srv/a.json']\n");
        let warnings = ["shorter one is ignored", "`exempt` is ignored"];
        check().says(1, &["at least 7 days old", "deny npm:b@1.0.0"]);
        check().says(1, &warnings);
        sh("outgate policy").ok().never_says("/go/");
    });
}

#[test]
fn a_named_file_that_drops_the_users_package_rules_gets_a_notice() {
    test(|_| {
        write_own_policy("min_age = '7d'");
        write("other.toml", MARKED);
        run("--config other.toml", "true").says(0, &["replaces your own policy"]);
        assert_eq!(run("--config other.toml --min-age 8d", "true").err, "");
    });
}

#[test]
fn trust_shows_what_a_project_exempts() {
    test(|_| {
        let policy = "[packages]\nexempt = ['npm:*']\nindexes.other = ['https://example.com/x']";
        let lines = [
            "! install npm:*",
            "! fetch what is under https://example.com/x/",
        ];
        trust(policy).says(0, &lines);
    });
}

#[test]
fn a_project_can_only_lengthen_the_minimum_age() {
    test(|_| {
        write_own_policy("min_age = '7d'");
        trust("[packages]\nmin_age = '1h'").ok();
        sh("outgate policy").says(0, &["7days"]);
        trust("[packages]\nmin_age = '9d'").ok();
        sh("outgate policy").says(0, &["9days"]);
    });
}

#[test]
fn a_project_cannot_have_files_outside_it_read() {
    test(|_| {
        write_lockfile("inside.json", &["a"]);
        write_lockfile("/srv/outside.json", &["a"]);
        sh("ln -s /srv/outside.json link.json").ok();
        trust("[packages]\nlocked = ['inside.json']").ok();
        run("", "true").ok();
        for path in ["../outside.json", "link.json"] {
            trust(&format!("[packages]\nlocked = ['{path}']")).ok();
            run("", "true").says(125, &["in the project"]);
        }
        trust("[packages]\nadvisories = ['osv']").says(2, &["cannot set `packages.advisories`"]);
    });
}

#[test]
fn the_log_the_report_and_the_summary_name_packages() {
    test(|_| {
        write_own_policy("");
        write_lockfile("lock.json", &["a"]);
        let script = fetch("a", "1.0.0").repeat(2) + &fetch("b", "1.0.0");
        let ran = run(
            "--locked lock.json --log /srv/log --report /srv/report",
            &script,
        );
        ran.says(
            0,
            &["npm:b@1.0.0: not in the lockfile", "update the lockfile"],
        );
        ran.never_says("--allow");

        let log = records("/srv/log");
        let refused = log.iter().find(|line| line["decision"] == "deny").unwrap();
        assert_eq!(refused["package"], "pkg:npm/b@1.0.0");
        let report: serde_json::Value = serde_json::from_str(&read("/srv/report")).unwrap();
        assert_eq!(report["packages"], serde_json::json!(["pkg:npm/a@1.0.0"]));
        sh("outgate report /srv/report").says(0, &["`pkg:npm/a@1.0.0`"]);
    });
}

#[test]
fn a_lockfile_switches_off_npms_audit_unless_the_user_has_set_it() {
    test(|_| {
        write_own_policy("");
        write_lockfile("lock.json", &["a"]);
        let audit = |flags| run(flags, "echo $npm_config_audit").out;
        assert_eq!(audit("--min-age 7d"), "\n");
        assert_eq!(audit("--locked lock.json"), "false\n");
        assert_eq!(audit("--locked lock.json --env npm_config_audit=1"), "1\n");
    });
}

#[test]
fn the_users_own_cache_is_set_aside_for_the_kinds_that_are_judged() {
    with_namespaces(|_| {
        write_own_policy("");
        write("/srv/home/.npm/_cacache/npm", "npm ");
        write("/srv/home/.cache/yarn/yarn", "yarn ");
        write("/srv/home/.cache/pip/pip", "pip ");
        let script = "cat ~/.npm/_cacache/npm ~/.cache/yarn/yarn ~/.cache/pip/pip";
        assert_eq!(run("", script).out, "npm yarn pip ");
        assert_eq!(run("--min-age 7d", script).out, "pip ");
        assert_eq!(run("--min-age 7d --mode read-only", script).out, "pip ");
        assert_eq!(run("--min-age 7d --mode full-access", script).out, "pip ");
    });
}

#[test]
fn a_slip_gets_a_message_that_names_it_once() {
    test(|_| {
        write_own_policy("");
        let outgate = |words: &str| sh(&format!("outgate {words}"));
        outgate("check --min-age 7 a.example.com").says(2, &["needs a unit, as in 7d or 7h"]);
        outgate("check --deny npm:a a.example.com").says(2, &["--deny-package"]);
        outgate("check --locked npm a.example.com").says(2, &["cannot use a lockfile"]);
        outgate("check npm:a@1").says(2, &["deny npm:a@1  name one package"]);
        outgate("check pkg:npm/a@1.0.0").says(2, &["deny pkg:npm/a@1.0.0  name one package"]);
        let refused = outgate("check --deny-package npm:a@1.1 a.example.com");
        assert_eq!(refused.err.matches("is not a whole version").count(), 1);
    });
}

#[test]
fn check_says_that_it_leaves_a_packages_url_open() {
    test(|_| {
        write("/srv/policy.toml", shopper::HOSTS);
        let url = format!("{}/js/a", registry::INDEX_HOST);
        let check = |flags: &str| {
            sh(&format!(
                "outgate check --config /srv/policy.toml {flags} {url}"
            ))
        };
        check("").ok().never_says("package rules");
        check("--deny-package npm:a").says(0, &["unless the package rules refuse it"]);
    });
}

/// Each has a file of settings, its text, and where the manager then keeps packages.
const MOVED_CACHES: &[(&str, &str, &str)] = &[
    (".npmrc", "cache=/srv/moved", "/srv/moved/_cacache"),
    (".npmrc", "cache = ${HOME}/moved\r\n", "/srv/home/moved"),
    (".npmrc", "store-dir=~/moved", "/srv/home/moved"),
    (
        ".config/pnpm/config.yaml",
        "storeDir: /srv/moved",
        "/srv/moved",
    ),
    (".yarnrc", "cache-folder \"/srv/moved\"", "/srv/moved"),
    (".yarnrc", "--install.cache-folder /srv/moved", "/srv/moved"),
    (".yarnrc.yml", "globalFolder: moved", "/srv/home/moved"),
    (
        ".bunfig.toml",
        "[install.cache]\ndir = '/srv/moved'",
        "/srv/moved",
    ),
    (
        ".config/pip/pip.conf",
        "[global]\ncache-dir = /srv/moved",
        "/srv/moved",
    ),
    (
        ".config/uv/uv.toml",
        "cache-dir = '/srv/moved'",
        "/srv/moved",
    ),
    (
        ".config/pypoetry/config.toml",
        "cache-dir = '/srv/moved'",
        "/srv/moved/artifacts",
    ),
];

#[test]
fn a_cache_that_the_settings_have_moved_is_set_aside_too() {
    test(|_| {
        write("/srv/policy.toml", shopper::HOSTS);
        for (file, text, cache) in MOVED_CACHES {
            write(format!("/srv/home/{file}"), text);
            write(format!("{cache}/entry"), "cached");
            let script = format!("cat {cache}/entry; mkdir -p {cache}/new");
            let seen = |flags: &str| {
                run(&format!("--config /srv/policy.toml {flags}"), &script)
                    .ok()
                    .out
            };
            assert_eq!(seen(""), "cached", "{text}");
            assert_eq!(seen("--min-age 7d"), "", "{text}");
            assert!(!exists(format!("{cache}/new")), "{text}");
            sh(&format!("rm /srv/home/{file}")).ok();
        }
    });
}

#[test]
fn a_variable_leads_to_the_layer_of_a_moved_cache_where_there_are_no_mounts() {
    without_namespaces(|_| {
        write_own_policy("min_age = '7d'");
        write("/srv/home/.npmrc", "store-dir=/srv/moved");
        write("/srv/moved/entry", "cached");
        for variable in ["npm_config_store_dir", "pnpm_config_store_dir"] {
            let script =
                format!("test ${variable} && cd ${variable} && rm -f new && ls && touch new");
            assert_eq!(run("", &script).ok().out, "");
        }
        assert_eq!(sh("ls /srv/moved").out, "entry\n");
    });
}

#[test]
fn pnpm_is_told_its_usual_store_unless_a_setting_names_another() {
    with_namespaces(|_| {
        let store = || run("", "echo -n $pnpm_config_store_dir").ok().out;
        assert_eq!(store(), "");
        write("pnpm-lock.yaml", "");
        assert_eq!(store(), "/srv/home/.local/share/pnpm/store");
        write("pnpm-workspace.yaml", "storeDir: store");
        assert_eq!(store(), "");
        write("pnpm-workspace.yaml", "");
        write("/srv/home/.config/pnpm/config.yaml", "storeDir: /srv/moved");
        assert_eq!(store(), "");
    });
}

#[test]
fn a_cache_that_cannot_be_set_aside_gets_a_warning() {
    without_namespaces(|_| {
        write_own_policy("min_age = '7d'");
        write("/srv/home/.npm/_cacache/entry", "");
        let warning = "_cacache aside";
        run("", "true").ok().never_says(warning);
        run("--write /srv/home/.npm", "true").says(0, &[warning]);
    });
}

#[test]
fn cache_layers_are_shared_only_under_the_same_rules() {
    at_each_level(|_| {
        write_own_policy("");
        write("/srv/home/.npm/_cacache/entry", "");
        write_lockfile("lock.json", &["a"]);
        let visit = |flags: &str| {
            let script = "mkdir -p ~/.npm/_cacache; cd ~/.npm/_cacache; cat seen; echo -n x >>seen";
            run(flags, script).out
        };
        for flags in ["", "--min-age 1d", "--min-age 7d", "--locked lock.json"] {
            assert_eq!(visit(flags), "", "{flags}");
            assert_eq!(visit(flags), "x", "{flags}");
        }
        write("lock.json", read("lock.json").replace("app", "renamed"));
        assert_eq!(visit("--locked lock.json"), "xx");
        write_lockfile("lock.json", &["b"]);
        assert_eq!(visit("--locked lock.json"), "");
    });
}

#[test]
fn only_the_layers_of_the_latest_rules_are_kept_and_clean_removes_them() {
    at_each_level(|_| {
        write_own_policy("");
        let visit = |days: u32| {
            let script = "mkdir -p ~/.cache; cat ~/.cache/seen; echo -n x >>~/.cache/seen";
            run(&format!("--min-age {days}d"), script).out
        };
        for days in 0..=6 {
            visit(days);
        }
        let listed = sh("outgate cache list").ok().out;
        let labels = listed
            .lines()
            .filter_map(|row| row.split_once("(under package rules "));
        let labels: std::collections::BTreeSet<_> = labels.map(|(_, label)| label).collect();
        assert_eq!(labels.len(), 4, "{listed}");
        assert_eq!([0, 3, 2].map(visit), ["x", "x", ""]);
        sh("outgate cache clean").ok();
        assert_eq!(sh(&format!("ls {CACHES}")).out, "");
    });
}

#[test]
fn the_summary_has_one_line_for_a_package_and_a_bound_on_packages() {
    test(|_| {
        let registry = registry::Registry::start();
        let versions: Vec<_> = (0..500).map(|patch| format!("1.0.{patch}")).collect();
        let young: Vec<_> = versions.iter().map(|one| (one.as_str(), 1)).collect();
        registry.npm("busy", &young);
        for number in 1..=11 {
            registry.npm(&format!("quiet{number}"), &young[..1]);
        }
        let rule = "'index.example.com' = { action = 'allow', packages = 'npm' }";
        write_rules(OWN_POLICY, &[rule]);
        let index = registry::INDEX_HOST;
        let script = format!("curl -s {index}/js/busy {index}/js/busy '{index}/js/quiet[1-11]'");
        let ran = run("--min-age 7d --report /srv/report", &script);
        ran.says(
            0,
            &["12 packages", "npm:busy@1.0.499 and 499 more", "and 2 more"],
        );
        assert_eq!(ran.err.lines().count(), 12, "{}", ran.err);
        sh("outgate report /srv/report").says(0, &["`pkg:npm/quiet9@1.0.0`"]);
    });
}
