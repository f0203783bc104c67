//! TLS towards origins and parent proxies, verified against the machine's root certificates.
//!
//! A host may have more roots, which count for it alone.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};

use outgate_matcher::Host;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, CipherSuite, ClientConfig, RootCertStore, SupportedCipherSuite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::limits::DIAL_DEADLINE;
use crate::stream::Stream;
use crate::{Fault, Refusal};

/// The HTTP versions to offer in a TLS handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Http1,
    Both,
}

/// The roots that some hosts have beside the machine's, as PEM texts.
#[derive(Default)]
pub(crate) struct MoreRoots(HashMap<Host, Vec<Arc<str>>>);

/// The root certificates are read on first use, because most runs never need them.
pub(crate) struct OriginTls {
    machines_roots: OnceLock<RootCertStore>,
    usual: Trust,
    by_host: HashMap<Host, Trust>,
    /// These sessions are the proxy's own. Those with origins belong to tenants.
    sessions_with_parents: Resumption,
}

/// The machine's roots and some more, and the configuration that trusts them.
struct Trust {
    more_roots: Vec<Arc<str>>,
    config: OnceLock<Result<ClientConfig, rustls::Error>>,
}

impl MoreRoots {
    pub(crate) fn add(&mut self, hosts: impl IntoIterator<Item = Host>, pem: &str) {
        let pem: Arc<str> = pem.into();
        for host in hosts {
            self.0.entry(host).or_default().push(pem.clone());
        }
    }
}

impl OriginTls {
    pub(crate) fn new(more_roots: MoreRoots) -> Self {
        let trusting = |more_roots| Trust {
            more_roots,
            config: OnceLock::new(),
        };
        let by_host = more_roots.0.into_iter();
        Self {
            machines_roots: OnceLock::new(),
            usual: trusting(Vec::new()),
            by_host: by_host.map(|(host, pem)| (host, trusting(pem))).collect(),
            sessions_with_parents: Resumption::default(),
        }
    }

    /// Starts TLS with a parent proxy.
    pub(crate) async fn secure_parent(
        &self,
        stream: Stream,
        host: &Host,
    ) -> Result<Stream, Refusal> {
        let sessions = self.sessions_with_parents.clone();
        self.secure(stream, host, Offer::Http1, sessions).await
    }

    /// Starts TLS on `stream`, and verifies that the peer is `host`.
    pub(crate) async fn secure(
        &self,
        stream: Stream,
        host: &Host,
        offer: Offer,
        sessions: Resumption,
    ) -> Result<Stream, Refusal> {
        let connector = self.connector(host, offer, sessions)?;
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
            Ok(Err(error)) => Err(failed_handshake(&error)),
            Err(_) => Err(Fault::DialTimeout.into()),
        }
    }

    fn connector(
        &self,
        host: &Host,
        offer: Offer,
        sessions: Resumption,
    ) -> Result<TlsConnector, Refusal> {
        let trust = self.by_host.get(host).unwrap_or(&self.usual);
        let load = || config_trusting(self.roots(trust));
        // The copy shares the roots.
        let mut config = match trust.config.get_or_init(load) {
            Ok(config) => config.clone(),
            Err(error) => return Err(Fault::Tls.because(error)),
        };
        config.alpn_protocols = offer.protocols();
        config.resumption = sessions;
        Ok(TlsConnector::from(Arc::new(config)))
    }

    fn roots(&self, trust: &Trust) -> RootCertStore {
        let mut roots = self.machines_roots.get_or_init(machines_roots).clone();
        for pem in &trust.more_roots {
            let certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
            roots.add_parsable_certificates(certificates.flatten());
        }
        if roots.is_empty() {
            tracing::warn!(
                "this machine has no root certificates, so no origin can be verified; set SSL_CERT_FILE"
            );
        }
        roots
    }
}

fn machines_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn config_trusting(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(builder.with_no_client_auth())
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

/// `openssl req -x509` marks a certificate as a CA by default, and rustls has no words for that flaw.
fn failed_handshake(error: &io::Error) -> Refusal {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(flaw))) = cause
        && let Some(webpki::Error::CaUsedAsEndEntity) = flaw.0.downcast_ref()
    {
        return Fault::Tls.because(format_args!(
            "{error}; the host's certificate is marked as a CA, and needs basicConstraints=CA:FALSE"
        ));
    }
    Fault::Tls.because(error)
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // This is the fastest suite, and the one that browsers prefer. rustls would put AES-256 first.
    let is_slower =
        |suite: &SupportedCipherSuite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(is_slower);
    Arc::new(provider)
}

/// Enough random bytes that nobody can guess them.
pub(crate) fn random_bytes() -> Result<[u8; 16], rustls::Error> {
    let mut bytes = [0; 16];
    provider().secure_random.fill(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message_for(flaw: webpki::Error) -> String {
        let flaw = CertificateError::Other(rustls::OtherError(Arc::new(flaw)));
        let error = io::Error::other(rustls::Error::InvalidCertificate(flaw));
        failed_handshake(&error).to_string()
    }

    #[test]
    fn only_a_certificate_that_is_marked_as_a_ca_gets_the_advice_for_that() {
        assert!(message_for(webpki::Error::CaUsedAsEndEntity).contains("CA:FALSE"));
        assert!(!message_for(webpki::Error::UnsupportedCertVersion).contains("CA:FALSE"));
    }
}
