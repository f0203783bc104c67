//! A tunnel to an allowed host cannot name a refused site in its first bytes.

use super::rules::RULES;
use crate::lab::client::{Client, hello};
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
