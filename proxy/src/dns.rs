//! The sandbox's DNS stub. It answers allowed names with stand-in addresses, and asks no resolver.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hickory_proto::op::{Message, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use ipnet::Ipv4Net;
use outgate_matcher::{Domain, Host, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::audit::Visit;
use crate::front::HEAD_DEADLINE;
use crate::gate::Gate;
use crate::listen::Slot;
use crate::stream::{Stream, lock};
use crate::{Client, Protocol, Refusal};

/// Where stand-in addresses come from: a range set aside for benchmarks, which no real host has.
pub const STAND_IN_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// The address that a sandbox's `resolv.conf` should name. It never stands for a name.
pub const NAMESERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 53);
pub(crate) const PORT: u16 = 53;
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();
/// Past this many names, the oldest gives up its address.
const MAX_NAMES: usize = 1 << 16;
const TTL_SECONDS: u32 = 60;
/// One lookup is often an A and an AAAA query, which should count once.
const SAME_LOOKUP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct StandIns(Mutex<Table>);

#[derive(Default)]
struct Table {
    names: Vec<Arc<Domain>>,
    places: HashMap<Arc<Domain>, usize>,
    issued: usize,
    last_refused: Option<(Domain, RecordType, Instant)>,
}

impl StandIns {
    /// What a captured connection to `address` means.
    pub(crate) fn target(&self, address: SocketAddr) -> Target {
        let IpAddr::V4(ip) = address.ip() else {
            return address.into();
        };
        let place = ip.to_bits().wrapping_sub(FIRST_STAND_IN) as usize;
        let named = |name: &Arc<Domain>| Target {
            host: Host::Name(Domain::clone(name)),
            port: address.port(),
        };
        lock(&self.0)
            .names
            .get(place)
            .map_or_else(|| address.into(), named)
    }

    fn address(&self, name: &Domain) -> Ipv4Addr {
        let table = &mut *lock(&self.0);
        let place = table.places.get(name).copied().unwrap_or_else(|| {
            let (place, name) = (table.issued % MAX_NAMES, Arc::new(name.clone()));
            table.issued += 1;
            table.places.insert(name.clone(), place);
            match table.names.get_mut(place) {
                Some(oldest) => drop(table.places.remove(&std::mem::replace(oldest, name))),
                None => table.names.push(name),
            }
            place
        });
        Ipv4Addr::from_bits(FIRST_STAND_IN + place as u32)
    }

    fn starts_lookup(&self, name: &Domain, kind: RecordType) -> bool {
        let last = &mut lock(&self.0).last_refused;
        let follows = last
            .take()
            .is_some_and(|(n, k, at)| n == *name && k != kind && at.elapsed() < SAME_LOOKUP);
        *last = (!follows).then(|| (name.clone(), kind, Instant::now()));
        !follows
    }
}

pub(crate) async fn serve_udp(gate: &Gate, socket: std::net::UdpSocket) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    let mut query = [0; 1500];
    loop {
        // An error here is an earlier reply that bounced.
        let Ok((length, peer)) = socket.recv_from(&mut query).await else {
            continue;
        };
        if let Some(reply) = answer(&query[..length], |name, kind| {
            decide(gate, Client::Address(peer), name, kind)
        }) {
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}

pub(crate) async fn serve_tcp(mut stream: Stream, client: Client, slot: Slot) {
    let mut exchange = async || {
        let mut query = vec![0; stream.read_u16().await.ok()?.into()];
        stream.read_exact(&mut query).await.ok()?;
        let reply = answer(&query, |name, kind| decide(slot.gate(), client, name, kind))?;
        stream
            .write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat())
            .await
            .ok()
    };
    while let Ok(Some(())) = timeout(HEAD_DEADLINE, exchange()).await {}
}

fn decide(gate: &Gate, client: Client, name: &Domain, kind: RecordType) -> Option<Ipv4Addr> {
    if name.is_localhost() {
        return Some(Ipv4Addr::LOCALHOST);
    }
    let (policy, host) = (gate.current().policy, Host::Name(name.clone()));
    let Err(denial) = policy.check_host(&host) else {
        return Some(gate.stand_ins.address(name));
    };
    // Programs look up the names of their own sockets' addresses all the time.
    if kind != RecordType::PTR && gate.stand_ins.starts_lookup(name, kind) {
        let mut visit = Visit::new(gate, client, Protocol::Dns);
        visit.aim(&host, None);
        visit.refuse(Refusal::denied(
            denial,
            &policy,
            &Target {
                host: host.clone(),
                port: 443,
            },
        ));
    }
    None
}

/// The reply to a query, or `None` if it is not one. `decide` gives the address of an allowed name.
///
/// A refused name does not exist: on any other code, resolvers retry before they give up.
pub fn answer(
    query: &[u8],
    decide: impl FnOnce(&Domain, RecordType) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    let query = Message::from_vec(query)
        .ok()
        .filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&query.metadata);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = match &query.queries[..] {
        [question] if query.metadata.op_code == OpCode::Query => {
            reply.add_query(question.clone());
            match domain(&question.name).and_then(|name| decide(&name, question.query_type)) {
                Some(address) if question.query_type == RecordType::A => {
                    reply.add_answer(Record::from_rdata(
                        question.name.clone(),
                        TTL_SECONDS,
                        RData::A(address.into()),
                    ));
                    ResponseCode::NoError
                }
                Some(_) => ResponseCode::NoError,
                None => ResponseCode::NXDomain,
            }
        }
        _ => ResponseCode::NotImp,
    };
    reply.to_vec().ok()
}

fn domain(name: &Name) -> Option<Domain> {
    let labels = name.iter().map(|label| {
        str::from_utf8(label)
            .ok()
            .filter(|text| text.is_ascii() && !text.contains('.'))
    });
    match labels.collect::<Option<Vec<_>>>()?.join(".").parse() {
        Ok(Host::Name(domain)) => Some(domain),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_bounded_and_an_address_leads_back_to_its_name() {
        let stand_ins = StandIns::default();
        for number in 0..MAX_NAMES + 10 {
            let Ok(Host::Name(name)) = format!("n{number}.example").parse() else {
                unreachable!()
            };
            let address = stand_ins.address(&name);
            assert!(STAND_IN_RANGE.contains(&address) && address != NAMESERVER);
            assert_eq!(stand_ins.address(&name), address);
            assert_eq!(stand_ins.target((address, 7).into()).host, Host::Name(name));
        }
        assert_eq!(lock(&stand_ins.0).places.len(), MAX_NAMES);
    }
}
