//! Puts the questions about one name to one server: over UDP, and over TCP if a reply does not fit.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hickory_proto::rr::RecordType;
use outgate_matcher::Domain;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{Instant, timeout_at};

use super::question::{Failure, Question, RecordSet, Reply};
use super::resolv_conf::ResolvConf;
use crate::dial;

/// How long to wait for IPv6 addresses once there are IPv4 ones (RFC 8305's resolution delay).
const IPV6_GRACE: Duration = Duration::from_millis(50);
/// The wait for IPv4 addresses is longer, because many networks have no working IPv6.
const IPV4_GRACE: Duration = Duration::from_secs(3);
/// If the query for one family failed, the other family's addresses are kept only this long.
const PARTIAL_TTL: Duration = Duration::from_secs(1);
/// Some servers send more over UDP than they were asked to.
const MAX_DATAGRAM: usize = 4096;

pub(super) struct Exchange {
    open: Vec<Question>,
    answered: Vec<AnsweredQuestion>,
    first_carrier: Carrier,
}

struct AnsweredQuestion {
    kind: RecordType,
    outcome: Result<RecordSet, Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Udp,
    Tcp,
}

enum Connection {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

impl Exchange {
    pub(super) fn new(
        name: &Domain,
        kinds: &[RecordType],
        settings: &ResolvConf,
    ) -> Result<Self, Failure> {
        let mut open = Vec::with_capacity(kinds.len());
        for &kind in kinds {
            open.push(Question::new(name, kind, settings)?);
        }
        let first_carrier = if settings.use_vc {
            Carrier::Tcp
        } else {
            Carrier::Udp
        };
        Ok(Self {
            open,
            answered: Vec::new(),
            first_carrier,
        })
    }

    /// The server has `wait` to answer, and as long again if the exchange moves to TCP.
    pub(super) async fn run(
        mut self,
        server: SocketAddr,
        wait: Duration,
    ) -> Result<RecordSet, Failure> {
        let mut ending = self.converse(self.first_carrier, server, wait).await;
        if ending == Err(Failure::Truncated) && self.first_carrier == Carrier::Udp {
            ending = self.converse(Carrier::Tcp, server, wait).await;
        }
        if let Err(failure) = ending {
            for question in self.open {
                self.answered.push(AnsweredQuestion {
                    kind: question.kind(),
                    outcome: Err(failure.clone()),
                });
            }
        }
        combine(self.answered)
    }

    /// Sends the open questions together, and reads replies until none is open.
    async fn converse(
        &mut self,
        carrier: Carrier,
        server: SocketAddr,
        wait: Duration,
    ) -> Result<(), Failure> {
        let mut deadline = Instant::now() + wait;
        let mut connection = within(deadline, Connection::open(carrier, server)).await?;
        for question in &self.open {
            within(deadline, connection.send(question.bytes())).await?;
        }
        while !self.open.is_empty() {
            let message = within(deadline, connection.receive()).await?;
            self.take_reply(&message)?;
            if let Some(grace) = self.grace() {
                deadline = deadline.min(Instant::now() + grace);
            }
        }
        Ok(())
    }

    /// A message that answers no open question is ignored, because anyone could have sent it.
    fn take_reply(&mut self, message: &[u8]) -> Result<(), Failure> {
        for (index, question) in self.open.iter().enumerate() {
            let outcome = match question.read_reply(message) {
                Reply::Unrelated => continue,
                Reply::Truncated => return Err(Failure::Truncated),
                Reply::Whole(outcome) => outcome,
            };
            let kind = self.open.remove(index).kind();
            self.answered.push(AnsweredQuestion { kind, outcome });
            break;
        }
        Ok(())
    }

    /// Once one family has addresses, the other gets only this long to add its own.
    fn grace(&self) -> Option<Duration> {
        let first = self.answered.iter().find(|first| first.outcome.is_ok())?;
        match first.kind {
            RecordType::A => Some(IPV6_GRACE),
            _ => Some(IPV4_GRACE),
        }
    }
}

/// Any records at all make a success.
fn combine(answered: Vec<AnsweredQuestion>) -> Result<RecordSet, Failure> {
    let mut all = RecordSet {
        data: Vec::new(),
        ttl: Duration::MAX,
    };
    let mut first_failure = None;
    let mut lacks_ipv4 = false;
    for question in answered {
        match question.outcome {
            Ok(records) => {
                all.data.extend(records.data);
                all.ttl = all.ttl.min(records.ttl);
            }
            Err(Failure::NoRecords) => lacks_ipv4 |= question.kind == RecordType::A,
            Err(failure) => {
                first_failure.get_or_insert(failure);
                all.ttl = all.ttl.min(PARTIAL_TTL);
            }
        }
    }
    if !all.data.is_empty() {
        return Ok(all);
    }
    match first_failure {
        // Some servers fail every question about IPv6. That must not end each search at its start.
        Some(failure) if !lacks_ipv4 => Err(failure),
        _ => Err(Failure::NoRecords),
    }
}

async fn within<T>(
    deadline: Instant,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, Failure> {
    match timeout_at(deadline, step).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(Failure::Unreachable(error.to_string())),
        Err(_) => Err(Failure::Timeout),
    }
}

/// Over TCP, each message follows its length in two bytes.
impl Connection {
    async fn open(carrier: Carrier, server: SocketAddr) -> io::Result<Self> {
        match carrier {
            Carrier::Udp => dial::nameserver_over_udp(server).await.map(Self::Udp),
            Carrier::Tcp => dial::nameserver_over_tcp(server).await.map(Self::Tcp),
        }
    }

    async fn send(&mut self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Udp(socket) => {
                socket.send(message).await?;
                Ok(())
            }
            Self::Tcp(stream) => {
                let length = (message.len() as u16).to_be_bytes();
                stream.write_all(&[&length, message].concat()).await
            }
        }
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Udp(socket) => {
                // The buffer exists only during the read, so a silent server costs no memory.
                let read = || {
                    let mut buffer = [0; MAX_DATAGRAM];
                    let length = rustix::io::read(&*socket, &mut buffer)?;
                    Ok(buffer[..length].to_vec())
                };
                socket
                    .async_io(Interest::READABLE | Interest::ERROR, read)
                    .await
            }
            Self::Tcp(stream) => {
                let length = stream.read_u16().await?;
                let mut message = vec![0; usize::from(length)];
                stream.read_exact(&mut message).await?;
                Ok(message)
            }
        }
    }
}
