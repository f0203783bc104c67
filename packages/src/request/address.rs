//! Tells whether two URLs ask for the same thing.

use percent_encoding::percent_decode_str;
use url::Url;

use super::file::METADATA;

/// A URL without the differences that clients make in its escapes. A Python distribution and its
/// metadata have the same address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: String,
    port: Option<u16>,
    path: Vec<u8>,
    query: Option<Vec<u8>>,
}

impl Address {
    /// The address of `url`.
    pub fn of(url: &Url) -> Self {
        let path = url.path();
        let path = path.strip_suffix(METADATA).unwrap_or(path);
        Self {
            host: url.host_str().unwrap_or_default().to_owned(),
            port: url.port_or_known_default(),
            path: decode(path),
            query: url.query().map(decode),
        }
    }

    /// The last segment of the path.
    pub fn file_name(&self) -> &[u8] {
        let mut segments = self.path.rsplit(|&byte| byte == b'/');
        segments.next().unwrap_or_default()
    }
}

/// Whether `url` is that of a Python distribution's metadata.
pub fn is_metadata(url: &Url) -> bool {
    url.path().ends_with(METADATA)
}

/// Whether `url` escapes a character that no client escapes. Which ones it picks could be a message.
pub fn has_needless_escapes(url: &Url) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let text = url.as_str();
    text.match_indices('%').any(|(at, _)| {
        let escape = text.get(at..at + 3).unwrap_or_default();
        percent_decode_str(escape).next().is_some_and(is_plain)
    })
}

/// Whether parsing left the path and the query of a request as its origin will get them.
pub fn is_as_sent(url: &Url, path: &str, query: Option<&str>) -> bool {
    decode(url.path()) == decode(path) && url.query().map(decode) == query.map(decode)
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}
