//! A reply carries its query's id, and an address only for the name that was allowed.
#![no_main]

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use libfuzzer_sys::fuzz_target;
use outgate_proxy::parsers::dns_answer;

const STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);

fuzz_target!(|query: &[u8]| {
    check_reply(query, None);
    check_reply(query, Some(STAND_IN));
});

/// `address` is what the policy gives for any name, so `None` stands for a policy that denies all.
fn check_reply(query: &[u8], address: Option<Ipv4Addr>) {
    let mut judged = None;
    let reply = dns_answer(query, |name, kind| {
        judged = Some((name.clone(), kind));
        address
    });
    let Some(reply) = reply else {
        assert_eq!(judged, None, "a query that is judged gets a reply");
        return;
    };
    assert_eq!(reply[..2], query[..2], "the id differs");
    let reply_to_reply = dns_answer(&reply, |_, _| address);
    assert_eq!(reply_to_reply, None, "a reply is never answered");

    let reply = Message::from_vec(&reply).expect("the reply is well formed");
    assert_eq!(reply.metadata.message_type, MessageType::Response);
    assert!(reply.authorities.is_empty());
    assert!(reply.additionals.is_empty());

    let is_allowed = judged.is_some() && address.is_some();
    let is_success = reply.metadata.response_code == ResponseCode::NoError;
    assert_eq!(is_success, is_allowed);
    match judged {
        Some((name, RecordType::A)) if is_allowed => check_answers(&reply.answers, name.as_str()),
        _ => assert!(reply.answers.is_empty()),
    }
}

fn check_answers(answers: &[Record], name: &str) {
    let [answer] = answers else {
        panic!("an allowed name has one address");
    };
    let labels: Vec<_> = answer.name.iter().map(<[u8]>::to_ascii_lowercase).collect();
    let expected: Vec<_> = name.split('.').map(str::as_bytes).collect();
    assert_eq!(labels, expected);
    assert_eq!(answer.data, RData::A(STAND_IN.into()));
}
