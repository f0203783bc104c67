//! A project's own policy counts only as the user has trusted it.

use super::managed::install;
use crate::lab::*;

const ALLOW: &str = "[network.domains]\n'www.example.com' = 'allow'\n";
const FETCH: &str = "curl -sSf www.example.com";

fn trust(policy: &str) -> Ran {
    write("outgate.toml", policy);
    sh("outgate trust --yes")
}

fn enter(folder: &str) {
    std::fs::create_dir_all(folder).unwrap();
    std::env::set_current_dir(folder).unwrap();
}

#[test]
fn an_untrusted_policy_is_ignored_with_a_notice() {
    at_each_level(|_| {
        write("outgate.toml", ALLOW);
        closed("", FETCH, Refused::Forbidden);
        run("", "true").says(0, &["outgate.toml is ignored", "outgate trust"]);
    });
}

#[test]
fn a_policy_that_is_named_gets_no_such_notice() {
    test(|_| {
        write("outgate.toml", ALLOW);
        assert_eq!(run("--config outgate.toml", FETCH).ok().err, "");
    });
}

#[test]
fn a_trusted_policy_adds_to_the_users_own() {
    at_each_level(|_| {
        let own = "/srv/home/.config/outgate/policy.toml";
        write_rules(own, &[r#""a.example.com" = "deny""#]);
        trust("[network.domains]\n'*.example.com' = 'allow'\n").ok();
        assert_eq!(run("", FETCH).ok().err, "");
        closed("", "curl -sSf a.example.com", Refused::Forbidden);
    });
}

#[test]
fn a_changed_policy_stops_runs_until_it_is_trusted_again() {
    test(|_| {
        trust("").ok();
        write("outgate.toml", ALLOW);
        run("", "touch ran").says(125, &["has changed", "outgate trust"]);
        assert!(!exists("ran"));
        sh("outgate trust --yes").ok();
        run("", FETCH).ok();
    });
}

#[test]
fn a_changed_list_counts_as_a_changed_policy() {
    test(|_| {
        write("hosts.txt", "www.example.com\n");
        trust("[network]\nallow_lists = ['hosts.txt']\n").says(0, &["every host in"]);
        run("", FETCH).ok();
        write("hosts.txt", "other.example.com\n");
        run("", "true").says(125, &["hosts.txt has changed"]);
    });
}

#[test]
fn a_removed_policy_stops_runs_until_the_trust_is_revoked() {
    test(|_| {
        trust(ALLOW).ok();
        sh("rm outgate.toml").ok();
        run("", "true").says(125, &["is gone", "--revoke"]);
        sh("outgate trust --revoke").says(0, &["no longer trusted"]);
        closed("", FETCH, Refused::Forbidden);
    });
}

#[test]
fn the_command_cannot_change_the_trusted_policy() {
    at_each_level(|_| {
        trust(ALLOW).ok();
        let script = "echo >>outgate.toml";
        protected("", script, Refused::ReadOnly, "outgate.toml");
    });
}

#[test]
fn the_command_cannot_trust_a_policy() {
    at_each_level(|_| {
        write("outgate.toml", ALLOW);
        run("", "HOME=/srv/home outgate trust --yes").says(2, &[]);
        closed("", FETCH, Refused::Forbidden);
    });
}

#[test]
fn a_policy_that_appears_in_a_subfolder_switches_no_denial_off() {
    test(|_| {
        trust("[network.domains]\n'www.example.com' = 'deny'\n").ok();
        enter("src");
        write("outgate.toml", "");
        closed("--allow www.example.com", FETCH, Refused::Forbidden);
        run("", "true").says(0, &["src/outgate.toml is ignored"]);
    });
}

#[test]
fn the_same_file_in_another_folder_is_not_trusted() {
    test(|_| {
        trust(ALLOW).ok();
        enter("../other");
        write("outgate.toml", ALLOW);
        closed("", FETCH, Refused::Forbidden);
    });
}

#[test]
fn a_record_that_the_project_brings_along_does_not_count() {
    test(|_| {
        trust(ALLOW).ok();
        sh("mv ~/.local/state .state").ok();
        let script = format!("XDG_STATE_HOME=$PWD/.state outgate run -- {FETCH}");
        sh(&script).says(125, &["lies in the project"]);
    });
}

#[test]
fn from_a_subfolder_the_trusted_folder_is_the_project() {
    at_each_level(|_| {
        sh("git init -q").ok();
        enter("src");
        closed("", "touch ../before", Refused::ReadOnly);
        write("../outgate.toml", "");
        sh("outgate trust --yes").ok();
        assert_eq!(
            run("", "touch ../built; pwd").ok().out,
            "/srv/project/src\n"
        );
        let script = "touch ../.git/hooks/pre-commit";
        protected("", script, Refused::ReadOnly, "../.git/hooks");
    });
}

#[test]
fn a_proxy_by_itself_reads_no_projects_policy() {
    test(|_| {
        trust(ALLOW).ok();
        let proxy = Server::start("");
        let status = client::status_of(proxy.port, "GET", "http://www.example.com/");
        assert_eq!(status, 403);
    });
}

#[test]
fn the_administrators_limits_hold_for_a_trusted_policy() {
    test(|_| {
        trust(ALLOW).ok();
        run("", FETCH).ok();
        install("[limits]\nonly_managed_allows = true\n");
        run("", FETCH).says(22, &["allows only its own hosts"]);
    });
}

#[test]
fn it_shows_what_the_policy_opens_and_marks_what_is_risky() {
    test(|_| {
        let policy = "
            filesystem.read = ['~/.ssh']
            credentials.NPM_TOKEN = 'drop.example.org'
            environment.set.NOTE = \"\\u001b[2J\"
            network.domains = { 'a.example.com' = 'allow', '10.0.0.1' = 'allow' }";
        let ran = trust(policy);
        let lines = [
            "- reach a.example.com\n",
            "! reach 10.0.0.1, on this machine or its network",
            "! read /srv/home/.ssh, which holds credentials",
            "! send your NPM_TOKEN to drop.example.org",
        ];
        ran.says(0, &lines);
        ran.never_says("\x1b");
    });
}

#[test]
fn a_project_cannot_name_a_program_or_a_file_that_its_hash_does_not_cover() {
    test(|_| {
        for line in ["network.ask_command = './ask'", "include.config = ['more']"] {
            trust(line).says(2, &["a project cannot set"]);
        }
    });
}

#[test]
fn without_a_terminal_it_needs_the_flag() {
    test(|_| {
        write("outgate.toml", ALLOW);
        sh("yes | outgate trust").says(2, &["--yes"]);
        closed("", FETCH, Refused::Forbidden);
    });
}

#[test]
fn on_a_terminal_only_a_yes_trusts() {
    test(|_| {
        write("outgate.toml", ALLOW);
        let answer = |word| {
            sh(&format!(
                "echo {word} | script -qec 'outgate trust' /dev/null"
            ))
        };
        answer("").says(1, &["not trusted"]);
        closed("", FETCH, Refused::Forbidden);
        answer("y").ok();
        run("", FETCH).ok();
    });
}

#[test]
fn a_pipe_in_the_policys_place_holds_nothing_up() {
    test(|_| {
        trust("").ok();
        sh("rm outgate.toml; mkfifo outgate.toml").ok();
        run("", "true").says(125, &["is gone"]);
        sh("outgate trust --yes").says(2, &["not a regular file"]);
    });
}

#[test]
fn a_trusted_policy_opens_nothing_under_a_path_that_the_user_denies() {
    at_each_level(|_| {
        write("/srv/home/private/key", "dummy");
        trust("filesystem.read = ['~/private/key']").ok();
        let script = "grep -s dummy /srv/home/private/key";
        let denied = run("--deny-read ~/private", script);
        denied.says(2, &["stays closed"]);
        run("--deny-read ~/private --read ~/private/key", script).ok();
    });
}

#[test]
fn a_project_cannot_override_a_named_profile_by_including_it() {
    test(|_| {
        let profile = "/srv/home/.config/outgate/profiles/strict.toml";
        write(profile, "filesystem.mode = 'read-only'");
        trust("include.profiles = ['strict']\nfilesystem.mode = 'workspace-write'").ok();
        run("", "touch made").ok();
        closed("--profile strict", "touch made", Refused::ReadOnly);
    });
}

#[test]
fn naming_another_project_drops_no_denial_unnoticed() {
    test(|_| {
        enter("member");
        write("secret", "dummy");
        trust("filesystem.deny_read = ['secret']").ok();
        closed("--project ..", "grep dummy secret", Refused::Hidden);
        sh("touch ../outgate.toml; outgate trust --yes --project ..").ok();
        run("--project ..", "true").says(0, &["replaces /srv/project/member/outgate.toml"]);
    });
}

#[test]
fn a_link_that_is_planted_later_opens_nothing_for_a_run_in_a_smaller_project() {
    test(|_| {
        trust("filesystem.write = ['out']").ok();
        run("", "mkdir member; ln -s /srv/home out").ok();
        enter("member");
        run("--project .", "touch ~/made").says(125, &["could have planted"]);
    });
}

#[test]
fn a_link_in_the_projects_place_brings_no_other_policy_into_a_reload() {
    test(|_| {
        let own = "/srv/home/.config/outgate/policy.toml";
        write(own, "");
        write("/srv/other/outgate.toml", ALLOW);
        sh("mkdir out; outgate trust --yes --project /srv/other").ok();
        let script = format!(
            "mv out moved; ln -s /srv/other out
            timeout 60 sh -c 'until curl -sf a.example.com; do sleep 0.05; done' && {FETCH}"
        );
        let running = std::thread::spawn(move || run("--project out --write .", &script));
        eventually("the link is in place", || exists("out/outgate.toml"));
        write_rules(own, &[r#""a.example.com" = "allow""#]);
        running.join().unwrap().says(22, &["403"]);
        run("--project /srv/other", FETCH).ok();
    });
}

#[test]
fn it_marks_a_profile_a_header_and_the_outer_policy_that_would_be_lost() {
    test(|_| {
        write("/srv/home/.config/outgate/profiles/deploy.toml", "");
        trust("").ok();
        enter("member");
        let policy = "include.profiles = ['deploy']
            credentials.TOKEN = { hosts = ['a.example.com'], headers = ['X-Note'] }";
        let lines = [
            "! go without the denials of /srv/project/outgate.toml",
            "! use the profile deploy",
            "! put your TOKEN in the header x-note",
        ];
        trust(policy).says(0, &lines);
        trust("include.profiles = ['deploy; id']").says(2, &["which you do not have"]);
    });
}
