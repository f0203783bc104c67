//! SOCKS5 parents, and the variable `all_proxy`.

use hickory_proto::rr::RData;

use crate::lab::client::{Client, get, status, status_of};
use crate::lab::nameserver::{Nameserver, Say};
use crate::lab::socks_parent::{SocksParent, UNREACHABLE};
use crate::lab::*;

const SERVE: &str = "serve --listen 127.0.0.1:0 --allow *.example.com";
const URL: &str = "http://www.example.com/";

fn start_behind(url: &str) -> Server {
    Server::of(&mut outgate(&format!("{SERVE} --upstream-proxy {url}")))
}

fn start_with(variables: &[(&str, &str)]) -> Server {
    Server::of(outgate(SERVE).envs(variables.iter().copied()))
}

#[test]
fn socks5h_sends_the_name_and_socks5_the_screened_address() {
    test(|_| {
        let parent = SocksParent::start();
        for scheme in ["socks5h", "socks5"] {
            let proxy = start_behind(&parent.url(scheme));
            let banner = Client::tunnel(proxy.port, "www.example.com:22").take(7);
            assert_eq!(banner, b"SSH-2.0");
        }
        let proxy = start_behind(&parent.url("socks5"));
        assert!(Client::tunnel(proxy.port, "mixed.example.com:7").echoes());
        assert!(Client::tunnel(proxy.port, "v6.example.com:7").echoes());
        let expected = [
            "www.example.com:22",
            "192.175.48.10:22",
            "192.175.48.10:7",
            "[2620:4f:8000::10]:7",
        ];
        assert_eq!(parent.targets(), expected);
    });
}

#[test]
fn the_guard_holds_before_a_socks_parent() {
    test(|_| {
        let parent = SocksParent::start();
        let url = "http://private.example.com/";
        for scheme in ["socks5h", "socks5"] {
            assert_eq!(
                status_of(start_behind(&parent.url(scheme)).port, "GET", url),
                403
            );
        }
        assert!(parent.targets().is_empty());

        let control = start_behind(&format!(
            "{} --allow-private private.example.com",
            parent.url("socks5")
        ));
        assert_eq!(status_of(control.port, "GET", url), 200);
    });
}

#[test]
fn a_socks5_parent_is_offered_the_next_address_if_one_is_unreachable() {
    test(|_| {
        write("/srv/resolv.conf", "nameserver 127.0.0.11\n");
        Nameserver::start("127.0.0.11", |_| {
            let addresses = [UNREACHABLE, PUBLIC].map(|text| RData::A(text.parse().unwrap()));
            Say::Records(addresses.into())
        });
        let parent = SocksParent::start();
        let proxy = start_behind(&parent.url("socks5"));
        assert!(Client::tunnel(proxy.port, "www.example.com:7").echoes());
        assert_eq!(parent.targets().len(), 2);
    });
}

#[test]
fn through_a_socks_parent_the_origin_sees_an_ordinary_request() {
    test(|_| {
        let parent = SocksParent::start();
        let proxy = start_behind(&parent.url("socks5h"));
        let url = "http://www.example.com:8080/plain";
        let seen = get(proxy.port, url, "Connection: close\r\n").to_lowercase();
        assert_contains(&seen, "get /plain");
        assert_lacks(&seen, "authorization");
        assert_lacks(&seen, "outgate-hops");
        assert_eq!(parent.targets(), ["www.example.com:8080"]);
    });
}

#[test]
fn all_proxy_carries_proxied_captured_and_inspected_traffic() {
    test(|_| {
        let script = "set -e
            curl -sSf http://a.example.com https://b.example.com
            curl -sSf --noproxy '*' http://c.example.com https://d.example.com
            env";
        for flag in ["", "--download-only"] {
            let parent = SocksParent::start();
            let mut command = outgate(&format!("run --allow *.example.com {flag} -- sh -c"));
            command.arg(script).env("ALL_PROXY", parent.url("socks5h"));
            Ran::of(&mut command).ok().never_says("hunter");
            let expected = [
                "a.example.com:80",
                "b.example.com:443",
                "c.example.com:80",
                "d.example.com:443",
            ];
            assert_eq!(parent.targets(), expected, "{flag}");
        }
    });
}

#[test]
fn a_specific_variable_comes_before_all_proxy() {
    test(|_| {
        let specific = SocksParent::start();
        let general = SocksParent::start();
        let proxy = start_with(&[
            ("HTTPS_PROXY", &specific.url("socks5h")),
            ("all_proxy", &general.url("socks5h")),
        ]);
        assert!(Client::tunnel(proxy.port, "www.example.com:7").echoes());
        assert_eq!(status_of(proxy.port, "GET", URL), 200);
        assert_eq!(specific.targets(), ["www.example.com:7"]);
        assert_eq!(general.targets(), ["www.example.com:80"]);
    });
}

#[test]
fn an_unusable_all_proxy_fails_only_what_it_would_carry() {
    test(|_| {
        let parent = SocksParent::start();
        let proxy = start_with(&[
            ("https_proxy", &parent.url("socks5h")),
            ("all_proxy", "socks4://me:hunter2@127.0.0.1:1"),
            ("no_proxy", "direct.example.com"),
        ]);
        assert!(Client::tunnel(proxy.port, "www.example.com:7").echoes());
        assert_eq!(
            status_of(proxy.port, "GET", "http://direct.example.com/"),
            200
        );
        let reply = get(proxy.port, URL, "");
        assert_eq!(status(&reply), 502);
        assert_contains(&reply, "all_proxy: a parent proxy's URL starts with");
        assert_lacks(&reply, "hunter2");
    });
}

#[test]
fn a_socks_parents_refusal_keeps_its_cause() {
    test(|_| {
        let port = SocksParent::start().port;
        let strict = Server::start("--allow example.org");
        for (url, cause) in [
            (format!("socks5://127.0.0.1:{port}"), "it wants credentials"),
            (
                format!("socks5://me:x@127.0.0.1:{port}"),
                "it wants other credentials",
            ),
            (
                format!("socks5h://127.0.0.1:{}", strict.port),
                "its rules do not allow",
            ),
            (
                "socks5://127.0.0.1:22".to_owned(),
                "its answer is not SOCKS5",
            ),
            (
                "socks5://127.0.0.1:1".to_owned(),
                "failed: it refused the connection",
            ),
        ] {
            assert_contains(&get(start_behind(&url).port, URL, ""), cause);
        }
    });
}

#[test]
fn a_loop_through_socks_ends_in_508() {
    test(|_| {
        let start = |own_port: u16, parent: &str| {
            let flags = format!("--listen 127.0.0.1:{own_port} --upstream-proxy {parent}");
            Server::of(&mut outgate(&format!("serve --allow * {flags}")))
        };
        let first = start(3001, "socks5h://127.0.0.1:3002");
        for scheme in ["socks5", "socks5h", "http"] {
            let _second = start(3002, &format!("{scheme}://127.0.0.1:3001"));
            let (head, _) = Client::connect(first.port, "www.example.com:7");
            assert_eq!(status(&head), 508, "{scheme}");
        }
    });
}
