//! The two TLS connections of an inspected tunnel: how they start, resume and end.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::HandshakeKind::{Full, Resumed};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, ServerConfig, ServerConnection, StreamOwned,
};

use crate::lab::client::{Client, hello};
use crate::lab::named::{self, PORT};
use crate::lab::tls::{self, WITH_LAB_CA};
use crate::lab::*;

const HOST: &str = "www.example.com";
/// The tests that play the origin listen here.
const OWN_ORIGIN: u16 = 9443;
const HTTPS: u16 = 443;
const EMPTY_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

type ToOrigin = StreamOwned<ClientConnection, TcpStream>;
type FromProxy = StreamOwned<ServerConnection, TcpStream>;

/// An origin whose every step the test takes.
struct Origin {
    listener: TcpListener,
    config: Arc<ServerConfig>,
}

impl Origin {
    fn start() -> Self {
        Self {
            listener: TcpListener::bind((PUBLIC, OWN_ORIGIN)).unwrap(),
            config: Arc::new(tls::server_config()),
        }
    }

    /// Takes the next connection, and finishes its handshake.
    fn accept(&self) -> FromProxy {
        let mut socket = Client::accept(&self.listener).0;
        let mut connection = ServerConnection::new(self.config.clone()).unwrap();
        connection.complete_io(&mut socket).unwrap();
        StreamOwned::new(connection, socket)
    }
}

fn inspecting_proxy() -> Server {
    let rule = r#""www.example.com" = { action = "allow", methods = ["GET", "POST"] }"#;
    write_rules("/srv/policy", &[rule]);
    Server::start(&format!("--config /srv/policy {WITH_LAB_CA}"))
}

fn tunnel(proxy: &Server, port: u16) -> TcpStream {
    Client::tunnel(proxy.port, &format!("{HOST}:{port}")).0
}

fn any_version() -> Arc<ClientConfig> {
    Arc::new(tls::client_config(rustls::ALL_VERSIONS))
}

fn shake_hands(mut socket: TcpStream, config: &Arc<ClientConfig>) -> ToOrigin {
    let name = HOST.try_into().unwrap();
    let mut connection = ClientConnection::new(config.clone(), name).unwrap();
    connection.complete_io(&mut socket).unwrap();
    StreamOwned::new(connection, socket)
}

fn send_request(client: &mut ToOrigin, method: &str) {
    let request = format!("{method} /small HTTP/1.1\r\nContent-Length: 0\r\n\r\n");
    client.write_all(request.as_bytes()).unwrap();
}

fn read_head(stream: impl Read) -> String {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0, "{head}");
    }
    head
}

/// Makes one request on a new connection, and says how its handshake went.
fn fetch(socket: TcpStream, config: &Arc<ClientConfig>) -> HandshakeKind {
    let mut client = shake_hands(socket, config);
    send_request(&mut client, "GET");
    assert_contains(&read_head(&mut client), " 200 ");
    client.conn.handshake_kind().unwrap()
}

/// Answers one request on a new tunnel, and says how the proxy's handshake with the origin went.
fn answer(socket: TcpStream, origin: &Origin) -> HandshakeKind {
    let mut client = shake_hands(socket, &any_version());
    send_request(&mut client, "GET");
    let mut from_proxy = origin.accept();
    read_head(&mut from_proxy);
    from_proxy.write_all(EMPTY_RESPONSE).unwrap();
    assert_contains(&read_head(&mut client), " 200 ");
    from_proxy.conn.handshake_kind().unwrap()
}

/// How often the kernel has put an acknowledgement off until its timer ran out.
fn delayed_acknowledgements() -> u64 {
    let table = read("/proc/net/netstat");
    let mut lines = table.lines().map(str::split_whitespace);
    let names = lines.next().unwrap();
    let mut counters = names.zip(lines.next().unwrap());
    let (_, count) = counters.find(|(name, _)| *name == "DelayedACKs").unwrap();
    count.parse().unwrap()
}

#[test]
fn the_origins_handshake_does_not_wait_for_the_clients() {
    test(|_| {
        let proxy = inspecting_proxy();
        let origin = Origin::start();
        let mut client = Client(tunnel(&proxy, OWN_ORIGIN));
        client.send(hello(HOST));
        assert_eq!(origin.accept().conn.server_name(), Some(HOST));
    });
}

#[test]
fn an_origin_that_leaves_between_its_handshake_and_the_request_is_dialled_again() {
    test(|_| {
        let proxy = inspecting_proxy();
        let origin = Origin::start();
        let mut client = shake_hands(tunnel(&proxy, OWN_ORIGIN), &any_version());
        drop(origin.accept());
        eventually("the proxy's socket has the close", || {
            let open = sh(&format!("ss -Htn state established dport = :{OWN_ORIGIN}"));
            open.ok().out.is_empty()
        });

        // A POST is never sent twice, so this fails if it goes to the closed connection.
        send_request(&mut client, "POST");
        let mut from_proxy = origin.accept();
        assert_contains(&read_head(&mut from_proxy), "POST /small");
        from_proxy.write_all(EMPTY_RESPONSE).unwrap();
        assert_contains(&read_head(&mut client), " 200 ");
    });
}

#[test]
fn a_client_can_resume_its_session() {
    test(|_| {
        let proxy = inspecting_proxy();
        for version in [&TLS12, &TLS13] {
            let config = Arc::new(tls::client_config(&[version]));
            let kinds = [(); 2].map(|()| fetch(tunnel(&proxy, HTTPS), &config));
            assert_eq!(kinds, [Full, Resumed]);
        }
    });
}

#[test]
fn the_proxy_resumes_its_session_with_an_origin() {
    test(|_| {
        let proxy = inspecting_proxy();
        let origin = Origin::start();
        let kinds = [(); 2].map(|()| answer(tunnel(&proxy, OWN_ORIGIN), &origin));
        assert_eq!(kinds, [Full, Resumed]);
    });
}

/// Starts a proxy with the clients `a` and `b`.
fn proxy_with_two_clients() -> Server {
    let clients = "
        clients.a = { password_variable = 'PASSWORD', policy = 'a.toml' }
        clients.b = { password_variable = 'PASSWORD', policy = 'b.toml' }";
    named::write_policies(clients);
    named::serve(&format!("--allow {HOST} --download-only {WITH_LAB_CA}"))
}

fn tunnel_as(user: &str, port: u16) -> TcpStream {
    let target = format!("{HOST}:{port}");
    let (status, client) = named::connect(Client::to(PORT), &target, &named::login(user));
    assert_eq!(status, 200);
    client.0
}

#[test]
fn one_clients_ticket_is_of_no_use_to_another() {
    test(|_| {
        let _proxy = proxy_with_two_clients();
        let config = any_version();
        let kinds = ["a", "a", "b"].map(|user| fetch(tunnel_as(user, HTTPS), &config));
        assert_eq!(kinds, [Full, Resumed, Full]);
    });
}

#[test]
fn one_clients_session_with_an_origin_is_not_resumed_for_another() {
    test(|_| {
        let _proxy = proxy_with_two_clients();
        let origin = Origin::start();
        let kinds = ["a", "b", "a"].map(|user| answer(tunnel_as(user, OWN_ORIGIN), &origin));
        assert_eq!(kinds, [Full, Full, Resumed]);
    });
}

/// In a resumed TLS 1.2 handshake the client has the last word, so no reply acknowledges it.
#[test]
fn a_client_without_nodelay_does_not_wait_for_a_delayed_acknowledgement() {
    /// A busy machine can let the timer run out by chance, but not this often.
    const TRIES: usize = 20;

    test(|_| {
        let proxy = inspecting_proxy();
        let always_waits = |connect: &dyn Fn() -> TcpStream| {
            let config = Arc::new(tls::client_config(&[&TLS12]));
            fetch(connect(), &config);
            (0..TRIES).all(|_| {
                let socket = connect();
                socket.set_nodelay(false).unwrap();
                let before = delayed_acknowledgements();
                assert_eq!(fetch(socket, &config), Resumed);
                delayed_acknowledgements() > before
            })
        };
        assert!(always_waits(&|| TcpStream::connect((HOST, HTTPS)).unwrap()));
        assert!(!always_waits(&|| tunnel(&proxy, HTTPS)));
    });
}

#[test]
fn a_reset_right_after_the_last_record_is_not_taken_for_the_end_of_a_body() {
    test(|_| {
        let proxy = inspecting_proxy();
        let origin = Origin::start();
        let is_whole = |linger| {
            let mut client = shake_hands(tunnel(&proxy, OWN_ORIGIN), &any_version());
            send_request(&mut client, "GET");
            let mut from_proxy = origin.accept();
            read_head(&mut from_proxy);
            from_proxy.write_all(b"HTTP/1.0 200 OK\r\n\r\n").unwrap();
            read_head(&mut client);

            // The stopped proxy finds the record and the end of the connection together.
            signal(&proxy.child, rustix::process::Signal::STOP);
            from_proxy.write_all(b"part").unwrap();
            let socket = socket2::SockRef::from(&from_proxy.sock);
            socket.set_linger(linger).unwrap();
            drop(from_proxy);
            signal(&proxy.child, rustix::process::Signal::CONT);
            // The chunk that ends a body is empty.
            let mut lines = BufReader::new(client).lines().map_while(Result::ok);
            lines.any(|line| line == "0")
        };
        assert!(is_whole(None));
        assert!(!is_whole(Some(Duration::ZERO)));
    });
}
