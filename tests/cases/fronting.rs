//! A tunnel to an allowed host cannot name a refused site in its first bytes.

use std::io::Write;

use rustix::process::Signal;

use super::rules::RULES;
use crate::lab::client::{Client, hello, status_of};
use crate::lab::*;

/// Both are the echo server, so a reply shows that the bytes reached the origin.
const BY_NAME: &str = "www.example.com:7";
const BY_ADDRESS: &str = "192.175.48.11:7";

fn start_proxy() -> Server {
    let limited = r#""api.example.com" = { action = "allow", methods = ["GET"] }"#;
    write_rules("/srv/policy", &[limited]);
    Server::start(&format!(
        "{RULES} --allow 192.175.48.11 --config /srv/policy"
    ))
}

/// Whether `bytes` reach the origin, when the proxy gets only the first three in its first read.
fn passes_in_pieces(proxy: &Server, target: &str, bytes: &[u8]) -> bool {
    let (start, rest) = bytes.split_at(3);
    let mut tunnel = Client::tunnel(proxy.port, target);
    tunnel.send(start).await_read();
    tunnel.send(rest).gets_a_reply()
}

fn passes(proxy: &Server, target: &str, text: &str) -> bool {
    Client::tunnel(proxy.port, target).send(text).gets_a_reply()
}

/// The start of a request, with the field's name in an odd case and the head unfinished.
fn request_for(host: &str) -> String {
    format!("POST / HTTP/1.1\r\nhOst: {host}\r\nX: unfinis")
}

#[test]
fn in_a_tunnel_to_a_name_the_tls_server_name_must_be_allowed() {
    test(|_| {
        let proxy = start_proxy();
        assert!(passes_in_pieces(&proxy, BY_NAME, &hello("a.example.com")));
        assert!(!passes_in_pieces(&proxy, BY_NAME, &hello("example.org")));
    });
}

#[test]
fn in_a_tunnel_to_an_address_the_tls_server_name_must_not_be_denied() {
    test(|_| {
        let proxy = start_proxy();
        let unlisted = hello("example.org");
        let denied = hello("blocked.example.com");
        assert!(passes_in_pieces(&proxy, BY_ADDRESS, &unlisted));
        assert!(!passes_in_pieces(&proxy, BY_ADDRESS, &denied));
    });
}

#[test]
fn an_alert_before_the_hello_does_not_hide_the_server_name() {
    test(|_| {
        let proxy = start_proxy();
        // This record is a `user_canceled` warning, which some servers skip.
        let mut bytes = vec![0x15, 3, 1, 0, 2, 1, 90];
        bytes.extend(hello("blocked.example.com"));
        assert!(!passes_in_pieces(&proxy, BY_NAME, &bytes));
        assert!(passes_in_pieces(&proxy, BY_NAME, &hello("a.example.com")));
    });
}

#[test]
fn in_a_tunnel_to_a_name_the_first_host_field_must_be_allowed_without_limits() {
    test(|_| {
        let proxy = start_proxy();
        for host in ["www.example.com:7", "other.example.com", "not a host"] {
            assert!(passes(&proxy, BY_NAME, &request_for(host)), "{host}");
        }
        for host in ["example.org", "BLOCKED.example.com:80", "api.example.com"] {
            assert!(!passes(&proxy, BY_NAME, &request_for(host)), "{host}");
        }
    });
}

#[test]
fn in_a_tunnel_to_an_address_the_first_host_field_must_not_be_denied() {
    test(|_| {
        let proxy = start_proxy();
        let unlisted = request_for("example.org");
        let denied = request_for("blocked.example.com");
        assert!(passes(&proxy, BY_ADDRESS, &unlisted));
        assert!(!passes(&proxy, BY_ADDRESS, &denied));
    });
}

#[test]
fn first_bytes_without_a_host_field_pass() {
    test(|_| {
        let proxy = start_proxy();
        for text in [
            "GET / HT",
            "HELO\r\nHost: example.org\r\n",
            "POST / HTTP/1.0\r\n\r\nHost: example.org\r\n",
        ] {
            assert!(passes(&proxy, BY_NAME, text), "{text:?}");
        }
    });
}

/// Replaces the policy file, and waits until the proxy refuses `closed`.
fn reload(proxy: &Server, rules: &[&str], closed: &str) {
    write_rules("/srv/policy", rules);
    signal(&proxy.child, Signal::HUP);
    eventually("the new policy applies", || {
        status_of(proxy.port, "GET", &format!("http://{closed}/")) == 403
    });
}

/// The record of the one tunnel, once it is written.
fn tunnel_record() -> serde_json::Value {
    let find = || {
        let mut records = records("/srv/log").into_iter();
        records.find(|record| record["protocol"] == "connect")
    };
    eventually("the tunnel is logged", || find().is_some());
    find().unwrap()
}

#[test]
fn a_reload_during_a_stalled_hello_lets_none_of_it_through() {
    test(|_| {
        write_rules("/srv/policy", &[r#""www.example.com" = "allow""#]);
        let proxy = Server::start("--config /srv/policy --log /srv/log");
        let bytes = hello("www.example.com");
        let (start, rest) = bytes.split_at(3);
        let mut tunnel = Client::tunnel(proxy.port, BY_NAME);
        tunnel.send(start).await_read();

        reload(&proxy, &[], "www.example.com");
        // The proxy may have closed the tunnel already.
        let _ = tunnel.0.write_all(rest);
        let record = tunnel_record();
        assert_eq!(record["reason"], "unlisted");
        assert_eq!(record["sent"], 0);
    });
}

#[test]
fn a_reload_during_the_approval_of_a_server_name_lets_no_byte_through() {
    test(|_| {
        write_rules("/srv/policy", &[r#""www.example.com" = "allow""#]);
        let script =
            "#!/bin/sh\ntouch /srv/asked\nuntil test -e /srv/answer; do sleep 0.05; done\n";
        write_program("/srv/approve", script);
        let asking = "--unlisted ask --ask-command /srv/approve";
        let proxy = Server::start(&format!("--config /srv/policy --log /srv/log {asking}"));
        let mut tunnel = Client::tunnel(proxy.port, BY_NAME);
        tunnel.send(hello("a.example.com"));
        eventually("the approver is asked", || exists("/srv/asked"));

        reload(
            &proxy,
            &[r#""www.example.com" = "deny""#],
            "www.example.com",
        );
        write("/srv/answer", "");
        let record = tunnel_record();
        assert_eq!(record["host"], "www.example.com");
        assert_eq!(record["reason"], "denylist");
        assert_eq!(record["sent"], 0);
    });
}

#[test]
fn a_tunnel_that_a_reload_closes_over_its_server_name_is_logged_under_that_name() {
    test(|_| {
        write_rules("/srv/policy", &[r#""*.example.com" = "allow""#]);
        let proxy = Server::start("--config /srv/policy --log /srv/log");
        let mut tunnel = Client::tunnel(proxy.port, BY_NAME);
        assert!(tunnel.send(hello("a.example.com")).gets_a_reply());

        reload(&proxy, &[r#""www.example.com" = "allow""#], "a.example.com");
        assert_eq!(tunnel_record()["host"], "a.example.com");
    });
}
