//! Percent-encodes the characters that clients leave raw in a URL, and that hyper refuses there.
//!
//! That must happen before hyper reads the request line, so this follows where each request starts.
//! It decides nothing about framing: hyper says how long each body is.

use hyper::body::{Body, Incoming};
use hyper::header::UPGRADE;
use hyper::{Method, Request};
use percent_encoding::percent_encode_byte;

/// Where the next byte from an HTTP/1 client belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Position {
    #[default]
    Method,
    Path,
    Query,
    LineStart,
    Field,
    /// hyper has yet to say what follows the head.
    AfterHead,
    /// In a body, of which this many bytes are left.
    Body(u64),
    /// The rest of the connection passes untouched.
    Unknown,
}

impl Position {
    /// The position after the head of `request`.
    pub(super) fn pass_head(&mut self, request: &Request<Incoming>) {
        let may_switch_protocols =
            request.method() == Method::CONNECT || request.headers().contains_key(UPGRADE);
        if *self != Self::AfterHead || may_switch_protocols {
            *self = Self::Unknown;
            return;
        }
        *self = match request.body().size_hint().exact() {
            Some(length) => Self::in_body(length),
            None => Self::Unknown,
        };
    }

    /// Moves past the start of `input` that hyper may read as it is, and returns its length. That
    /// start ends with a head or a body, or before a character that must be encoded.
    pub(super) fn pass(&mut self, input: &[u8]) -> usize {
        match *self {
            Self::AfterHead | Self::Unknown => {
                *self = Self::Unknown;
                input.len()
            }
            Self::Body(left) => {
                let count = left.min(input.len() as u64);
                *self = Self::in_body(left - count);
                count as usize
            }
            _ => self.pass_within_head(input),
        }
    }

    fn pass_within_head(&mut self, input: &[u8]) -> usize {
        let mut index = 0;
        while *self != Self::AfterHead {
            let Some(skipped) = self.find_next_that_matters(&input[index..]) else {
                return input.len();
            };
            index += skipped;
            if self.must_encode(input[index]) {
                break;
            }
            *self = self.after(input[index]);
            index += 1;
        }
        index
    }

    /// Skips bytes that neither change the position nor need encoding, as most of a head's do.
    fn find_next_that_matters(self, input: &[u8]) -> Option<usize> {
        let mut bytes = input.iter();
        match self {
            Self::Field => memchr::memchr(b'\n', input),
            Self::Path | Self::Query => {
                bytes.position(|byte| matches!(byte, b'\n' | b'?' | b'<' | b'>' | b'`' | b'"'))
            }
            Self::Method => bytes.position(|&byte| byte == b' '),
            _ => bytes.next().map(|_| 0),
        }
    }

    /// Returns the `input` that starts here, with whatever it holds of the current URL encoded.
    pub(super) fn encode(mut self, input: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::with_capacity(input.len());
        let mut rest = input;
        while matches!(self, Self::Path | Self::Query)
            && let Some((&byte, after)) = rest.split_first()
        {
            if self.must_encode(byte) {
                encoded.extend_from_slice(percent_encode_byte(byte).as_bytes());
            } else {
                encoded.push(byte);
            }
            self = self.after(byte);
            rest = after;
        }
        encoded.extend_from_slice(rest);
        encoded
    }

    fn must_encode(self, byte: u8) -> bool {
        matches!(
            (self, byte),
            (Self::Path, b'<' | b'>' | b'`') | (Self::Query, b'<' | b'>' | b'"')
        )
    }

    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Method, b' ') => Self::Path,
            (Self::Path, b'?') => Self::Query,
            (Self::Path | Self::Query | Self::Field, b'\n') => Self::LineStart,
            (Self::LineStart, b'\n') => Self::AfterHead,
            (Self::LineStart, b'\r') => Self::LineStart,
            (Self::LineStart, _) => Self::Field,
            _ => self,
        }
    }

    fn in_body(left: u64) -> Self {
        if left == 0 {
            return Self::Method;
        }
        Self::Body(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_passes_up_to_its_end_whatever_ends_its_lines() {
        for head in [
            "\r\nGET / HTTP/1.1\r\nA: <\r\n\r\n",
            "GET / HTTP/1.1\nA: <\n\n",
        ] {
            let mut position = Position::default();
            assert_eq!(position.pass(format!("{head}<").as_bytes()), head.len());
            assert_eq!(position, Position::AfterHead);
        }
    }

    #[test]
    fn only_the_url_is_encoded_and_only_where_hyper_would_refuse_it() {
        let input = b"GET /<`\"?<`\" HTTP/1.1\r\nA: <\r\n\r\n<";
        let mut position = Position::default();
        let passed = position.pass(input);
        assert_eq!(passed, "GET /".len());
        let expected = b"%3C%60\"?%3C`%22 HTTP/1.1\r\nA: <\r\n\r\n<";
        assert_eq!(position.encode(&input[passed..]), expected);
    }

    #[test]
    fn no_byte_that_matters_is_skipped() {
        for position in [
            Position::Method,
            Position::Path,
            Position::Query,
            Position::Field,
        ] {
            for byte in 0..=u8::MAX {
                if position.must_encode(byte) || position.after(byte) != position {
                    assert_eq!(position.find_next_that_matters(&[b'a', byte]), Some(1));
                }
            }
        }
    }

    #[test]
    fn a_body_passes_untouched_up_to_its_end() {
        let mut position = Position::Body(6);
        assert_eq!(position.pass(b"G /<"), 4);
        assert_eq!(position.pass(b"<<GET"), 2);
        assert_eq!(position, Position::Method);
    }
}
