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
