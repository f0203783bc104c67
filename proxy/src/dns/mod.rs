//! The sandbox's DNS stub. It answers allowed names with stand-in addresses, for which it asks no
//! resolver, and looks up their SRV, TXT and MX records.

mod message;
mod records;
mod stand_in;

use std::collections::VecDeque;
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
use tokio_util::task::AbortOnDropHandle;

pub use self::message::answer;
use self::message::{Carrier, Finding, Incoming, Query};
use self::stand_in::StandIns;
pub use self::stand_in::{NAMESERVER, STAND_IN_RANGE};
use crate::gate::Gate;
use crate::limits::HEAD_DEADLINE;
use crate::stream::Stream;
use crate::{Client, Fault, Protocol, Refusal, departure};

pub(crate) const PORT: u16 = 53;
/// A query over UDP fits one Ethernet frame.
const MAX_UDP_QUERY: usize = 1500;
/// Over UDP, nothing shows that a client has left. So past this many lookups the oldest is given up,
/// and silent names cannot hold up others.
const MAX_UDP_LOOKUPS: usize = 64;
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

    pub(crate) async fn serve_udp(self: &Arc<Self>, socket: std::net::UdpSocket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        let mut lookups: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
        let mut buffer = [0; MAX_UDP_QUERY];
        loop {
            // An error here only says that an earlier reply could not be delivered.
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
                continue;
            };
            let reply = match Incoming::read(&buffer[..length]) {
                Incoming::Query(query) if query.needs_a_lookup() => {
                    lookups.retain(|lookup| !lookup.is_finished());
                    if lookups.len() == MAX_UDP_LOOKUPS {
                        lookups.pop_front();
                    }
                    let lookup = self.clone().look_up_over_udp(query, socket.clone(), peer);
                    lookups.push_back(AbortOnDropHandle::new(tokio::spawn(lookup)));
                    continue;
                }
                Incoming::Query(query) => {
                    let finding = self.decide(Client::Address(peer), &query);
                    query.reply(finding, Carrier::Udp)
                }
                Incoming::Rejected(reply) => Some(reply),
                Incoming::NotAQuery => None,
            };
            if let Some(reply) = reply {
                let _ = socket.send_to(&reply, peer).await;
            }
        }
    }

    /// Answers queries until the client leaves, falls silent or sends something else.
    pub(crate) async fn serve_tcp(&self, mut stream: Stream, client: Client) {
        while self.answer_over_tcp(&mut stream, client).await.is_ok() {}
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

    async fn look_up_over_udp(
        self: Arc<Self>,
        query: Query,
        socket: Arc<UdpSocket>,
        peer: SocketAddr,
    ) {
        let finding = self.look_up(Client::Address(peer), &query).await;
        if let Some(reply) = query.reply(finding, Carrier::Udp) {
            let _ = socket.send_to(&reply, peer).await;
        }
    }

    async fn answer_over_tcp(&self, stream: &mut Stream, client: Client) -> io::Result<()> {
        let message = timeout(HEAD_DEADLINE, read_framed(stream)).await??;
        let reply = match Incoming::read(&message) {
            Incoming::Query(query) if query.needs_a_lookup() => {
                let finding = tokio::select! {
                    biased;
                    finding = Box::pin(self.look_up(client, &query)) => finding,
                    () = departure::of_raw_client(stream) => {
                        return Err(io::ErrorKind::ConnectionAborted.into());
                    }
                };
                query.reply(finding, Carrier::Tcp)
            }
            Incoming::Query(query) => query.reply(self.decide(client, &query), Carrier::Tcp),
            Incoming::Rejected(reply) => Some(reply),
            Incoming::NotAQuery => None,
        };
        let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
        timeout(HEAD_DEADLINE, write_framed(stream, &reply)).await?
    }

    /// A name that may not go to a server is answered as for any other kind of query.
    async fn look_up(&self, client: Client, query: &Query) -> Finding {
        match records::look_up(&self.gate, client, query).await {
            Some(finding) => finding,
            None => self.decide(client, query),
        }
    }

    /// Gives an allowed name its address, and records a refused one.
    fn decide(&self, client: Client, query: &Query) -> Finding {
        let name = &query.name;
        let kind = query.kind();
        if name.is_localhost() {
            return Finding::Address(Ipv4Addr::LOCALHOST);
        }
        let policy = self.gate.tenant.current_policy().policy;
        let host = Host::Name(name.clone());
        let Err(denial) = policy.check_host(&host) else {
            return match kind {
                RecordType::A => self.stand_in_for(client, name),
                _ => Finding::EMPTY,
            };
        };
        // Programs look up the names of their own addresses all the time. That gets no record.
        if kind == RecordType::PTR {
            return Finding::Refused;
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
        Finding::Refused
    }

    fn stand_in_for(&self, client: Client, name: &Domain) -> Finding {
        let address = self.stand_ins.lock().address_for(name, Instant::now());
        if let Some(address) = address {
            return Finding::Address(address);
        }
        let mut visit = self.gate.visit(client, Protocol::Dns);
        visit.aim_at_host(&Host::Name(name.clone()));
        visit.refuse(Fault::Lookup.because("every stand-in address is in use"));
        Finding::Failed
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

/// Over TCP, each message follows its length in two bytes.
async fn read_framed(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let length = stream.read_u16().await?;
    let mut message = vec![0; usize::from(length)];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_framed(stream: &mut Stream, message: &[u8]) -> io::Result<()> {
    let length = (message.len() as u16).to_be_bytes();
    stream.write_all(&[&length, message].concat()).await
}
