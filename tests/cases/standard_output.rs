//! A reader that leaves early, as `head` does, is no failure.

use crate::lab::*;

/// Runs outgate with a pipe for its output that has no reader left.
fn unread(words: &str) -> Ran {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Ran::of(outgate(words).stdout(writer))
}

#[test]
fn no_command_complains_of_a_reader_that_has_left() {
    test(|_| {
        run("--snapshot --report /srv/report.json", "touch new").ok();
        for words in [
            "--help",
            "man",
            "schema",
            "completions bash",
            "policy --allow example.com",
            "doctor",
            "setup --undo",
            "cache list",
            "cache list --json",
            "cache clean",
            "changes",
            "report /srv/report.json",
            "shim path",
            "trust --revoke",
        ] {
            assert_ne!(Ran::of(&mut outgate(words)).out, "", "{words}");
            let ran = unread(words);
            assert_eq!((ran.code, ran.err.as_str()), (0, ""), "{words}");
        }
    });
}

#[test]
fn work_is_finished_without_a_reader() {
    test(|_| {
        unread("shim add one two").ok();
        assert_eq!(sh("ls $(outgate shim path)").out, "one\ntwo\n");
    });
}

#[test]
fn check_keeps_its_status_without_a_reader() {
    test(|_| {
        let check = "check --allow example.com example.com";
        unread(check).ok();
        let ran = unread(&format!("{check} example.org"));
        assert_eq!((ran.code, ran.err.as_str()), (1, ""));
    });
}

#[test]
fn check_stops_reading_endless_input_and_does_not_call_it_allowed() {
    test(|_| {
        let check = "outgate check --allow example.com -; echo $? >&2";
        let ran = sh(&format!(
            "yes example.com 2>/dev/null | {{ {check}; }} | head -n 1"
        ));
        assert_eq!(ran.err, "141\n");
    });
}

#[test]
fn a_full_disk_is_still_a_failure() {
    test(|_| {
        sh("outgate schema >/dev/full").says(2, &["cannot write to standard output"]);
    });
}
