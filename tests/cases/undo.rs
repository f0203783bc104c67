//! `--snapshot`, `outgate changes` and `outgate undo`, as the manual describes them.

use serde_json::Value;

use crate::lab::terminal::Terminal;
use crate::lab::*;

/// The last run's changes, each as `KIND PATH`.
pub(super) fn changes() -> Vec<String> {
    lines_of(&json_of("outgate changes --json")["changes"])
}

pub(super) fn json_of(script: &str) -> Value {
    serde_json::from_str(&sh(script).ok().out).unwrap()
}

fn lines_of(changes: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |change: &Value| format!("{} {}", text(&change["kind"]), text(&change["path"]));
    changes.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn contents_modes_and_links_are_listed_and_put_back() {
    at_each_level(|_| {
        sh(
            "git init -q; mkdir src empty; echo old >src/a; echo .env >.gitignore; echo key >.env
            echo x >tool; chmod 755 tool; ln -s src/a link",
        )
        .ok();
        let listing = "find . -name .git -prune -o -printf '%p %m %y %l\\n' | sort; cat src/a .env";
        let before = sh(listing).out;
        let script = "rm -r .env empty; echo new >src/a; chmod 600 tool; ln -sf tool link
            mkdir -p made/deep; echo x >made/deep/file; exit 3";
        run("--snapshot", script).says(3, &["2 deleted", "3 modified", "outgate undo"]);
        let expected = [
            "deleted .env",
            "deleted empty",
            "modified link",
            "added made/deep/file",
            "modified src/a",
            "modified tool",
        ];
        assert_eq!(changes(), expected);
        sh("outgate undo --yes").says(0, &["put back 5 paths and removed 1"]);
        assert_eq!(sh(listing).out, before);
    });
}

#[test]
fn without_the_flag_nothing_is_saved() {
    test(|_| {
        run("", "touch new").ok().never_says("undo");
        sh("outgate undo --yes").says(2, &["has no snapshots"]);
        assert!(!exists("/srv/home/.local/state/outgate/snapshots"));
        write(
            "/srv/home/.config/outgate/policy.toml",
            "[snapshots]\nenabled = true\n",
        );
        run("", "rm new").says(0, &["1 deleted"]);
    });
}

#[test]
fn ignored_folders_are_named_and_left_alone() {
    test(|_| {
        sh("git init -q; echo out/ >.git/info/exclude; echo node_modules >.gitignore").ok();
        write("/srv/home/.config/git/ignore", "scratch/\n");
        for file in ["node_modules/a", "out/a", "scratch/a"] {
            write(file, "old");
        }
        let script = "echo new >node_modules/a; rm -r out; mkdir -p web/node_modules; touch web/b";
        let not_saved = "not saved: .git/, node_modules/, scratch/, web/node_modules/\n";
        run("--snapshot", script).says(0, &[not_saved, "cannot be put back: out/\n"]);
        assert_eq!(changes(), ["added web/b"]);
        sh("outgate undo --yes").says(0, &["web/node_modules: stays", "put back: out/"]);
        assert_eq!(read("node_modules/a"), "new\n");
        assert!(!exists("web/b"));
    });
}

#[test]
fn the_rules_of_an_enclosing_repository_count_unless_they_ignore_the_project() {
    test(|_| {
        sh("git init -q; echo build/ >.gitignore; mkdir -p app/build").ok();
        let script = "cd app; outgate run --snapshot -- touch build/a";
        sh(script).says(0, &["not saved: build/"]);
        write(".gitignore", "*\n");
        sh(&format!("{script} build/b")).says(0, &["1 added"]);
    });
}

#[test]
fn files_that_other_tools_run_are_named_even_if_git_ignores_them() {
    test(|_| {
        write(".gitignore", ".vscode/\n.envrc\n");
        let script = "mkdir -p .vscode .github/workflows .husky; git init -q inner; touch plain
            touch .vscode/tasks.json .envrc .mcp.json .github/workflows/ci.yml .husky/pre-commit";
        let ran = run("--snapshot", script);
        let names = [
            ".vscode/tasks.json",
            ".envrc",
            ".mcp.json",
            "ci.yml",
            "pre-commit",
        ];
        ran.says(0, &names);
        ran.says(0, &["added     inner/.git/"]);
        ran.never_says("plain");
    });
}

#[test]
fn a_file_changed_since_the_run_is_left_until_it_is_forced() {
    test(|_| {
        write("a", "first");
        write("b", "first");
        run("--snapshot", "echo run >a; rm b; echo run >new").ok();
        write("a", "later");
        write("new", "later");
        let parts = ["a: changed since the run", "new: changed since", "--force"];
        sh("outgate undo --yes").says(1, &parts);
        assert_eq!(
            [read("a"), read("b"), read("new")],
            ["later", "first", "later"]
        );

        sh("outgate undo --yes --force").says(0, &["undid run 1"]);
        assert_eq!(read("a"), "first");
        assert!(!exists("new"));
        sh("outgate undo --yes").says(0, &["undid run 3"]);
        assert_eq!([read("a"), read("new")], ["later", "later"]);
    });
}

#[test]
fn as_copy_puts_the_old_version_beside_the_new_one_once() {
    test(|_| {
        write("a", "first");
        write("a.before-1", "taken");
        run("--snapshot", "rm a").ok();
        write("a", "later");
        sh("outgate undo --yes --as-copy").says(0, &["a.before-1-2"]);
        sh("outgate undo --yes --as-copy").says(0, &["a.before-1-2"]);
        assert_eq!(
            sh("ls; cat a*").out,
            "a\na.before-1\na.before-1-2\nlatertakenfirst"
        );
    });
}

#[test]
fn an_undo_can_be_undone() {
    test(|_| {
        write("a", "first");
        run("--snapshot", "rm a; echo made >b").ok();
        sh("outgate undo --yes").says(0, &["outgate undo --run 2"]);
        assert_eq!(changes(), ["added a", "deleted b"]);
        sh("outgate undo --yes").ok();
        assert_eq!(sh("ls; cat b").out, "b\nmade\n");
    });
}

#[test]
fn chosen_paths_start_at_the_current_folder() {
    test(|_| {
        for file in ["src/gone/a", "src/gone/b", "top"] {
            write(file, "first");
        }
        run("--snapshot", "rm -r src/gone top").ok();
        sh("cd src; outgate undo --yes gone/a").ok();
        assert_eq!(sh("find . -type f").out, "./src/gone/a\n");
        sh("cd src; outgate undo --yes typo").says(2, &["changed nothing at \"src/typo\""]);
        sh("outgate undo --yes ../home").says(2, &["not in the project"]);
        sh("cd /; outgate undo --yes --project /srv/project top").ok();
        assert!(exists("top") && !exists("src/gone/b"));
        sh("outgate undo --yes").ok();
        assert!(exists("src/gone/b"));
    });
}

#[test]
fn an_earlier_run_is_listed_shown_and_undone_by_its_number() {
    test(|_| {
        write("a", "one\ntwo\n");
        sh("outgate run --snapshot -- sed -i s/two/2/ a; outgate run --snapshot -- touch 'b c'")
            .ok();
        let list = sh("outgate changes --list").ok().out;
        let rows: Vec<_> = list.lines().collect();
        assert!(rows[0].starts_with("1  20") && rows[0].ends_with("sed -i s/two/2/ a"));
        assert!(rows[1].ends_with("Z  1 change       touch 'b c'"), "{list}");
        assert_eq!(
            json_of("outgate changes --list --json")["runs"][1]["run"],
            2
        );
        assert_eq!(sh("outgate changes 1").out, "modified  a\n");
        let diff = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n";
        assert_eq!(sh("outgate changes 1 --diff").out, diff);
        sh("outgate changes 9").says(2, &["no run 9"]);
        sh("outgate undo --run 1 --yes").ok();
        assert!(read("a") == "one\ntwo\n" && exists("b c"));
    });
}

#[test]
fn an_undo_asks_first() {
    test(|_| {
        run("--snapshot", "touch new").ok();
        sh("outgate undo").says(2, &["remove    new", "--yes"]);
        let terminal = Terminal::open();
        terminal.enter("outgate undo").expect("[y/N]");
        terminal.enter("").expect("nothing was changed");
        assert!(exists("new"));
        terminal.enter("outgate undo").expect("[y/N]");
        terminal.enter("y").expect("undid run 1");
        assert!(!exists("new"));
    });
}

#[test]
fn an_edit_made_while_the_question_waits_is_kept() {
    test(|_| {
        write("a", "first");
        run("--snapshot", "printf later >a").ok();
        let terminal = Terminal::open();
        terminal.enter("outgate undo").expect("[y/N]");
        sh("outgate undo --yes").says(2, &["another undo"]);
        write("a", "LATER");
        terminal.enter("y").expect("a: changed since the run");
        assert_eq!(read("a"), "LATER");
    });
}

#[test]
fn the_report_has_the_changes_and_is_not_one_of_them() {
    with_namespaces(|_| {
        run(
            "--snapshot --report report.json --log log --allow a.test",
            "touch .envrc",
        )
        .ok();
        let report = json_of("cat report.json");
        assert_eq!(lines_of(&report["changes"]), ["added .envrc"]);
        assert_eq!(report["snapshot"]["run"], 1);
        assert_eq!(
            lines_of(&report["snapshot"]["run_by_tools"]),
            ["added .envrc"]
        );
        assert_eq!(changes(), ["added .envrc"]);
    });
}

#[test]
fn a_protected_path_that_was_put_back_is_no_change() {
    without_namespaces(|_| {
        write("locked", "first");
        run("--snapshot --deny-write locked", "echo run >locked").says(0, &["put back"]);
        assert_eq!(changes(), ["added locked.blocked"]);
    });
}

#[test]
fn the_summary_names_a_project_that_undo_would_not_find() {
    test(|_| {
        write("app/a", "first");
        let ran = run("--snapshot --project app", "rm -f a app/a");
        ran.says(0, &["`outgate undo --run 1 --project /", "/app` takes"]);
        run("--snapshot", "touch b").says(0, &["`outgate undo` takes"]);
    });
}
