//! The lab's DNS server. It knows the names that hold `example.`, and their first label chooses the answer.

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::PUBLIC;

const PRIVATE: &str = "10.9.0.10";
const MAX_PACKET_BYTES: usize = 1500;
const TTL_SECONDS: u32 = 60;

#[derive(Default)]
pub(super) struct Resolver {
    pub(super) names_asked: Mutex<Vec<String>>,
    /// While this is set, queries are recorded and not answered.
    pub(super) is_down: AtomicBool,
    /// Whether `rebind` has given its one public answer.
    has_rebound: AtomicBool,
}

impl Resolver {
    pub(super) fn start() -> Arc<Self> {
        let socket = UdpSocket::bind("127.0.0.53:53").unwrap();
        let resolver = Arc::new(Self::default());
        let shared = resolver.clone();
        std::thread::spawn(move || shared.serve(&socket));
        resolver
    }

    fn serve(&self, socket: &UdpSocket) {
        let mut packet = [0; MAX_PACKET_BYTES];
        while let Ok((length, peer)) = socket.recv_from(&mut packet) {
            let query = Message::from_vec(&packet[..length]).unwrap();
            let reply = self.answer(query);
            if !self.is_down.load(Ordering::Relaxed) {
                socket.send_to(&reply.to_vec().unwrap(), peer).unwrap();
            }
        }
    }

    fn answer(&self, query: Message) -> Message {
        let name = query.queries[0].name.clone();
        let wants_v6 = query.queries[0].query_type == RecordType::AAAA;
        let text = name.to_ascii();
        self.names_asked.lock().unwrap().push(text.clone());

        let mut addresses = addresses_of(&text);
        let mut ttl = TTL_SECONDS;
        // As in a rebinding attack, the first IPv4 answer is public, expires at once, and turns private.
        if text.starts_with("rebind.example.") {
            ttl = 0;
            if !wants_v6 {
                let has_rebound = self.has_rebound.swap(true, Ordering::Relaxed);
                if has_rebound {
                    addresses = &[PRIVATE];
                }
            }
        }

        let mut reply = query.into_response();
        reply.metadata.recursion_available = true;
        reply.metadata.response_code = if addresses.is_empty() {
            ResponseCode::NXDomain
        } else {
            ResponseCode::NoError
        };
        for address in addresses {
            let address: IpAddr = address.parse().unwrap();
            if address.is_ipv6() == wants_v6 {
                reply.add_answer(Record::from_rdata(name.clone(), ttl, RData::from(address)));
            }
        }
        reply
    }
}

fn addresses_of(name: &str) -> &'static [&'static str] {
    if !name.contains("example.") {
        return &[];
    }
    let first_label = name.split('.').next().unwrap();
    match first_label {
        "missing" => &[],
        "other" => &["192.175.48.11"],
        "v6" => &["2620:4f:8000::10"],
        "own" => &["192.175.48.2"],
        "private" | "db" => &[PRIVATE],
        "loop" => &["127.0.0.1"],
        "vpn" => &["198.18.7.7"],
        "mixed" => &[PRIVATE, PUBLIC],
        _ => &[PUBLIC],
    }
}
