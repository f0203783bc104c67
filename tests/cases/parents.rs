//! A parent proxy between outgate and the origins.

use std::net::TcpListener;

use super::rules::RULES;
use crate::lab::client::{Client, get, status, status_of};
use crate::lab::*;

const PARENT_LOG: &str = "/srv/parent";

/// Starts a parent that allows more than [`RULES`] do.
fn start_parent() -> Server {
    let rules = "--allow-private **.example.com --allow **.example.org";
    Server::start(&format!("{rules} --log {PARENT_LOG}"))
}

fn url_with_password(parent: &Server) -> String {
    format!("http://me:hunter2@127.0.0.1:{}", parent.port)
}

fn start_behind(parent_url: &str) -> Server {
    Server::start(&format!("{RULES} --upstream-proxy {parent_url}"))
}

#[track_caller]
fn await_parent_records(count: usize) {
    eventually("the parent has logged what it carried", || {
        records(PARENT_LOG).len() == count
    });
}

#[test]
fn a_parent_carries_tunnels() {
    test(|_| {
        let parent = start_parent();
        let proxy = start_behind(&url_with_password(&parent));
        let banner = Client::tunnel(proxy.port, "www.example.com:22").take(7);
        assert_eq!(banner, b"SSH-2.0");
        await_parent_records(1);
    });
}

#[test]
fn a_parent_carries_plain_requests_and_the_origin_sees_no_hop_count() {
    test(|_| {
        let parent = start_parent();
        let proxy = start_behind(&url_with_password(&parent));
        let url = "http://www.example.com:8080/plain";
        let seen = get(proxy.port, url, "Connection: close\r\n");
        assert_contains(&seen, "GET /plain");
        assert_lacks(&seen, "outgate-hops");
        await_parent_records(1);
    });
}

#[test]
fn a_parent_carries_only_what_the_rules_and_the_guard_allow() {
    test(|_| {
        let parent = start_parent();
        let proxy = start_behind(&url_with_password(&parent));
        for url in ["http://example.org/", "http://private.example.com/"] {
            assert_eq!(status_of(proxy.port, "GET", url), 403, "{url}");
            assert_eq!(status_of(parent.port, "GET", url), 200, "{url}");
        }
    });
}

#[test]
fn run_takes_its_parent_from_the_environment_and_hides_the_password() {
    test(|_| {
        let parent = start_parent();
        let script = "
            curl -s https://via.example.com
            env
            cat /proc/*/cmdline";
        let mut command = outgate("run --allow *.example.com -- sh -c");
        command.arg(script);
        command.env("https_proxy", url_with_password(&parent));
        let inside = Ran::of(&mut command);
        assert_contains(&inside.out, "reached");
        inside.never_says("hunter2");
        eventually("the parent carried the request", || {
            read(PARENT_LOG).contains("via.example.com")
        });
    });
}

#[test]
fn a_parent_gets_basic_credentials() {
    test(|_| {
        let proxy = start_behind("http://me:hunter2@parent.example.com:8080");
        let fields = "Connection: close\r\n";
        let seen = get(proxy.port, "http://www.example.com/", fields);
        assert_contains(&seen, "Basic bWU6aHVudGVyMg==");
    });
}

#[test]
fn a_parent_can_be_reached_over_tls() {
    test(|_| {
        let proxy = start_behind("https://parent.example.com");
        let reply = get(proxy.port, "http://www.example.com/", "");
        assert_contains(&reply, "reached GET http://www.example.com/");
    });
}

#[test]
fn a_proxy_refuses_to_be_its_own_parent() {
    test(|_| {
        Ran::of(&mut outgate("serve --upstream-proxy localhost:3128")).says(2, &["would loop"]);
    });
}

#[test]
fn a_loop_of_two_proxies_ends_in_508() {
    test(|_| {
        let start = |own_port: u16, parent_port: u16| {
            let listen = format!("--listen 127.0.0.1:{own_port}");
            let parent = format!("--upstream-proxy 127.0.0.1:{parent_port}");
            Server::of(&mut outgate(&format!("serve {RULES} {listen} {parent}")))
        };
        let first = start(3001, 3002);
        let _second = start(3002, 3001);
        let (head, _) = Client::connect(first.port, "www.example.com:7");
        assert_eq!(status(&head), 508);
    });
}

#[test]
fn captured_plain_http_reaches_a_parent_as_requests() {
    test(|_| {
        let parent = start_parent();
        let port = parent.port;
        let flags = format!("--allow *.example.com --upstream-proxy 127.0.0.1:{port}");
        let urls = "http://www.example.com/a http://www.example.com/b https://www.example.com/c";
        let script = format!("curl -sS --noproxy '*' -d x {urls}");
        run(&flags, &script).says(0, &["reached POST /a", "reached POST /b", "/c"]);

        await_parent_records(3);
        for record in records(PARENT_LOG) {
            let is_plain = record["port"] == 80;
            let protocol = if is_plain { "http" } else { "connect" };
            assert_eq!(record["protocol"], protocol, "{record}");
        }
    });
}

#[test]
fn methods_that_would_echo_a_parents_password_are_refused() {
    test(|_| {
        let url = "http://www.example.com/";
        let with_password = start_behind("http://me:hunter2@parent.example.com:8080");
        let without_password = start_behind("http://parent.example.com:8080");
        for method in ["TRACE", "track"] {
            assert_eq!(status_of(with_password.port, method, url), 403, "{method}");
        }
        assert_eq!(status_of(with_password.port, "GET", url), 200);
        for method in ["GET", "TRACE", "track"] {
            let status = status_of(without_password.port, method, url);
            assert_eq!(status, 200, "{method}");
        }
    });
}

#[test]
fn a_brief_lookups_timeout_does_not_fail_a_full_one() {
    test(|lab| {
        // The resolver's own timeout must be the longer one.
        let resolver_settings = "nameserver 127.0.0.53\noptions timeout:3 attempts:1\n";
        write("/srv/resolv.conf", resolver_settings);
        let proxy = start_behind("http://parent.example.com:8080");
        // As a target the name gets a brief lookup, and as the parent a full one.
        let url = "http://parent.example.com/";
        lab.stop_dns();
        assert_eq!(status_of(proxy.port, "GET", url), 502);
        lab.resume_dns();
        assert_eq!(status_of(proxy.port, "GET", url), 200);
    });
}

#[test]
fn a_silent_parent_is_logged_as_the_parents_failure() {
    test(|_| {
        let _parent = TcpListener::bind("127.0.0.1:3001").unwrap();
        let proxy = start_behind("127.0.0.1:3001 --log /srv/log");
        let (head, _) = Client::connect(proxy.port, "www.example.com:7");
        assert_eq!(status(&head), 502);
        eventually("the failure is logged", || {
            read("/srv/log").contains("parent-failed")
        });
    });
}

#[test]
fn a_parents_refusal_keeps_its_cause() {
    test(|_| {
        let parent = Server::start("--allow example.org");
        let proxy = start_behind(&url_with_password(&parent));
        let (_, mut client) = Client::connect(proxy.port, "www.example.com:7");
        assert_contains(
            &client.rest(),
            "it answered 403 Forbidden (blocked-by-allowlist)",
        );
    });
}

#[test]
fn no_variable_leads_around_the_administrators_parent() {
    test(|_| {
        let stopped = "http://127.0.0.1:9";
        let script = format!(
            "no_proxy='*' outgate run --upstream-proxy {stopped} --allow www.example.com \
             -- curl -sSf www.example.com"
        );
        sh(&script).ok();
        super::managed::install(&format!("network.upstream_proxy = '{stopped}'"));
        sh(&script).says(22, &["502"]);
    });
}
