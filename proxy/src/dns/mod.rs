//! The sandbox's DNS stub. It answers allowed names with stand-in addresses, and asks no resolver.

mod message;
mod stand_in;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::rr::RecordType;
use outgate_matcher::{Domain, Host, Target};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::timeout;

pub use self::message::answer;
use self::stand_in::StandIns;
pub use self::stand_in::{NAMESERVER, STAND_IN_RANGE};
use crate::gate::Gate;
use crate::limits::HEAD_DEADLINE;
use crate::stream::Stream;
use crate::{Client, Protocol, Refusal};

pub(crate) const PORT: u16 = 53;
/// A query over UDP fits one Ethernet frame.
const MAX_UDP_QUERY: usize = 1500;
/// One lookup is often an A and an AAAA query. If they are this close, they get one record.
const SAME_LOOKUP: Duration = Duration::from_millis(500);
/// A query names no port. The hint about a rule that was just missed assumes this one.
const LIKELY_PORT: u16 = 443;

pub(crate) struct DnsStub {
    gate: Arc<Gate>,
    stand_ins: Mutex<StandIns>,
    last_refused: Mutex<Option<RefusedQuery>>,
}

struct RefusedQuery {
    name: Domain,
    kind: RecordType,
    at: Instant,
}

impl DnsStub {
    pub(crate) fn new(gate: Arc<Gate>) -> Self {
        Self {
            gate,
            stand_ins: Mutex::default(),
            last_refused: Mutex::default(),
        }
    }

    pub(crate) async fn serve_udp(&self, socket: std::net::UdpSocket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let socket = UdpSocket::from_std(socket)?;
        let mut buffer = [0; MAX_UDP_QUERY];
        loop {
            // An error here only says that an earlier reply could not be delivered.
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
                continue;
            };
            if let Some(reply) = self.reply_to(&buffer[..length], Client::Address(peer)) {
                let _ = socket.send_to(&reply, peer).await;
            }
        }
    }

    /// Answers queries until the client leaves, falls silent or sends something else.
    pub(crate) async fn serve_tcp(&self, mut stream: Stream, client: Client) {
        loop {
            let outcome = timeout(HEAD_DEADLINE, self.answer_over_tcp(&mut stream, client)).await;
            if !matches!(outcome, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// The target of a captured connection: the name that `destination` stands in for, or else the
    /// address itself.
    pub(crate) fn target_of(&self, destination: SocketAddr) -> Target {
        match self.stand_ins.lock().name_of(destination.ip()) {
            Some(name) => Target {
                host: Host::Name(name.clone()),
                port: destination.port(),
            },
            None => destination.into(),
        }
    }

    /// Over TCP, each message follows its length in two bytes.
    async fn answer_over_tcp(&self, stream: &mut Stream, client: Client) -> io::Result<()> {
        let length = stream.read_u16().await?;
        let mut query = vec![0; usize::from(length)];
        stream.read_exact(&mut query).await?;
        let Some(reply) = self.reply_to(&query, client) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut framed = (reply.len() as u16).to_be_bytes().to_vec();
        framed.extend_from_slice(&reply);
        stream.write_all(&framed).await
    }

    fn reply_to(&self, query: &[u8], client: Client) -> Option<Vec<u8>> {
        answer(query, |name, kind| self.decide(client, name, kind))
    }

    /// Returns the address of an allowed name, and records a refused one.
    fn decide(&self, client: Client, name: &Domain, kind: RecordType) -> Option<Ipv4Addr> {
        if name.is_localhost() {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let policy = self.gate.tenant.current_policy().policy;
        let host = Host::Name(name.clone());
        let Err(denial) = policy.check_host(&host) else {
            return Some(self.stand_ins.lock().address_for(name));
        };
        // Programs look up the names of their own addresses all the time. That gets no record.
        if kind == RecordType::PTR {
            return None;
        }
        if self.note_refused_query(name, kind) {
            let target = Target {
                host: host.clone(),
                port: LIKELY_PORT,
            };
            let mut visit = self.gate.visit(client, Protocol::Dns);
            visit.aim_at_host(&host);
            visit.refuse(Refusal::denied(denial, &policy, &target));
        }
        None
    }

    /// Returns whether the query starts a new lookup, and is not the second half of the last one.
    fn note_refused_query(&self, name: &Domain, kind: RecordType) -> bool {
        let mut last_refused = self.last_refused.lock();
        if let Some(last) = last_refused.take()
            && last.name == *name
            && last.kind != kind
            && last.at.elapsed() < SAME_LOOKUP
        {
            return false;
        }
        *last_refused = Some(RefusedQuery {
            name: name.clone(),
            kind,
            at: Instant::now(),
        });
        true
    }
}
