//! TLS towards origins and parent proxies, verified against the machine's root certificates.

use std::sync::{Arc, OnceLock};

use outgate_matcher::Host;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::limits::DIAL_DEADLINE;
use crate::stream::Stream;
use crate::{Fault, Refusal};

/// The HTTP versions to offer in a TLS handshake.
#[derive(Clone, Copy)]
pub(crate) enum Offer {
    Http1,
    Both,
}

/// The root certificates are read on first use, because most runs never need them.
#[derive(Default)]
pub(crate) struct OriginTls(OnceLock<Result<ClientConfigs, rustls::Error>>);

/// One configuration for each [`Offer`].
struct ClientConfigs {
    http1: Arc<ClientConfig>,
    both: Arc<ClientConfig>,
}

impl OriginTls {
    /// Starts TLS on `stream`, and verifies that the peer is `host`.
    pub(crate) async fn secure(
        &self,
        stream: Stream,
        host: &Host,
        offer: Offer,
    ) -> Result<Stream, Refusal> {
        let connector = self.connector(offer)?;
        let name = match host {
            Host::Name(name) => {
                ServerName::try_from(name.to_string()).map_err(|error| Fault::Tls.because(error))?
            }
            Host::Address(address) => ServerName::from(*address),
        };
        // The box keeps the handshake's large state out of the callers' futures.
        let handshake = Box::pin(connector.connect(name, stream));
        match timeout(DIAL_DEADLINE, handshake).await {
            Ok(Ok(tls)) => Ok(Stream::tls(tls)),
            Ok(Err(error)) => Err(Fault::Tls.because(error)),
            Err(_) => Err(Fault::DialTimeout.into()),
        }
    }

    fn connector(&self, offer: Offer) -> Result<TlsConnector, Refusal> {
        let configs = match self.0.get_or_init(ClientConfigs::load) {
            Ok(configs) => configs,
            Err(error) => return Err(Fault::Tls.because(error)),
        };
        let config = match offer {
            Offer::Http1 => &configs.http1,
            Offer::Both => &configs.both,
        };
        Ok(TlsConnector::from(config.clone()))
    }
}

impl ClientConfigs {
    fn load() -> Result<Self, rustls::Error> {
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            tracing::warn!(
                "this machine has no root certificates, so no origin can be verified; set SSL_CERT_FILE"
            );
        }
        let base = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let offering = |offer: Offer| {
            let mut config = base.clone();
            config.alpn_protocols = offer.protocols();
            Arc::new(config)
        };
        Ok(Self {
            http1: offering(Offer::Http1),
            both: offering(Offer::Both),
        })
    }
}

impl Offer {
    /// The names of the versions in ALPN, the preferred one first.
    pub(crate) fn protocols(self) -> Vec<Vec<u8>> {
        match self {
            Self::Http1 => vec![b"http/1.1".into()],
            Self::Both => vec![b"h2".into(), b"http/1.1".into()],
        }
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Enough random bytes that nobody can guess them.
pub(crate) fn random_bytes() -> Result<[u8; 16], rustls::Error> {
    let mut bytes = [0; 16];
    provider().secure_random.fill(&mut bytes)?;
    Ok(bytes)
}
