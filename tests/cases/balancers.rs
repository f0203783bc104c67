//! The PROXY protocol, by which a load balancer names the real client.

use crate::lab::client::{Client, status};
use crate::lab::named::*;
use crate::lab::*;

const BY_ADDRESS: &str = "clients.a = { from = ['10.1.0.0/16'], policy = 'a.toml' }";
const BALANCER: &str = "--proxy-protocol 127.0.0.1";
const REQUEST: &[u8] = b"CONNECT a.example.com:7 HTTP/1.1\r\n\r\n";

fn text_header(client: &str) -> Vec<u8> {
    format!("PROXY TCP4 {client} 10.0.0.1 5000 3128\r\n").into_bytes()
}

fn binary_header(client: [u8; 4]) -> Vec<u8> {
    let start = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c";
    [&start[..], &client, &[10, 0, 0, 1, 0, 5, 0, 6]].concat()
}

/// The header and the request go in one packet, as balancers send them.
fn status_after(peer: &str, header: &[u8]) -> u16 {
    let mut client = Client::from(peer, PORT);
    status(&client.send([header, REQUEST].concat()).head())
}

#[test]
fn the_header_names_the_client() {
    test(|_| {
        write_policies(BY_ADDRESS);
        let mut proxy = serve(BALANCER);
        for (header, expected) in [
            (text_header("10.1.2.3"), 200),
            (text_header("10.2.2.3"), 403),
            (binary_header([10, 1, 2, 3]), 200),
            (binary_header([10, 2, 2, 3]), 403),
        ] {
            assert_eq!(status_after("127.0.0.1", &header), expected);
        }
        proxy.stop();
        assert_contains(
            &read("/srv/log"),
            r#""client":"10.1.2.3:5000","identity":"a""#,
        );
    });
}

#[test]
fn a_header_may_arrive_in_pieces_and_before_socks() {
    test(|_| {
        write_policies(BY_ADDRESS);
        let _proxy = serve(BALANCER);
        let header = binary_header([10, 1, 2, 3]);
        let mut client = Client::to(PORT);
        client.send(&header[..5]).await_read();
        client.send([&header[5..], &[5, 1, 0]].concat());
        assert_eq!(client.take(2), [5, 0]);
        client.send(b"\x05\x01\0\x03\x0da.example.com\0\x07");
        assert_eq!(client.take(10)[..2], [5, 0]);
        assert!(client.echoes());
    });
}

#[test]
fn the_header_comes_before_tls() {
    test(|_| {
        write_policies("clients.a = { from = ['10.1.2.3'], certificate = 'a', policy = 'a.toml' }");
        write_certificates();
        let _proxy = serve(&format!("{BALANCER} {TLS_LISTENER}"));
        issue("a", "a", &[]);
        let script = r#"
import socket, ssl, sys
raw = socket.create_connection(("127.0.0.1", 3443))
raw.sendall(f"PROXY TCP4 {sys.argv[1]} 10.0.0.1 5 6\r\n".encode())
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations("/srv/ca.pem")
context.load_cert_chain("/srv/a.pem", "/srv/a.key")
tls = context.wrap_socket(raw, server_hostname="localhost")
tls.sendall(b"CONNECT a.example.com:7 HTTP/1.1\r\n\r\n")
print(tls.makefile().readline())
"#;
        write("client.py", script);
        sh("python3 client.py 10.1.2.3").says(0, &["200"]);
        sh("python3 client.py 10.1.2.4").says(0, &["403"]);
    });
}

#[test]
fn only_a_balancer_may_send_a_header() {
    test(|_| {
        write_policies(BY_ADDRESS);
        let _proxy = serve(BALANCER);
        for header in [text_header("10.1.2.3"), binary_header([10, 1, 2, 3])] {
            assert_eq!(status_after("127.0.0.1", &header), 200);
            assert_eq!(status_after("127.0.0.2", &header), 400);
        }
        eventually("both refusals name the flag", || {
            read("/srv/log").matches("--proxy-protocol").count() == 2
        });
    });
}

#[test]
fn taking_everybody_for_a_balancer_gets_a_warning() {
    test(|_| {
        write_policies("");
        assert_lacks(&serve(BALANCER).said(), "warning");
        let said = serve("--proxy-protocol 0.0.0.0/0").said();
        assert_contains(&said, "claim any address");
    });
}

#[test]
fn a_balancers_client_cannot_send_a_second_header() {
    test(|_| {
        write_policies(BY_ADDRESS);
        let _proxy = serve(BALANCER);
        let both = [text_header("127.0.0.1"), text_header("10.1.2.3")].concat();
        assert_eq!(status_after("127.0.0.1", &both), 400);
    });
}

#[test]
fn a_balancer_must_send_a_header() {
    test(|_| {
        write_policies("");
        let _proxy = serve(&format!("{BALANCER} --allow a.example.com"));
        assert_eq!(status_after("127.0.0.2", b""), 200);
        assert_eq!(status_after("127.0.0.1", b""), 0);
        eventually("the cause is logged", || {
            read("/srv/log").contains("must start with a PROXY header")
        });
    });
}

#[test]
fn allow_client_applies_to_the_real_client() {
    test(|_| {
        write_policies("");
        let _proxy =
            serve("--proxy-protocol 10.9.0.1 --allow-client 10.1.0.0/16 --allow a.example.com");
        for (client, expected) in [("10.1.2.3", 200), ("10.2.2.3", 403), ("127.0.0.1", 403)] {
            assert_eq!(status_after("10.9.0.1", &text_header(client)), expected);
        }
    });
}

#[test]
fn a_header_without_an_address_does_not_get_the_balancers_entry() {
    test(|_| {
        write_policies("clients.a = { from = ['127.0.0.1'], policy = 'a.toml' }");
        let _proxy = serve(BALANCER);
        assert_eq!(status_after("127.0.0.1", &text_header("127.0.0.1")), 200);
        let local = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";
        for header in [&b"PROXY UNKNOWN\r\n"[..], local] {
            assert_eq!(status_after("127.0.0.1", header), 403);
        }
    });
}
