//! `serve` as a daemon: listeners, the bridge, reloads, draining and the log.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::lab::client::{Client, get, status};
use crate::lab::*;

fn allow(path: &str, hosts: &[&str]) {
    write(
        path,
        hosts
            .iter()
            .fold("[network.domains]\n".to_owned(), |text, host| {
                text + &format!("\"{host}.example.com\" = \"allow\"\n")
            }),
    );
}

#[test]
fn only_named_clients_may_use_an_open_listener() {
    test(|_| {
        Ran::of(&mut outgate("serve --listen 0.0.0.0:3128")).says(2, &["--allow-client"]);
        let _proxy = Server::of(&mut outgate(
            "serve --listen 0.0.0.0:3128 --allow-client 10.9.0.1 --allow www.example.com",
        ));
        let from = |address| {
            sh(&format!(
                "curl -s --interface {address} -x {PUBLIC}:3128 www.example.com"
            ))
            .out
        };
        assert!(from("10.9.0.1").contains("reached") && from("10.9.0.2").contains("may not use"));
    });
}

#[test]
fn the_admin_port_is_never_reachable_through_the_proxy() {
    test(|_| {
        let proxy =
            Server::start("--admin 127.0.0.1:9128 --allow localhost --allow-private *.example.com");
        assert!(
            get(proxy.port, "http://localhost/", "").contains("reached")
                && get(9128, "/healthz", "").ends_with("ok\n")
        );
        for host in ["localhost", "loop.example.com"] {
            assert_eq!(
                status(&get(proxy.port, &format!("http://{host}:9128/metrics"), "")),
                403
            );
        }
        assert!(get(9128, "/metrics", "").contains(
            r#"outgate_decisions_total{protocol="http",decision="deny",reason="own-port"} 2"#
        ));
    });
}

#[test]
fn the_bridge_survives_a_restart() {
    test(|_| {
        let serve = || {
            Server::of(&mut outgate(
                "serve --listen unix:/srv/s --allow www.example.com",
            ))
        };
        let first = serve();
        let script = "curl -s www.example.com example.org; touch half; until test -e go; do sleep 0.05; done; curl -s www.example.com/again";
        let inside = std::thread::spawn(move || {
            sh(&format!(
                "unshare --net sh -c \"ip link set lo up; outgate bridge --socket /srv/s -- sh -c '{script}'\""
            ))
        });
        eventually("the first half", || std::fs::exists("half").unwrap());
        drop(first);
        write("go", "");
        let _second = serve();
        inside.join().unwrap().says(
            0,
            &[
                "reached GET / ",
                "blocked example.org",
                "reached GET /again",
            ],
        );
    });
}

#[test]
fn a_hostile_bridge_stalls_nobody_else() {
    test(|_| {
        let proxy = Server::start("--listen unix:/srv/s --allow www.example.com");
        assert!(Client::tunnel(proxy.port, "www.example.com:7").echoes());
        let offer = |listener: &TcpListener| {
            let connection = UnixStream::connect("/srv/s").unwrap();
            outgate_proxy::bridge::hand_over(&connection, listener).map(|()| connection)
        };
        assert!(offer(&TcpListener::bind("0.0.0.0:0").unwrap()).is_err());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _connection = offer(&listener).unwrap();
        listener.set_nonblocking(false).unwrap();
        let port = listener.local_addr().unwrap().port();
        assert!(
            [port, proxy.port, port]
                .into_iter()
                .all(|port| Client::tunnel(port, "www.example.com:7").echoes())
        );
    });
}

#[test]
fn a_reload_closes_only_what_is_now_denied_and_a_bad_one_changes_nothing() {
    test(|_| {
        allow("/srv/policy", &["a", "b"]);
        let mut proxy = Server::start("--config /srv/policy");
        let [mut a, mut b] =
            ["a", "b"].map(|host| Client::tunnel(proxy.port, &format!("{host}.example.com:7")));
        write("/srv/policy", "[network\n");
        proxy.await_line("old one still holds");
        assert!(a.echoes() && b.echoes());
        allow("/srv/policy", &["a", "c"]);
        signal(&proxy.child, Signal::HUP);
        eventually("b is closed", || !b.echoes());
        assert!(a.echoes() && Client::tunnel(proxy.port, "c.example.com:7").echoes());
    });
}

#[test]
fn under_run_a_file_that_the_command_could_have_written_only_narrows() {
    test(|_| {
        for (path, b_passes) in [("/srv/policy", true), ("policy", false)] {
            allow(path, &["a"]);
            allow("/srv/next", &["b"]);
            let script = "touch started; while curl -sf a.example.com >/dev/null; do sleep 0.05; done; curl -s b.example.com";
            let swap = format!("until rm started; do sleep 0.05; done; mv /srv/next {path}");
            let ran = sh(&format!(
                "({swap}) & outgate run --config {path} -- sh -c '{script}'"
            ));
            assert_eq!(
                (ran.out.contains("reached"), ran.err.contains("only narrow")),
                (b_passes, !b_passes),
                "{}",
                ran.err
            );
        }
    });
}

#[test]
fn sigterm_drains_for_a_bounded_time_and_the_log_is_exact() {
    test(|_| {
        let mut proxy = Server::start("--allow *.example.com --drain 3 --log /srv/log");
        get(
            proxy.port,
            "http://me:hunter2@www.example.com/path?key=hunter2",
            "Authorization: hunter2\r\n",
        );
        eventually("the first record", || records("/srv/log").len() == 1);
        std::fs::rename("/srv/log", "/srv/rotated").unwrap();
        let mut open = Client::tunnel(proxy.port, "www.example.com:7");
        signal(&proxy.child, Signal::TERM);
        eventually("it stops accepting", || {
            TcpStream::connect(("127.0.0.1", proxy.port)).is_err()
        });
        assert!(open.echoes() && proxy.child.wait().unwrap().success());
        let [tunnel] = &records("/srv/log")[..] else {
            panic!("{}", read("/srv/log"))
        };
        let expected = serde_json::json!({"protocol": "connect", "host": "www.example.com", "port": 7, "decision": "allow",
            "reason": "allowlist", "rule": "*.example.com", "address": PUBLIC, "sent": 4, "received": 4});
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(&tunnel[key], value));
        assert!(
            read("/srv/rotated").contains("/path") && !read("/srv/rotated").contains("hunter2")
        );
    });
}

#[test]
fn a_full_or_stuck_log_blocks_nothing_and_says_what_it_lost() {
    test(|_| {
        sh("mkfifo /srv/stuck").ok();
        let _unread = std::fs::File::options()
            .read(true)
            .write(true)
            .open("/srv/stuck")
            .unwrap();
        for log in ["/dev/full", "/srv/stuck"] {
            let mut proxy = Server::start(&format!("--allow *.example.com --log {log}"));
            assert!((0..600).all(|_| Client::tunnel(proxy.port, "www.example.com:7").echoes()));
            proxy.stop();
            eventually("the loss is reported", || proxy.said().contains(" lost "));
        }
    });
}

#[test]
fn unlisted_modes_override_neither_a_deny_nor_the_guard() {
    test(|_| {
        write(
            "/srv/ask",
            "#!/bin/sh\necho $1 >>/srv/asked; sleep 1; test $OUTGATE_HOST != no.example.com\n",
        );
        sh("chmod +x /srv/ask").ok();
        for mode in ["report --log /srv/log", "ask --ask-command /srv/ask"] {
            let mut proxy = Server::start(&format!("--deny blocked.example.com --unlisted {mode}"));
            let ask = |host| status(&get(proxy.port, &format!("http://{host}.example.com/"), ""));
            std::thread::scope(|scope| {
                (0..4).for_each(|_| drop(scope.spawn(|| assert_eq!(ask("www"), 200))))
            });
            assert_eq!(["blocked", "private"].map(ask), [403, 403]);
            assert_eq!(ask("no") == 403, mode.starts_with("ask"));
            proxy.stop();
        }
        assert_eq!(
            read("/srv/asked"),
            "www.example.com:80\nprivate.example.com:80\nno.example.com:80\n"
        );
        let rules = Ran::of(&mut outgate("policy --from-log /srv/log")).out;
        assert_eq!(
            rules,
            "[network.domains]\n\"no.example.com:80\" = \"allow\"\n\"www.example.com:80\" = \"allow\"\n"
        );
    });
}
