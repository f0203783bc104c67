//! Reads a new client's first message, which shows its protocol and what it wants, and answers it.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;

use futures_util::FutureExt;
use hyper::header::PROXY_AUTHORIZATION;
use outgate_matcher::Target;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::identity::Login;
use crate::limits::{MAX_FIELDS, MAX_HEAD};
use crate::newcomer::Newcomer;
use crate::parent::Hops;
use crate::stream::Stream;
use crate::visit::Visit;
use crate::{Client, Fault, Protocol, Refusal, balancer, bridge, departure, reply, socks};

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

/// A client's first message.
pub(crate) struct Opening {
    /// A client whose protocol is not known is taken to speak HTTP.
    pub(crate) protocol: Protocol,
    pub(crate) intent: Intent,
    pub(crate) login: Option<Arc<Login>>,
}

/// What a client wants.
pub(crate) enum Intent {
    Tunnel {
        target: Target,
        hops: Hops,
    },
    /// It sent the whole head of an HTTP request, which is left in the stream.
    Http,
    /// It is handing over a listener. The message is left in the socket.
    Bridge,
    /// Its message is malformed, too large or too slow.
    Unreadable(Refusal),
    /// Its SOCKS5 handshake asks for something that the proxy does not do.
    RejectedSocks(socks::Rejection),
}

/// What has been learnt so far. It is still known if the deadline passes.
struct Learnt {
    protocol: Protocol,
    login: Option<Arc<Login>>,
}

/// A client that has sent its first message, and awaits the reply.
pub(crate) struct Caller {
    stream: Stream,
    protocol: Protocol,
    /// How many bytes of the reply were sent early, to learn whether the client is still there.
    sent_early: usize,
}

/// Returns `None` if the client leaves before it has sent a whole message.
pub(crate) async fn read_opening(stream: &mut Stream, newcomer: &Newcomer) -> Option<Opening> {
    let mut learnt = Learnt {
        protocol: Protocol::Http,
        login: None,
    };
    let reading = read_intent(stream, newcomer, &mut learnt);
    let intent = match timeout(newcomer.deadline(), reading).await {
        Ok(Ok(intent)) => intent,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            Intent::Unreadable(Fault::BadRequest.because(error))
        }
        Ok(Err(_)) => return None,
        Err(_) => Intent::Unreadable(Fault::HeadTimeout.into()),
    };
    Some(Opening {
        protocol: learnt.protocol,
        intent,
        login: learnt.login,
    })
}

impl Caller {
    pub(crate) fn new(stream: Stream, protocol: Protocol) -> Self {
        Self {
            stream,
            protocol,
            sent_early: 0,
        }
    }

    /// Returns once the client is gone. Call it at most once.
    pub(crate) fn departure(&mut self) -> impl Future<Output = ()> {
        // In both protocols, a refusal starts with the same byte as a confirmation.
        let first_byte = self.confirmation()[0];
        departure::of_proxy_client(&mut self.stream, first_byte, &mut self.sent_early)
    }

    /// Tells the client that its tunnel is open.
    pub(crate) async fn confirm_tunnel(mut self) -> io::Result<Stream> {
        let reply = &self.confirmation()[self.sent_early..];
        self.stream.write_all(reply).await?;
        self.stream.flush().await?;
        Ok(self.stream)
    }

    /// Records the refusal, tells the client in its own protocol, and closes the connection.
    pub(crate) async fn refuse(self, visit: Visit, refusal: Refusal) {
        let reply = match self.protocol {
            Protocol::Socks5 => socks::refuse(visit, refusal).to_vec(),
            _ => reply::refuse(visit, refusal).to_bytes(),
        };
        self.stream.finish(&reply[self.sent_early..]).await;
    }

    /// The same, as far as it gets without waiting for the client.
    pub(crate) fn refuse_at_once(self, visit: Visit, refusal: Refusal) {
        let _ = self.refuse(visit, refusal).now_or_never();
    }

    fn confirmation(&self) -> &'static [u8] {
        match self.protocol {
            Protocol::Socks5 => &socks::SUCCEEDED,
            _ => ESTABLISHED,
        }
    }
}

async fn read_intent(
    stream: &mut Stream,
    newcomer: &Newcomer,
    learnt: &mut Learnt,
) -> io::Result<Intent> {
    if newcomer.client == Client::Unix && bridge::is_hand_over(stream).await? {
        return Ok(Intent::Bridge);
    }
    // The start of the message may have arrived with a balancer's header.
    let mut seen = 0;
    loop {
        if stream.unread.len() == seen && stream.fill().await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if stream.unread[0] == socks::VERSION {
            learnt.protocol = Protocol::Socks5;
            // A stranger must not be able to try passwords.
            let takes_logins = newcomer.gate.takes_logins() && !newcomer.is_barred();
            let checker = takes_logins.then_some(&newcomer.gate);
            return match socks::handshake(stream, checker, &mut learnt.login).await? {
                Ok((target, hops)) => Ok(Intent::Tunnel { target, hops }),
                Err(rejection) => Ok(Intent::RejectedSocks(rejection)),
            };
        }
        // A head can only end where a line ends. Parsing only then stops a slow client from making
        // the proxy parse the whole head again for each byte.
        let is_worth_parsing = seen == 0 || stream.unread[seen..].contains(&b'\n');
        if is_worth_parsing && let Some(intent) = parse_head(stream, learnt) {
            return Ok(intent);
        }
        if stream.unread.len() >= MAX_HEAD {
            return Ok(Intent::Unreadable(Fault::HeadTooLarge.into()));
        }
        seen = stream.unread.len();
    }
}

/// Returns `None` while the head is incomplete. A CONNECT is parsed here and never reaches hyper,
/// which makes tunnels cheap to open.
fn parse_head(stream: &mut Stream, learnt: &mut Learnt) -> Option<Intent> {
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let bytes = &stream.unread[..stream.unread.len().min(MAX_HEAD)];
    let length = match head.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return None,
        Err(httparse::Error::TooManyHeaders) => {
            return Some(Intent::Unreadable(Fault::HeadTooLarge.into()));
        }
        Err(_) if balancer::starts_with_header(bytes) => {
            let refusal = Fault::BadRequest.because(balancer::UNEXPECTED);
            return Some(Intent::Unreadable(refusal));
        }
        Err(error) => return Some(Intent::Unreadable(Fault::BadRequest.because(error))),
    };
    let field = |name: &str| {
        let mut fields = head.headers.iter();
        let found = fields.find(|field| field.name.eq_ignore_ascii_case(name))?;
        Some(found.value)
    };
    learnt.login = field(PROXY_AUTHORIZATION.as_str()).map(|value| Login::from_field(value).into());
    if head.method != Some("CONNECT") {
        return Some(Intent::Http);
    }
    learnt.protocol = Protocol::Connect;
    let target = match head.path.unwrap_or_default().parse() {
        Ok(target) => target,
        Err(error) => return Some(Intent::Unreadable(Fault::BadRequest.because(error))),
    };
    let hops = field(Hops::FIELD).map_or(Hops::NONE, Hops::parse);
    stream.consume(length);
    Some(Intent::Tunnel { target, hops })
}
