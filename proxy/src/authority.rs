//! The certificate authority that stands in for inspected hosts.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use outgate_matcher::Host;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::sign::CertifiedKey;
use time::{Duration, OffsetDateTime};

use crate::tls::{Offer, provider, random_bytes};

const AUTHORITY_LIFE: Duration = Duration::days(365);
const LEAF_LIFE: Duration = Duration::days(7);
/// Certificates are dated back by this much, for clients whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::days(1);
/// How long a host's certificate is reused before a new one is signed.
const LEAF_REUSE: Duration = Duration::days(1);
/// When this many hosts' certificates are kept, they are all forgotten.
const MAX_CERTIFICATES: usize = 1024;

/// Signs a certificate for each inspected host. Its key never leaves memory.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate_pem: String,
    chain: Vec<CertificateDer<'static>>,
    leaf_key: KeyPair,
    issued: Mutex<HashMap<Host, Issued>>,
}

/// The TLS configuration that presents one host's certificate.
struct Issued {
    at: Instant,
    config: Arc<ServerConfig>,
}

/// Why an authority could not be made, or could not sign.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AuthorityError(String);

fn failed(what: &str, error: impl std::fmt::Display) -> AuthorityError {
    AuthorityError(format!("{what}: {error}"))
}

impl From<rcgen::Error> for AuthorityError {
    fn from(error: rcgen::Error) -> Self {
        failed("cannot make a certificate", error)
    }
}

impl From<rustls::Error> for AuthorityError {
    fn from(error: rustls::Error) -> Self {
        failed("cannot use the certificate with its key", error)
    }
}

impl Authority {
    /// Makes a new authority, which nobody trusts yet.
    pub fn generate() -> Result<Self, AuthorityError> {
        let key = KeyPair::generate()?;
        let mut params = parameters(Vec::new(), AUTHORITY_LIFE)?;
        // Clients find an authority by its name. With the serial number in it, this one cannot be
        // mistaken for the authority of an outgate that runs around this one.
        let serial = params
            .serial_number
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        params
            .distinguished_name
            .push(DnType::CommonName, format!("outgate {serial}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key)?;
        let chain = vec![certificate.der().clone()];
        Self::new(Issuer::new(params, key), certificate.pem(), chain)
    }

    /// Takes a certificate, with any others of its chain after it, and its key.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, AuthorityError> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
        let chain = chain.map_err(|error| failed("the certificate is not PEM", error))?;
        let first = chain
            .first()
            .ok_or_else(|| AuthorityError("the file holds no PEM certificate".into()))?;
        let key = KeyPair::from_pem(key)
            .map_err(|error| failed("the key is not an unencrypted PEM key", error))?;
        let der = PrivateKeyDer::try_from(key.serialize_der())
            .map_err(|error| failed("the key is not usable", error))?;
        // This fails if the key does not belong to the certificate.
        CertifiedKey::from_der(chain.clone(), der, &provider())?;
        let issuer = Issuer::from_ca_cert_der(first, key)?;
        Self::new(issuer, certificate.to_owned(), chain)
    }

    fn new(
        issuer: Issuer<'static, KeyPair>,
        certificate_pem: String,
        chain: Vec<CertificateDer<'static>>,
    ) -> Result<Self, AuthorityError> {
        Ok(Self {
            issuer,
            certificate_pem,
            chain,
            leaf_key: KeyPair::generate()?,
            issued: Mutex::default(),
        })
    }

    /// The certificate that clients must trust.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// The same in DER.
    pub fn certificate_der(&self) -> &[u8] {
        self.chain.first().map_or(&[], |certificate| certificate)
    }

    /// The TLS configuration with which the proxy answers a client in place of `host`.
    pub(crate) fn config_for(&self, host: &Host) -> Result<Arc<ServerConfig>, AuthorityError> {
        if let Some(issued) = self.issued.lock().get(host)
            && issued.at.elapsed() < LEAF_REUSE
        {
            return Ok(issued.config.clone());
        }
        // Signing is slow, so it happens outside the lock.
        let config = Arc::new(self.issue(host)?);
        let entry = Issued {
            at: Instant::now(),
            config: config.clone(),
        };
        let mut issued = self.issued.lock();
        if issued.len() >= MAX_CERTIFICATES {
            issued.clear();
        }
        issued.insert(host.clone(), entry);
        Ok(config)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, AuthorityError> {
        let name = match host {
            Host::Name(name) => name.to_string(),
            // Unlike the host's own text, this has no brackets around an IPv6 address.
            Host::Address(address) => address.to_string(),
        };
        let mut params = parameters(vec![name], LEAF_LIFE)?;
        params
            .distinguished_name
            .push(DnType::CommonName, "inspected by outgate");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;

        let mut chain = vec![leaf.der().clone()];
        chain.extend_from_slice(&self.chain);
        let key = PrivateKeyDer::Pkcs8(self.leaf_key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = Offer::Both.protocols();
        config.ignore_client_order = true;
        // All tenants share this configuration, so it must hold no sessions.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(config)
    }
}

fn parameters(names: Vec<String>, life: Duration) -> Result<CertificateParams, AuthorityError> {
    let mut params = CertificateParams::new(names)?;
    let now = OffsetDateTime::now_utc();
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + life;
    let serial = random_bytes()?;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    Ok(params)
}
