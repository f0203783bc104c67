//! Snapshots and undos of a tree that was written to mislead them.

use rustix::mount::{MountFlags, mount};

use super::undo::{changes, json_of};
use crate::lab::*;

/// Starts a command whose process is bound by files' modes, as an ordinary user's is.
const AS_OWNER: &str = "setpriv --inh-caps -dac_override,-dac_read_search \
    --ambient-caps -dac_override,-dac_read_search --bounding-set -dac_override,-dac_read_search";

#[test]
fn a_planted_link_is_never_followed() {
    at_each_level(|_| {
        write("/srv/home/elsewhere/a", "outside");
        write("src/a", "first");
        write("file", "first");
        let script = "rm -r src file; ln -s ../home/elsewhere src; ln -s ../home/elsewhere/a file";
        run("--snapshot", script).ok();
        assert_eq!(read("src/a"), "outside");
        sh("outgate changes --diff").ok().never_says("outside");
        sh("outgate undo --yes").ok();
        assert_eq!([read("src/a"), read("file")], ["first", "first"]);
        assert_eq!(sh("cat ~/elsewhere/*").out, "outside");
    });
}

#[test]
fn a_link_planted_after_the_run_is_not_followed_even_by_force() {
    test(|_| {
        write("src/a", "first");
        run("--snapshot", "rm src/a").ok();
        run("", "rmdir src; ln -s ~ src").ok();
        sh("outgate undo --yes").says(1, &["src: changed since"]);
        sh("outgate undo --yes --force").ok();
        assert!(exists("src/a") && !exists("/srv/home/a"));
    });
}

#[test]
fn nothing_is_written_through_a_hard_link() {
    test(|_| {
        write("/srv/home/shared", "same");
        sh("chmod 600 ~/shared; printf first >a; printf same >b; chmod 755 b").ok();
        run("--snapshot", "rm a b").ok();
        sh("ln ~/shared a; ln ~/shared b; outgate undo --yes --force").ok();
        assert_eq!(
            sh("cat a ~/shared; stat -c %a b ~/shared").out,
            "firstsame755\n600\n"
        );
    });
}

#[test]
fn fifos_and_sockets_hold_nothing_up() {
    test(|_| {
        write("a", "first");
        sh("mkfifo old .gitignore").ok();
        let bind = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'";
        run("--snapshot", &format!("rm a old; mkfifo a; {bind}")).ok();
        assert_eq!(changes(), ["modified a", "deleted old", "added socket"]);
        sh("outgate changes --diff && outgate undo --yes").ok();
        sh("test -p old && test -f a && test ! -e socket").ok();
    });
}

#[test]
fn modes_hide_no_change_and_stop_no_undo() {
    test(|_| {
        sh("mkdir d; printf first >d/a; printf sealed >s; printf x >t; chmod 0 s; chmod 4755 t")
            .ok();
        sh(&format!("{AS_OWNER} cat s")).says(1, &["denied"]);
        let script =
            "rm -f s t; echo run >d/a; mkdir n; touch n/.envrc; chmod 0 d/a d n/.envrc n .";
        sh(&format!(
            "{AS_OWNER} outgate run --snapshot -- sh -c '{script}'"
        ))
        .says(0, &["n/.envrc"]);
        assert_eq!(sh("stat -c %a d d/a").out, "0\n0\n");
        sh(&format!("{AS_OWNER} outgate undo --yes")).ok();
        let after = sh("ls; cat d/a s; stat -c %a . d d/a s t").out;
        assert_eq!(after, "d\ns\nt\nfirstsealed755\n755\n644\n0\n4755\n");
    });
}

#[test]
fn names_and_contents_cannot_act_on_the_terminal() {
    test(|_| {
        let script =
            r#"mkdir .vscode; printf '\033[2J\n' >"$(printf '.vscode/\033[1m\n\377\302\233')""#;
        let shown = r#"".vscode/\u{1b}[1m\n\xff\u{9b}""#;
        run("--snapshot", script).says(0, &[shown]);
        for words in [
            "changes",
            "changes --diff",
            "changes --json",
            "changes --list",
            "undo",
        ] {
            let ran = sh(&format!("outgate {words}"));
            ran.never_says("\x1b");
            ran.never_says("\u{9b}");
        }
        let change = &json_of("outgate changes --json")["changes"][0];
        assert_eq!(change["path_base64"], "LnZzY29kZS8bWzFtCv/Cmw==");
        sh("outgate undo --yes; ls -A").ok().never_says(".vscode\n");
    });
}

#[test]
fn a_name_in_json_cannot_turn_its_line_around() {
    test(|_| {
        run("--snapshot --report /srv/report", "touch a\u{202e}b").ok();
        sh("outgate changes --json").says(0, &[r"a\u202eb"]);
        sh("cat /srv/report").says(0, &[r"a\u202eb"]);
    });
}

#[test]
fn a_planted_ignore_file_hides_nothing() {
    test(|_| {
        write("src/a", "first");
        let script = "echo '*' >.gitignore; echo run >src/a; mkdir -p new/in; touch new/in/b
            echo '*' >new/.gitignore";
        run("--snapshot", script).ok();
        let expected = [
            "added .gitignore",
            "added new/.gitignore",
            "added new/in/b",
            "modified src/a",
        ];
        assert_eq!(changes(), expected);
        run("--snapshot", "true").says(0, &["not saved: new/, src/"]);
        sh("outgate undo --yes --run 1").ok();
        assert_eq!(sh("ls -A; cat src/a").out, "src\nfirst");
    });
}

#[test]
fn ignore_rules_past_the_limit_are_named_and_not_followed() {
    test(|_| {
        write(".gitignore", "out/\n".repeat(100_000));
        write("out/a", "first");
        run("--snapshot", "rm out/a").says(0, &["\".gitignore\" has too many rules", "1 deleted"]);
    });
}

#[test]
fn a_folder_that_is_no_longer_ignored_does_not_pass_for_new() {
    test(|_| {
        write(".gitignore", "data/\n");
        write("data/precious", "only copy");
        run("--snapshot", "rm .gitignore").ok();
        sh("outgate undo --yes && outgate undo --yes").ok();
        assert_eq!(read("data/precious"), "only copy");
    });
}

#[test]
fn a_file_moved_out_of_an_unsaved_folder_is_not_removed() {
    test(|_| {
        write(".gitignore", "data/\n");
        write("data/precious", "only copy");
        run("--snapshot", "mv data moved").ok();
        sh("outgate undo --yes").says(1, &["moved/precious: older than the run"]);
        assert_eq!(read("moved/precious"), "only copy");
    });
}

#[test]
fn an_ignored_name_does_not_keep_a_file_from_coming_back() {
    test(|_| {
        write(".gitignore", "build/\n");
        write("build", "script");
        write("other", "text");
        run(
            "--snapshot",
            "rm build other; mkdir -p build other/.git; touch build/a",
        )
        .ok();
        sh("outgate undo --yes").says(1, &["other: a folder"]);
        assert_eq!(read("build"), "script");
        sh("outgate undo --yes --force").says(0, &["other.kept-1"]);
        assert!(read("other") == "text" && exists("other.kept-1/.git"));
    });
}

#[test]
fn an_edit_that_keeps_the_size_and_the_mtime_is_found() {
    test(|_| {
        sh("printf first >a; touch -d 2020-01-01 a; sleep 0.2").ok();
        run("--snapshot", "true").ok();
        run("--snapshot", "printf FIRST 1<>a; touch -d 2020-01-01 a").ok();
        assert_eq!(changes(), ["modified a"]);
    });
}

#[test]
fn no_program_that_the_repository_names_is_run() {
    test(|_| {
        sh("git init -q; git config core.fsmonitor 'touch /srv/ran'; touch a; git add a").ok();
        assert!(exists("/srv/ran"));
        sh("rm /srv/ran").ok();
        run("--snapshot", "rm a").ok();
        sh("outgate changes --diff && outgate undo --yes").ok();
        assert!(!exists("/srv/ran"));
    });
}

fn dig(levels: usize) -> String {
    format!("python3 -c 'import os\nfor _ in range({levels}): os.mkdir(\"dd\"); os.chdir(\"dd\")'")
}

#[test]
fn a_tree_deeper_than_any_path_is_undone() {
    test(|_| {
        run("--snapshot", &dig(3000)).says(0, &["1 added"]);
        sh("outgate undo --yes").ok();
        assert!(!exists("dd"));
        sh("outgate undo --yes").ok();
        assert_eq!(sh("find dd -printf . | wc -c").out, "3000\n");
    });
}

#[test]
fn a_tree_past_the_limit_is_named_and_stops_nothing_else() {
    test(|_| {
        write("a", "first");
        run("--snapshot", &format!("rm a; {}", dig(5000))).says(0, &["(too deep)"]);
        sh("outgate undo --yes").says(1, &["not saved: too deep"]);
        assert_eq!(read("a"), "first");
    });
}

#[test]
fn a_huge_sparse_file_costs_only_its_data() {
    test(|_| {
        sh("truncate -s 1T old; printf end >>old").ok();
        run("--snapshot", "rm old; truncate -s 2T new").ok();
        sh("outgate changes --diff").says(0, &["Large files"]);
        sh("outgate undo --yes").ok();
        assert_eq!(
            sh("ls; tail -c 3 old; stat -c %s old").out,
            "old\nend1099511627779\n"
        );
    });
}

#[test]
fn a_mount_point_is_named_and_not_entered() {
    test(|_| {
        std::fs::create_dir("volume").unwrap();
        mount("volume", "volume", "tmpfs", MountFlags::empty(), None).unwrap();
        run("--snapshot", "touch volume/a b").says(0, &["volume/ (a mount point)"]);
        sh("outgate undo --yes").ok();
        assert!(exists("volume/a") && !exists("b"));
    });
}

#[test]
fn the_command_cannot_read_or_change_the_store() {
    at_each_level(|_| {
        write("/srv/home/notes", "open");
        write("secret", "hidden-words");
        run("--snapshot", "true").ok();
        let store = "~/.local/state/outgate/snapshots";
        let search = format!("grep -rh hidden-words {store}");
        sh(&search).says(0, &["hidden-words"]);
        assert_eq!(sh(&format!("stat -c %a {store}")).out, "700\n");
        sh("rm secret").ok();
        let ran = run(
            "--snapshot",
            &format!("{search}; rm -rf {store}; touch a; cat ~/notes"),
        );
        ran.says(0, &["open", "1 added"]);
        ran.never_says("hidden-words");
        sh(&search).ok();
    });
}

#[test]
fn a_hidden_file_is_never_copied_to_a_name_that_is_not_hidden() {
    with_namespaces(|_| {
        write("secret", "hidden-words");
        write("plain", "first");
        let script = "touch started; until test -e go; do sleep 0.02; done";
        let both = format!(
            "outgate run --snapshot --deny-read secret -- sh -c '{script}' &
            until test -e started; do sleep 0.02; done; echo 2 | tee secret >plain; touch go; wait"
        );
        sh(&format!("{both}; echo 3 | tee secret >plain")).ok();
        sh("outgate undo --yes --as-copy").says(1, &["plain.before-1", "could read a copy"]);
        assert_eq!(sh("grep -rl hidden-words .").out, "");
    });
}

#[test]
fn a_tree_that_keeps_changing_can_be_saved() {
    test(|_| {
        write("/srv/home/elsewhere/f", "outside-words");
        let churn = "while :; do mkdir d; echo x >d/f; rm -r d; ln -s ~/elsewhere d; rm d
            mkfifo d; rm d; echo x >d; rm d; done";
        let runs = "for i in $(seq 25); do outgate run --snapshot -- true || exit 1; done";
        sh(&format!(
            "({churn}) >/dev/null 2>&1 & trap \"kill $!\" EXIT; {runs}"
        ))
        .ok();
        assert_eq!(sh("grep -rl outside-words ~/.local/state").out, "");
    });
}

#[test]
fn a_tree_deeper_than_the_limit_on_descriptors_stops_nothing_else() {
    test(|_| {
        write("a", "first");
        write(
            "dig",
            "rm a; for n in $(seq 300); do mkdir d; cd d; echo $n >f; done",
        );
        sh("ulimit -n 256; outgate run --snapshot -- sh dig").says(0, &["(too deep)"]);
        sh("ulimit -n 256; outgate undo --yes").says(1, &["not saved: too deep"]);
        assert_eq!(read("a"), "first");
    });
}

#[test]
fn a_rule_that_takes_for_ever_to_match_is_left_out() {
    test(|_| {
        let slow = "**/".repeat(40);
        write(
            ".gitignore",
            format!("old/\n!{slow}old\n{slow}b\n**/out/\n"),
        );
        let script = "mkdir -p old a/a/a/a/a/a/a/a/a/a/a/a/a/a a/out";
        run("--snapshot", script).says(0, &["2 added", "not saved: a/out/\n"]);
    });
}

#[test]
fn many_rules_and_many_folders_do_not_multiply() {
    test(|_| {
        write(".gitignore", "*a?\n".repeat(60_000));
        run("--snapshot", "seq 20000 | xargs mkdir").says(0, &["20000 added"]);
    });
}
