//! Allow and deny rules, through each way into the proxy.

use crate::lab::client::{Client, get, status, status_of};
use crate::lab::*;

/// The flags of the proxy that most tests of `serve` use.
pub(super) const RULES: &str =
    "--allow *.example.com --allow hostsfile.test --deny blocked.example.com";

const SOCKS_GRANTED: u8 = 0;
const SOCKS_NOT_ALLOWED: u8 = 2;

/// The whole replies to a CONNECT and to a plain request for a host that the proxy refuses.
fn refusals(proxy: &Server, host: &str) -> [String; 2] {
    let (head, mut client) = Client::connect(proxy.port, &format!("{host}:7"));
    let to_connect = head + &client.rest();
    let to_get = get(proxy.port, &format!("http://{host}/"), "");
    [to_connect, to_get]
}

/// Asks for port 7 of `name` over SOCKS5, and gives the reply's code with the connection.
fn socks_connect(proxy: &Server, name: &str) -> (u8, Client) {
    // Version 5, offering one method: no authentication.
    let mut bytes = vec![5, 1, 0];
    // Version 5, CONNECT, a reserved byte, and a name with its length.
    bytes.extend([5, 1, 0, 3, name.len() as u8]);
    bytes.extend(name.as_bytes());
    bytes.extend(7_u16.to_be_bytes());

    let mut client = Client::to(proxy.port);
    client.send(bytes);
    let _chosen_method = client.take(2);
    let reply = client.take(10);
    (reply[1], client)
}

#[test]
fn an_allowed_name_is_reached_however_it_is_spelled_or_resolved() {
    test(|_| {
        let proxy = Server::start(RULES);
        for target in [
            "WWW.example.com.:7",
            "a_b.example.com:7",
            "v6.example.com:7",
            "hostsfile.test:7",
        ] {
            assert!(Client::tunnel(proxy.port, target).echoes(), "{target}");
        }
    });
}

#[test]
fn a_refusal_is_a_403_that_names_the_host_and_the_list() {
    test(|_| {
        let proxy = Server::start(RULES);
        for (host, named_as, list) in [
            ("secret.example.org", "secret.example.org", "allowlist"),
            ("BLOCKED.example.com.", "blocked.example.com", "denylist"),
        ] {
            for reply in refusals(&proxy, host) {
                assert_eq!(status(&reply), 403, "{reply}");
                assert_contains(&reply, &format!("x-proxy-error: blocked-by-{list}"));
                assert_contains(&reply, named_as);
                assert_contains(&reply, "not a fault");
            }
        }
    });
}

#[test]
fn a_denied_name_never_reaches_dns() {
    test(|lab| {
        let proxy = Server::start(RULES);
        for host in ["secret.example.org", "BLOCKED.example.com."] {
            for reply in refusals(&proxy, host) {
                assert_eq!(status(&reply), 403, "{reply}");
            }
        }
        assert_eq!(status_of(proxy.port, "GET", "http://www.example.com/"), 200);

        assert!(lab.looked_up("www."));
        assert!(!lab.looked_up("secret"));
        assert!(!lab.looked_up("blocked"));
    });
}

#[test]
fn a_failed_lookup_or_dial_is_not_a_denial() {
    test(|_| {
        let proxy = Server::start(RULES);
        for target in ["missing.example.com:80", "www.example.com:9"] {
            let (head, _) = Client::connect(proxy.port, target);
            assert_eq!(status(&head), 502, "{head}");
            assert_lacks(&head, "x-proxy-error");
        }
    });
}

#[test]
fn socks_is_judged_like_connect() {
    test(|_| {
        let proxy = Server::start(RULES);
        let (code, mut tunnel) = socks_connect(&proxy, "www.example.com");
        assert_eq!(code, SOCKS_GRANTED);
        assert!(tunnel.echoes());

        for name in [
            "example.org",
            "example.org\0.example.com",
            "private.example.com",
        ] {
            let (code, _) = socks_connect(&proxy, name);
            assert_eq!(code, SOCKS_NOT_ALLOWED, "{name:?}");
        }
    });
}

#[test]
fn a_short_name_follows_the_search_domains() {
    test(|_| {
        let proxy = Server::start("--allow-private db:7");
        assert!(Client::tunnel(proxy.port, "db:7").echoes());
    });
}

#[test]
fn a_deny_rule_holds_for_the_full_name_behind_a_short_one() {
    test(|_| {
        let flags = "--allow * --allow-private db";
        let proxy = Server::start(&format!("{flags} --deny db.corp.example.com"));
        assert_eq!(status_of(proxy.port, "GET", "http://db/"), 403);

        let control = Server::start(flags);
        assert_eq!(status_of(control.port, "GET", "http://db/"), 200);
    });
}
