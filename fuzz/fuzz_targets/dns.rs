//! A reply carries its query's id, and an address only for the name that was allowed.
#![no_main]

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, RecordType};
use libfuzzer_sys::fuzz_target;
use outgate_proxy::parsers::dns_answer;

const STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);

fuzz_target!(|query: &[u8]| {
    for address in [None, Some(STAND_IN)] {
        let mut judged = None;
        let reply = dns_answer(query, |name, kind| {
            judged = Some((name.clone(), kind));
            address
        });
        let Some(reply) = reply else {
            return assert_eq!(judged, None);
        };
        assert_eq!(reply[..2], query[..2]);
        assert_eq!(
            dns_answer(&reply, |_, _| address),
            None,
            "a reply is never answered"
        );

        let reply = Message::from_vec(&reply).expect("the reply is well formed");
        assert_eq!(reply.metadata.message_type, MessageType::Response);
        assert!(reply.authorities.is_empty() && reply.additionals.is_empty());
        let allowed = judged.filter(|_| address.is_some());
        assert_eq!(
            reply.metadata.response_code == ResponseCode::NoError,
            allowed.is_some()
        );
        match (allowed, &reply.answers[..]) {
            (Some((name, RecordType::A)), [answer]) => {
                assert!(
                    answer
                        .name
                        .iter()
                        .map(<[u8]>::to_ascii_lowercase)
                        .eq(name.as_str().split('.').map(Vec::from))
                );
                assert_eq!(answer.data, RData::A(STAND_IN.into()));
            }
            (Some((_, RecordType::A)), _) => panic!("an allowed name has one address"),
            (_, answers) => assert!(answers.is_empty()),
        }
    }
});
