//! The command runs as it would outside: the same arguments, user, limits and status.

use crate::lab::*;

#[test]
fn the_status_is_the_commands() {
    at_each_level(|_| {
        assert_eq!(run("", "exit 7").code, 7);
    });
}

#[test]
fn a_death_by_signal_gives_128_plus_its_number() {
    at_each_level(|_| {
        assert_eq!(run("", "kill -9 $$").code, 137);
    });
}

#[test]
fn each_failure_to_start_has_its_own_status() {
    at_each_level(|_| {
        for (words, code) in [
            ("run -- nothing-here", 127),
            ("run -- /etc/passwd", 126),
            ("run --bad -- true", 125),
        ] {
            assert_eq!(Ran::of(&mut outgate(words)).code, code, "{words}");
        }
    });
}

#[test]
fn the_help_says_that_the_default_mode_opens_the_project() {
    test(|_| sh("outgate run --help").says(0, &["workspace-write: The project, apart from"]));
}

#[test]
fn the_arguments_arrive_unchanged() {
    at_each_level(|_| {
        let mut command = outgate("run -- printf %s|");
        command.args(["a b", "$HOME", "", "--"]);
        assert_eq!(Ran::of(&mut command).out, "a b|$HOME||--|");
    });
}

#[test]
fn the_user_and_the_descriptor_limit_are_unchanged() {
    at_each_level(|_| {
        for script in ["id -u", "ulimit -n"] {
            assert_eq!(run("", script).out, sh(script).ok().out, "{script}");
        }
    });
}

#[test]
fn a_bad_number_of_threads_is_an_error_and_no_crash() {
    test(|_| {
        sh("TOKIO_WORKER_THREADS=1 outgate run -- true").ok();
        for value in ["0", "many", ""] {
            let ran = sh(&format!("TOKIO_WORKER_THREADS={value} outgate run -- true"));
            ran.says(125, &["TOKIO_WORKER_THREADS must be a number above 0"]);
        }
    });
}
