//! Localhost ports that cross the sandbox's boundary, in either direction.

use super::network::fetch_directly;
use crate::lab::client::get;
use crate::lab::*;

#[test]
fn a_named_localhost_port_appears_inside_and_download_only_leaves_it_alone() {
    at_each_level(|_| {
        let flags = "--allow localhost:80 --download-only";
        run(flags, &fetch_directly("-d x 127.0.0.1")).says(0, &["reached POST"]);
        run(flags, &fetch_directly("[::1]")).says(0, &["reached GET"]);
    });
}

#[test]
fn other_localhost_ports_stay_closed() {
    at_each_level(|_| {
        let script = fetch_directly("localhost:8080");
        closed("--allow localhost:80", &script, Refused::NoConnection);
    });
}

#[test]
fn a_request_to_a_localhost_port_may_name_any_host() {
    at_each_level(|_| {
        let script = fetch_directly("-H 'Host: example.org' 127.0.0.1");
        run("--allow localhost:80", &script).says(0, &["reached"]);
    });
}

#[test]
fn a_published_port_reaches_a_server_on_either_loopback_address() {
    at_each_level(|_| {
        write("page", "from inside");
        for address in ["127.0.0.1", "::1"] {
            let mut server = outgate("run --publish 5173:8000 -- python3 -m http.server -b")
                .arg(address)
                .spawn()
                .unwrap();
            eventually("the port is published over IPv6", || {
                sh("curl -s [::1]:5173/page").out == "from inside"
            });
            let over_ipv4 = get(5173, "/page", "");
            assert!(over_ipv4.ends_with("from inside"), "{over_ipv4}");
            server.kill().unwrap();
            server.wait().unwrap();
        }
    });
}

const PUBLISHING: &str = "--config /srv/policy";
const SERVER: &str = "python3 -m http.server 5173";

#[test]
fn a_policys_port_is_taken_only_by_the_run_that_serves_it() {
    at_each_level(|_| {
        write("/srv/policy", "network.publish = [5173]");
        let start = |script: &str| {
            let mut command = outgate(&format!("run {PUBLISHING} -- sh -c"));
            command.arg(script).spawn().unwrap()
        };
        let install = start("touch started; sleep 600");
        eventually("the install has started", || exists("started"));
        let server = start(SERVER);
        eventually("the server answers", || {
            sh("curl -sf localhost:5173").code == 0
        });
        assert_eq!(run(PUBLISHING, "sleep 0.5").ok().err, "");
        for mut child in [install, server] {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    });
}

#[test]
fn a_policys_port_that_is_in_use_gets_one_warning() {
    test(|_| {
        write("/srv/policy", "network.publish = [5173]");
        let _other = std::net::TcpListener::bind("127.0.0.1:5173").unwrap();
        let script = format!(
            "{SERVER} 2>/dev/null & until grep -q 'not published' errors; do sleep 0.05; done; sleep 0.5"
        );
        sh(&format!(
            "outgate run {PUBLISHING} -- sh -c \"{script}\" 2>errors"
        ))
        .ok();
        assert_eq!(read("errors").matches("not published").count(), 1);
    });
}

#[test]
fn an_interrupted_server_that_was_not_published_is_pointed_out() {
    test(|_| {
        let script = format!(
            "{SERVER} & until curl -sfo /dev/null localhost:5173; do sleep 0.05; done; sleep 5; exit 130"
        );
        run("", &script).says(130, &["--publish 5173"]);
    });
}
