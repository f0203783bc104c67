//! One line of the audit log.

use std::net::IpAddr;
use std::time::SystemTime;

use outgate_proxy::Record;
use serde::Serialize;

use crate::output::json;

const MAX_METHOD_BYTES: usize = 32;
const MAX_PATH_BYTES: usize = 512;

/// The keys are a stored format: add to them, and never change one.
#[derive(Default, Serialize)]
pub(super) struct Line<'a> {
    time: String,
    client: Option<String>,
    identity: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unknown_certificate: Option<&'a str>,
    protocol: Option<&'a str>,
    host: Option<String>,
    port: Option<u16>,
    decision: &'a str,
    reason: &'a str,
    rule: Option<String>,
    address: Option<IpAddr>,
    sent: u64,
    received: u64,
    ms: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    package: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost: Option<u64>,
}

impl<'a> Line<'a> {
    pub(super) fn of_record(record: &'a Record) -> Self {
        let (method, path) = record.request().unzip();
        Self {
            time: now(),
            client: Some(record.client.to_string()),
            identity: record.identity.as_deref(),
            unknown_certificate: record.unknown_certificate.as_deref(),
            protocol: Some(record.protocol.as_str()),
            host: record.host.as_ref().map(ToString::to_string),
            port: record.port,
            decision: record.decision(),
            reason: record.reason(),
            rule: record.rule.as_ref().map(|rule| rule.pattern.to_string()),
            address: record.address,
            sent: record.sent,
            received: record.received,
            ms: record.duration.as_millis(),
            method: method.map(|method| cut(method, MAX_METHOD_BYTES)),
            path: path.map(|path| cut(path, MAX_PATH_BYTES)),
            package: record.package.as_ref().map(|package| &*package.url),
            detail: record.outcome.as_ref().err().map(ToString::to_string),
            lost: None,
        }
    }

    /// The line that stands in for `count` records which could not be kept.
    pub(super) fn of_loss(count: u64) -> Self {
        Self {
            time: now(),
            decision: "error",
            reason: "records-lost",
            lost: Some(count),
            ..Self::default()
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut line = json::compact(self);
        line.push('\n');
        line.into_bytes()
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_with(path: &str) -> String {
        let line = Line {
            path: Some(path),
            ..Line::default()
        };
        String::from_utf8(line.encode()).unwrap()
    }

    #[test]
    fn control_and_direction_characters_are_escaped_and_keep_their_values() {
        let path =
            "/\x1b\x7f\u{85}\u{9b}\u{61c}\u{200e}\u{2028}\u{202e}\u{2066}\u{feff}\u{e0041}\"";
        let line = line_with(path);
        let is_plain = |byte: u8| byte.is_ascii_graphic();
        assert!(line.trim_end().bytes().all(is_plain), "{line:?}");
        let record: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(record["path"], path);
    }

    #[test]
    fn letters_of_any_script_stay_readable() {
        assert!(line_with("/café/日本's").contains(r#""/café/日本's""#));
    }
}
