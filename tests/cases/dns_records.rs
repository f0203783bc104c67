//! The DNS stub looks up SRV, TXT and MX records, for allowed names only.

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::{MX, SRV, TXT};
use hickory_proto::rr::{Name, RData, RecordType};

use crate::lab::nameserver::{Nameserver, Say};
use crate::lab::*;

/// It sends the query in a file to the stub, and prints the reply's bytes as numbers.
const ASK: &str = "
import socket, sys
stub = ('198.18.0.53', 53)
query = open('query', 'rb').read()
if sys.argv[1] == 'tcp':
    stream = socket.create_connection(stub)
    stream.sendall(len(query).to_bytes(2, 'big') + query)
    replies = stream.makefile('rb')
    reply = replies.read(int.from_bytes(replies.read(2), 'big'))
else:
    udp = socket.socket(type=socket.SOCK_DGRAM)
    if sys.argv[1] == 'udp-after-silent-names':
        for _ in range(100):
            udp.sendto(query.replace(b'speaks', b'silent'), stub)
    udp.sendto(query, stub)
    reply = udp.recv(65535)
print(*reply)
";
const LONG_TEXTS: usize = 10;

fn service() -> RData {
    RData::SRV(SRV::new(0, 0, 27017, "shard.db.test.".parse().unwrap()))
}

fn mail() -> RData {
    RData::MX(MX::new(10, "mail.db.test.".parse().unwrap()))
}

fn text(text: &str) -> RData {
    RData::TXT(TXT::try_new([text.as_bytes()].into_iter()).unwrap())
}

fn start_nameserver() -> Nameserver {
    write("/srv/resolv.conf", "nameserver 127.0.0.11\nsearch .\n");
    Nameserver::start("127.0.0.11", |name| match name {
        "long.test" => Say::Records(vec![text(&"x".repeat(200)); LONG_TEXTS]),
        "failing.test" => Say::Code(ResponseCode::ServFail),
        "silent.test" => Say::Nothing,
        _ => Say::Records(vec![service(), mail(), text("replicaSet=one")]),
    })
}

fn ask(flags: &str, how: &str, name: &str, kind: RecordType) -> Message {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    write("query", query.to_vec().unwrap());
    write("ask.py", ASK);
    let printed = run(flags, &format!("python3 ask.py {how}")).ok().out;
    let bytes = printed.split_whitespace().map(|byte| byte.parse().unwrap());
    Message::from_vec(&bytes.collect::<Vec<u8>>()).unwrap()
}

fn data(reply: &Message) -> Vec<RData> {
    reply
        .answers
        .iter()
        .map(|record| record.data.clone())
        .collect()
}

#[test]
fn an_allowed_name_has_its_records_and_no_real_address() {
    test(|_| {
        start_nameserver();
        for (name, record) in [
            ("_mongodb._tcp.db.test", service()),
            ("db.test", text("replicaSet=one")),
            ("db.test", mail()),
        ] {
            let reply = ask("--allow db.test:27017", "udp", name, record.record_type());
            assert_eq!(data(&reply), [record]);
            assert!(reply.additionals.is_empty());
        }
    });
}

#[test]
fn a_query_for_a_refused_name_never_reaches_a_server() {
    test(|_| {
        let server = start_nameserver();
        let name = "_secret._tcp.db.test";
        let reply = ask("--allow db.test", "udp", name, RecordType::SRV);
        assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
        ask(
            "--unlisted ask --ask-command /bin/false",
            "udp",
            name,
            RecordType::SRV,
        );
        assert!(server.names().is_empty());

        ask("--allow *.db.test", "udp", name, RecordType::SRV);
        assert_eq!(server.names(), [name]);
    });
}

#[test]
fn the_service_of_a_denied_expansion_never_reaches_a_server() {
    test(|_| {
        let server = start_nameserver();
        write(
            "/srv/resolv.conf",
            "nameserver 127.0.0.11\nsearch test\noptions ndots:5\n",
        );
        ask(
            "--allow db --deny db.test",
            "udp",
            "_ldap._tcp.db",
            RecordType::SRV,
        );
        ask("--allow db", "udp", "_ldap._tcp.db", RecordType::SRV);
        assert_eq!(server.names(), ["_ldap._tcp.db", "_ldap._tcp.db.test"]);
    });
}

#[test]
fn other_kinds_of_record_are_empty_and_no_server_is_asked() {
    test(|_| {
        let server = start_nameserver();
        for kind in [RecordType::HTTPS, RecordType::CNAME, RecordType::ANY] {
            let reply = ask("--allow db.test", "udp", "db.test", kind);
            assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
            assert!(reply.answers.is_empty());
        }
        assert!(server.names().is_empty());
    });
}

#[test]
fn a_long_answer_is_truncated_over_udp_and_whole_over_tcp() {
    test(|_| {
        start_nameserver();
        let ask_over = |how| ask("--allow long.test", how, "long.test", RecordType::TXT);
        assert!(ask_over("udp").metadata.truncation);
        assert_eq!(ask_over("tcp").answers.len(), LONG_TEXTS);
    });
}

#[test]
fn a_servers_failure_is_not_an_empty_answer() {
    test(|_| {
        start_nameserver();
        let reply = ask("--allow *.test", "udp", "failing.test", RecordType::TXT);
        assert_eq!(reply.metadata.response_code, ResponseCode::ServFail);
    });
}

#[test]
fn silent_names_hold_up_no_other_query() {
    test(|_| {
        start_nameserver();
        let reply = ask(
            "--allow *.test",
            "udp-after-silent-names",
            "speaks.test",
            RecordType::TXT,
        );
        assert_eq!(data(&reply), [text("replicaSet=one")]);
    });
}
