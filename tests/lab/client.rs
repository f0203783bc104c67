//! A proxy's client, byte by byte.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

pub struct Client(pub TcpStream);

impl Client {
    pub fn to(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// Sends a CONNECT, and returns the reply's head.
    pub fn connect(port: u16, target: &str) -> (String, Self) {
        let mut client = Self::to(port);
        (
            client
                .send(format!(
                    "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
                ))
                .head(),
            client,
        )
    }

    #[track_caller]
    pub fn tunnel(port: u16, target: &str) -> Self {
        let (head, client) = Self::connect(port, target);
        assert_eq!(status(&head), 200, "{head}");
        client
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn head(&mut self) -> String {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") && self.0.read_exact(&mut byte).is_ok() {
            head.push(byte[0]);
        }
        String::from_utf8_lossy(&head).into_owned()
    }

    /// One whole response, head and body.
    pub fn response(&mut self) -> String {
        let head = self.head();
        let length = head
            .to_lowercase()
            .split("content-length: ")
            .nth(1)
            .map(|rest| rest.lines().next().unwrap().parse().unwrap());
        match length {
            Some(length) => head + &String::from_utf8_lossy(&self.take(length)),
            None => head + &self.rest(),
        }
    }

    /// Everything up to the end, however it ends.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.0.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn echoes(&mut self) -> bool {
        let mut reply = [0; 4];
        self.0
            .write_all(b"ping")
            .and_then(|()| self.0.read_exact(&mut reply))
            .is_ok()
            && reply == *b"ping"
    }
}

pub fn status(head: &str) -> u16 {
    head.get(9..12)
        .and_then(|code| code.parse().ok())
        .unwrap_or(0)
}

/// A plain HTTP request with these extra fields, and its response.
pub fn get(port: u16, url: &str, fields: &str) -> String {
    Client::to(port)
        .send(format!("GET {url} HTTP/1.1\r\n{fields}\r\n"))
        .response()
}

/// A real TLS hello, in two records.
pub fn hello(name: &str) -> Vec<u8> {
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(rustls::RootCertStore::empty())
    .with_no_client_auth();
    let mut connection =
        rustls::ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap())
            .unwrap();
    let mut whole = Vec::new();
    connection.write_tls(&mut whole).unwrap();
    [&whole[5..40], &whole[40..]]
        .iter()
        .flat_map(|part| [&whole[..3], &(part.len() as u16).to_be_bytes(), part].concat())
        .collect()
}
