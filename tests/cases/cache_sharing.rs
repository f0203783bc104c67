//! Runs that overlap see what earlier ones kept in the caches, and lose nothing.

use crate::lab::caches::{generations, refuse_overlays, store};
use crate::lab::*;

fn warm_the_cache() {
    write("/srv/home/.cache/pip/warm", "warm\n");
}

fn check_a_second_terminal() {
    warm_the_cache();
    // One of these caches is warm, and the other does not exist.
    run("", "echo kept | tee ~/.cache/note ~/.npm/note").ok();
    let mut first = Background::start("");
    first.ask("echo first | tee ~/.cache/first ~/.npm/first");
    let script = "cat ~/.cache/note ~/.npm/note; echo second | tee ~/.cache/second >~/.npm/second";
    assert_eq!(run("", script).out, "kept\nkept\n");
    let third = run("", "cat ~/.cache/second ~/.npm/second");
    assert_eq!(third.out, "second\nsecond\n");
    first.end();
    for cache in ["~/.cache", "~/.npm"] {
        let last = run("", &format!("cd {cache}; cat note first second"));
        assert_eq!(last.out, "kept\nfirst\nsecond\n");
    }
}

#[test]
fn a_second_terminal_sees_what_was_kept_and_both_keep_their_writes() {
    at_each_level(|_| check_a_second_terminal());
}

#[test]
fn runs_share_their_caches_where_overlays_are_refused() {
    with_namespaces(|_| {
        refuse_overlays();
        check_a_second_terminal();
        run("", "test ! -e ~/.cache/pip/warm").says(0, &["starts empty"]);
    });
}

#[test]
fn runs_that_put_the_same_folder_in_place_both_keep_their_files() {
    at_each_level(|_| {
        warm_the_cache();
        let put = |name: &str| {
            format!("cd ~/.cache; test -e new || {{ mkdir tmp; mv tmp new; }}; touch new/{name}")
        };
        let mut first = Background::start("");
        run("", &put("second")).ok();
        assert_eq!(first.ask(&put("first")), "");
        first.end();
        assert_eq!(run("", "ls ~/.cache/new").out, "first\nsecond\n");
    });
}

#[test]
fn what_was_removed_stays_removed_through_merges() {
    with_namespaces(|_| {
        warm_the_cache();
        write("/srv/home/.cache/real", "");
        run("", "cd ~/.cache; mkdir own; touch own/a own/b").ok();
        let first = Background::start("");
        run("", "cd ~/.cache; mkdir later; touch later/a later/b").ok();
        let script = "cd ~/.cache; rm -r pip real own/a later/a; mkdir pip; touch pip/new";
        run("", script).ok();
        let listed = || run("", "cd ~/.cache; ls . */ 2>&1 | xargs").out;
        let expected = ".: later own pip later/: b own/: b pip/: new\n";
        assert_eq!(listed(), expected);
        first.end();
        run("", "touch ~/.npm/other").ok();
        assert_eq!(generations(), 1);
        assert_eq!(listed(), expected);
    });
}

#[test]
fn many_short_runs_beside_a_long_one_take_two_generations() {
    with_namespaces(|_| {
        run("", "echo kept >~/.cache/note").ok();
        let mut long = Background::start("");
        for number in 0..30 {
            run("", &format!("touch ~/.cache/{number}")).ok();
        }
        assert_eq!(generations(), 2);
        assert_eq!(run("", "ls ~/.cache | wc -l").out, "31\n");
        assert_eq!(long.ask("ls ~/.cache"), "note\n");
        long.end();
    });
}

#[test]
fn the_stack_stays_low_although_runs_always_overlap() {
    with_namespaces(|_| {
        warm_the_cache();
        let mut older = Background::start("");
        for number in 0..40 {
            let newer = Background::start("");
            older.ask(&format!(
                "cd ~/.cache; echo {number} | tee last pip/{number}"
            ));
            if number == 5 {
                older.ask("rm pip/warm pip/0");
            }
            older.end();
            older = newer;
            assert!(generations() <= 12, "after {number} runs");
        }
        older.end();
        let last = run("", "cat ~/.cache/last; ls ~/.cache/pip | wc -l");
        assert_eq!(last.out, "39\n39\n");
    });
}

#[test]
fn a_run_merges_a_stack_that_is_too_high_before_it_starts() {
    with_namespaces(|_| {
        for number in 1..=100 {
            let layer = store().join(format!("kept/{number}-{number}/%srv%home%.cache"));
            write(layer.join(number.to_string()), "");
        }
        assert_eq!(run("", "ls ~/.cache | wc -l").out, "100\n");
    });
}

#[test]
fn a_crowd_of_runs_loses_nothing() {
    at_each_level(|_| {
        warm_the_cache();
        let script = "for job in 1 2 3 4 5 6; do
            for n in 1 2 3 4 5 6; do
                outgate run -- sh -c \"mkdir -p ~/.cache/a/b && touch ~/.cache/a/b/$job-$n\"
            done &
        done; wait";
        assert_eq!(sh(script).err, "");
        assert_eq!(run("", "ls ~/.cache/a/b | wc -l").out, "36\n");
    });
}

#[test]
fn the_writes_of_a_run_that_was_killed_are_kept() {
    at_each_level(|_| {
        warm_the_cache();
        let mut killed = Background::start("");
        killed.ask("echo kept >~/.cache/note");
        let keeper = read(format!("/proc/{0}/task/{0}/children", killed.child.id()));
        sh(&format!("kill -9 {keeper} {}", killed.child.id())).ok();
        killed.child.wait().unwrap();
        eventually("a later run sees the write", || {
            run("", "cat ~/.cache/note").out == "kept\n"
        });
    });
}

#[test]
fn a_read_only_run_neither_sees_nor_changes_what_was_kept() {
    at_each_level(|_| {
        run("", "echo kept >~/.cache/note").ok();
        let script = "test ! -e ~/.cache/note && echo other | tee ~/.cache/note ~/.cache/new";
        run("--mode read-only", script).ok();
        assert_eq!(run("", "cat ~/.cache/*").out, "kept\n");
    });
}

#[test]
fn the_slots_of_version_1_open_whole() {
    with_namespaces(|_| {
        warm_the_cache();
        write("/srv/home/.cache/gone", "real\n");
        for slot in [0, 1, 10] {
            let layer = store().join(format!("{slot}/%srv%home%.cache"));
            write(layer.join(format!("pip/{slot}")), format!("{slot}\n"));
            write(layer.join("both"), format!("{slot}\n"));
        }
        let store = store().display().to_string();
        write(format!("{store}/1/.work/%srv%home%.cache/work/left"), "");
        sh(&format!("mknod {store}/0/%srv%home%.cache/gone c 0 0")).ok();
        sh("outgate cache list").says(0, &["/srv/project"]);

        for _ in 0..2 {
            let shown = run("", "cd ~/.cache; ls; cat both pip/*").out;
            assert_eq!(shown, "both\npip\n0\n0\n1\n10\nwarm\n");
        }
        assert_eq!(generations(), 1);
    });
}

#[test]
fn the_slots_of_version_1_open_where_overlays_are_refused() {
    with_namespaces(|_| {
        refuse_overlays();
        write(store().join("0/%srv%home%.npm/a"), "a");
        write(store().join("1/%srv%home%.npm/b"), "b");
        for _ in 0..2 {
            assert_eq!(run("", "cat ~/.npm/*").out, "ab");
        }
    });
}

#[test]
fn runs_that_overlap_have_their_own_settings_in_a_shared_cache() {
    without_namespaces(|_| {
        let settings = "/srv/home/.cargo/config.toml";
        let with_token = |name: &str| format!("{name} = 1\n[registry]\ntoken = \"s3cret\"\n");
        let show = "head -n 1 ~/.cargo/config.toml; grep s3cret ~/.cargo/config.toml";
        write(settings, with_token("first"));
        run("", "mkdir ~/.cargo/registry; touch ~/.cargo/registry/old").ok();
        let mut first = Background::start("");

        write(settings, with_token("second"));
        let mut second = Background::start("");
        assert_eq!(second.ask(show), "second = 1\n");
        assert_eq!(first.ask(show), "first = 1\n");
        assert_eq!(second.ask("touch ~/.cargo/registry/new ~/.cargo/top"), "");
        second.end();

        assert_eq!(first.ask(show), "first = 1\n");
        let list = "cd ~/.cargo; ls top registry/*";
        assert_eq!(first.ask(list), "registry/new\nregistry/old\ntop\n");
        first.end();
        let left = sh(&format!(
            "find {} -type f -name config.toml",
            store().display()
        ));
        assert_eq!(left.out, "");
    });
}

#[test]
fn a_path_into_a_cache_works_in_every_later_run() {
    without_namespaces(|_| {
        let link = |name: &str| format!("touch ~/.cache/{name}; ln -s ~/.cache/{name} {name}");
        let mut first = Background::start("");
        first.ask(&link("first"));
        let mut second = Background::start("");
        second.ask(&link("second"));
        let home = first.ask("echo $HOME");
        first.end();
        assert_eq!(second.ask("cat first second"), "");
        second.end();
        assert_eq!(run("", "cat first second && echo $HOME").out, home);
    });
}
