//! The address guard: an allowed name cannot lead to an internal address.

use super::rules::RULES;
use crate::lab::client::{get, status_of};
use crate::lab::*;

/// The control's flags, which open internal addresses.
const UNGUARDED: &str = "--allow-private *.example.com";

#[test]
fn a_name_with_an_internal_address_is_refused_without_showing_the_address() {
    test(|_| {
        let proxy = Server::start(RULES);
        let control = Server::start(UNGUARDED);
        for url in [
            "http://private.example.com/",
            "http://loop.example.com/",
            "http://own.example.com/",
        ] {
            let reply = get(proxy.port, url, "");
            assert_contains(&reply, "blocked-by-address-guard");
            assert_lacks(&reply, "10.9.");
            assert_contains(&get(control.port, url, ""), "reached");
        }
    });
}

#[test]
fn of_a_names_addresses_only_the_public_one_is_dialled() {
    test(|_| {
        let proxy = Server::start(RULES);
        let reply = get(proxy.port, "http://mixed.example.com/", "");
        assert_contains(&reply, "at=192.175.48.10");
    });
}

#[test]
fn dns_rebinding_fails() {
    test(|_| {
        let url = "http://rebind.example.com/";
        let proxy = Server::start(RULES);
        assert_contains(&get(proxy.port, url, ""), "at=192.175.48.10");
        assert_eq!(status_of(proxy.port, "GET", url), 403);

        let control = Server::start(UNGUARDED);
        assert_contains(&get(control.port, url, ""), "at=10.9.0.10");
    });
}

#[test]
fn the_refusal_of_a_vpns_address_names_the_flag_that_opens_it() {
    test(|_| {
        let proxy = Server::start("--allow vpn.example.com");
        let reply = get(proxy.port, "http://vpn.example.com/", "");
        assert_contains(&reply, "--vpn-range 198.18.0.0/15");
    });
}

#[test]
fn a_vpn_range_opens_names_but_not_literals() {
    test(|_| {
        let proxy = Server::start("--allow * --vpn-range 198.18.0.0/15");
        assert_contains(&get(proxy.port, "http://vpn.example.com/", ""), "reached");
        assert_eq!(status_of(proxy.port, "GET", "http://198.18.7.7/"), 403);
    });
}
