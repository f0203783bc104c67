//! Reads a DNS query and writes its reply.

use std::net::Ipv4Addr;

use hickory_proto::op::{self, Message, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{self, DNSClass, Name, RData, RecordType};
use outgate_matcher::{Domain, Host};

/// No record in a reply may be kept for longer.
pub(super) const TTL_SECONDS: u32 = 60;
/// The stub does not offer EDNS, so a larger reply tells its client to ask again over TCP.
const MAX_UDP_REPLY: usize = 512;
/// A reply past either limit is a failure, because a part would pass for the whole.
const MAX_TCP_REPLY: usize = 16 * 1024;
const MAX_RECORDS: usize = 128;

/// What a client's message turned out to be.
pub(super) enum Incoming {
    Query(Query),
    /// It names no host, so this reply needs no decision.
    Rejected(Vec<u8>),
    NotAQuery,
}

/// A query about one valid name.
pub(super) struct Query {
    pub(super) name: Domain,
    metadata: Metadata,
    /// A reply repeats the question in the client's own spelling.
    question: op::Query,
}

/// What the stub says about a name.
pub(super) enum Finding {
    /// The reply says that a refused name does not exist. On any other error, resolvers would retry
    /// before they give up.
    Refused,
    /// The name has this IPv4 address, and no other records.
    Address(Ipv4Addr),
    Records {
        data: Vec<RData>,
        ttl: u32,
    },
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    Udp,
    Tcp,
}

/// The reply to a query, or `None` if it is not one. `decide` gives the address of an allowed name.
pub fn answer(
    query: &[u8],
    decide: impl FnOnce(&Domain, RecordType) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    match Incoming::read(query) {
        Incoming::Query(query) => {
            let address = decide(&query.name, query.kind());
            let finding = address.map_or(Finding::Refused, Finding::Address);
            query.reply(finding, Carrier::Udp)
        }
        Incoming::Rejected(reply) => Some(reply),
        Incoming::NotAQuery => None,
    }
}

impl Incoming {
    pub(super) fn read(bytes: &[u8]) -> Self {
        let Ok(mut message) = Message::from_vec(bytes) else {
            return Self::NotAQuery;
        };
        let metadata = message.metadata;
        if metadata.message_type != MessageType::Query {
            return Self::NotAQuery;
        }
        if metadata.op_code != OpCode::Query || message.queries.len() != 1 {
            return Self::rejected(&empty_reply(&metadata, ResponseCode::NotImp));
        }
        let question = message.queries.remove(0);
        let Some(name) = to_domain(&question.name) else {
            let mut reply = empty_reply(&metadata, ResponseCode::NXDomain);
            reply.add_query(question);
            return Self::rejected(&reply);
        };
        Self::Query(Query {
            name,
            metadata,
            question,
        })
    }

    fn rejected(reply: &Message) -> Self {
        reply.to_vec().map_or(Self::NotAQuery, Self::Rejected)
    }
}

impl Query {
    pub(super) fn kind(&self) -> RecordType {
        self.question.query_type
    }

    /// Whether the machine's servers have the answer. These kinds hold names and text.
    ///
    /// Every other kind is left empty. HTTPS and SVCB records hold real addresses, and keys that
    /// hide a hello's server name. A CNAME would lead the client to a name that no rule allows.
    pub(super) fn needs_a_lookup(&self) -> bool {
        let is_passed_on = matches!(
            self.kind(),
            RecordType::SRV | RecordType::TXT | RecordType::MX
        );
        is_passed_on && self.question.query_class == DNSClass::IN
    }

    /// The reply is built afresh, so nothing of a server's own reply is in it but the `finding`.
    pub(super) fn reply(&self, finding: Finding, carrier: Carrier) -> Option<Vec<u8>> {
        let reply = match finding {
            Finding::Refused => self.reply_without_records(ResponseCode::NXDomain),
            Finding::Failed => self.reply_without_records(ResponseCode::ServFail),
            Finding::Address(address) if self.kind() == RecordType::A => {
                self.reply_with(vec![RData::A(address.into())], TTL_SECONDS)
            }
            Finding::Address(_) => self.reply_without_records(ResponseCode::NoError),
            Finding::Records { data, ttl } => self.reply_with(data, ttl),
        };
        let bytes = reply.to_vec().ok()?;
        if reply.answers.len() > MAX_RECORDS || bytes.len() > MAX_TCP_REPLY {
            return self.reply(Finding::Failed, carrier);
        }
        if carrier == Carrier::Udp && bytes.len() > MAX_UDP_REPLY {
            return reply.truncate().to_vec().ok();
        }
        Some(bytes)
    }

    fn reply_with(&self, data: Vec<RData>, ttl: u32) -> Message {
        let mut reply = self.reply_without_records(ResponseCode::NoError);
        for data in data {
            let owner = self.question.name.clone();
            reply.add_answer(rr::Record::from_rdata(owner, ttl.min(TTL_SECONDS), data));
        }
        reply
    }

    fn reply_without_records(&self, code: ResponseCode) -> Message {
        let mut reply = empty_reply(&self.metadata, code);
        reply.add_query(self.question.clone());
        reply
    }
}

impl Finding {
    /// The name exists, and has no records of the kind that was asked for.
    pub(super) const EMPTY: Self = Self::Records {
        data: Vec::new(),
        ttl: 0,
    };
}

fn empty_reply(query: &Metadata, code: ResponseCode) -> Message {
    let mut reply = Message::response(query.id, query.op_code);
    reply.metadata = Metadata::response_from_request(query);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = code;
    reply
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

#[cfg(test)]
mod tests {
    use hickory_proto::rr::rdata::TXT;

    use super::*;

    fn reply_with_texts(count: usize, length: usize, carrier: Carrier) -> Message {
        let mut message = Message::query();
        message.add_query(op::Query::query(
            "a.test.".parse().unwrap(),
            RecordType::TXT,
        ));
        let Incoming::Query(query) = Incoming::read(&message.to_vec().unwrap()) else {
            panic!("the query is valid");
        };
        let data = vec![RData::TXT(TXT::try_new([vec![b'x'; length]].into_iter()).unwrap()); count];
        let reply = query.reply(Finding::Records { data, ttl: 1 }, carrier);
        Message::from_vec(&reply.unwrap()).unwrap()
    }

    #[test]
    fn a_reply_that_is_too_large_for_udp_is_truncated_there() {
        let over_udp = reply_with_texts(3, 200, Carrier::Udp);
        assert!(over_udp.metadata.truncation);
        assert!(over_udp.answers.is_empty());
        assert_eq!(reply_with_texts(3, 200, Carrier::Tcp).answers.len(), 3);
        assert_eq!(reply_with_texts(2, 200, Carrier::Udp).answers.len(), 2);
    }

    #[test]
    fn too_many_records_or_bytes_are_a_failure() {
        let code = |count, length| {
            let reply = reply_with_texts(count, length, Carrier::Tcp);
            reply.metadata.response_code
        };
        assert_eq!(code(MAX_RECORDS, 1), ResponseCode::NoError);
        assert_eq!(code(MAX_RECORDS + 1, 1), ResponseCode::ServFail);
        assert_eq!(code(MAX_RECORDS, 255), ResponseCode::ServFail);
    }
}
