//! Package caches look warm and writable, and the real ones are never written.

use crate::lab::*;

/// Fills a real cache, and has a sandboxed command write to it and to two that do not exist.
fn poison_the_caches() {
    write("/srv/home/.cache/pip/entry", "warm");
    let script =
        "mkdir -p ~/.cache/pip; echo poison | tee ~/.cache/pip/entry ~/.npm/new ~/.cargo/new";
    run("", script).ok();
}

#[test]
fn a_cache_starts_warm() {
    with_namespaces(|_| {
        write("/srv/home/.cache/pip/entry", "warm");
        run("", "grep warm ~/.cache/pip/entry").ok();
    });
}

#[test]
fn the_real_caches_are_never_written() {
    at_each_level(|_| {
        poison_the_caches();
        run("", "echo poison >/srv/home/.cache/pip/entry");
        assert_eq!(read("/srv/home/.cache/pip/entry"), "warm");
        assert!(!exists("/srv/home/.npm"));
    });
}

#[test]
fn a_later_run_in_the_project_sees_the_writes() {
    at_each_level(|_| {
        poison_the_caches();
        run("", "grep poison ~/.cache/pip/entry").ok();
        run("", "grep poison ~/.npm/new").ok();
    });
}

#[test]
fn another_project_sees_none_of_the_writes() {
    at_each_level(|_| {
        poison_the_caches();
        sh("mkdir ../other").ok();
        std::env::set_current_dir("../other").unwrap();
        run("", "cat ~/.cache/pip/entry ~/.npm/new").never_says("poison");
        // The layers are stored in the home, where the search outside finds them.
        closed("", "grep -rq poison /srv/home", Refused::Hidden);
    });
}

#[test]
fn a_cache_that_a_command_closed_works_in_the_next_run() {
    at_each_level(|_| {
        run("", "echo kept >~/.npm/note; chmod 0 ~/.npm/").ok();
        run("", "grep kept ~/.npm/note && touch ~/.npm/new").ok();
    });
}

#[test]
fn pyenvs_shims_are_writable() {
    at_each_level(|_| {
        write("/srv/home/.pyenv/shims/pip", "");
        run("", "test -w ~/.pyenv/shims").ok();
    });
}

#[test]
fn overlays_keep_the_writes_of_runs_that_go_on_apart() {
    with_namespaces(|_| {
        let write_then_read = |own: &str, other: &str| {
            let script = format!(
                "echo {own} >~/.cache/mine
                touch {own}
                until test -e {other}; do sleep 0.05; done
                cat ~/.cache/mine"
            );
            std::thread::spawn(move || run("", &script))
        };
        let first = write_then_read("first", "second");
        let second = write_then_read("second", "first");
        assert_eq!(first.join().unwrap().out, "first\n");
        assert_eq!(second.join().unwrap().out, "second\n");
    });
}

#[test]
fn a_read_only_run_can_remove_a_warm_folder_and_leaves_nothing() {
    with_namespaces(|_| {
        write("/srv/home/.cache/pip/entry", "warm");
        let script = "rm -r ~/.cache/pip && mkdir -m 0 ~/.cache/new";
        run("--mode read-only", script).ok();
        assert!(!exists("/srv/home/.local"));
        run("--mode read-only", "cat ~/.cache/pip/entry").says(0, &["warm"]);
    });
}

#[test]
fn what_a_killed_read_only_run_left_is_never_shown_and_is_removed() {
    at_each_level(|_| {
        let left = "/srv/home/.local/state/outgate/scratch/0/%srv%home%.cache/left";
        write(left, "poison");
        run("--mode read-only", "test ! -e ~/.cache/left").ok();
        assert!(!exists(left));
    });
}

#[test]
fn a_run_whose_keeper_was_killed_still_has_its_layers_to_itself() {
    with_namespaces(|_| {
        let script = "echo first >~/.cache/mine; touch started; sleep 600";
        let mut first = outgate("run -- sh -c").arg(script).spawn().unwrap();
        eventually("the first run has started", || exists("started"));
        let keeper = read(format!("/proc/{0}/task/{0}/children", first.id()));
        sh(&format!("kill -9 {keeper}")).ok();
        let status = format!("/proc/{}/status", keeper.trim());
        eventually("the keeper is dead", || read(&status).contains("zombie"));

        run("", "test ! -e ~/.cache/mine").ok();
        first.kill().unwrap();
        first.wait().unwrap();
    });
}
