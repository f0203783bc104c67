//! A SOCKS5 message has the length that RFC 1928 gives it, and every shorter prefix needs more.
#![no_main]

use std::fmt::Debug;

use libfuzzer_sys::fuzz_target;
use outgate_proxy::parsers::{Parsed, parse_greeting, parse_request};

/// A request starts with its version, its command, a reserved byte and the kind of its address.
const HEADER_BYTES: usize = 4;
const PORT_BYTES: usize = 2;
/// A request for a name of 255 bytes, which follows one byte for its length.
const LONGEST_MESSAGE: usize = HEADER_BYTES + 1 + 255 + PORT_BYTES;
const NO_AUTHENTICATION: u8 = 0;

fuzz_target!(|bytes: &[u8]| {
    check_prefixes(bytes, parse_greeting);
    check_prefixes(bytes, parse_request);
    if let Parsed::Whole((), length) = parse_greeting(bytes) {
        // A greeting is its version, a count, and that many methods.
        assert_eq!(length, 2 + usize::from(bytes[1]));
        assert!(bytes[2..length].contains(&NO_AUTHENTICATION));
    }
    if let Parsed::Whole(target, length) = parse_request(bytes) {
        let address_length = match bytes {
            [5, 1, _, 1, ..] => 4,
            [5, 1, _, 3, name_length, ..] => 1 + usize::from(*name_length),
            [5, 1, _, 4, ..] => 16,
            _ => panic!("this is not a CONNECT request"),
        };
        assert_eq!(length, HEADER_BYTES + address_length + PORT_BYTES);
        if let Ok(target) = target {
            assert_eq!(
                target.port.to_be_bytes(),
                bytes[length - PORT_BYTES..length]
            );
            assert_eq!(target.to_string().parse(), Ok(target));
        }
    }
});

/// The shortest prefix with an answer is the message, and later bytes change nothing.
fn check_prefixes<T: Debug + PartialEq>(bytes: &[u8], parse: fn(&[u8]) -> Parsed<T>) {
    let answer = parse(bytes);
    let Some(end) = (0..=bytes.len()).find(|&end| parse(&bytes[..end]) != Parsed::NeedMore) else {
        assert!(bytes.len() < LONGEST_MESSAGE);
        return;
    };
    assert_eq!(parse(&bytes[..end]), answer);
    if let Parsed::Whole(_, length) = answer {
        assert_eq!(length, end);
    }
}
