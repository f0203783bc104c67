//! The only place that opens outbound sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use outgate_matcher::{Permit, Screened};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::stream::{lock, tune};
use crate::{Fault, Refusal};

pub(crate) const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// The head start of each attempt over the next (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(200);
/// The machine's addresses are listed again after this long.
const OWN_TTL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Dialer {
    own: Mutex<Option<(Instant, Vec<IpAddr>)>>,
    shielded: RwLock<Vec<SocketAddr>>,
}

impl Dialer {
    /// Races the screened addresses, and returns the first connection and its address.
    pub(crate) async fn dial(&self, screened: &[Screened]) -> Result<(TcpStream, IpAddr), Refusal> {
        race(screened.iter().map(|address| address.address()).collect()).await
    }

    /// Dials a parent proxy on behalf of a permitted target. The user chose the parent, so the
    /// guard does not apply to it.
    pub(crate) async fn dial_parent(
        &self,
        _: &Permit<'_>,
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
        Ok(race(addresses).await?.0)
    }

    /// Whether `address` is this machine's. While the addresses have never been listed, all are.
    pub(crate) fn is_own(&self, address: IpAddr) -> bool {
        let mut own = lock(&self.own);
        if own
            .as_ref()
            .is_none_or(|(listed, _)| listed.elapsed() > OWN_TTL)
        {
            match if_addrs::get_if_addrs() {
                Ok(found) => {
                    *own = Some((
                        Instant::now(),
                        found.iter().map(if_addrs::Interface::ip).collect(),
                    ))
                }
                Err(error) => tracing::debug!("cannot list this machine's addresses: {error}"),
            }
        }
        own.as_ref()
            .is_none_or(|(_, own)| own.contains(&address.to_canonical()))
    }

    pub(crate) fn shield(&self, address: SocketAddr) {
        self.shielded
            .write()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .push(address);
    }

    pub(crate) fn is_shielded(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let local = || ip.is_loopback() || ip.is_unspecified() || self.is_own(ip);
        let reaches = |bound: IpAddr| {
            bound == ip || ip.is_unspecified() || (bound.is_unspecified() && local())
        };
        let shielded = self
            .shielded
            .read()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        shielded
            .iter()
            .any(|bound| bound.port() == address.port() && reaches(bound.ip().to_canonical()))
    }
}

async fn race(addresses: Vec<SocketAddr>) -> Result<(TcpStream, IpAddr), Refusal> {
    let racing = async {
        match addresses[..] {
            [only] => connect(only).await,
            _ => Box::pin(staggered(addresses)).await,
        }
    };
    timeout(DIAL_DEADLINE, racing)
        .await
        .map_err(|_| Fault::DialTimeout)?
        .map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused => Fault::ConnectionRefused.into(),
            io::ErrorKind::TimedOut => Fault::DialTimeout.into(),
            _ => Fault::Dial.because(error),
        })
}

/// Takes the families in turn. IPv4 goes first, so that dead IPv6 costs nothing.
async fn staggered(addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, IpAddr)> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv4);
    let turns = (0..v4.len().max(v6.len())).flat_map(|turn| [v4.get(turn), v6.get(turn)]);
    let mut waiting = turns.flatten().copied().collect::<Vec<_>>().into_iter();
    let (mut attempts, mut first_error) = (FuturesUnordered::new(), None);
    loop {
        let next = waiting.next();
        attempts.extend(next.map(connect));
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into())),
            },
            () = sleep(ATTEMPT_DELAY), if next.is_some() => {}
        }
    }
}

async fn connect(address: SocketAddr) -> io::Result<(TcpStream, IpAddr)> {
    #[expect(clippy::disallowed_methods, reason = "this is the dialer")]
    let socket = TcpStream::connect(address).await?;
    // A peer that has already hung up can fail this, and the relay reports that better.
    let _ = tune(&SockRef::from(&socket));
    Ok((socket, address.ip()))
}
