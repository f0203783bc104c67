//! Shims confine a plain `npm install`.

use crate::lab::*;

/// To discovery it looks like npm. `npm do SCRIPT` runs the script, as an install would.
const NPM: &str = r#"#!/bin/sh
case $1 in
do) shift; exec sh -c "$@" ;;
config) echo https://npm.example.com/ ;;
*) curl -sf https://npm.example.com/ ;;
esac
"#;

fn add_shim_for_npm() {
    write_program("/srv/bin/npm", NPM);
    sh("outgate shim add npm").ok();
}

/// The shim starts the real binary, so the test's level has to come from a policy.
fn with_shims(script: &str) -> Ran {
    let level = match Level::current() {
        Level::Full => "full",
        Level::Namespaces => "namespaces",
        Level::Landlock | Level::OldLandlock => "landlock",
    };
    let policy = format!("sandbox.isolation = '{level}'");
    write("/srv/home/.config/outgate/policy.toml", policy);
    sh(&format!("export PATH=$(outgate shim path):$PATH; {script}"))
}

#[test]
fn a_shim_confines_its_program_to_its_registry() {
    at_each_level(|_| {
        add_shim_for_npm();
        with_shims("npm install").says(0, &["reached"]);
        let stray = "npm do 'curl -sSf drop.example.org'";
        with_shims(stray).says(22, &["--allow drop.example.org:80", "outgate.toml"]);
        sh(stray).ok();
    });
}

#[test]
fn arguments_and_the_status_pass_unchanged() {
    test(|_| {
        add_shim_for_npm();
        let ran = with_shims(r#"npm do 'printf "[%s]" "$@"; exit 9' sh -- --help 'a b' ''"#);
        ran.says(9, &["[--][--help][a b][]"]);
    });
}

#[test]
fn inside_a_sandbox_a_shim_runs_the_real_program() {
    at_each_level(|_| {
        add_shim_for_npm();
        let by_path = "/srv/home/.config/outgate/shims/npm";
        for npm in ["npm", by_path] {
            let script = format!("outgate run -- {npm} do 'curl -sSf https://npm.example.com/'");
            let ran = with_shims(&script);
            ran.says(22, &["--allow npm.example.com:443"]);
            ran.never_says("asking npm");
        }
    });
}

#[test]
fn no_variable_makes_a_shim_skip_the_sandbox() {
    test(|_| {
        add_shim_for_npm();
        with_shims("OUTGATE_SANDBOX=1 npm do 'curl -sSf drop.example.org'").says(22, &[]);
    });
}

#[test]
fn a_profile_of_the_shims_name_is_added() {
    test(|_| {
        write_program("/srv/bin/tool", "#!/bin/sh\ncurl -sSf www.example.com\n");
        sh("outgate shim add tool").ok();
        with_shims("tool").says(22, &[]);
        let profile = "/srv/home/.config/outgate/profiles/tool.toml";
        write_rules(profile, &[r#""www.example.com" = "allow""#]);
        with_shims("tool").ok();
    });
}

#[test]
fn from_a_subfolder_the_managers_project_is_writable() {
    at_each_level(|_| {
        add_shim_for_npm();
        write("member/src/index.js", "");
        write("member/package.json", "{}");
        let touch = |path| with_shims(&format!("cd member/src; npm do 'touch {path}'"));
        touch("../built").ok();
        touch("../../built").says(1, &[]);
        write("package-lock.json", "{}");
        sh("git init -q").ok();
        touch("../../built").ok();
    });
}

#[test]
fn a_stray_manifest_makes_neither_the_home_nor_anything_above_the_repository_writable() {
    test(|_| {
        add_shim_for_npm();
        sh("touch ~/package.json package.json; mkdir ~/notes; git init -q clone").ok();
        for folder in ["~/notes", "clone"] {
            let script = format!("cd {folder}; npm do 'touch ../probe'");
            with_shims(&script).says(1, &["Read-only file system"]);
        }
    });
}

#[test]
fn outside_a_repository_a_stray_lockfile_does_not_outweigh_a_closer_manifest() {
    test(|_| {
        add_shim_for_npm();
        write("package-lock.json", "{}");
        write("unpacked/package.json", "{}");
        let script = "cd unpacked; npm do 'touch ../probe'";
        with_shims(script).says(1, &["Read-only file system"]);
        sh("rm unpacked/package.json").ok();
        with_shims(script).says(0, &["the project is /srv/project"]);
    });
}

#[test]
fn the_command_cannot_change_a_shim() {
    with_namespaces(|_| {
        add_shim_for_npm();
        let script = "echo >>$(outgate shim path)/npm";
        closed("--mode full-access", script, Refused::ReadOnly);
    });
}

#[test]
fn shims_are_listed_and_removed() {
    test(|_| {
        add_shim_for_npm();
        let listed = with_shims("outgate shim list").ok();
        assert_eq!(
            listed.out,
            "npm  outgate run --registry npm -- /srv/bin/npm\n"
        );
        assert_eq!(listed.err, "");
        let removed = sh("outgate shim remove npm npm").ok();
        assert_eq!(
            removed.out,
            "npm has no shim any more, and runs unconfined\n"
        );
        assert_eq!(sh("outgate shim list").ok().out, "");
        sh("outgate shim remove npm").says(2, &["no shim named npm"]);
    });
}

#[test]
fn a_shim_that_does_not_come_first_on_the_path_is_pointed_out() {
    test(|_| {
        add_shim_for_npm();
        sh("PATH=$PATH:$(outgate shim path) outgate shim list").says(0, &["export PATH="]);
    });
}

#[test]
fn a_shim_whose_program_is_missing_says_so() {
    test(|_| {
        sh("outgate shim add missing").says(0, &["not installed"]);
        with_shims("missing").says(127, &["only its shim"]);
    });
}

#[test]
fn a_name_with_a_folder_or_shell_syntax_is_refused() {
    test(|_| {
        for name in ["../npm", "'a;b'", "outgate", "''"] {
            sh(&format!("outgate shim add {name}")).says(2, &[]);
        }
        assert!(!exists("/srv/home/.config/outgate"));
    });
}
