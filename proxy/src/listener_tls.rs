//! TLS between a client and the proxy itself.

use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{AlertDescription, CertificateError, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::identity::CertificateNames;
use crate::stream::Stream;
use crate::tls::{Offer, provider};
use crate::{Fault, Refusal, balancer};

/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 0x16;
const NOT_TLS: &str = "the client did not start with TLS; its proxy URL must begin with https://";

/// The certificate that a listener shows, and the authorities whose client certificates it takes.
#[derive(Clone)]
pub struct ListenerTls(TlsAcceptor);

/// Why TLS cannot be served. It never holds a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ListenerTlsError {
    #[error("the certificate cannot be used: {0}")]
    Certificate(String),
    #[error("the key cannot be used: {0}")]
    Key(String),
    #[error("the certificate does not go with the key")]
    KeyMismatch,
    #[error("the clients' authority cannot be used: {0}")]
    Authority(String),
}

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
        let chain = certificates(certificate).map_err(ListenerTlsError::Certificate)?;
        // The parser's error could quote a line of the key.
        let Ok(key) = PrivateKeyDer::from_pem_slice(key.as_bytes()) else {
            let why = "it is not an unencrypted PEM key";
            return Err(ListenerTlsError::Key(why.to_owned()));
        };
        let verifier = match client_authorities {
            Some(pem) => verifier(pem).map_err(ListenerTlsError::Authority)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(blame_certificate_or_key)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(blame_certificate_or_key)?;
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
        check_start(&stream.unread)?;
        let tls = self.0.accept(stream).await.map_err(failed_handshake)?;
        let (_, connection) = tls.get_ref();
        let mut names = None;
        if let Some([certificate, ..]) = connection.peer_certificates() {
            let unreadable = Refusal::Identity("the names in the certificate cannot be read");
            names = Some(CertificateNames::read(certificate).ok_or(unreadable)?);
        }
        Ok((Stream::tls_to_listener(tls), names))
    }
}

/// Names the two usual slips, which the TLS library would only call a corrupt message.
fn check_start(bytes: &[u8]) -> Result<(), Refusal> {
    match bytes.first() {
        None | Some(&HANDSHAKE_RECORD) => Ok(()),
        _ if balancer::starts_with_header(bytes) => Err(Fault::Tls.because(balancer::UNEXPECTED)),
        _ => Err(Fault::Tls.because(NOT_TLS)),
    }
}

fn failed_handshake(error: io::Error) -> Refusal {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(flaw)) => {
            let why = describe(flaw);
            Fault::Tls.because(format_args!("the client's certificate is refused: {why}"))
        }
        Some(rustls::Error::AlertReceived(AlertDescription::UnknownCA)) => {
            Fault::Tls.because("the client does not trust the CA of the proxy's certificate")
        }
        _ => Fault::Tls.because(error),
    }
}

fn blame_certificate_or_key(error: rustls::Error) -> ListenerTlsError {
    match error {
        rustls::Error::InconsistentKeys(_) => ListenerTlsError::KeyMismatch,
        rustls::Error::InvalidCertificate(flaw) => ListenerTlsError::Certificate(describe(&flaw)),
        other => ListenerTlsError::Key(other.to_string()),
    }
}

/// For the usual flaws, the TLS library has only the names of its own types.
fn describe(flaw: &CertificateError) -> String {
    let words = match flaw {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "no CA in --client-ca has signed it"
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "it is marked as a CA; make it again with basicConstraints=CA:FALSE"
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "it is not of X.509 version 3; make it again with an extension, \
                 such as basicConstraints=CA:FALSE"
            }
            _ => return other.to_string(),
        },
        _ => return flaw.to_string(),
    };
    words.to_owned()
}

fn verifier(pem: &str) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(pem)? {
        roots.add(authority).map_err(|error| error.to_string())?;
    }
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .allow_unauthenticated()
        .build()
        .map_err(|error| error.to_string())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err("it is not a PEM certificate".to_owned()),
    }
}

impl fmt::Debug for ListenerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerTls").finish_non_exhaustive()
    }
}
