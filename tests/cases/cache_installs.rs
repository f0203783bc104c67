//! A run says when a program was installed only in a cache layer.

use crate::lab::*;

const ONLY_HERE: &str = "only for sandboxed runs in this project";
const CARGO_INSTALL: &str = "install -D /bin/true ~/.cargo/bin/tool";

#[test]
fn the_run_that_installs_a_program_says_so_in_one_line() {
    at_each_level(|_| {
        write_program("/srv/home/.cargo/bin/cargo", "");
        let line = format!(
            "outgate: \"/srv/home/.cargo/bin/tool\" went into a cache layer, and exists {ONLY_HERE}\n"
        );
        assert_eq!(run("", CARGO_INSTALL).err, line);
        let later = "~/.cargo/bin/tool && touch ~/.cargo/bin/notes ~/.cargo/other";
        assert_eq!(run("", later).ok().err, "");
    });
}

#[test]
fn a_run_beside_another_says_so_too() {
    at_each_level(|_| {
        write("/srv/home/.cargo/config.toml", "[net]\nretry = 1\n");
        let other = Background::start("");
        run("", CARGO_INSTALL).says(0, &["/srv/home/.cargo/bin/tool"]);
        other.end();
    });
}

#[test]
fn a_global_npm_package_in_a_layered_prefix_is_named() {
    at_each_level(|_| {
        let script = "mkdir -p ~/.cache/npm/bin; ln -s ../lib/cli.js ~/.cache/npm/bin/tool";
        run("", script).says(0, &["/srv/home/.cache/npm/bin/tool", ONLY_HERE]);
    });
}

#[test]
fn a_gems_program_is_named_and_a_link_to_a_folder_of_programs_is_not_followed() {
    at_each_level(|_| {
        let script = "install -D /bin/true ~/.gem/ruby/3.1.0/bin/rake
            install -D /bin/true bin/own; ln -s $PWD ~/.gem/ruby/linked; test -x ~/.gem/ruby/linked/bin/own";
        let ran = run("", script);
        ran.says(0, &["/srv/home/.gem/ruby/3.1.0/bin/rake"]);
        ran.never_says("own");
    });
}

#[test]
fn a_uv_tool_is_named() {
    at_each_level(|_| {
        let script = "export UV_TOOL_DIR=~/.cache/tools
            outgate run -- sh -c 'mkdir -p $UV_TOOL_DIR/ruff; touch $UV_TOOL_DIR/ruff/uv-receipt.toml'";
        sh(script).says(0, &["\"/srv/home/.cache/tools/ruff\"", ONLY_HERE]);
    });
}

#[test]
fn the_report_names_the_program() {
    at_each_level(|_| {
        run("--quiet --report /srv/report.json", CARGO_INSTALL).ok();
        let report: serde_json::Value = serde_json::from_str(&read("/srv/report.json")).unwrap();
        assert_eq!(
            report["installed_in_caches"][0],
            "/srv/home/.cargo/bin/tool"
        );
    });
}

#[test]
fn a_quiet_run_and_one_that_keeps_nothing_say_nothing() {
    at_each_level(|_| {
        assert_eq!(run("--quiet", CARGO_INSTALL).ok().err, "");
        assert_eq!(run("--mode read-only", CARGO_INSTALL).ok().err, "");
    });
}
