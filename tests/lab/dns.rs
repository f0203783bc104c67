//! The lab's resolver. A name's first label chooses its answer.

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

pub fn start(lookups: Arc<Mutex<Vec<String>>>, down: Arc<AtomicBool>) {
    let socket = UdpSocket::bind("127.0.0.53:53").unwrap();
    std::thread::spawn(move || {
        let (mut packet, mut rebound) = ([0; 1500], false);
        while let Ok((length, peer)) = socket.recv_from(&mut packet) {
            let mut reply = Message::from_vec(&packet[..length])
                .unwrap()
                .into_response();
            let (name, wants_v6) = (
                reply.queries[0].name.clone(),
                reply.queries[0].query_type == RecordType::AAAA,
            );
            let text = name.to_ascii();
            let addresses = match text.split('.').next().unwrap() {
                _ if !text.contains("example.") => "",
                "missing" => "",
                "other" => "192.175.48.11",
                "v6" => "2620:4f:8000::10",
                "own" => "192.175.48.2",
                "private" | "db" => "10.9.0.10",
                "loop" => "127.0.0.1",
                "vpn" => "198.18.7.7",
                "mixed" => "10.9.0.10 192.175.48.10",
                "rebind" if !wants_v6 && std::mem::replace(&mut rebound, true) => "10.9.0.10",
                _ => super::PUBLIC,
            };
            let ttl = if text.starts_with("rebind") { 0 } else { 60 };
            let addresses: Vec<IpAddr> = addresses
                .split_whitespace()
                .map(|address| address.parse().unwrap())
                .collect();
            reply.metadata.recursion_available = true;
            reply.metadata.response_code = if addresses.is_empty() {
                ResponseCode::NXDomain
            } else {
                ResponseCode::NoError
            };
            let wanted = addresses
                .into_iter()
                .filter(|address| address.is_ipv6() == wants_v6);
            reply.add_answers(
                wanted.map(|address| Record::from_rdata(name.clone(), ttl, RData::from(address))),
            );
            lookups.lock().unwrap().push(text);
            if !down.load(Ordering::Relaxed) {
                socket.send_to(&reply.to_vec().unwrap(), peer).unwrap();
            }
        }
    });
}
