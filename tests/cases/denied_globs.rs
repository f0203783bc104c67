//! A denial's glob never takes a folder that it cannot search for an empty one.

use crate::lab::*;

/// The lab's user is root, who could list any folder.
const AS_AN_ORDINARY_USER: &str = "setpriv --inh-caps=-dac_override,-dac_read_search \
    --ambient-caps=-dac_override,-dac_read_search --bounding-set=-dac_override,-dac_read_search";

/// Runs `script` in a sandbox that starts while `../locked`, which is outside the project, has
/// this `mode`.
fn run_while_locked(mode: &str, flags: &str, script: &str) -> Ran {
    write("../locked/inner/.env", "secret");
    let launch = format!("{AS_AN_ORDINARY_USER} outgate run {flags} -- sh -c '{script}'");
    sh(&format!("chmod {mode} ../locked; {launch}"))
}

#[test]
fn a_folder_that_cannot_be_searched_is_denied_whole() {
    test(|_| {
        let script = "chmod 700 ../locked; cat ../locked/inner/.env; echo ran";
        for mode in ["000", "100", "400"] {
            let control = run_while_locked(mode, "--mode full-access", script);
            assert_eq!(control.out, "secretran\n");
            for glob in ["'../**/.env'", "'../locked/inner/*'"] {
                let flags = format!("--mode full-access --deny-read {glob}");
                let ran = run_while_locked(mode, &flags, script);
                assert_eq!(ran.out, "ran\n", "{mode} {glob}: {}", ran.err);
            }
        }
    });
}

#[test]
fn no_rule_opens_a_part_of_a_folder_that_could_not_be_searched() {
    test(|_| {
        let script = "cat ../locked/inner/.env; echo ran";
        let opening = "--read ../locked/inner";
        assert_eq!(run_while_locked("100", opening, script).out, "secretran\n");
        let flags = format!("{opening} --deny-read '../**/.env'");
        assert_eq!(run_while_locked("100", &flags, script).out, "ran\n");
    });
}

fn run_as_an_ordinary_user(flags: &str, script: &str) -> Ran {
    sh(&format!(
        "{AS_AN_ORDINARY_USER} outgate run {flags} -- sh -c '{script}'"
    ))
}

#[test]
fn locking_a_links_folder_does_not_show_its_target_to_the_next_run() {
    test(|_| {
        write("/srv/home/production", "hunter2");
        sh("mkdir app; ln -s /srv/home/production app/.env").ok();
        let script = "cat /srv/home/production";
        run_as_an_ordinary_user("", script).says(0, &["hunter2"]);
        for flags in [
            "--deny-read '**/.env'",
            "--deny-read app/.env",
            "--deny-read app/.env --deny-read /srv --read /srv/home",
        ] {
            for mode in ["000", "600"] {
                run_as_an_ordinary_user(flags, &format!("chmod {mode} app")).ok();
                let next = run_as_an_ordinary_user(flags, script);
                next.says(125, &["chmod u+rx"]);
                next.never_says("hunter2");
                sh("chmod 700 app").ok();
            }
        }
    });
}

#[test]
fn a_locked_folder_that_is_hidden_stops_no_run() {
    test(|_| {
        sh("mkdir -m 000 vault").ok();
        run_as_an_ordinary_user("--deny-read '**/.env' --deny-read vault", "true").ok();
    });
}

#[test]
fn a_link_that_leads_to_a_match_cannot_be_removed_for_the_next_run() {
    test(|_| {
        write("real/a.key", "hunter2");
        sh("ln -s real config; ln -s real other").ok();
        let flags = "--deny-read config/*.key";
        run(flags, "rm other").ok();
        run(flags, "rm config").says(1, &["busy"]);
        run(flags, "cat real/a.key").never_says("hunter2");
    });
}
