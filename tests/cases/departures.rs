//! A client that waits for a lookup or a dial costs others nothing, and one that has left holds nothing.

use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::mpsc;

use crate::lab::client::{Client, status};
use crate::lab::nameserver::{Nameserver, Say};
use crate::lab::*;

const LOG: &str = "/srv/log";

/// Names that start with `silent` get no answer, and their lookups last for half a minute.
fn start_nameserver() -> Nameserver {
    write(
        "/srv/resolv.conf",
        "nameserver 127.0.0.11\noptions timeout:30\n",
    );
    Nameserver::start("127.0.0.11", |name| {
        if name.starts_with("silent") {
            return Say::Nothing;
        }
        Say::address(PUBLIC)
    })
}

fn knock(proxy: &Server, target: &str) -> Client {
    let mut client = Client::to(proxy.port);
    client.send(format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
    client
}

#[track_caller]
fn assert_abandoned() {
    eventually("the connection is logged", || !records(LOG).is_empty());
    assert_eq!(records(LOG)[0]["reason"], "abandoned");
}

#[test]
fn silent_names_hold_up_no_other() {
    test(|_| {
        let server = start_nameserver();
        let proxy = Server::start(&format!("--allow *.test --log {LOG}"));
        let mut waiting = Vec::new();
        for number in 0..300 {
            waiting.push(knock(&proxy, &format!("silent{number}.test:7")));
            eventually("the name is looked up", || server.names().len() > number);
        }
        let mut tunnel = Client::tunnel(proxy.port, "www.test:7");
        assert!(tunnel.echoes());
        assert!(records(LOG).is_empty(), "a lookup ended first");
    });
}

#[test]
fn a_client_that_leaves_during_a_lookup_frees_its_place_and_its_sockets() {
    test(|_| {
        let server = start_nameserver();
        let proxy = Server::start(&format!("--allow *.test --max-connections 1 --log {LOG}"));
        let at_rest = proxy.descriptors();
        let mut client = knock(&proxy, "silent.test:7");
        client.send("payload");
        eventually("the name is looked up", || !server.names().is_empty());
        assert_eq!(status(&Client::connect(proxy.port, "www.test:7").0), 503);

        drop(client);
        eventually("the client is missed", || read(LOG).contains("abandoned"));
        eventually("its sockets are closed", || proxy.descriptors() == at_rest);
        eventually("its place is free", || {
            status(&Client::connect(proxy.port, "www.test:7").0) == 200
        });
    });
}

#[test]
fn a_socks_client_that_leaves_a_silent_parent_frees_the_dial() {
    test(|_| {
        let parent = TcpListener::bind("127.0.0.1:3001").unwrap();
        let flags = format!("--allow * --upstream-proxy 127.0.0.1:3001 --log {LOG}");
        let proxy = Server::start(&flags);
        let mut client = Client::to(proxy.port);
        client
            .send(b"\x05\x01\0\x05\x01\0\x03\x0fwww.example.com\0\x07")
            .take(2);
        let mut dialled = Client(parent.accept().unwrap().0);

        drop(client);
        assert_contains(&dialled.rest(), "CONNECT www.example.com:7");
        assert_abandoned();
    });
}

#[test]
fn a_captured_client_that_leaves_during_a_lookup_is_missed() {
    test(|_| {
        start_nameserver();
        let script = "
            bash -c ': </dev/tcp/silent.test/7'
            until test -e done; do sleep 0.05; done";
        let sandbox = std::thread::spawn(|| run(&format!("--allow *.test --log {LOG}"), script));
        assert_abandoned();
        write("done", "");
        sandbox.join().unwrap().ok();
    });
}

#[test]
fn a_client_that_only_finishes_sending_is_served_after_a_slow_lookup() {
    test(|_| {
        write(
            "/srv/resolv.conf",
            "nameserver 127.0.0.11\noptions timeout:30\n",
        );
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        Nameserver::start("127.0.0.11", move |_| {
            // This returns once the sender is dropped.
            let _ = released.lock().unwrap().recv();
            Say::address(PUBLIC)
        });
        let proxy = Server::start("--allow *.test");
        let mut client = knock(&proxy, "www.test:7");
        client.send("payload").finish_sending();
        // This byte shows that the proxy has seen the end of input, and has wondered about it.
        assert_eq!(client.take(1), b"H");

        drop(release);
        assert_eq!(
            client.rest(),
            "TTP/1.1 200 Connection established\r\n\r\npayload"
        );
    });
}
