//! The header in which a load balancer names its client: HAProxy's PROXY protocol, versions 1 and 2.

use std::net::{IpAddr, SocketAddr};

const TEXT_START: &[u8] = b"PROXY ";
/// The protocol's own bound on the line, with its CRLF.
const MAX_TEXT: usize = 107;

const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The start, a command, a family and a length of two bytes.
const BINARY_HEAD: usize = 16;
/// The protocol allows 64 KiB of extensions. Balancers send a few hundred bytes.
const MAX_BINARY: usize = 4096;

// Commands. The high four bits are the version.
const LOCAL: u8 = 0x20;
const RELAYED: u8 = 0x21;

// Families. The low four bits are the transport.
const UNSPECIFIED: u8 = 0x00;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;
const UNIX_STREAM: u8 = 0x31;

const MISSING: Header = Header::Malformed("a balancer must start with a PROXY header");
const INVALID: Header = Header::Malformed("the PROXY header is not valid");
const TOO_LONG: Header = Header::Malformed("the PROXY header is too long");

/// Why a header is refused where none is expected.
pub(crate) const UNEXPECTED: &str =
    "a PROXY header is taken only once, and only from an address in --proxy-protocol";

/// The outcome of parsing the start of a balancer's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// The header is not whole yet.
    NeedMore,
    /// The client's address, and the header's length. A balancer gives no address for a health
    /// check of its own, or for a client that has none.
    Whole(Option<SocketAddr>, usize),
    /// Why this is no header.
    Malformed(&'static str),
}

/// Parses the header of either version.
pub fn parse_header(bytes: &[u8]) -> Header {
    if bytes.starts_with(TEXT_START) {
        parse_text(bytes)
    } else if bytes.starts_with(BINARY_START) {
        parse_binary(bytes)
    } else if TEXT_START.starts_with(bytes) || BINARY_START.starts_with(bytes) {
        Header::NeedMore
    } else {
        MISSING
    }
}

pub(crate) fn starts_with_header(bytes: &[u8]) -> bool {
    bytes.starts_with(TEXT_START) || bytes.starts_with(BINARY_START)
}

fn parse_text(bytes: &[u8]) -> Header {
    let Some(end) = bytes.iter().take(MAX_TEXT).position(|&byte| byte == b'\n') else {
        if bytes.len() < MAX_TEXT {
            return Header::NeedMore;
        }
        return TOO_LONG;
    };
    let line = String::from_utf8_lossy(&bytes[TEXT_START.len()..end]);
    let Some(line) = line.strip_suffix('\r') else {
        return INVALID;
    };
    let words: Vec<_> = line.split(' ').collect();
    if words[0] == "UNKNOWN" {
        return Header::Whole(None, end + 1);
    }
    match source_in_words(&words) {
        Some(source) => Header::Whole(Some(source), end + 1),
        None => INVALID,
    }
}

fn source_in_words(words: &[&str]) -> Option<SocketAddr> {
    let &[family, source, destination, source_port, destination_port] = words else {
        return None;
    };
    let address = |text: &str| match family {
        "TCP4" => text.parse().ok().map(IpAddr::V4),
        "TCP6" => text.parse().ok().map(IpAddr::V6),
        _ => None,
    };
    address(destination)?;
    port(destination_port)?;
    Some(canonical(address(source)?, port(source_port)?))
}

/// The protocol forbids a sign and leading zeros, which Rust's parser would take.
fn port(text: &str) -> Option<u16> {
    let port: u16 = text.parse().ok()?;
    (port.to_string() == text).then_some(port)
}

fn parse_binary(bytes: &[u8]) -> Header {
    let Some(&[.., command, family, high, low]) = bytes.first_chunk::<BINARY_HEAD>() else {
        return Header::NeedMore;
    };
    let length = BINARY_HEAD + usize::from(u16::from_be_bytes([high, low]));
    if length > MAX_BINARY {
        return TOO_LONG;
    }
    let Some(body) = bytes.get(BINARY_HEAD..length) else {
        return Header::NeedMore;
    };
    let source = match (command, family) {
        (LOCAL, _) | (RELAYED, UNSPECIFIED | UNIX_STREAM) => return Header::Whole(None, length),
        (RELAYED, TCP_OVER_IPV4) => source_in_bytes::<4>(body),
        (RELAYED, TCP_OVER_IPV6) => source_in_bytes::<16>(body),
        _ => None,
    };
    match source {
        Some(source) => Header::Whole(Some(source), length),
        None => INVALID,
    }
}

/// Both addresses come first, and then both ports. Any extensions after them are skipped.
fn source_in_bytes<const LENGTH: usize>(body: &[u8]) -> Option<SocketAddr>
where
    IpAddr: From<[u8; LENGTH]>,
{
    let (source, rest) = body.split_first_chunk::<LENGTH>()?;
    let (_destination, rest) = rest.split_first_chunk::<LENGTH>()?;
    let &[high, low, _, _] = rest.first_chunk()?;
    let port = u16::from_be_bytes([high, low]);
    Some(canonical(IpAddr::from(*source), port))
}

/// A balancer that listens on IPv6 reports an IPv4 client as `::ffff:a.b.c.d`.
fn canonical(address: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(address.to_canonical(), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
        let length = (body.len() as u16).to_be_bytes();
        [BINARY_START, &[command, family], &length, body].concat()
    }

    /// Every shorter prefix must need more, and what follows must be left alone.
    #[track_caller]
    fn assert_names(header: &[u8], client: Option<&str>) {
        for end in 0..header.len() {
            assert_eq!(parse_header(&header[..end]), Header::NeedMore, "{end}");
        }
        let client = client.map(|client| client.parse().unwrap());
        let parsed = parse_header(&[header, b"CONNECT\r\n"].concat());
        assert_eq!(parsed, Header::Whole(client, header.len()));
    }

    #[test]
    fn a_text_header_names_the_client() {
        for (header, client) in [
            ("PROXY TCP4 10.1.2.3 10.0.0.1 5 80\r\n", Some("10.1.2.3:5")),
            ("PROXY TCP6 fd00::1 ::1 5 80\r\n", Some("[fd00::1]:5")),
            ("PROXY TCP6 ::ffff:1.2.3.4 ::1 5 80\r\n", Some("1.2.3.4:5")),
            ("PROXY UNKNOWN\r\n", None),
            ("PROXY UNKNOWN whatever follows\r\n", None),
        ] {
            assert_names(header.as_bytes(), client);
        }
    }

    #[test]
    fn a_binary_header_names_the_client() {
        let ends = [10, 1, 2, 3, 10, 0, 0, 1, 1, 0, 0, 80];
        let with_extension = [&ends[..], &[4, 0, 1, 0]].concat();
        for body in [&ends[..], &with_extension] {
            assert_names(&binary(RELAYED, TCP_OVER_IPV4, body), Some("10.1.2.3:256"));
        }
        let sevens = "[707:707:707:707:707:707:707:707]:1799";
        assert_names(&binary(RELAYED, TCP_OVER_IPV6, &[7; 36]), Some(sevens));
        assert_names(&binary(LOCAL, TCP_OVER_IPV4, &ends), None);
    }

    #[test]
    fn a_malformed_header_is_refused() {
        for header in [
            b"PROXY TCP4 fd00::1 ::1 5 80\r\n".to_vec(),
            b"PROXY TCP4 10.1.2.3 10.0.0.1 +5 80\r\n".to_vec(),
            b"PROXY TCP4 10.1.2.3 10.0.0.1 5 80 \r\n".to_vec(),
            b"PROXY TCP4 10.1.2.3 10.0.0.1 5 80\n".to_vec(),
            b"PROXY \r\n".to_vec(),
            binary(RELAYED, TCP_OVER_IPV4, &[0; 11]),
            binary(RELAYED, 0x12, &[0; 12]),
            binary(0x11, TCP_OVER_IPV4, &[0; 12]),
        ] {
            assert_eq!(parse_header(&header), INVALID, "{header:?}");
        }
    }

    #[test]
    fn a_header_that_is_too_long_is_refused_before_it_is_whole() {
        let text = format!("PROXY UNKNOWN {:100}", "");
        assert_eq!(parse_header(text.as_bytes()), TOO_LONG);
        let long = binary(LOCAL, UNSPECIFIED, &[0; MAX_BINARY]);
        assert_eq!(parse_header(&long[..BINARY_HEAD]), TOO_LONG);
    }
}
