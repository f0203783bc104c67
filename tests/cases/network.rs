//! The proxy is the sandbox's only way out.

use crate::lab::*;

const CAPTURED: &str = "--allow www.example.com";
const NOT_CAPTURED: &str = "--allow www.example.com --no-capture";

/// A script that fetches `url` without the proxy that the variables name.
pub(super) fn fetch_directly(url: &str) -> String {
    format!("curl -sSf -m 10 --noproxy '*' {url}")
}

#[test]
fn an_allowed_host_is_reached_through_the_proxy() {
    at_each_level(|_| {
        for flags in [CAPTURED, NOT_CAPTURED] {
            run(flags, "curl -sS https://www.example.com/").says(0, &["reached"]);
        }
    });
}

#[test]
fn an_unlisted_host_is_refused_by_the_proxy() {
    at_each_level(|_| {
        for flags in [CAPTURED, NOT_CAPTURED] {
            closed(flags, "curl -sSf other.example.com", Refused::Forbidden);
        }
    });
}

#[test]
fn a_direct_connection_to_an_unlisted_address_is_captured_and_refused() {
    at_each_level(|_| {
        for address in [PUBLIC, "10.9.0.10", "[2620:4f:8000::10]"] {
            closed(CAPTURED, &fetch_directly(address), Refused::Blocked);
        }
    });
}

#[test]
fn without_capture_a_direct_connection_has_no_route() {
    at_each_level(|_| {
        for address in [PUBLIC, "10.9.0.10", "[2620:4f:8000::10]"] {
            closed(
                NOT_CAPTURED,
                &fetch_directly(address),
                Refused::NoConnection,
            );
        }
    });
}

#[test]
fn the_machines_loopback_is_out_of_reach() {
    at_each_level(|_| {
        for flags in [CAPTURED, NOT_CAPTURED] {
            closed(flags, &fetch_directly("127.0.0.1"), Refused::NoConnection);
        }
    });
}

#[test]
fn udp_cannot_be_sent() {
    at_each_level(|_| {
        let script = format!("bash -c 'echo x >/dev/udp/{PUBLIC}/443'");
        if Level::current().has_namespaces() {
            closed(CAPTURED, &script, Refused::NotPermitted);
            closed(NOT_CAPTURED, &script, Refused::Unreachable);
        } else {
            closed(CAPTURED, &script, Refused::NoSuchProtocol);
        }
    });
}

#[test]
fn a_lookup_of_an_unlisted_name_never_leaves_the_sandbox() {
    at_each_level(|lab| {
        let script = "getent hosts secret.example.org";
        for flags in [CAPTURED, NOT_CAPTURED] {
            run(flags, script).says(2, &[]);
        }
        assert!(!lab.looked_up("secret"));

        sh(script).ok();
        assert!(lab.looked_up("secret"));
    });
}
