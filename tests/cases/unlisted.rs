//! Hosts that no rule names, under `--unlisted report` and `--ask-command`.

use crate::lab::client::{Client, status, status_of};
use crate::lab::terminal::Terminal;
use crate::lab::*;

const REPORTING: &str = "--deny blocked.example.com --unlisted report --log /srv/log";
const ASKING: &str = "--deny blocked.example.com --unlisted ask --ask-command /srv/ask";

/// Notes each question, waits while `/srv/hold` exists, and refuses only `no.example.com`.
const APPROVER: &str = r#"#!/bin/sh
echo "$1" >>/srv/asked
while test -e /srv/hold; do sleep 0.02; done
test "$OUTGATE_HOST" != no.example.com
"#;

fn start_asking() -> Server {
    write_program("/srv/ask", APPROVER);
    Server::start(ASKING)
}

fn fetch(proxy: &Server, host: &str) -> u16 {
    status_of(proxy.port, "GET", &format!("http://{host}/"))
}

#[test]
fn report_overrides_neither_a_deny_nor_the_guard() {
    test(|_| {
        let proxy = Server::start(REPORTING);
        assert_eq!(fetch(&proxy, "www.example.com"), 200);
        assert_eq!(fetch(&proxy, "blocked.example.com"), 403);
        assert_eq!(fetch(&proxy, "private.example.com"), 403);
    });
}

#[test]
fn the_reported_hosts_become_a_policy() {
    test(|_| {
        let mut proxy = Server::start(REPORTING);
        for label in ["www", "www", "blocked", "private", "no"] {
            fetch(&proxy, &format!("{label}.example.com"));
        }
        proxy.stop();

        let policy = Ran::of(&mut outgate("policy --from-log /srv/log")).out;
        let expected = r#"[network.domains]
"no.example.com:80" = "allow"
"www.example.com:80" = "allow"
"#;
        assert_eq!(policy, expected);
    });
}

#[test]
fn the_approvers_status_decides() {
    test(|_| {
        let mut proxy = start_asking();
        assert_eq!(fetch(&proxy, "www.example.com"), 200);
        assert_eq!(fetch(&proxy, "no.example.com"), 403);
        proxy.stop();
        let asked = read("/srv/asked");
        assert_eq!(asked, "www.example.com:80\nno.example.com:80\n");
    });
}

#[test]
fn an_approver_overrides_neither_a_deny_nor_the_guard() {
    test(|_| {
        let proxy = start_asking();
        assert_eq!(fetch(&proxy, "www.example.com"), 200);
        assert_eq!(fetch(&proxy, "blocked.example.com"), 403);
        assert_eq!(fetch(&proxy, "private.example.com"), 403);
        // A denied host is not even asked about.
        let asked = read("/srv/asked");
        assert_eq!(asked, "www.example.com:80\nprivate.example.com:80\n");
    });
}

#[test]
fn one_question_covers_concurrent_attempts() {
    test(|_| {
        let proxy = start_asking();
        write("/srv/hold", "");
        let mut clients = Vec::new();
        for _ in 0..4 {
            let mut client = Client::to(proxy.port);
            client.send("GET http://www.example.com/ HTTP/1.1\r\n\r\n");
            client.await_read();
            clients.push(client);
        }
        std::fs::remove_file("/srv/hold").unwrap();

        for mut client in clients {
            assert_eq!(status(&client.head()), 200);
        }
        assert_eq!(read("/srv/asked"), "www.example.com:80\n");
    });
}

#[test]
fn a_log_with_too_many_targets_is_refused() {
    test(|_| {
        let record = |n| format!("{{\"host\":\"h{n}.example\",\"reason\":\"unlisted\"}}\n");
        write("log", (0..=100_000).map(record).collect::<String>());
        sh("outgate policy --from-log log").says(2, &["limit of 100000"]);
    });
}

#[test]
fn a_log_that_is_one_endless_line_is_refused() {
    test(|_| sh("outgate policy --from-log /dev/zero").says(2, &["limit of 1 MiB"]));
}

#[test]
fn the_approver_starts_with_no_signal_blocked() {
    test(|_| {
        // A shell would clear its mask by itself.
        let approver = "#!/usr/bin/python3\nprint(open('/proc/self/status').read())\n";
        write_program("/srv/ask", approver);
        let ran = run(ASKING, "curl -s www.example.com");
        ran.says(0, &["reached", "SigBlk:\t0000000000000000"]);
    });
}

#[test]
fn always_is_written_to_the_last_policy_that_is_not_a_pipe() {
    test(|_| {
        write("/srv/policy", "");
        let flags = "--config /srv/policy --config <(echo) --unlisted ask";
        let terminal = Terminal::open();
        terminal.enter(&format!("outgate run {flags} -- curl -s a.example.com"));
        terminal
            .expect("or [n]o: ")
            .enter("a")
            .expect("reached GET");
        assert_contains(&read("/srv/policy"), "a.example.com:80");
    });
}

#[test]
fn always_is_not_offered_when_the_only_policy_is_a_pipe() {
    test(|_| {
        let terminal = Terminal::open();
        terminal.enter("outgate run --config <(echo) --unlisted ask -- curl -s a.example.com");
        terminal.expect("for this [r]un, or [n]o: ");
        terminal.enter("r").expect("reached GET");
    });
}
