//! TLS towards origins and parent proxies, verified against the machine's roots.

use std::sync::{Arc, OnceLock};

use outgate_matcher::Host;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::dial::DIAL_DEADLINE;
use crate::stream::Stream;
use crate::{Fault, Refusal};

/// The HTTP versions to offer.
#[derive(Clone, Copy)]
pub(crate) enum Offer {
    Http1,
    Both,
}

/// The roots are read on first use, because most runs never need them.
#[derive(Default)]
pub(crate) struct OriginTls(OnceLock<Result<[Arc<ClientConfig>; 2], rustls::Error>>);

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

impl Offer {
    pub(crate) fn protocols(self) -> Vec<Vec<u8>> {
        match self {
            Self::Http1 => vec![b"http/1.1".into()],
            Self::Both => vec![b"h2".into(), b"http/1.1".into()],
        }
    }
}

impl OriginTls {
    pub(crate) async fn secure(
        &self,
        stream: Stream,
        host: &Host,
        offer: Offer,
    ) -> Result<Stream, Refusal> {
        let configs = self
            .0
            .get_or_init(configs)
            .as_ref()
            .map_err(|error| Fault::Tls.because(error))?;
        let name = match host {
            Host::Name(name) => {
                ServerName::try_from(name.to_string()).map_err(|error| Fault::Tls.because(error))?
            }
            Host::Address(address) => ServerName::from(*address),
        };
        let connecting = TlsConnector::from(configs[offer as usize].clone()).connect(name, stream);
        let tls = timeout(DIAL_DEADLINE, Box::pin(connecting))
            .await
            .map_err(|_| Fault::DialTimeout)?;
        tls.map(Stream::tls)
            .map_err(|error| Fault::Tls.because(error))
    }
}

fn configs() -> Result<[Arc<ClientConfig>; 2], rustls::Error> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(found.certs).0 == 0 {
        tracing::warn!(
            "this machine has no root certificates, so no origin can be verified; set SSL_CERT_FILE"
        );
    }
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    Ok([Offer::Http1, Offer::Both].map(|offer| {
        let mut config = config.clone();
        config.alpn_protocols = offer.protocols();
        Arc::new(config)
    }))
}
