//! The package managers wrote the samples, apart from cargo's. Hosts and hashes are replaced.

use super::*;
use crate::LockedRelease;

const NPM_1: &str = include_str!("samples/npm-1.json");
const NPM_2: &str = include_str!("samples/npm-2.json");
const NPM_3: &str = include_str!("samples/npm-3.json");
const PNPM_5: &str = include_str!("samples/pnpm-5.yaml");
const PNPM_6: &str = include_str!("samples/pnpm-6.yaml");
const PNPM_9: &str = include_str!("samples/pnpm-9.yaml");
const YARN_1: &str = include_str!("samples/yarn-1.lock");
const YARN_4: &str = include_str!("samples/yarn-4.lock");
const BUN: &str = include_str!("samples/bun-2.lock");
const UV: &str = include_str!("samples/uv-1.toml");
const POETRY: &str = include_str!("samples/poetry-2.toml");
const PYLOCK: &str = include_str!("samples/pylock-1.toml");
const CARGO: &str = include_str!("samples/cargo-4.toml");

const SAMPLES: [(&str, Format); 13] = [
    (NPM_1, Format::Npm),
    (NPM_2, Format::Npm),
    (NPM_3, Format::Npm),
    (PNPM_5, Format::Pnpm),
    (PNPM_6, Format::Pnpm),
    (PNPM_9, Format::Pnpm),
    (YARN_1, Format::YarnClassic),
    (YARN_4, Format::YarnBerry),
    (BUN, Format::Bun),
    (UV, Format::Uv),
    (POETRY, Format::Poetry),
    (PYLOCK, Format::Pylock),
    (CARGO, Format::Cargo),
];

/// The samples for npm's registry all lock one project. It has an alias, a dependency by URL, a
/// workspace, a local folder and a peer.
const PROJECT: [&str; 6] = [
    "npm:@types/ms@0.7.34",
    "npm:isarray@2.0.5",
    "npm:ms@2.0.0",
    "npm:ms@2.1.3",
    "npm:react@19.0.0",
    "npm:use-sync-external-store@1.4.0",
];

fn releases(text: &str) -> Vec<String> {
    let entries = read(text).unwrap().releases;
    let mut releases: Vec<_> = entries.iter().map(|e| e.release.to_string()).collect();
    releases.sort();
    releases
}

fn left_out(text: &str) -> Vec<String> {
    let left_out = read(text).unwrap().left_out;
    left_out.iter().map(ToString::to_string).collect()
}

fn entry(text: &str, name: &str) -> LockedRelease {
    let mut entries = read(text).unwrap().releases.into_iter();
    entries.find(|e| e.release.name.as_str() == name).unwrap()
}

fn files(text: &str, name: &str) -> Vec<String> {
    let files = entry(text, name).files;
    files.into_iter().map(String::from).collect()
}

fn index(text: &str, name: &str) -> Option<String> {
    entry(text, name).index.map(String::from)
}

fn error(text: &str) -> String {
    read(text).unwrap_err().to_string()
}

fn npm(packages: &str) -> String {
    format!(r#"{{"lockfileVersion": 3, "packages": {{{packages}}}}}"#)
}

fn pnpm(version: &str, key: &str, fields: &str) -> String {
    format!("lockfileVersion: {version}\npackages:\n  '{key}': {{{fields}}}\n")
}

fn yarn(block: &str) -> String {
    format!("# yarn lockfile v1\n\n{block}\n")
}

fn berry(resolution: &str) -> String {
    format!("__metadata:\n  version: 8\n\"key\":\n  resolution: \"{resolution}\"\n")
}

#[test]
fn the_format_is_told_by_the_content() {
    for (text, format) in SAMPLES {
        assert_eq!(read(text).unwrap().format, format);
    }
}

#[test]
fn each_manager_locks_the_same_releases() {
    for text in [NPM_2, NPM_3, PNPM_5, PNPM_6, PNPM_9, YARN_1, YARN_4, BUN] {
        assert_eq!(releases(text), PROJECT, "{text}");
    }
    for text in [UV, POETRY, PYLOCK] {
        let expected = ["pypi:six@1.16.0", "pypi:typing-extensions@4.12.2"];
        assert_eq!(releases(text), expected, "{text}");
    }
}

#[test]
fn only_the_git_dependency_is_reported_as_left_out() {
    for text in [
        NPM_1, NPM_2, NPM_3, PNPM_9, YARN_1, UV, POETRY, PYLOCK, CARGO,
    ] {
        let expected = ["from-git does not come from a registry"];
        assert_eq!(left_out(text), expected, "{text}");
    }
    for text in [PNPM_6, YARN_4, BUN] {
        assert!(left_out(text).is_empty(), "{text}");
    }
}

#[test]
fn the_way_a_file_is_saved_makes_no_difference() {
    for (text, _) in SAMPLES {
        let saved = format!("\u{feff}\r\n{}\r\n", text.replace('\n', " \r\n"));
        assert_eq!(read(&saved).unwrap().releases, read(text).unwrap().releases);
    }
}

#[test]
fn npm_1_is_a_tree() {
    // npm 6 has no workspaces.
    let mut expected = PROJECT.to_vec();
    expected.retain(|release| *release != "npm:ms@2.0.0");
    assert_eq!(releases(NPM_1), expected);
    let nested = r#"{"lockfileVersion": 1, "dependencies": {
        "a": {"version": "1.0.0", "resolved": false, "dependencies": {
            "b": {"version": "2.0.0"},
            "inside": {"version": "3.0.0", "bundled": true}}}}}"#;
    assert_eq!(releases(nested), ["npm:a@1.0.0", "npm:b@2.0.0"]);
}

#[test]
fn npm_fetches_what_the_project_bundles_but_not_what_a_package_does() {
    let text = npm(r#"
        "node_modules/own": {"version": "1.0.0", "inBundle": true, "integrity": "sha512-AAAA"},
        "node_modules/a/node_modules/inside": {"version": "1.0.0", "inBundle": true}"#);
    assert_eq!(releases(&text), ["npm:own@1.0.0"]);
}

#[test]
fn a_workspace_is_not_taken_for_an_installed_package() {
    let text = npm(r#""my_node_modules/a": {"version": "1.0.0"}"#);
    assert!(releases(&text).is_empty());
}

#[test]
fn a_release_in_several_folders_is_given_once() {
    let text = npm(r#"
        "node_modules/a/node_modules/@s/c": {"version": "1.0.0"},
        "node_modules/b/node_modules/@s/c": {"version": "v1.0.0"}"#);
    assert_eq!(releases(&text), ["npm:@s/c@1.0.0"]);
}

#[test]
fn a_url_loses_its_login_and_its_fragment() {
    let url = "https://me:secret@npm.example.com/a.tgz?q=1#hash";
    let text = npm(&format!(
        r#""node_modules/a": {{"version": "1.0.0", "resolved": "{url}"}}"#
    ));
    assert_eq!(files(&text, "a"), ["https://npm.example.com/a.tgz?q=1"]);
}

#[test]
fn an_invalid_entry_admits_nothing_and_is_reported_safely() {
    let text = npm(r#"
        "node_modules/\u001b[2J": {"version": "1.0.0"},
        "node_modules/a": {"optional": true},
        "node_modules/b": {"version": "1.0.0", "resolved": "https://"}"#);
    assert!(releases(&text).is_empty());
    let expected = ["\\u{1b}[2J", "a", "b"];
    let expected = expected.map(|name| format!("{name} lacks a valid name, version or URL"));
    assert_eq!(left_out(&text), expected);
}

#[test]
fn files_and_indexes_are_given_where_the_format_has_them() {
    let react = ["https://npm.example.com/react/-/react-19.0.0.tgz"];
    for text in [NPM_1, NPM_2, YARN_1] {
        assert_eq!(files(text, "react"), react);
    }
    for text in [NPM_3, PNPM_9, YARN_4, BUN] {
        assert!(files(text, "react").is_empty());
    }
    let six = ["six-1.16.0.tar.gz", "six-1.16.0-py2.py3-none-any.whl"];
    let six = six.map(|name| format!("https://files.example.com/{name}"));
    for text in [UV, PYLOCK] {
        assert_eq!(files(text, "six"), six);
        let found = index(text, "six");
        assert_eq!(found.unwrap(), "https://pypi.example.com/simple");
    }
}

#[test]
fn pnpm_keys_lose_their_peers_and_patches() {
    let cases = [
        ("5.3", "/@s/a_b/1.0.0_@s+peer@2.0.0"),
        ("5.4", "/@s/a_b/1.0.0_hk5zo3nlbhpkbzqj"),
        (
            "'6.1'",
            "/@s/a_b@1.0.0(patch_hash=x)(@s/peer@2.0.0(c@1.0.0))",
        ),
        ("'9.0'", "@s/a_b@1.0.0"),
        ("'9.0'", "@s/a_b@work:1.0.0"),
    ];
    for (version, key) in cases {
        let text = pnpm(version, key, "resolution: {integrity: x}");
        assert_eq!(releases(&text), ["npm:@s/a_b@1.0.0"], "{key}");
    }
}

#[test]
fn pnpm_gives_the_file_of_another_registry() {
    let url = "https://npm.example.com/download/a/1.0.0/f00d";
    let resolution = format!("resolution: {{tarball: '{url}'}}");
    let named = format!("{resolution}, name: a, version: 1.0.0");
    for text in [
        pnpm("5.4", "npm.example.com/a/1.0.0", &named),
        pnpm("'6.0'", "npm.example.com/a@1.0.0", &named),
        pnpm("'6.0'", "npm.example.com/a/1.0.0(b@2.0.0)", &named),
        pnpm("'9.0'", "a@1.0.0", &resolution),
    ] {
        assert_eq!(files(&text, "a"), [url], "{text}");
    }
}

#[test]
fn each_of_pnpms_documents_counts() {
    let own = pnpm("'9.0'", "pnpm@11.0.0", "resolution: {integrity: x}");
    let project = pnpm("'9.0'", "a@1.0.0", "resolution: {integrity: x}");
    let text = format!("---\n{own}\n---\n{project}\n---\n");
    assert_eq!(releases(&text), ["npm:a@1.0.0", "npm:pnpm@11.0.0"]);
}

#[test]
fn an_archive_does_not_admit_the_registrys_package_of_its_name() {
    let lockfiles = |url: &str| {
        let fields = format!("resolution: {{tarball: '{url}'}}, version: 1.0.0");
        let python = "[[package]]\nname = 'a'\nversion = '1.0.0'";
        [
            pnpm("'9.0'", &format!("a@{url}"), &fields),
            yarn(&format!(
                "\"a@{url}\":\n  version \"1.0.0\"\n  resolved \"{url}\""
            )),
            berry(&format!("a@{url}")),
            format!("version = 1\nrequires-python = ''\n{python}\nsource = {{ url = '{url}' }}"),
            format!(
                "metadata.content-hash = ''\n{python}\nsource = {{ type = 'url', url = '{url}' }}"
            ),
        ]
    };
    for text in lockfiles("https://git.example.com/a/tar.gz/f00d") {
        assert!(releases(&text).is_empty(), "{text}");
        assert_eq!(left_out(&text), ["a does not come from a registry"]);
    }
    let url = "https://example.com/a/-/a-1.0.0.tgz";
    for text in lockfiles(url) {
        assert_eq!(files(&text, "a"), [url]);
    }
}

#[test]
fn yarn_1_finds_the_real_name_among_the_requests() {
    let text = yarn(
        "\"a-cjs@npm:@s/a@^1.0.0\", \"@s/a@^1 || ^2\":\n  version \"1.0.0\"\n\
         b@^1.0.0, \"b@npm:c\":\n  version \"2.0.0\"",
    );
    assert_eq!(releases(&text), ["npm:@s/a@1.0.0", "npm:c@2.0.0"]);
}

#[test]
fn yarn_1_does_not_take_a_dependency_for_a_field() {
    let text = yarn("a@1:\n  \"version\" \"1.0.0\"\n  dependencies:\n    version \"2.0.0\"");
    assert_eq!(releases(&text), ["npm:a@1.0.0"]);
}

#[test]
fn yarn_1_leaves_out_a_repository_in_shorthand() {
    let resolved = "resolved \"https://git.example.com/me/a/tar.gz/f00d\"";
    let text = yarn(&format!("a@me/a:\n  version \"1.0.0\"\n  {resolved}"));
    assert_eq!(left_out(&text), ["a does not come from a registry"]);
}

#[test]
fn berry_looks_through_patches() {
    for resolution in [
        "@s/a@patch:@s/a@npm%3A1.0.0#optional!builtin<compat/a>::version=1.0.0&hash=f00d",
        "@s/a@patch:@s/a@patch%3A@s/a@npm%253A1.0.0%23one.patch#two.patch::hash=f00d",
    ] {
        assert_eq!(releases(&berry(resolution)), ["npm:@s/a@1.0.0"]);
    }
}

#[test]
fn berry_gives_an_unusual_url() {
    let text = berry("a@npm:1.0.0::__archiveUrl=https%3A%2F%2Fnpm.example.com%2Ff00d");
    assert_eq!(files(&text, "a"), ["https://npm.example.com/f00d"]);
}

#[test]
fn bun_gives_the_file_of_another_registry() {
    let url = "https://npm.example.com/react.tgz";
    let text = BUN.replace(r#"@19.0.0", """#, &format!(r#"@19.0.0", "{url}""#));
    assert_eq!(files(&text, "react"), [url]);
}

#[test]
fn cargo_gives_only_a_sparse_index() {
    let expected = ["cargo:Inner_Tool@0.2.0+build.5", "cargo:itoa@1.0.15"];
    assert_eq!(releases(CARGO), expected);
    let sparse = index(CARGO, "Inner_Tool");
    assert_eq!(sparse.unwrap(), "https://cargo.example.com/index/");
    assert_eq!(index(CARGO, "itoa"), None);
}

#[test]
fn cargos_first_versions_have_no_number() {
    let second = CARGO.replace("version = 4\n", "");
    let first = format!("{second}[root]\nname = 'a'\n[metadata]\n'checksum itoa 1.0.15' = 'f00d'");
    assert_eq!(releases(&second), releases(CARGO));
    assert_eq!(releases(&first), releases(CARGO));
}

#[test]
fn poetry_gives_its_other_indexes() {
    let source = "[package.source]\ntype = 'legacy'\nurl = 'https://me:x@pypi.example.com/simple'";
    let text = POETRY.replace("[metadata]", &format!("{source}\n[metadata]"));
    let found = index(&text, "typing-extensions");
    assert_eq!(found.unwrap(), "https://pypi.example.com/simple");
}

#[test]
fn a_project_without_dependencies_locks_nothing() {
    for text in [
        r#"{"lockfileVersion": 1}"#,
        "lockfileVersion: '9.0'\n",
        "# yarn lockfile v1\n",
        "version = 4\n[[package]]\nname = 'a'\nversion = '1.0.0'",
    ] {
        assert!(releases(text).is_empty());
    }
}

#[test]
fn a_merge_conflict_is_refused() {
    for (text, _) in SAMPLES {
        let text = text.replacen('\n', "\n<<<<<<< HEAD\n=======\n>>>>>>> other\n", 1);
        assert!(error(&text).starts_with("line 2 is part of a merge conflict"));
    }
}

#[test]
fn a_newer_version_is_refused() {
    let cases = [
        (NPM_3, "Version\": 3", "Version\": 99"),
        (PNPM_9, "'9.0'", "'99'"),
        (YARN_1, "lockfile v1", "lockfile v99"),
        (YARN_4, "version: 10", "version: 99"),
        (BUN, "lockfileVersion\": 2", "lockfileVersion\": 99"),
        (UV, "version = 1\n", "version = 99\n"),
        (POETRY, "\"2.1\"", "\"99\""),
        (PYLOCK, "\"1.0\"", "\"99\""),
        (CARGO, "version = 4", "version = 99"),
    ];
    for (text, old, new) in cases {
        let error = error(&text.replace(old, new));
        assert!(error.starts_with("it has version 99 of"), "{error}");
    }
}

#[test]
fn other_files_are_no_lockfiles() {
    for text in [
        "[]",
        r#"{"name": "a", "workspaces": [], "dependencies": {"b": "^1.0.0"}}"#,
        "requests==2.32.0\n",
        "[package]\nname = 'a'\nversion = '1.0.0'\n",
        "[project]\nname = 'a'\n",
        "[metadata]\nlock_version = '4.5'\n[[package]]\nname = 'a'\nversion = '1.0.0'\n",
    ] {
        assert!(
            matches!(read(text), Err(LockfileError::Unrecognised)),
            "{text}"
        );
    }
    assert_eq!(error("\n"), "it is empty");
    let binary = "#!/usr/bin/env bun\nbun-lockfile-format-v0\n\u{2}\0";
    assert!(error(binary).contains("--save-text-lockfile"));
}

#[test]
fn damage_is_refused_with_its_line() {
    let cases = [
        (&NPM_3[..NPM_3.find("\"packages").unwrap()], "line 6"),
        ("lockfileVersion: '9.0'\npackages: {\n", "line "),
        ("# yarn lockfile v1\na@1:\n  integrity x\n", "line 2"),
        ("# yarn lockfile v1\n\ntext\n", "line 3"),
        ("version = 4\n[[package]]\nname = 'a'\n", "line 2"),
    ];
    for (text, line) in cases {
        let error = error(text);
        assert!(error.contains("damaged") && error.contains(line), "{error}");
    }
}

#[test]
fn an_error_does_not_quote_a_login() {
    let error = error("[[package]]\nsource = \"https://me:secret@example.com\n");
    assert!(error.contains("line 2") && !error.contains("secret"));
}

#[test]
fn deep_nesting_is_refused() {
    let deep = "[".repeat(100_000);
    let tree = r#""dependencies": {"a": {"#.repeat(10_000) + &"}}".repeat(10_000);
    for text in [
        format!("lockfileVersion: '9.0'\npackages: {deep}"),
        format!("[[package]]\na = {deep}"),
        format!(r#"{{"lockfileVersion": 1, {tree}}}"#),
    ] {
        assert!(matches!(read(&text), Err(LockfileError::Malformed(_))));
    }
}

#[test]
fn a_flood_of_tiny_values_is_refused() {
    let list = "1,".repeat(limits::MAX_MARKS);
    for text in [
        format!(r#"{{"lockfileVersion": 3, "a": [{list}1]}}"#),
        format!("lockfileVersion: '9.0'\na: [{list}1]"),
        format!("a = [{}]", "{},".repeat(limits::MAX_TOML_TABLES)),
        yarn(&"a:\n".repeat(limits::MAX_MARKS)),
    ] {
        assert!(matches!(read(&text), Err(LockfileError::TooManyValues)));
    }
}

#[test]
fn a_huge_file_is_refused() {
    let text = NPM_3.to_owned() + &" ".repeat(MAX_BYTES);
    assert_eq!(error(&text), "it is larger than the limit of 64 MiB");
}
