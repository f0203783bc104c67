//! Reads which site a tunnel's first bytes name: the server name in a TLS hello, however it is
//! split into packets and records, or the `Host` of a cleartext HTTP request.

use outgate_matcher::{Host, Target};
use rustls::server::{Accepted, Acceptor};

const MAX_HELLO: usize = 64 * 1024;
/// A TLS record starts with its type, two bytes of version and two of length. This many bytes also
/// hold the first byte of its content.
const ENOUGH_TO_TELL: usize = 6;

// The types of TLS records.
const CIPHER_CHANGE: u8 = 0x14;
pub(crate) const ALERT: u8 = 0x15;
const HANDSHAKE: u8 = 0x16;

/// The first byte of every real TLS version.
const MAJOR: u8 = 3;
/// Lenient servers take any first version byte up to this.
const MAX_MAJOR: u8 = 0x0f;
const CLIENT_HELLO: u8 = 1;
const WARNING: u8 = 1;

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
    /// How many bytes the acceptor has been given.
    fed: usize,
}

impl Sniffer {
    /// `bytes` is everything that the client has sent so far.
    pub fn feed(&mut self, bytes: &[u8]) -> Sniff {
        match bytes {
            [HANDSHAKE, MAJOR, _, _, _, _, ..]
            | [HANDSHAKE, 0..=MAX_MAJOR, _, _, _, CLIENT_HELLO, ..] => self.read_hello(bytes),
            // Some servers skip a warning or a cipher change that comes before the hello. Such a
            // record would otherwise hide the hello from this check.
            [ALERT, 0..=MAX_MAJOR, _, 0, 2, WARNING, ..]
            | [CIPHER_CHANGE, MAJOR, _, 0, 1, 1, ..] => Sniff::Malformed,
            [] | [CIPHER_CHANGE..=HANDSHAKE] | [CIPHER_CHANGE..=HANDSHAKE, 0..=MAX_MAJOR, ..]
                if bytes.len() < ENOUGH_TO_TELL =>
            {
                Sniff::NeedMore
            }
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
                Ok(Some(accepted)) => return server_name(&accepted),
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

fn server_name(accepted: &Accepted) -> Sniff {
    let hello = accepted.client_hello();
    let Some(name) = hello.server_name() else {
        return Sniff::Hello(None);
    };
    match name.parse() {
        Ok(host) => Sniff::Hello(Some(host)),
        Err(_) => Sniff::Malformed,
    }
}

/// Whether the first byte leaves open that `bytes` are TLS.
pub(crate) fn may_be_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [] | [CIPHER_CHANGE..=HANDSHAKE, ..])
}

/// The valid `Host` fields, if `bytes` start an HTTP/1 request. Only whole lines count, but the
/// head need not be whole.
pub(crate) fn http_hosts(bytes: &[u8]) -> impl Iterator<Item = Host> {
    // Servers skip empty lines before a request.
    let mut lines = whole_lines(bytes).skip_while(|line| line.is_empty());
    let is_request = lines.next().is_some_and(is_request_line);
    let fields = lines.take_while(move |line| is_request && !line.is_empty());
    fields.filter_map(parse_host_field)
}

fn whole_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes
        .split_inclusive(|&byte| byte == b'\n')
        .map_while(|line| line.strip_suffix(b"\n"))
        .map(<[u8]>::trim_ascii_end)
}

fn is_request_line(line: &[u8]) -> bool {
    line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")
}

fn parse_host_field(line: &[u8]) -> Option<Host> {
    const NAME: &[u8] = b"host:";

    let (name, value) = line.split_at_checked(NAME.len())?;
    if !name.eq_ignore_ascii_case(NAME) {
        return None;
    }
    let value = str::from_utf8(value.trim_ascii()).ok()?;
    let target = Target::parse(value, Some(80)).ok()?;
    Some(target.host)
}
