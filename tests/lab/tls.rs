//! The lab's certificate authority, and both ends of TLS.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, SupportedProtocolVersion,
};

use super::{read, write};

/// The lab's only root. Programs in the lab trust it through `SSL_CERT_FILE`.
pub const CA_CERTIFICATE: &str = "/srv/ca.pem";
/// The root's private key.
pub const CA_KEY: &str = "/srv/ca.key";
/// The flags that let `serve` inspect TLS with the lab's root.
pub const WITH_LAB_CA: &str = "--ca-cert /srv/ca.pem --ca-key /srv/ca.key";

/// Makes the root, and writes it to [`CA_CERTIFICATE`] and [`CA_KEY`].
pub(super) fn create_authority() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "lab");
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    write(CA_CERTIFICATE, certificate.pem());
    write(CA_KEY, key.serialize_pem());
}

/// The settings for a server whose certificate, from the lab's root, covers only `*.example.com`.
pub fn server_config() -> ServerConfig {
    let authority_key = KeyPair::from_pem(&read(CA_KEY)).unwrap();
    let authority = Issuer::from_ca_cert_pem(&read(CA_CERTIFICATE), authority_key).unwrap();

    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["*.example.com".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();

    let chain = vec![certificate.der().clone()];
    let private_key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .unwrap()
}

/// The settings for a client that trusts the lab's root, and keeps its sessions.
pub fn client_config(versions: &[&'static SupportedProtocolVersion]) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_file(CA_CERTIFICATE).unwrap();
    roots.add(root).unwrap();
    ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_protocol_versions(versions)
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// A real TLS hello for `name`, split over two records, as a reader must be able to take it.
pub fn hello(name: &str) -> Vec<u8> {
    /// A record starts with its type, its version and its length, in 1, 2 and 2 bytes.
    const HEADER_BYTES: usize = 5;
    /// The server name comes later than this, and so lands in the second record.
    const FIRST_RECORD_BYTES: usize = 35;

    let whole = hello_in_one_record(name);
    let (header, message) = whole.split_at(HEADER_BYTES);
    let type_and_version = &header[..3];
    let (first, second) = message.split_at(FIRST_RECORD_BYTES);
    let mut records = Vec::new();
    for part in [first, second] {
        records.extend_from_slice(type_and_version);
        records.extend_from_slice(&(part.len() as u16).to_be_bytes());
        records.extend_from_slice(part);
    }
    records
}

fn hello_in_one_record(name: &str) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let name = ServerName::try_from(name.to_owned()).unwrap();
    let mut connection = ClientConnection::new(Arc::new(config), name).unwrap();
    let mut record = Vec::new();
    connection.write_tls(&mut record).unwrap();
    record
}
