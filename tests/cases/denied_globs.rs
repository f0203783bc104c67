//! A denial's glob never takes a folder that it cannot search for an empty one.

use crate::lab::*;

/// The lab's user is root, who could list any folder.
const AS_AN_ORDINARY_USER: &str = "setpriv --bounding-set=-dac_override,-dac_read_search";

/// Runs `script` in a sandbox that starts while `locked` has this `mode`.
fn run_while_locked(mode: &str, flags: &str, script: &str) -> Ran {
    write("locked/inner/.env", "secret");
    let launch = format!("{AS_AN_ORDINARY_USER} outgate run {flags} -- sh -c '{script}'");
    sh(&format!("chmod {mode} locked; {launch}"))
}

#[test]
fn a_folder_that_the_command_could_unlock_is_denied_whole() {
    test(|_| {
        let script = "chmod 700 locked; cat locked/inner/.env; echo ran";
        for mode in ["000", "100", "400"] {
            assert_eq!(run_while_locked(mode, "", script).out, "secretran\n");
            for glob in ["'**/.env'", "'locked/inner/*'"] {
                let ran = run_while_locked(mode, &format!("--deny-read {glob}"), script);
                assert_eq!(ran.out, "ran\n", "{mode} {glob}: {}", ran.err);
            }
        }
    });
}

#[test]
fn no_rule_opens_a_part_of_a_folder_that_could_not_be_searched() {
    test(|_| {
        let script = "cat locked/inner/.env; echo ran";
        let opening = "--read locked/inner";
        assert_eq!(run_while_locked("100", opening, script).out, "secretran\n");
        let flags = format!("{opening} --deny-read '**/.env'");
        assert_eq!(run_while_locked("100", &flags, script).out, "ran\n");
    });
}
