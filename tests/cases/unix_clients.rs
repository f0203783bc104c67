//! A client of a Unix listener cannot stall the proxy with sockets that linger when they are closed.

use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Signal;
use socket2::SockRef;

use crate::lab::client::Client;
use crate::lab::*;

const SOCKET: &str = "/srv/proxy.sock";
const ECHO: &str = "www.example.com:7";
/// This is longer than any test may take.
const FOR_EVER: Duration = Duration::from_secs(600);
/// The proxy can turn off the lingering of a few sockets in one message, but not of this many.
const MANY: usize = 8;

/// Makes sockets whose peers never read. They linger for as long as this is kept.
struct Trap {
    listener: TcpListener,
    linger: Duration,
}

impl Trap {
    fn new(linger: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        SockRef::from(&listener).set_recv_buffer_size(1).unwrap();
        SockRef::from(&listener).listen(2048).unwrap();
        Self { listener, linger }
    }

    /// Sends `bytes` with `count` sockets attached, and keeps no copy of them.
    fn send(&self, connection: &UnixStream, bytes: &[u8], count: usize, flags: SendFlags) {
        let sockets: Vec<_> = (0..count).map(|_| self.lingering_socket()).collect();
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MANY))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
        sendmsg(connection, &[IoSlice::new(bytes)], &mut control, flags).unwrap();
    }

    fn lingering_socket(&self) -> TcpStream {
        let mut socket = TcpStream::connect(self.listener.local_addr().unwrap()).unwrap();
        SockRef::from(&socket).set_send_buffer_size(1).unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.write(&[0; 4096]).is_ok() {}
        SockRef::from(&socket)
            .set_linger(Some(self.linger))
            .unwrap();
        socket
    }
}

/// With one thread, any stall shows.
fn start_proxy(flags: &str) -> Server {
    let words = format!("serve --listen 127.0.0.1:0 --listen unix:{SOCKET} --allow {ECHO} {flags}");
    Server::of(outgate(&words).env("TOKIO_WORKER_THREADS", "1"))
}

/// Stops the proxy during `action`, so that what it is sent has no other owner when it goes on.
fn while_stopped<T>(proxy: &Server, action: impl FnOnce() -> T) -> T {
    signal(&proxy.child, Signal::STOP);
    let running = format!(
        "grep -L 'T (stopped)' /proc/{}/task/*/status",
        proxy.child.id()
    );
    eventually("the proxy has stopped", || sh(&running).out.is_empty());
    let outcome = action();
    signal(&proxy.child, Signal::CONT);
    outcome
}

fn connect() -> UnixStream {
    let connection = UnixStream::connect(SOCKET).unwrap();
    connection
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    connection
}

fn open_tunnel() -> UnixStream {
    let mut connection = connect();
    write!(connection, "CONNECT {ECHO} HTTP/1.1\r\n\r\nping").unwrap();
    let expected = b"HTTP/1.1 200 Connection established\r\n\r\nping";
    let mut reply = vec![0; expected.len()];
    connection.read_exact(&mut reply).unwrap();
    assert_eq!(reply, expected);
    connection
}

/// Reads until the proxy ends the connection.
fn rest(mut connection: UnixStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = connection.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// This is the control for the tests below.
#[test]
fn a_lingering_socket_stalls_an_ordinary_reader() {
    test(|_| {
        let trap = Trap::new(Duration::from_secs(2));
        let (sender, mut reader) = UnixStream::pair().unwrap();
        trap.send(&sender, b"x", 1, SendFlags::empty());
        let began = Instant::now();
        reader.read_exact(&mut [0]).unwrap();
        assert!(began.elapsed() > Duration::from_secs(1));
    });
}

#[test]
fn a_descriptor_on_the_first_message_is_refused() {
    test(|_| {
        let proxy = start_proxy("");
        let trap = Trap::new(FOR_EVER);
        let connection = connect();
        let head = format!("CONNECT {ECHO} HTTP/1.1\r\n\r\n");
        while_stopped(&proxy, || {
            trap.send(&connection, head.as_bytes(), MANY, SendFlags::empty());
        });
        assert_contains(&rest(connection), "a descriptor is attached");
        open_tunnel();
    });
}

#[test]
fn a_descriptor_inside_a_tunnel_ends_only_that_tunnel() {
    test(|_| {
        let proxy = start_proxy("");
        let trap = Trap::new(FOR_EVER);
        // Enough bytes come first to make the proxy treat the tunnel as a bulk transfer.
        for bytes_before in [0, 64 * 1024] {
            let mut connection = open_tunnel();
            while_stopped(&proxy, || {
                connection.write_all(&vec![0; bytes_before]).unwrap();
                trap.send(&connection, b"x", MANY, SendFlags::empty());
            });
            assert_lacks(&rest(connection), "x");
            open_tunnel();
        }
    });
}

#[test]
fn a_descriptor_on_an_urgent_byte_ends_only_that_tunnel() {
    test(|_| {
        let proxy = start_proxy("");
        let trap = Trap::new(FOR_EVER);
        let mut connection = open_tunnel();
        // Where the kernel has no urgent data on Unix sockets, an ordinary byte is all there is.
        let (probe, _peer) = UnixStream::pair().unwrap();
        let mut flags = SendFlags::empty();
        if rustix::net::send(&probe, b"x", SendFlags::OOB).is_ok() {
            flags = SendFlags::OOB;
        }
        while_stopped(&proxy, || {
            trap.send(&connection, b"x", MANY, flags);
            connection.write_all(b"after").unwrap();
        });
        assert_eq!(rest(connection), "");
        open_tunnel();
    });
}

#[test]
fn descriptors_that_are_left_unread_stall_nobody() {
    test(|_| {
        let proxy = start_proxy("--max-connections 1");
        let trap = Trap::new(FOR_EVER);
        let mut witness = Client::tunnel(proxy.port, ECHO);
        // The proxy is full. It waits for some of these clients, and closes the others at once.
        let connections = while_stopped(&proxy, || {
            let connections: Vec<_> = (0..100).map(|_| connect()).collect();
            for connection in &connections {
                trap.send(connection, b"x", 1, SendFlags::empty());
            }
            connections
        });
        for connection in connections {
            assert_contains(&rest(connection), "503");
        }
        assert!(witness.echoes());
    });
}

#[test]
fn closes_that_are_stuck_pause_only_the_unix_listener() {
    test(|_| {
        let proxy = start_proxy("");
        let trap = Trap::new(FOR_EVER);
        let connections: Vec<_> = (0..130).map(|_| open_tunnel()).collect();
        let trap_each = || {
            for connection in &connections {
                trap.send(connection, b"x", MANY, SendFlags::empty());
            }
        };
        while_stopped(&proxy, trap_each);
        for connection in connections {
            assert_eq!(rest(connection), "");
        }
        assert!(Client::tunnel(proxy.port, ECHO).echoes());
        let closers = sh(&format!(
            "grep -lx closer /proc/{}/task/*/comm",
            proxy.child.id()
        ));
        assert!(closers.out.lines().count() <= 64);

        drop(trap);
        open_tunnel();
    });
}
