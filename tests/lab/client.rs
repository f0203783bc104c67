//! A proxy's client that controls every byte it sends.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use socket2::{Domain, Socket, Type};

use super::checks::PATIENCE;
use super::{eventually, sh};

pub use super::tls::hello;

/// One TCP connection.
pub struct Client(pub TcpStream);

/// Sends a plain HTTP request with these extra fields, each ended by CRLF, and gives the response.
pub fn get(port: u16, url: &str, fields: &str) -> String {
    let request = format!("GET {url} HTTP/1.1\r\n{fields}\r\n");
    Client::to(port).send(request).response()
}

/// Sends a plain HTTP request with no fields or body, and gives the response's status.
pub fn status_of(port: u16, method: &str, url: &str) -> u16 {
    let request = format!("{method} {url} HTTP/1.1\r\n\r\n");
    status(&Client::to(port).send(request).head())
}

/// The status of an HTTP response, or 0 if `head` is not one.
pub fn status(head: &str) -> u16 {
    let start = "HTTP/1.1 ".len();
    let Some(digits) = head.get(start..start + 3) else {
        return 0;
    };
    digits.parse().unwrap_or(0)
}

impl Client {
    /// Connects to a port on loopback.
    pub fn to(port: u16) -> Self {
        Self::over(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    /// The same from another of the lab's IPv4 addresses.
    pub fn from(address: &str, port: u16) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let own_end = SocketAddr::new(address.parse().unwrap(), 0);
        socket.bind(&own_end.into()).unwrap();
        let other_end = SocketAddr::from(([127, 0, 0, 1], port));
        socket.connect(&other_end.into()).unwrap();
        Self::over(socket.into())
    }

    fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// Takes the next connection to `listener`, for a test that plays the origin too.
    pub fn accept(listener: &TcpListener) -> Self {
        // On Linux, this time-out also ends a wait to accept.
        let socket = socket2::SockRef::from(listener);
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (stream, _) = listener.accept().unwrap();
        Self::over(stream)
    }

    /// Sends a CONNECT, and gives the reply's head with the connection.
    pub fn connect(port: u16, target: &str) -> (String, Self) {
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
        let mut client = Self::to(port);
        let head = client.send(request).head();
        (head, client)
    }

    /// Opens a tunnel, and asserts that the proxy grants it.
    #[track_caller]
    pub fn tunnel(port: u16, target: &str) -> Self {
        let (head, client) = Self::connect(port, target);
        assert_eq!(status(&head), 200, "{target}: {head}");
        client
    }

    /// Opens `count` tunnels, one after another.
    pub fn tunnels(port: u16, target: &str, count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::tunnel(port, target)).collect()
    }

    /// Sends all of `bytes`.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Closes the sending half, and leaves the receiving half open.
    pub fn finish_sending(&mut self) -> &mut Self {
        self.0.shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Waits until the other end has read everything that was sent so far.
    pub fn await_read(&mut self) -> &mut Self {
        let own_port = self.0.local_addr().unwrap().port();
        let show_other_end = format!("ss -Htn state established dport = :{own_port}");
        eventually("the other end has read everything", || {
            // The first column is the number of unread bytes.
            sh(&show_other_end).ok().out.starts_with("0 ")
        });
        self
    }

    /// Reads exactly `count` bytes.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads a response's head, or as much of it as arrives.
    pub fn head(&mut self) -> String {
        let mut head = Vec::new();
        // Reading one byte at a time leaves whatever follows the head in the socket.
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") {
            if self.0.read_exact(&mut byte).is_err() {
                break;
            }
            head.push(byte[0]);
        }
        String::from_utf8_lossy(&head).into_owned()
    }

    /// Reads one whole response, head and body.
    pub fn response(&mut self) -> String {
        let head = self.head();
        let body = match content_length(&head) {
            Some(length) => String::from_utf8_lossy(&self.take(length)).into_owned(),
            None => self.rest(),
        };
        head + &body
    }

    /// Reads until the connection is closed or reset, and fails if it stays open.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "it never ended");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Whether any byte arrives before the connection ends. It fails if neither happens.
    #[track_caller]
    pub fn gets_a_reply(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(count) => count > 0,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => false,
            Err(error) => panic!("the connection neither replied nor ended: {error}"),
        }
    }

    /// Whether four bytes that are sent come back, as they do through a tunnel to port 7.
    pub fn echoes(&mut self) -> bool {
        if self.0.write_all(b"ping").is_err() {
            return false;
        }
        let mut reply = [0; 4];
        if self.0.read_exact(&mut reply).is_err() {
            return false;
        }
        reply == *b"ping"
    }
}

fn content_length(head: &str) -> Option<usize> {
    let head = head.to_lowercase();
    let value = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))?;
    Some(value.parse().unwrap())
}
