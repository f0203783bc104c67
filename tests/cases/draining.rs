//! How `serve` stops.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::lab::client::Client;
use crate::lab::*;

#[test]
fn sigterm_stops_accepting_and_lets_open_tunnels_go_on_for_a_bounded_time() {
    test(|_| {
        let mut proxy = Server::start("--allow *.example.com --drain 3");
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7");
        signal(&proxy.child, Signal::TERM);
        eventually("it stops accepting", || {
            TcpStream::connect(("127.0.0.1", proxy.port)).is_err()
        });
        assert!(tunnel.echoes());

        // The tunnel is still open, so only the end of the drain can stop the proxy.
        let status = proxy.child.wait().unwrap();
        assert!(status.success(), "{status}");
    });
}

#[test]
fn closing_is_announced_only_if_a_connection_is_open() {
    test(|_| {
        let mut idle = Server::start("--drain 0");
        idle.stop();
        assert_lacks(&idle.said(), "closing");

        let mut busy = Server::start("--allow *.example.com --drain 0");
        let _tunnel = Client::tunnel(busy.port, "www.example.com:7");
        signal(&busy.child, Signal::TERM);
        busy.await_line("closing 1 connection");
    });
}
