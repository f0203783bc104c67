//! TLS between a client and the proxy itself.

use std::fmt::{self, Display};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::identity::CertificateNames;
use crate::stream::Stream;
use crate::tls::{Offer, provider};
use crate::{Fault, Refusal};

/// The certificate that a listener shows, and the authorities whose client certificates it takes.
#[derive(Clone)]
pub struct ListenerTls(TlsAcceptor);

/// Why TLS cannot be served. It never holds a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ListenerTlsError(String);

impl ListenerTls {
    /// Takes a certificate with the rest of its chain, and its key.
    ///
    /// With `client_authorities`, each client is asked for a certificate. It may show none, but one
    /// that it shows must come from those authorities.
    pub fn from_pem(
        certificate: &str,
        key: &str,
        client_authorities: Option<&str>,
    ) -> Result<Self, ListenerTlsError> {
        let chain = certificates("the certificate", certificate)?;
        // The parser's error could quote a line of the key.
        let Ok(key) = PrivateKeyDer::from_pem_slice(key.as_bytes()) else {
            return Err(failed("the key", "it is not an unencrypted PEM key"));
        };
        let verifier = match client_authorities {
            Some(pem) => verifier(pem)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| failed("TLS", error))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| failed("the certificate does not go with the key", error))?;
        config.alpn_protocols = Offer::Http1.protocols();
        // A resumed session would skip the check that the client's certificate is still valid.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config).into()))
    }

    /// Returns the stream inside TLS, and the names in the client's certificate if it showed one.
    pub(crate) async fn accept(
        &self,
        stream: Stream,
    ) -> Result<(Stream, Option<CertificateNames>), Refusal> {
        let tls = self.0.accept(stream).await;
        let tls = tls.map_err(|error| Fault::Tls.because(error))?;
        let (_, connection) = tls.get_ref();
        let mut names = None;
        if let Some([certificate, ..]) = connection.peer_certificates() {
            let unreadable = Refusal::Identity("the names in the certificate cannot be read");
            names = Some(CertificateNames::read(certificate).ok_or(unreadable)?);
        }
        Ok((Stream::tls_to_listener(tls), names))
    }
}

fn verifier(pem: &str) -> Result<Arc<dyn ClientCertVerifier>, ListenerTlsError> {
    const WHAT: &str = "the clients' authority";
    let mut roots = RootCertStore::empty();
    for authority in certificates(WHAT, pem)? {
        roots.add(authority).map_err(|error| failed(WHAT, error))?;
    }
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .allow_unauthenticated()
        .build()
        .map_err(|error| failed(WHAT, error))
}

fn certificates(what: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, ListenerTlsError> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(failed(what, "it is not a PEM certificate")),
    }
}

fn failed(what: &str, why: impl Display) -> ListenerTlsError {
    ListenerTlsError(format!("{what}: {why}"))
}

impl fmt::Debug for ListenerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerTls").finish_non_exhaustive()
    }
}
