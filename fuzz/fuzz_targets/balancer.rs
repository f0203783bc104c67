//! A PROXY header is bounded, reads the same however it arrives, and names the address that it holds.
#![no_main]

use std::net::{IpAddr, SocketAddr};

use libfuzzer_sys::fuzz_target;
use outgate_proxy::parsers::{Header, parse_header};

const LONGEST_TEXT: usize = 107;
const LONGEST_BINARY: usize = 4096;
/// The signature, a command, a family and a length come before the addresses.
const BINARY_HEAD: usize = 16;

fuzz_target!(|bytes: &[u8]| {
    let answer = parse_header(bytes);
    let has_answer = |&end: &usize| parse_header(&bytes[..end]) != Header::NeedMore;
    let Some(end) = (0..=bytes.len()).find(has_answer) else {
        assert!(bytes.len() < LONGEST_BINARY);
        return;
    };
    assert_eq!(parse_header(&bytes[..end]), answer);
    if let Header::Whole(client, length) = answer {
        assert_eq!(length, end);
        match str::from_utf8(&bytes[..6]) {
            Ok("PROXY ") => check_text(&bytes[..length], client),
            _ => check_binary(&bytes[..length], client),
        }
    }
});

fn check_text(header: &[u8], client: Option<SocketAddr>) {
    assert!(header.len() <= LONGEST_TEXT && header.ends_with(b"\r\n"));
    let Some(client) = client else {
        return assert!(header.starts_with(b"PROXY UNKNOWN"));
    };
    let words: Vec<_> = str::from_utf8(header).unwrap().split(' ').collect();
    assert_eq!(
        words[2].parse::<IpAddr>().unwrap().to_canonical(),
        client.ip()
    );
    assert_eq!(words[4], client.port().to_string());
}

fn check_binary(header: &[u8], client: Option<SocketAddr>) {
    let (head, body) = header.split_at(BINARY_HEAD);
    assert!(header.len() <= LONGEST_BINARY);
    assert_eq!(head[14..], (body.len() as u16).to_be_bytes());
    let Some(client) = client else {
        return;
    };
    let (address, port) = match head[12..14] {
        [0x21, 0x11] => (
            IpAddr::from(*body.first_chunk::<4>().unwrap()),
            &body[8..10],
        ),
        [0x21, 0x21] => (
            IpAddr::from(*body.first_chunk::<16>().unwrap()),
            &body[32..34],
        ),
        _ => panic!("this header relays no TCP client"),
    };
    assert_eq!(address.to_canonical(), client.ip());
    assert_eq!(port, client.port().to_be_bytes());
}
