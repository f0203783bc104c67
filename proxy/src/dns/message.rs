//! Reads a DNS query and writes its reply.

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{self, Name, RData, RecordType};
use outgate_matcher::{Domain, Host};

const TTL_SECONDS: u32 = 60;

/// The reply to a query, or `None` if it is not one. `decide` gives the address of an allowed name.
///
/// The reply says that a refused name does not exist. On any other error, resolvers would retry
/// before they give up.
pub fn answer(
    query: &[u8],
    decide: impl FnOnce(&Domain, RecordType) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    let query = Message::from_vec(query).ok()?;
    if query.metadata.message_type != MessageType::Query {
        return None;
    }
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&query.metadata);
    reply.metadata.recursion_available = true;

    if query.metadata.op_code != OpCode::Query || query.queries.len() != 1 {
        return encode(reply, ResponseCode::NotImp);
    }
    let question = &query.queries[0];
    reply.add_query(question.clone());
    let Some(name) = to_domain(&question.name) else {
        return encode(reply, ResponseCode::NXDomain);
    };
    let Some(address) = decide(&name, question.query_type) else {
        return encode(reply, ResponseCode::NXDomain);
    };
    // An allowed name has an IPv4 address and no other records.
    if question.query_type == RecordType::A {
        let data = RData::A(address.into());
        reply.add_answer(rr::Record::from_rdata(
            question.name.clone(),
            TTL_SECONDS,
            data,
        ));
    }
    encode(reply, ResponseCode::NoError)
}

fn encode(mut reply: Message, code: ResponseCode) -> Option<Vec<u8>> {
    reply.metadata.response_code = code;
    reply.to_vec().ok()
}

fn to_domain(name: &Name) -> Option<Domain> {
    let mut labels = Vec::new();
    for label in name.iter() {
        let label = str::from_utf8(label).ok()?;
        // Such a label would be judged as a different name from the one that was asked for.
        if !label.is_ascii() || label.contains('.') {
            return None;
        }
        labels.push(label);
    }
    match labels.join(".").parse() {
        Ok(Host::Name(domain)) => Some(domain),
        _ => None,
    }
}
