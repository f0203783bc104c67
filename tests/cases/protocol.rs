//! The rules, the guard and the relay, through each way in.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::lab::client::{Client, get, hello, status};
use crate::lab::*;

const RULES: &str = "--allow *.example.com --allow hostsfile.test --deny blocked.example.com";

#[test]
fn a_denied_name_never_reaches_dns() {
    test(|lab| {
        let proxy = Server::start(RULES);
        for host in [
            "WWW.example.com.",
            "a_b.example.com",
            "v6.example.com",
            "hostsfile.test",
        ] {
            assert!(
                Client::tunnel(proxy.port, &format!("{host}:7")).echoes(),
                "{host}"
            );
        }
        for (host, header) in [
            ("secret.example.org", "allowlist"),
            ("BLOCKED.example.com.", "denylist"),
        ] {
            let (head, mut client) = Client::connect(proxy.port, &format!("{host}:7"));
            for reply in [
                head + &client.rest(),
                get(proxy.port, &format!("http://{host}/"), ""),
            ] {
                assert!(
                    status(&reply) == 403
                        && reply.contains(&format!("x-proxy-error: blocked-by-{header}")),
                    "{reply}"
                );
                assert!(
                    reply.contains(host.to_lowercase().trim_end_matches('.'))
                        && reply.contains("not a fault")
                );
            }
        }
        assert!(lab.looked_up("www.") && !lab.looked_up("secret") && !lab.looked_up("blocked"));
    });
}

#[test]
fn only_screened_addresses_are_dialled() {
    test(|_| {
        let (proxy, control) = (
            Server::start(RULES),
            Server::start("--allow-private *.example.com"),
        );
        for host in ["private", "loop", "own"] {
            let url = format!("http://{host}.example.com/");
            let reply = get(proxy.port, &url, "");
            assert!(
                reply.contains("blocked-by-address-guard") && !reply.contains("10.9."),
                "{reply}"
            );
            assert!(get(control.port, &url, "").contains("reached"));
        }
        assert!(get(proxy.port, "http://mixed.example.com/", "").contains("at=192.175.48.10"));
        assert!(get(proxy.port, "http://rebind.example.com/", "").contains("at=192.175.48.10"));
        assert_eq!(
            status(&get(proxy.port, "http://rebind.example.com/", "")),
            403
        );
        assert!(get(control.port, "http://rebind.example.com/", "").contains("at=10.9.0.10"));
    });
}

#[test]
fn a_failed_lookup_or_dial_is_not_a_denial() {
    test(|_| {
        let proxy = Server::start(RULES);
        for target in ["missing.example.com:80", "www.example.com:9"] {
            let (head, _) = Client::connect(proxy.port, target);
            assert!(
                status(&head) == 502 && !head.contains("x-proxy-error"),
                "{head}"
            );
        }
    });
}

#[test]
fn internal_names_follow_search_domains_and_a_vpn_needs_one_setting() {
    test(|_| {
        let proxy = Server::start("--allow-private db:7 --allow vpn.example.com");
        assert!(Client::tunnel(proxy.port, "db:7").echoes());
        assert!(
            get(proxy.port, "http://vpn.example.com/", "").contains("--vpn-range 198.18.0.0/15")
        );
        let proxy = Server::start(
            "--allow * --vpn-range 198.18.0.0/15 --allow-private db --deny db.corp.example.com",
        );
        assert!(get(proxy.port, "http://vpn.example.com/", "").contains("reached"));
        assert_eq!(
            ["http://198.18.7.7/", "http://db/"].map(|url| status(&get(proxy.port, url, ""))),
            [403, 403]
        );
    });
}

#[test]
fn socks_is_judged_like_connect() {
    test(|_| {
        let proxy = Server::start(RULES);
        let ask = |name: &str| {
            let mut client = Client::to(proxy.port);
            client.send(
                [
                    &[5, 1, 0, 5, 1, 0, 3, name.len() as u8],
                    name.as_bytes(),
                    &[0, 7],
                ]
                .concat(),
            );
            (client.take(12)[3], client)
        };
        assert!(ask("www.example.com").1.echoes());
        assert_eq!(
            [
                "example.org",
                "example.org\0.example.com",
                "private.example.com"
            ]
            .map(|name| ask(name).0),
            [2; 3]
        );
    });
}

#[test]
fn the_tls_server_name_must_pass_too() {
    test(|_| {
        let proxy = Server::start(&format!("{RULES} --allow 192.175.48.11"));
        let answered = |target, first: &[u8], name| {
            let mut client = Client::tunnel(proxy.port, target);
            let bytes = [first, &hello(name)].concat();
            client.send(&bytes[..3]);
            std::thread::sleep(Duration::from_millis(30));
            client
                .send(&bytes[3..])
                .0
                .read(&mut [0])
                .is_ok_and(|count| count == 1)
        };
        assert!(
            answered("www.example.com:7", b"", "a.example.com")
                && answered("192.175.48.11:7", b"", "example.org")
        );
        assert!(
            !answered("www.example.com:7", b"", "example.org")
                && !answered("192.175.48.11:7", b"", "blocked.example.com")
        );
        assert!(!answered(
            "www.example.com:7",
            &[0x15, 3, 1, 0, 2, 1, 90],
            "blocked.example.com"
        ));
    });
}

#[test]
fn both_relay_paths_pass_bytes_half_closes_and_resets() {
    test(|_| {
        for (splice, admin) in [("1", 9001), ("0", 9002)] {
            let flags = format!("serve --listen 127.0.0.1:0 --admin 127.0.0.1:{admin} {RULES}");
            let proxy = Server::of(outgate(&flags).env("OUTGATE_SPLICE", splice));
            assert_eq!(
                Client::to(proxy.port)
                    .send("CONNECT www.example.com:7 HTTP/1.0\r\n\r\nearly")
                    .take(44)[39..],
                *b"early"
            );
            assert_eq!(
                Client::tunnel(proxy.port, "www.example.com:22").take(7),
                b"SSH-2.0"
            );

            let mut upload = Client::tunnel(proxy.port, "www.example.com:7001");
            upload.send(pattern()).0.shutdown(Shutdown::Write).unwrap();
            assert_eq!(upload.rest(), BIG.to_string());

            // The origin closes long before this reader is done.
            let mut slow = Client::tunnel(proxy.port, "www.example.com:7003");
            for chunk in pattern().chunks(1 << 20) {
                std::thread::sleep(Duration::from_millis(10));
                assert!(slow.take(chunk.len()) == chunk);
            }
            assert_eq!(slow.0.read(&mut [0]).unwrap(), 0);

            let mut cut = Client::tunnel(proxy.port, "www.example.com:7002");
            cut.take(7);
            assert_eq!(
                cut.send([0]).0.read(&mut [0]).unwrap_err().kind(),
                ErrorKind::ConnectionReset
            );
            assert_eq!(
                get(admin, "/metrics", "").contains("\noutgate_spliced_bytes_total 0\n"),
                splice == "0"
            );
        }
    });
}

#[test]
fn plain_http_is_judged_and_routed_request_by_request() {
    test(|_| {
        let proxy = Server::start(RULES);
        let mut client = Client::to(proxy.port);
        for host in ["www", "other", "blocked", "www"] {
            client.send(format!(
                "GET http://{host}.example.com/ HTTP/1.1\r\nHost: blocked.example.com\r\n\r\n"
            ));
        }
        let [first, other, blocked, again] = [(); 4].map(|()| client.response());
        assert!(
            first.contains("host=www.example.com at=192.175.48.10")
                && other.contains("at=192.175.48.11")
        );
        assert_eq!(status(&blocked), 403);
        assert_eq!(
            first.split("from=").nth(1),
            again.split("from=").nth(1),
            "the origin connection is kept"
        );
        client.send("POST http://www.example.com/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n");
        assert!(client.response().contains("body=3"));
        assert!(get(proxy.port, "https://www.example.com/", "").contains("reached"));
        assert_eq!(
            status(
                &client
                    .send("CONNECT www.example.com:7 HTTP/1.1\r\n\r\n")
                    .head()
            ),
            200
        );
        assert!(client.echoes());
    });
}

#[test]
fn plain_http_keeps_the_path_drops_hop_fields_and_passes_upgrades() {
    test(|_| {
        let proxy = Server::start(RULES);
        let fields =
            "Proxy-Authorization: x\r\nConnection: x-hop, close\r\nX-Hop: 1\r\nX-Kept: 1\r\n";
        let seen = get(
            proxy.port,
            "http://www.example.com:8080/@a%2fb/../c?d='%2F'",
            fields,
        );
        assert!(
            seen.contains("GET /@a%2fb/../c?d='%2F' HTTP/1.1") && seen.contains("X-Kept"),
            "{seen}"
        );
        assert!(!seen.contains("Proxy-") && !seen.contains("X-Hop"));

        let mut socket = Client::to(proxy.port);
        socket.send("GET http://www.example.com:8080/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        assert_eq!(
            (status(&socket.head()), socket.take(5)),
            (101, b"early".into())
        );
        assert!(socket.echoes());

        let mut done_sending = Client::to(proxy.port);
        done_sending
            .send("GET http://www.example.com/slow HTTP/1.1\r\n\r\n")
            .0
            .shutdown(Shutdown::Write)
            .unwrap();
        assert!(done_sending.rest().contains("reached"));
    });
}

#[test]
fn limits_refuse_one_client_and_leave_the_others() {
    test(|_| {
        let proxy = Server::start(&format!("{RULES} --max-connections 4 --log /srv/log"));
        let mut quiet = Client::tunnel(proxy.port, "www.example.com:7");
        let resting = proxy.descriptors();
        assert_eq!(
            status(&get(
                proxy.port,
                "http://www.example.com/",
                &format!("X: {}\r\n", "x".repeat(70_000))
            )),
            431
        );
        eventually("the slot is free", || proxy.descriptors() == resting);
        let (mut slow, mut stalled) = (
            Client::to(proxy.port),
            Client::tunnel(proxy.port, "www.example.com:7"),
        );
        slow.send("GET http://www.exa");
        stalled.send(&hello("www.example.com")[..20]);
        let abandoned = Client::to(proxy.port)
            .send("GET http://www.example.com/silent HTTP/1.1\r\n\r\n")
            .0
            .try_clone();
        assert_eq!(
            status(&Client::connect(proxy.port, "www.example.com:7").0),
            503
        );
        drop(abandoned);
        assert_eq!((status(&slow.head()), stalled.rest()), (408, String::new()));
        assert!(quiet.echoes(), "the head deadline is not a tunnel's");
        drop((slow, stalled));
        eventually("descriptors are given back", || {
            proxy.descriptors() == resting
        });
        assert!(read("/srv/log").contains("too-many-connections"));
    });
}

#[test]
fn a_parent_carries_only_what_the_rules_and_the_guard_allow() {
    test(|_| {
        let parent = Server::start(
            "--allow-private **.example.com --allow **.example.org --log /srv/parent",
        );
        let url = format!("http://me:hunter2@127.0.0.1:{}", parent.port);
        let proxy = Server::start(&format!("{RULES} --upstream-proxy {url}"));
        assert_eq!(
            Client::tunnel(proxy.port, "www.example.com:22").take(7),
            b"SSH-2.0"
        );
        let seen = get(
            proxy.port,
            "http://www.example.com:8080/plain",
            "Connection: close\r\n",
        );
        assert!(seen.contains("GET /plain") && !seen.contains("outgate-hops"));
        eventually("the parent carried both", || {
            records("/srv/parent").len() == 2
        });
        for url in ["http://example.org/", "http://private.example.com/"] {
            assert_eq!(
                [proxy.port, parent.port].map(|port| status(&get(port, url, ""))),
                [403, 200]
            );
        }
        let inside = sh(&format!(
            "https_proxy={url} outgate run --allow *.example.com -- sh -c 'curl -s https://via.example.com; env; cat /proc/*/cmdline'"
        ));
        assert!(inside.out.contains("reached") && !inside.out.contains("hunter2"));
        eventually("the variable named the parent", || {
            read("/srv/parent").contains("via.example.com")
        });
    });
}

#[test]
fn a_parent_gets_basic_credentials_over_tls_and_a_loop_ends() {
    test(|_| {
        let plain = Server::start(&format!(
            "{RULES} --upstream-proxy http://me:hunter2@parent.example.com:8080"
        ));
        assert!(
            get(
                plain.port,
                "http://www.example.com/",
                "Connection: close\r\n"
            )
            .contains("Basic bWU6aHVudGVyMg==")
        );
        let tls = Server::start(&format!(
            "{RULES} --upstream-proxy https://parent.example.com"
        ));
        assert!(
            get(tls.port, "http://www.example.com/", "")
                .contains("reached GET http://www.example.com/")
        );

        Ran::of(&mut outgate("serve --upstream-proxy localhost:3128")).says(2, &["would loop"]);
        let link = |from, to| {
            Server::of(&mut outgate(&format!(
                "serve {RULES} --listen 127.0.0.1:{from} --upstream-proxy 127.0.0.1:{to}"
            )))
        };
        let _circle = (link(3001, 3002), link(3002, 3001));
        assert_eq!(status(&Client::connect(3001, "www.example.com:7").0), 508);
    });
}

#[test]
fn captured_plain_http_reaches_a_parent_as_requests() {
    test(|_| {
        let parent = Server::start("--allow *.example.com --log /srv/parent");
        let flags = format!(
            "--allow *.example.com --upstream-proxy 127.0.0.1:{}",
            parent.port
        );
        run(
            &flags,
            "curl -sS --noproxy '*' -d x http://www.example.com/a http://www.example.com/b https://www.example.com/c",
        )
        .says(0, &["reached POST /a", "reached POST /b", "/c"]);
        eventually("the parent carried all three", || {
            records("/srv/parent").len() == 3
        });
        for record in records("/srv/parent") {
            assert_eq!(
                record["protocol"],
                if record["port"] == 80 {
                    "http"
                } else {
                    "connect"
                }
            );
        }
    });
}

#[test]
fn a_parents_password_is_never_echoed() {
    test(|_| {
        for (user, refused) in [("me:hunter2@", 403), ("", 200)] {
            let proxy = Server::start(&format!(
                "{RULES} --upstream-proxy http://{user}parent.example.com:8080"
            ));
            let ask = |method| {
                Client::to(proxy.port)
                    .send(format!("{method} http://www.example.com/ HTTP/1.1\r\n\r\n"))
                    .head()
            };
            assert_eq!(
                ["GET", "TRACE", "track"].map(|method| status(&ask(method))),
                [200, refused, refused]
            );
        }
    });
}

#[test]
fn a_brief_lookups_timeout_does_not_fail_a_full_one() {
    test(|lab| {
        // The resolver's own timeout must be the longer one.
        write(
            "/srv/resolv.conf",
            "nameserver 127.0.0.53\noptions timeout:3 attempts:1\n",
        );
        let proxy = Server::start(&format!(
            "{RULES} --upstream-proxy http://parent.example.com:8080"
        ));
        // As a target the name gets a brief lookup, and as the parent a full one.
        let ask = || {
            status(
                &Client::to(proxy.port)
                    .send("GET http://parent.example.com/ HTTP/1.1\r\n\r\n")
                    .head(),
            )
        };
        lab.dns_down.store(true, Ordering::Relaxed);
        assert_eq!(ask(), 502);
        lab.dns_down.store(false, Ordering::Relaxed);
        assert_eq!(ask(), 200);
    });
}

#[test]
fn the_first_host_field_in_a_tunnel_must_pass_too() {
    test(|_| {
        write(
            "/srv/policy",
            "[network.domains]\n\"api.example.com\" = { action = \"allow\", methods = [\"GET\"] }\n",
        );
        let proxy = Server::start(&format!(
            "{RULES} --allow 192.175.48.11 --config /srv/policy"
        ));
        let passes = |target, first: &str| {
            Client::tunnel(proxy.port, &format!("{target}:7"))
                .send(first)
                .0
                .read(&mut [0])
                .is_ok_and(|count| count == 1)
        };
        for (target, host, passed) in [
            ("www.example.com", "www.example.com:7", true),
            ("www.example.com", "other.example.com", true),
            ("www.example.com", "not a host", true),
            ("www.example.com", "example.org", false),
            ("www.example.com", "BLOCKED.example.com:80", false),
            ("www.example.com", "api.example.com", false),
            ("192.175.48.11", "example.org", true),
            ("192.175.48.11", "blocked.example.com", false),
        ] {
            assert_eq!(
                passes(
                    target,
                    &format!("POST / HTTP/1.1\r\nhOst: {host}\r\nX: unfinis")
                ),
                passed,
                "{host}"
            );
        }
        for first in [
            "GET / HT",
            "HELO\r\nHost: example.org\r\n",
            "POST / HTTP/1.0\r\n\r\nHost: example.org\r\n",
        ] {
            assert!(passes("www.example.com", first), "{first}");
        }
        run(
            "--allow localhost:80",
            "curl -sS --noproxy '*' -H 'Host: example.org' 127.0.0.1",
        )
        .says(0, &["reached"]);
    });
}
