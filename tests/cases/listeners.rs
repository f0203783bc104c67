//! Who may use the proxy's listeners and its admin port.

use crate::lab::client::{get, status_of};
use crate::lab::*;

const ADMIN_PORT: u16 = 9128;
/// These rules open the machine's loopback under two names.
const WITH_ADMIN: &str = "--admin 127.0.0.1:9128 --allow localhost --allow-private *.example.com";

#[test]
fn an_open_listener_needs_its_clients_named() {
    test(|_| {
        Ran::of(&mut outgate("serve --listen 0.0.0.0:3128")).says(2, &["--allow-client"]);
    });
}

#[test]
fn only_named_clients_may_use_an_open_listener() {
    test(|_| {
        let words = "serve --listen 0.0.0.0:3128 --allow-client 10.9.0.1 --allow www.example.com";
        let _proxy = Server::of(&mut outgate(words));
        let fetch = format!("curl -s -x {PUBLIC}:3128 www.example.com");
        let fetch_from = |address| sh(&format!("{fetch} --interface {address}")).out;
        assert_contains(&fetch_from("10.9.0.1"), "reached");
        assert_contains(&fetch_from("10.9.0.2"), "may not use");
    });
}

#[test]
fn the_admin_port_answers_a_health_check() {
    test(|_| {
        let _proxy = Server::start(WITH_ADMIN);
        let reply = get(ADMIN_PORT, "/healthz", "");
        assert!(reply.ends_with("ok\n"), "{reply}");
    });
}

#[test]
fn the_admin_port_is_never_reachable_through_the_proxy() {
    test(|_| {
        let proxy = Server::start(WITH_ADMIN);
        for host in ["localhost", "loop.example.com"] {
            let other_port = format!("http://{host}/");
            assert_contains(&get(proxy.port, &other_port, ""), "reached");
            let admin = format!("http://{host}:{ADMIN_PORT}/metrics");
            assert_eq!(status_of(proxy.port, "GET", &admin), 403, "{admin}");
        }
        let count =
            r#"outgate_decisions_total{protocol="http",decision="deny",reason="own-port"} 2"#;
        assert_contains(&get(ADMIN_PORT, "/metrics", ""), count);
    });
}
