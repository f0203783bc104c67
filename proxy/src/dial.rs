//! The only place that opens outbound sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outgate_matcher::{Permit, Screened};
use parking_lot::{Mutex, RwLock};
use socket2::SockRef;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::limits::DIAL_DEADLINE;
use crate::{Fault, Refusal, socket};

/// The head start of each attempt over the next (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(200);
/// The machine's addresses are listed again after this long.
const OWN_TTL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Dialer {
    own: Mutex<Option<OwnAddresses>>,
    /// The proxy's own ports, which it never dials.
    shielded: RwLock<Vec<SocketAddr>>,
}

struct OwnAddresses {
    listed_at: Instant,
    addresses: Vec<IpAddr>,
}

impl Dialer {
    /// Races the screened addresses, and returns the first connection and its address.
    pub(crate) async fn dial(&self, screened: &[Screened]) -> Result<(TcpStream, IpAddr), Refusal> {
        let addresses = screened.iter().map(|screened| screened.address()).collect();
        race(addresses).await
    }

    /// Dials a parent proxy. The user chose the parent, so the address guard does not apply to it.
    /// The permit is only proof that the target for which it is dialled has been judged.
    pub(crate) async fn dial_parent(
        &self,
        _permit: &Permit<'_>,
        found: &[IpAddr],
        port: u16,
    ) -> Result<TcpStream, Refusal> {
        let addresses: Vec<_> = found
            .iter()
            .map(|&address| SocketAddr::new(address, port))
            .collect();
        if addresses.iter().any(|&address| self.is_shielded(address)) {
            return Err(Fault::Loop.into());
        }
        let (socket, _address) = race(addresses).await?;
        Ok(socket)
    }

    /// Whether `address` is this machine's.
    pub(crate) fn is_own(&self, address: IpAddr) -> bool {
        let mut own = self.own.lock();
        let is_stale = own
            .as_ref()
            .is_none_or(|own| own.listed_at.elapsed() > OWN_TTL);
        if is_stale {
            match OwnAddresses::list() {
                Ok(listed) => *own = Some(listed),
                Err(error) => tracing::debug!("cannot list this machine's addresses: {error}"),
            }
        }
        match &*own {
            Some(own) => own.addresses.contains(&address.to_canonical()),
            // No listing has ever worked. Counting every address as the machine's fails closed.
            None => true,
        }
    }

    pub(crate) fn shield(&self, address: SocketAddr) {
        self.shielded.write().push(address);
    }

    /// Whether a connection to `address` would arrive at one of the proxy's own ports.
    pub(crate) fn is_shielded(&self, address: SocketAddr) -> bool {
        let shielded = self.shielded.read();
        shielded
            .iter()
            .any(|bound| bound.port() == address.port() && self.reaches(address.ip(), bound.ip()))
    }

    /// Whether a connection to `dialled` may arrive at a listener that is bound to `bound`.
    fn reaches(&self, dialled: IpAddr, bound: IpAddr) -> bool {
        let dialled = dialled.to_canonical();
        let bound = bound.to_canonical();
        if dialled == bound || dialled.is_unspecified() {
            return true;
        }
        bound.is_unspecified() && (dialled.is_loopback() || self.is_own(dialled))
    }
}

impl OwnAddresses {
    fn list() -> io::Result<Self> {
        let interfaces = if_addrs::get_if_addrs()?;
        Ok(Self {
            listed_at: Instant::now(),
            addresses: interfaces.iter().map(if_addrs::Interface::ip).collect(),
        })
    }
}

/// Opens a socket to one of the machine's DNS servers. Each gets a random port of its own, which
/// makes a reply hard to forge.
pub(crate) async fn nameserver_over_udp(server: SocketAddr) -> io::Result<UdpSocket> {
    let any_address: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any_address, 0)).await?;
    socket.connect(server).await?;
    Ok(socket)
}

/// Connects to one of the machine's DNS servers.
pub(crate) async fn nameserver_over_tcp(server: SocketAddr) -> io::Result<TcpStream> {
    let (stream, _address) = connect(server).await?;
    Ok(stream)
}

async fn race(addresses: Vec<SocketAddr>) -> Result<(TcpStream, IpAddr), Refusal> {
    let racing = async {
        match addresses[..] {
            [only] => connect(only).await,
            // The box keeps the race's state out of the future of a dial to one address.
            _ => Box::pin(connect_to_any(addresses)).await,
        }
    };
    let Ok(outcome) = timeout(DIAL_DEADLINE, racing).await else {
        return Err(Fault::DialTimeout.into());
    };
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => Fault::ConnectionRefused.into(),
        io::ErrorKind::TimedOut => Fault::DialTimeout.into(),
        _ => Fault::Dial.because(error),
    })
}

/// Starts another attempt whenever one fails or has had its head start. If all fail, it returns
/// the first error.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, IpAddr)> {
    let mut untried = alternate_families(addresses).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        let next = untried.next();
        if let Some(address) = next {
            attempts.push(connect(address));
        }
        let finished = tokio::select! {
            biased;
            finished = attempts.next() => finished,
            () = sleep(ATTEMPT_DELAY), if next.is_some() => continue,
        };
        match finished {
            Some(Ok(connected)) => return Ok(connected),
            Some(Err(error)) => first_error = first_error.or(Some(error)),
            None => break,
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
}

/// IPv4 goes first, so that a network whose IPv6 is broken costs no time.
pub(crate) fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let mut ordered = Vec::with_capacity(addresses.len());
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv4);
    for turn in 0..v4.len().max(v6.len()) {
        for family in [&v4, &v6] {
            if let Some(&address) = family.get(turn) {
                ordered.push(address);
            }
        }
    }
    ordered
}

async fn connect(address: SocketAddr) -> io::Result<(TcpStream, IpAddr)> {
    #[expect(clippy::disallowed_methods, reason = "this is the dialer")]
    let stream = TcpStream::connect(address).await?;
    // This fails if the peer has already hung up. The first read or write will report that.
    let _ = socket::tune(&SockRef::from(&stream));
    Ok((stream, address.ip()))
}
