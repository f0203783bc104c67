//! What a listener asks of a client before it may speak to the proxy: an allowed address, a
//! balancer's header, and TLS.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use tokio::time::timeout;

use crate::balancer::{self, Header};
use crate::gate::Gate;
use crate::newcomer::Newcomer;
use crate::stream::Stream;
use crate::{Client, Fault, ListenerTls, Protocol, Refusal};

#[derive(Debug, Default)]
pub(crate) struct Entrance {
    /// The ranges that clients may come from, besides loopback. `None` allows all.
    pub(crate) clients: Option<Vec<IpNet>>,
    /// A peer in these ranges is a balancer, and must name its client.
    pub(crate) balancers: Vec<IpNet>,
    pub(crate) tls: Option<ListenerTls>,
}

/// Why a client did not get in.
enum Stop {
    /// Health checks connect and leave, which is not worth a record.
    Left,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Entrance {
    /// `listener` is the gate of the listener that accepted the client.
    pub(crate) fn meet(&self, listener: &Gate, client: Client) -> Newcomer {
        if self.as_balancer(client).is_some() {
            return Newcomer::arrive_without_address(listener, client);
        }
        let mut newcomer = Newcomer::arrive(listener, client);
        if !self.welcomes(client) {
            newcomer.refuse(Refusal::ClientAddress);
        }
        newcomer
    }

    pub(crate) fn welcomes(&self, peer: Client) -> bool {
        match peer {
            Client::Address(peer) => peer.ip().is_loopback() || self.is_listed(peer.ip()),
            Client::Unix | Client::Bridge(_) => true,
        }
    }

    /// Whether `peer` must send a header or start TLS before anything else.
    pub(crate) fn has_preamble_for(&self, peer: Client) -> bool {
        self.tls.is_some() || self.as_balancer(peer).is_some()
    }

    /// Returns the stream on which the client speaks to the proxy, unless it gets no further.
    pub(crate) async fn read_preamble(
        &self,
        newcomer: &mut Newcomer,
        stream: Stream,
    ) -> Option<Stream> {
        match self.let_in(newcomer, stream).await {
            Ok(stream) => Some(stream),
            Err(Stop::Left) => None,
            Err(Stop::Refused(refusal)) => {
                let mut visit = newcomer.gate.visit(newcomer.client, Protocol::Tcp);
                visit.refuse(refusal);
                None
            }
        }
    }

    async fn let_in(&self, newcomer: &mut Newcomer, mut stream: Stream) -> Result<Stream, Stop> {
        if let Some(balancer) = self.as_balancer(newcomer.client) {
            let header = timeout(newcomer.deadline(), read_header(&mut stream)).await;
            let too_slow = |_| Fault::HeadTimeout.because("no whole PROXY header arrived");
            let named = header.map_err(too_slow)??;
            // A client that the header does not name must not get the entry of the balancer's address.
            if let Some(address) = named {
                newcomer.show_address(address);
            }
            let client = named.unwrap_or(balancer);
            // The loopback of a balancer on another machine is not this machine's.
            let is_local = client.ip().is_loopback() && balancer.ip().is_loopback();
            if !is_local && !self.is_listed(client.ip()) {
                newcomer.refuse(Refusal::ClientAddress);
            }
        }
        let Some(tls) = &self.tls else {
            return Ok(stream);
        };
        if let Some(refusal) = newcomer.refusal_without_waiting() {
            return Err(refusal.into());
        }
        let handshake = async {
            if stream.unread.is_empty() {
                read_more(&mut stream).await?;
            }
            // A stranger gets no handshake.
            match &newcomer.admission {
                Err(refusal) if newcomer.is_barred() => Err(Stop::Refused(refusal.clone())),
                _ => Ok(tls.accept(stream).await?),
            }
        };
        let outcome = timeout(newcomer.deadline(), handshake).await;
        let too_slow = |_| Fault::Tls.because("the client's handshake took too long");
        let (stream, certificate) = outcome.map_err(too_slow)??;
        if let Some(names) = certificate {
            newcomer.show_certificate(names);
        }
        Ok(stream)
    }

    fn as_balancer(&self, peer: Client) -> Option<SocketAddr> {
        let Client::Address(peer) = peer else {
            return None;
        };
        is_within(&self.balancers, peer.ip()).then_some(peer)
    }

    fn is_listed(&self, address: IpAddr) -> bool {
        match &self.clients {
            Some(ranges) => is_within(ranges, address),
            None => true,
        }
    }
}

async fn read_header(stream: &mut Stream) -> Result<Option<SocketAddr>, Stop> {
    loop {
        match balancer::parse_header(&stream.unread) {
            Header::NeedMore => read_more(stream).await?,
            Header::Whole(client, length) => {
                stream.consume(length);
                return Ok(client);
            }
            Header::Malformed(why) => return Err(Fault::BadRequest.because(why).into()),
        }
    }
}

async fn read_more(stream: &mut Stream) -> Result<(), Stop> {
    match stream.fill().await {
        Ok(0) | Err(_) => Err(Stop::Left),
        Ok(_) => Ok(()),
    }
}

fn is_within(ranges: &[IpNet], address: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}
