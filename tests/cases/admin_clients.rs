//! Who may use an admin address that is not on loopback.

use crate::lab::*;

const ADMIN: &str = "--admin 0.0.0.0:9128";

fn is_answered(client: &str) -> bool {
    let ran = sh(&format!(
        "curl -s --interface {client} {PUBLIC}:9128/healthz"
    ));
    ran.out == "ok\n"
}

#[test]
fn an_open_admin_address_needs_its_clients_named() {
    test(|_| Ran::of(&mut outgate(&format!("serve {ADMIN}"))).says(2, &["not on loopback"]));
}

#[test]
fn the_proxys_clients_may_use_it_by_default() {
    test(|_| {
        let _proxy = Server::start(&format!("{ADMIN} --allow-client 10.9.0.1"));
        assert!(is_answered("10.9.0.1"));
        assert!(!is_answered("10.9.0.2"));
    });
}

#[test]
fn allow_admin_takes_the_place_of_the_proxys_clients() {
    test(|_| {
        let clients = "--allow-client 10.9.0.1 --allow-admin 10.9.0.2";
        let _proxy = Server::start(&format!("{ADMIN} {clients}"));
        assert!(is_answered("10.9.0.2"));
        assert!(!is_answered("10.9.0.1"));
    });
}
