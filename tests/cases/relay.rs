//! A tunnel passes bytes, half-closes and resets, whether it splices or copies.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use crate::lab::client::{Client, get, status};
use crate::lab::*;

const ADMIN_PORT: u16 = 9128;

#[derive(Clone, Copy, Debug)]
enum Relay {
    Splicing,
    Copying,
}

fn start_proxy(relay: Relay) -> Server {
    let mut command = outgate("serve --listen 127.0.0.1:0 --allow *.example.com");
    command.args(["--admin", &format!("127.0.0.1:{ADMIN_PORT}")]);
    match relay {
        Relay::Splicing => command.env("OUTGATE_SPLICE", "1"),
        Relay::Copying => command.env("OUTGATE_SPLICE", "0"),
    };
    Server::of(&mut command)
}

/// Runs `body` against a proxy of each kind.
fn test_both_relays(body: impl Fn(&Server)) {
    test(|_| {
        for relay in [Relay::Splicing, Relay::Copying] {
            println!("the relay is {relay:?}");
            body(&start_proxy(relay));
        }
    });
}

/// The number of bytes that the metrics count as spliced, after one large download.
fn spliced_in_a_download(relay: Relay) -> u64 {
    let proxy = start_proxy(relay);
    Client::tunnel(proxy.port, "www.example.com:7003").take(BIG);
    eventually("the tunnel is counted", || {
        get(ADMIN_PORT, "/metrics", "").contains(r#"protocol="connect""#)
    });
    let metrics = get(ADMIN_PORT, "/metrics", "");
    let count = metrics
        .lines()
        .find_map(|line| line.strip_prefix("outgate_spliced_bytes_total "));
    count.unwrap().parse().unwrap()
}

#[test]
fn bytes_sent_along_with_the_connect_arrive() {
    test_both_relays(|proxy| {
        let mut client = Client::to(proxy.port);
        client.send("CONNECT www.example.com:7 HTTP/1.0\r\n\r\nearly");
        assert_eq!(status(&client.head()), 200);
        assert_eq!(client.take(5), b"early");
    });
}

#[test]
fn an_origin_may_speak_first() {
    test_both_relays(|proxy| {
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:22");
        assert_eq!(tunnel.take(7), b"SSH-2.0");
    });
}

#[test]
fn a_half_close_is_passed_on_and_the_reply_still_arrives() {
    test_both_relays(|proxy| {
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7001");
        tunnel.send(pattern()).finish_sending();
        assert_eq!(tunnel.rest(), BIG.to_string());
    });
}

#[test]
fn a_slow_reader_gets_every_byte_after_the_origin_has_closed() {
    const CHUNK_BYTES: usize = 1 << 20;
    const PAUSE: Duration = Duration::from_millis(10);
    test_both_relays(|proxy| {
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7003");
        for chunk in pattern().chunks(CHUNK_BYTES) {
            std::thread::sleep(PAUSE);
            assert!(tunnel.take(chunk.len()) == chunk, "the bytes differ");
        }
        let count = tunnel.0.read(&mut [0]).unwrap();
        assert_eq!(count, 0, "the download must end cleanly");
    });
}

#[test]
fn a_reset_is_passed_on_as_a_reset() {
    test_both_relays(|proxy| {
        let mut tunnel = Client::tunnel(proxy.port, "www.example.com:7002");
        assert_eq!(tunnel.take(7), b"partial");
        tunnel.send([0]);
        let error = tunnel.0.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_large_transfer_is_spliced_unless_that_is_turned_off() {
    test(|_| {
        assert_ne!(spliced_in_a_download(Relay::Splicing), 0);
        assert_eq!(spliced_in_a_download(Relay::Copying), 0);
    });
}
