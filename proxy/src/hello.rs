//! Reads the server name from a TLS hello, however it is split into packets and records, and
//! its cleartext twin from an HTTP request.

use outgate_matcher::{Host, Target};
use rustls::server::Acceptor;

const MAX_HELLO: usize = 64 * 1024;

/// What a client's first bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sniff {
    /// Too few to tell.
    NeedMore,
    /// Some other protocol.
    NotTls,
    /// A whole hello, with its server name if it has one.
    Hello(Option<Host>),
    /// TLS, but the name cannot be read.
    Malformed,
}

/// Follows a client's first bytes as they grow.
#[derive(Default)]
pub struct Sniffer {
    acceptor: Option<Box<Acceptor>>,
    fed: usize,
}

impl Sniffer {
    /// `bytes` is everything that the client has sent so far.
    pub fn feed(&mut self, bytes: &[u8]) -> Sniff {
        match bytes {
            [0x16, 3, _, _, _, _, ..] | [0x16, 0..0x10, _, _, _, 1, ..] => self.read_hello(bytes),
            // Some servers skip an alert or a cipher change that comes before the hello.
            [0x15, 0..0x10, _, 0, 2, 1, ..] | [0x14, 3, _, 0, 1, 1, ..] => Sniff::Malformed,
            [] | [0x14..=0x16] | [0x14..=0x16, 0..0x10, ..] if bytes.len() < 6 => Sniff::NeedMore,
            _ => Sniff::NotTls,
        }
    }

    /// Whether the bytes so far are the start of a hello.
    pub fn is_tls(&self) -> bool {
        self.acceptor.is_some()
    }

    fn read_hello(&mut self, bytes: &[u8]) -> Sniff {
        let acceptor = self.acceptor.get_or_insert_default();
        let bytes = &bytes[..bytes.len().min(MAX_HELLO)];
        while self.fed < bytes.len() {
            match acceptor.read_tls(&mut &bytes[self.fed..]) {
                Ok(count) if count > 0 => self.fed += count,
                _ => return Sniff::Malformed,
            }
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let name = accepted
                        .client_hello()
                        .server_name()
                        .map(str::parse)
                        .transpose();
                    return name.map_or(Sniff::Malformed, Sniff::Hello);
                }
                Err(_) => return Sniff::Malformed,
            }
        }
        if self.fed == MAX_HELLO {
            Sniff::Malformed
        } else {
            Sniff::NeedMore
        }
    }
}

/// The valid `Host` fields, if `bytes` start an HTTP/1 request. Only whole lines count, but the head
/// need not be whole.
pub(crate) fn http_hosts(bytes: &[u8]) -> impl Iterator<Item = Host> {
    let lines = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .map_while(|line| line.strip_suffix(b"\n"));
    let mut lines = lines
        .map(<[u8]>::trim_ascii_end)
        .skip_while(|line| line.is_empty());
    let is_request = lines
        .next()
        .is_some_and(|line| line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0"));
    lines
        .take_while(move |line| is_request && !line.is_empty())
        .filter_map(|line| {
            let (_, value) = line
                .split_at_checked(5)
                .filter(|(name, _)| name.eq_ignore_ascii_case(b"host:"))?;
            Some(
                Target::parse(std::str::from_utf8(value.trim_ascii()).ok()?, Some(80))
                    .ok()?
                    .host,
            )
        })
}
