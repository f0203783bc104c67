//! The sandbox's network.

use crate::lab::client::get;
use crate::lab::*;

const DIRECT: &str = "curl -sSf -m 10 --noproxy '*'";

#[test]
fn the_proxy_is_the_only_way_out() {
    test(|lab| {
        for flags in [
            "--allow www.example.com",
            "--allow www.example.com --no-capture",
        ] {
            run(flags, "curl -sS https://www.example.com/").says(0, &["reached"]);
            for url in [PUBLIC, "127.0.0.1", "10.9.0.10", "[2620:4f:8000::10]"] {
                closed(flags, &format!("{DIRECT} http://{url}/"));
            }
            closed(
                flags,
                "python3 -c 'import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b\"x\", (\"192.175.48.10\", 443))'",
            );
            run(flags, "getent hosts secret.example.org").says(2, &[]);
        }
        assert!(!lab.looked_up("secret"));
        sh("getent hosts secret.example.org").ok();
        assert!(lab.looked_up("secret"));
    });
}

#[test]
fn programs_that_ignore_the_proxy_are_captured() {
    test(|_| {
        let flags = "--allow www.example.com --allow hostsfile.test --allow 192.175.48.11:80 --allow [2620:4f:8000::10] --allow-private db";
        for url in [
            "https://www.example.com",
            "hostsfile.test",
            "192.175.48.11",
            "[2620:4f:8000::10]",
            "db",
        ] {
            run(flags, &format!("{DIRECT} {url}")).says(0, &["reached"]);
        }
        run(
            flags,
            &format!("RES_OPTIONS=use-vc {DIRECT} www.example.com"),
        )
        .says(0, &["reached"]);
        let listen = "python3 -c 'import socket; [socket.create_server((\"\", port)) for port in (53, 80, 1080, 3128, 8080)]'";
        run(flags, listen).ok();
    });
}

#[test]
fn capture_works_without_ipv6_and_its_refusal_is_said_once() {
    test(|_| {
        // New namespaces take the first one's settings, so IPv6 is refused at the socket instead.
        super::kernel::refusing(nix::libc::SYS_socket, Some((0, 10)), || {
            run(
                "--allow www.example.com",
                &format!("{DIRECT} www.example.com"),
            )
        })
        .says(0, &["reached"]);
        let script = format!("curl -sS www.example.com; {DIRECT} www.example.com || echo closed");
        let ran = super::kernel::refusing(nix::libc::SYS_socket, Some((2, 12)), || {
            run("--allow www.example.com", &script)
        });
        ran.says(0, &["reached", "closed"]);
        assert_eq!(ran.err.matches("refused capture").count(), 1);
    });
}

#[test]
fn the_summary_names_the_host_and_the_flag() {
    test(|_| {
        let script = "for host in stats.example.org stats.example.org private.example.com; do curl -s https://$host; done; exit 3";
        run("--allow *.example.com", script).says(
            3,
            &[
                "outgate: blocked 3 connections",
                "2x  not in the allowlist          --allow stats.example.org:443",
                "1x  resolves to a private address --allow-private private.example.com:443",
            ],
        );
        assert_eq!([run("--quiet", script).err, run("", "true").err], ["", ""]);
    });
}

#[test]
fn localhost_ports_cross_only_when_named() {
    test(|_| {
        run(
            "--allow localhost:80 --download-only",
            &format!("{DIRECT} -d x 127.0.0.1 && {DIRECT} [::1]"),
        )
        .says(0, &["POST", "GET"]);
        closed("--allow localhost:80", &format!("{DIRECT} localhost:8080"));
        write("page", "from inside");
        for address in ["127.0.0.1", "::1"] {
            let mut server = outgate(&format!(
                "run --publish 5173:8000 -- python3 -m http.server -b {address}"
            ))
            .spawn()
            .unwrap();
            eventually("the port is published", || {
                sh("curl -s [::1]:5173/page").out == "from inside"
            });
            assert!(get(5173, "/page", "").ends_with("from inside"));
            server.kill().and(server.wait()).unwrap();
        }
    });
}

#[test]
fn a_sandbox_runs_inside_another_and_both_policies_hold() {
    test(|_| {
        sh("git init -q").ok();
        let nested = |script: &str| {
            let inner = format!(
                "{} run --allow www.example.com --allow example.org -- sh -c",
                binary().display()
            );
            Ran::of(outgate(&format!("run --allow *.example.com -- {inner}")).arg(script))
        };
        nested(&format!(
            "curl -sS https://www.example.com && {DIRECT} www.example.com && touch made"
        ))
        .says(0, &["reached"]);
        nested("curl -sf other.example.com || curl -sf example.org || touch .git/x || echo closed")
            .says(0, &["closed"]);
    });
}
