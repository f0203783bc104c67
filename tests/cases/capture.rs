//! Programs that ignore the proxy variables still go through the proxy.

use nix::libc::{AF_INET6, NETLINK_NETFILTER, SYS_socket};

use super::network::fetch_directly;
use crate::lab::seccomp::{Argument, refusing_with};
use crate::lab::*;

const RULES: &str = "--allow www.example.com --allow hostsfile.test --allow-private db
    --allow 192.175.48.11:80 --allow [2620:4f:8000::10]";

#[test]
fn programs_that_ignore_the_proxy_are_captured() {
    at_each_level(|_| {
        for url in [
            "https://www.example.com",
            "192.175.48.11",
            "[2620:4f:8000::10]",
            "db",
        ] {
            run(RULES, &fetch_directly(url)).says(0, &["reached"]);
        }
    });
}

#[test]
fn the_dns_stub_answers_over_tcp() {
    at_each_level(|_| {
        let script = format!("RES_OPTIONS=use-vc {}", fetch_directly("www.example.com"));
        run(RULES, &script).says(0, &["reached"]);
    });
}

#[test]
fn the_command_can_listen_on_well_known_ports() {
    with_namespaces(|_| {
        let program = "
import socket
for port in (53, 80, 1080, 3128, 8080):
    socket.create_server(('', port))
";
        write("listen.py", program);
        run(RULES, "python3 listen.py").ok();
    });
}

#[test]
fn capture_works_without_ipv6() {
    at_each_level(|_| {
        // New namespaces take the first one's settings, so IPv6 is refused at the socket instead.
        let ipv6 = Argument {
            position: 0,
            value: AF_INET6,
        };
        let script = fetch_directly("www.example.com");
        let ran = refusing_with(SYS_socket, ipv6, || run("--allow www.example.com", &script));
        ran.says(0, &["reached"]);
    });
}

#[test]
fn without_nftables_only_the_variables_work_and_outgate_says_so_once() {
    with_namespaces(|_| {
        let nftables = Argument {
            position: 2,
            value: NETLINK_NETFILTER,
        };
        let direct = fetch_directly("www.example.com");
        let script = format!(
            "curl -sS www.example.com
            {direct} || echo closed"
        );
        let ran = refusing_with(SYS_socket, nftables, || {
            run("--allow www.example.com", &script)
        });
        ran.says(0, &["reached", "closed"]);
        assert_eq!(ran.err.matches("refused capture").count(), 1, "{}", ran.err);
    });
}

#[test]
fn a_name_in_the_hosts_file_is_captured_by_its_name() {
    with_namespaces(|_| run(RULES, &fetch_directly("hostsfile.test")).says(0, &["reached"]));
}
