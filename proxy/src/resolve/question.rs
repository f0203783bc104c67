//! One question to a DNS server, and what its reply means.

use std::time::Duration;

use hickory_proto::op::{Edns, Header, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use outgate_matcher::Domain;

use super::resolv_conf::ResolvConf;
use crate::{Fault, Refusal};

/// The largest UDP reply that is asked for under `edns0`. It fits any link in one packet.
const EDNS_PAYLOAD: u16 = 1200;
/// A longer chain of aliases is taken for a loop.
const MAX_ALIASES: usize = 16;

pub(super) struct Question {
    id: u16,
    name: Name,
    kind: RecordType,
    bytes: Vec<u8>,
}

pub(super) enum Reply {
    /// The message is not a reply to this question.
    Unrelated,
    Truncated,
    Whole(Result<RecordSet, Failure>),
}

/// The records of one name.
#[derive(Debug, PartialEq)]
pub(crate) struct RecordSet {
    pub(crate) data: Vec<RData>,
    /// How long they may be cached.
    pub(crate) ttl: Duration,
}

/// Why a question brought no records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The name does not exist, or has no records of this kind. No other server is asked.
    NoRecords,
    /// The server said SERVFAIL.
    ServFail,
    /// The server will not answer such questions, or its reply makes no sense.
    Unusable(&'static str),
    Truncated,
    Timeout,
    /// A socket failed, with this message.
    Unreachable(String),
}

impl Question {
    pub(super) fn new(
        name: &Domain,
        kind: RecordType,
        settings: &ResolvConf,
    ) -> Result<Self, Failure> {
        // The name is built from labels, because hickory's text parser refuses inner underscores.
        let labels = name.as_str().split('.').map(str::as_bytes);
        let name = Name::from_labels(labels).map_err(|_| Failure::NoRecords)?;
        // This gives the message a random id.
        let mut message = Message::query();
        message.metadata.recursion_desired = true;
        message.add_query(Query::query(name.clone(), kind));
        if settings.edns0 {
            let mut edns = Edns::new();
            edns.set_max_payload(EDNS_PAYLOAD);
            message.set_edns(edns);
        }
        let Ok(bytes) = message.to_vec() else {
            return Err(Failure::Unusable("the question cannot be written"));
        };
        Ok(Self {
            id: message.metadata.id,
            name,
            kind,
            bytes,
        })
    }

    pub(super) fn kind(&self) -> RecordType {
        self.kind
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn read_reply(&self, bytes: &[u8]) -> Reply {
        // The header is read by itself, because a truncated reply may stop in the middle of a record.
        let Ok(Header { metadata, .. }) = Header::from_bytes(bytes) else {
            return Reply::Unrelated;
        };
        if metadata.id != self.id || metadata.message_type != MessageType::Response {
            return Reply::Unrelated;
        }
        if metadata.truncation {
            return Reply::Truncated;
        }
        let Ok(reply) = Message::from_vec(bytes) else {
            return Reply::Whole(Err(Failure::Unusable("the server's reply is malformed")));
        };
        let repeats_question = matches!(
            &reply.queries[..],
            [query] if query.name == self.name && query.query_type == self.kind
        );
        let outcome = match reply.metadata.response_code {
            ResponseCode::NoError | ResponseCode::NXDomain if !repeats_question => {
                return Reply::Unrelated;
            }
            ResponseCode::NoError if is_referral(&reply) => {
                Err(Failure::Unusable("the server does not look names up"))
            }
            ResponseCode::NoError => self.records_in(&reply),
            ResponseCode::NXDomain => Err(Failure::NoRecords),
            ResponseCode::ServFail => Err(Failure::ServFail),
            _ => Err(Failure::Unusable("the server refused the question")),
        };
        Reply::Whole(outcome)
    }

    /// Follows the name's aliases. Records about any other name are ignored.
    fn records_in(&self, reply: &Message) -> Result<RecordSet, Failure> {
        let mut owner = &self.name;
        let mut ttl = u32::MAX;
        for _ in 0..=MAX_ALIASES {
            let mut data = Vec::new();
            let mut alias = None;
            for record in reply.answers.iter().filter(|record| record.name == *owner) {
                ttl = ttl.min(record.ttl);
                match &record.data {
                    RData::CNAME(target) => alias = Some(&target.0),
                    // This is how hickory reads a record that has no content.
                    RData::Update0(_) => {}
                    wanted if wanted.record_type() == self.kind => data.push(wanted.clone()),
                    _ => {}
                }
            }
            if !data.is_empty() {
                let ttl = Duration::from_secs(ttl.into());
                return Ok(RecordSet { data, ttl });
            }
            owner = alias.ok_or(Failure::NoRecords)?;
        }
        Err(Failure::Unusable("the name has too many aliases"))
    }
}

/// An empty reply says nothing about the name if its server neither owns names nor looks them up.
fn is_referral(reply: &Message) -> bool {
    let is_informed = reply.metadata.authoritative || reply.metadata.recursion_available;
    !is_informed && reply.answers.is_empty() && reply.additionals.is_empty()
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoRecords => Fault::NoSuchName.into(),
            Failure::Timeout => Fault::LookupTimeout.into(),
            Failure::ServFail => Fault::Lookup.because("the server failed (SERVFAIL)"),
            Failure::Truncated => Fault::Lookup.because("the server's reply is cut short"),
            Failure::Unusable(why) => Fault::Lookup.because(why),
            Failure::Unreachable(why) => Fault::Lookup.because(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Record;
    use hickory_proto::rr::rdata::CNAME;
    use outgate_matcher::Host;

    use super::*;

    fn question() -> Question {
        let Ok(Host::Name(name)) = "a.test".parse() else {
            panic!("the name is valid");
        };
        Question::new(&name, RecordType::A, &ResolvConf::default()).unwrap()
    }

    fn reply_to(question: &Question, answers: Vec<Record>) -> Message {
        let mut reply = Message::from_vec(question.bytes()).unwrap().into_response();
        reply.metadata.recursion_available = true;
        reply.answers = answers;
        reply
    }

    fn address(owner: &str, last_octet: u8) -> Record {
        let data = RData::A(std::net::Ipv4Addr::new(192, 0, 2, last_octet).into());
        Record::from_rdata(owner.parse().unwrap(), 60, data)
    }

    fn alias(owner: &str, target: &str) -> Record {
        let data = RData::CNAME(CNAME(target.parse().unwrap()));
        Record::from_rdata(owner.parse().unwrap(), 5, data)
    }

    fn outcome(answers: Vec<Record>) -> Result<RecordSet, Failure> {
        let question = question();
        let reply = reply_to(&question, answers).to_vec().unwrap();
        match question.read_reply(&reply) {
            Reply::Whole(outcome) => outcome,
            _ => panic!("the reply is whole"),
        }
    }

    #[test]
    fn only_the_records_of_the_name_and_its_aliases_count() {
        let wanted = address("b.test.", 2);
        let expected = RecordSet {
            data: vec![wanted.data.clone()],
            ttl: Duration::from_secs(5),
        };
        let answers = vec![address("c.test.", 3), wanted, alias("A.test.", "b.test.")];
        assert_eq!(outcome(answers), Ok(expected));
    }

    #[test]
    fn a_loop_of_aliases_ends() {
        let answers = vec![alias("a.test.", "b.test."), alias("b.test.", "a.test.")];
        assert!(matches!(outcome(answers), Err(Failure::Unusable(_))));
    }

    #[test]
    fn a_reply_with_another_id_or_question_is_ignored() {
        let question = question();
        let read = |reply: &Message| question.read_reply(&reply.to_vec().unwrap());
        let genuine = reply_to(&question, vec![address("a.test.", 1)]);
        assert!(matches!(read(&genuine), Reply::Whole(Ok(_))));

        let mut other_id = genuine.clone();
        other_id.metadata.id ^= 1;
        assert!(matches!(read(&other_id), Reply::Unrelated));

        let mut other_question = genuine;
        other_question.queries[0].name = "b.test.".parse().unwrap();
        assert!(matches!(read(&other_question), Reply::Unrelated));
    }

    #[test]
    fn truncation_is_noticed_in_a_reply_that_stops_inside_a_record() {
        let question = question();
        let mut reply = reply_to(&question, vec![address("a.test.", 1)]);
        reply.metadata.truncation = true;
        let mut bytes = reply.to_vec().unwrap();
        bytes.pop();
        assert!(matches!(question.read_reply(&bytes), Reply::Truncated));
    }
}
