//! One line of the audit log.

use std::net::IpAddr;
use std::time::SystemTime;

use outgate_proxy::Record;
use serde::Serialize;

const MAX_METHOD_BYTES: usize = 32;
const MAX_PATH_BYTES: usize = 512;

/// The keys are a stored format: add to them, and never change one.
#[derive(Default, Serialize)]
pub(super) struct Line<'a> {
    time: String,
    client: Option<String>,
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
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
