//! What a named client's own file adds to the main policy, and what it cannot lift.

use super::check::verdicts;
use super::managed;
use crate::lab::client::{Client, status};
use crate::lab::named::*;
use crate::lab::*;

const AS_A: &str = "--config /srv/main.toml --client a";
const ENTRIES: &str = "
    clients.a = { password_variable = 'PASSWORD', policy = 'a.toml' }
    clients.b = { password_variable = 'PASSWORD', policy = 'b.toml' }
";

fn write_both(main: &str, own: &str) {
    write_policies(&format!("{ENTRIES}{main}"));
    write("/srv/a.toml", own);
}

fn check_as_a(target: &str) -> Ran {
    Ran::of(&mut outgate(&format!("check {AS_A} {target}")))
}

fn status_as(user: &str, request_line: &str) -> u16 {
    let request = format!("{request_line} HTTP/1.1\r\n{}\r\n", login(user));
    status(&Client::to(PORT).send(request).head())
}

#[test]
fn a_client_has_the_main_rules_and_its_own() {
    test(|_| {
        write_policies(&format!(
            "{ENTRIES}network.domains.'www.example.com' = 'allow'"
        ));
        let targets = "www.example.com a.example.com b.example.com";
        assert_eq!(verdicts(AS_A, targets), "allow allow deny");
        assert_eq!(
            verdicts("--config /srv/main.toml", targets),
            "allow deny deny"
        );
        let unknown = "check --config /srv/main.toml --client c example.com";
        Ran::of(&mut outgate(unknown)).says(2, &["no client named"]);
    });
}

#[test]
fn the_main_denials_always_hold() {
    test(|_| {
        let own = "[network.domains]
            'ads.example.com' = 'allow'
            'listed.example.com' = 'allow'
            '10.9.0.1' = 'allow'";
        let targets = "ads.example.com listed.example.com 10.9.0.1";
        write_both("", own);
        assert_eq!(verdicts(AS_A, targets), "allow allow allow");

        write("/srv/list", "listed.example.com\n");
        let main = "network.deny_lists = ['list']
            network.domains = { 'ads.example.com' = 'deny', '10.9.0.0/24' = 'deny' }";
        write_both(main, own);
        assert_eq!(verdicts(AS_A, targets), "deny deny deny");
        check_as_a("ads.example.com").says(1, &["a.toml:2", "can never match"]);
    });
}

#[test]
fn limits_on_requests_hold_from_both_files() {
    test(|_| {
        let main =
            "network.domains.'*.example.com' = { action = 'allow', methods = ['GET', 'PUT'] }";
        let own = "[network.domains]
            'a.example.com' = { action = 'allow', methods = ['GET', 'POST'] }
            '*.example.com' = { action = 'allow', methods = ['GET'] }
            'b.example.com' = { action = 'allow', inspect = false }";
        write_both(main, own);
        let _proxy = serve("");
        for (user, request_line, expected) in [
            ("a", "GET http://a.example.com/", 200),
            ("a", "POST http://a.example.com/", 403),
            ("a", "POST http://b.example.com/", 403),
            ("a", "PUT http://c.example.com/", 403),
            ("b", "PUT http://c.example.com/", 200),
        ] {
            assert_eq!(status_as(user, request_line), expected, "{request_line}");
        }
    });
}

#[test]
fn a_client_cannot_lift_download_only() {
    test(|_| {
        let own = "network.domains.'a.example.com' = { action = 'allow', inspect = false }";
        write_both("", own);
        check_as_a("a.example.com").ok();
        write_both("network.download_only = true", own);
        check_as_a("a.example.com").says(2, &["a.toml:1", "download-only"]);

        write("/srv/a.toml", "network.download_only = false");
        let _proxy = serve("--allow a.example.com");
        assert_eq!(status_as("a", "GET http://a.example.com/"), 200);
        assert_eq!(status_as("a", "POST http://a.example.com/"), 403);
    });
}

#[test]
fn package_rules_hold_from_both_files() {
    test(|lab| {
        let main = "packages.deny = ['npm:banned']
            network.domains.'www.example.com' = { action = 'allow', packages = 'npm' }";
        let own = "packages.deny = ['npm:unwanted']
            [network.domains]
            'www.example.com' = { action = 'allow', inspect = false }
            'a.example.com' = { action = 'allow', packages = 'npm' }";
        write_both(main, own);
        let _proxy = serve("");
        for (user, host, name, expected) in [
            ("a", "www", "banned", 403),
            ("a", "a", "banned", 403),
            ("a", "www", "unwanted", 403),
            ("b", "www", "banned", 403),
            ("a", "a", "fine", 200),
            ("b", "www", "unwanted", 200),
        ] {
            let file = format!("/{name}/-/{name}-1.0.0.tgz");
            let host = format!("{host}.example.com");
            let mut tunnel = connect(Client::to(PORT), &format!("{host}:80"), &login(user)).1;
            let request = format!("GET {file} HTTP/1.1\r\nHost: {host}\r\n\r\n");
            let response = tunnel.send(request).response();
            assert_eq!(
                status(&response),
                expected,
                "{user} {host}{file}: {response}"
            );
        }
        assert_eq!(lab.hits().len(), 2);
        assert_eq!(
            verdicts(AS_A, "npm:banned npm:unwanted npm:fine"),
            "deny deny allow"
        );
    });
}

#[test]
fn a_client_cannot_loosen_the_main_package_rules() {
    test(|_| {
        write_both(
            "packages.min_age = '7d'",
            "packages = { min_age = '0s', exempt = ['npm:new'] }",
        );
        check_as_a("npm:new@1.0.0").says(0, &["at least 7 days old"]);
        write(
            "/srv/a.toml",
            "packages.indexes.other = ['https://www.example.com/a/']",
        );
        check_as_a("npm:new@1.0.0").says(2, &["belongs there"]);
    });
}

#[test]
fn a_clients_registry_opens_its_hosts_to_it_alone() {
    test(|_| {
        super::registries::install_npm();
        write_both("", "network.registries = ['npm']");
        let check = |client| {
            let words = format!("check --config {MAIN} --client {client} npm.example.com");
            super::registries::outgate_with_npm(&words)
        };
        check("a").says(0, &["allow npm.example.com"]);
        check("b").says(1, &["deny npm.example.com"]);
    });
}

#[test]
fn a_clients_file_may_include_another() {
    test(|_| {
        write_both("", "include.config = ['b.toml', 'a.toml']");
        assert_eq!(verdicts(AS_A, "a.example.com b.example.com"), "deny allow");
    });
}

#[test]
fn a_clients_file_cannot_set_what_concerns_the_whole_proxy() {
    test(|_| {
        for line in [
            "network.upstream_proxy = 'http://proxy.example.com'",
            "network.ask_command = '/bin/true'",
            "output.log = 'log'",
            "clients.c.from = ['10.0.0.1']",
        ] {
            write_both("", line);
            check_as_a("example.com").says(2, &["a.toml:1", "a client's policy cannot set"]);
        }
    });
}

#[test]
fn a_clients_file_cannot_widen_the_managed_policy() {
    test(|_| {
        write_both(
            "",
            "network = { unlisted = 'report', domains.'a.example.com' = 'allow' }",
        );
        let targets = "a.example.com b.example.com www.example.com";
        assert_eq!(verdicts(AS_A, targets), "allow allow allow");
        managed::install(
            "network.domains.'www.example.com' = 'allow'
            limits.only_managed_allows = true",
        );
        check_as_a("a.example.com").says(2, &["report is forbidden"]);
        write_rules("/srv/a.toml", &["'a.example.com' = 'allow'"]);
        assert_eq!(verdicts(AS_A, targets), "deny deny allow");
    });
}

#[test]
fn the_managed_policy_cannot_name_clients() {
    test(|_| {
        managed::install(ENTRIES);
        Ran::of(&mut outgate("check example.com")).says(2, &["holds for every client"]);
    });
}

#[test]
fn a_project_cannot_name_clients() {
    test(|_| {
        write("outgate.toml", ENTRIES);
        Ran::of(&mut outgate("trust --yes")).says(2, &["a project cannot set `clients.a`"]);
    });
}

#[test]
fn a_run_refuses_a_policy_that_names_clients() {
    test(|_| {
        write_both("", "");
        run("--config /srv/main.toml", "touch ran")
            .says(125, &["[clients] is for `outgate serve`"]);
        assert!(!exists("ran"));
    });
}

#[test]
fn the_printed_policy_keeps_its_clients() {
    test(|_| {
        write_policies(ENTRIES);
        sh("outgate policy --config /srv/main.toml >printed.toml").ok();
        let flags = "--config printed.toml --client b";
        assert_eq!(verdicts(flags, "a.example.com b.example.com"), "deny allow");
    });
}

#[test]
fn check_suggests_no_flag_that_would_open_a_host_to_every_client() {
    test(|_| {
        write_policies(ENTRIES);
        sh(&format!("outgate check --config {MAIN} c.example.com")).says(1, &["--allow"]);
        for words in ["c.example.com", "--json c.example.com"] {
            let ran = check_as_a(words);
            ran.says(1, &["allow it in the policy of the client"]);
            ran.never_says("--allow");
        }
    });
}

#[test]
fn a_client_that_denies_everything_is_shut_out_of_the_main_rules_too() {
    test(|_| {
        let main = "[network.domains]
            'www.example.com' = 'allow'
            '10.9.0.1' = 'allow'
            'fd00::1' = 'allow'";
        let targets = "www.example.com 10.9.0.1 [fd00::1]";
        write_both(main, "");
        assert_eq!(verdicts(AS_A, targets), "allow allow allow");
        write_rules("/srv/a.toml", &["'*' = 'deny'"]);
        assert_eq!(verdicts(AS_A, targets), "deny deny deny");
    });
}

/// Each client, and one that has no name, asks for an unlisted host.
fn write_log_of_three_clients() {
    write_policies(ENTRIES);
    let mut proxy = serve("--unlisted report");
    tunnel_as("a", "for-a.example.com:7");
    tunnel_as("b", "for-b.example.com:7");
    assert!(Client::tunnel(PORT, "for-all.example.com:7").echoes());
    proxy.stop();
}

#[test]
fn a_clients_log_adds_no_rule_to_the_main_policy() {
    test(|_| {
        write_log_of_three_clients();
        for config in ["", "--config /srv/main.toml"] {
            let ran = sh(&format!("outgate policy {config} --from-log /srv/log"));
            ran.says(0, &["for-all.example.com", "left out what named clients"]);
            ran.never_says("for-a.example.com");
        }
        let as_a = format!("outgate policy {AS_A} --from-log /srv/log");
        sh(&as_a).says(2, &["give the client's file to --config"]);
    });
}

#[test]
fn a_clients_file_is_drafted_from_its_own_lines() {
    test(|_| {
        write_log_of_three_clients();
        let draft = "outgate policy --config /srv/a.toml --from-log - </srv/log --client";
        sh(&format!("{draft} c")).says(0, &["no request of a client named \"c\""]);
        write("/srv/a.toml", sh(&format!("{draft} a")).ok().out);
        let targets = "a.example.com for-a.example.com:7 for-b.example.com:7 for-all.example.com:7";
        assert_eq!(verdicts(AS_A, targets), "allow allow deny deny");
    });
}
