//! The names in a client's certificate.

use std::sync::Arc;

use x509_parser::extensions::GeneralName;

/// A certificate can have any number of names, and its summary goes into many records.
const MAX_SUMMARY_BYTES: usize = 256;

/// The name that a client's certificate must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CertificateName {
    /// Its common name, or a DNS name, URI or email address among its alternative names. Capitals
    /// matter only in a URI or an email address.
    Any(String),
    /// Exactly its common name. Of several, only the last counts, as in Go.
    Common(String),
}

/// All the names in one certificate.
#[derive(Debug, Default)]
pub struct CertificateNames {
    /// The last common name.
    common: Option<String>,
    /// Every name, as [`key_of`] spells it.
    pub(super) keys: Vec<String>,
    summary: Arc<str>,
}

impl CertificateName {
    pub(super) fn key(&self) -> String {
        let (Self::Any(name) | Self::Common(name)) = self;
        key_of(name)
    }
}

impl CertificateNames {
    /// Reads a certificate in DER, and verifies nothing. Returns `None` if it is malformed.
    pub fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let mut names = Self::default();
        let mut as_written = Vec::new();
        for name in certificate.subject().iter_common_name() {
            let name = name.as_str().ok()?;
            names.add_common(name);
            as_written.push(name);
        }
        if let Some(alternatives) = certificate.subject_alternative_name().ok()? {
            for name in &alternatives.value.general_names {
                if let GeneralName::DNSName(name)
                | GeneralName::URI(name)
                | GeneralName::RFC822Name(name) = name
                {
                    names.add_alternative(name);
                    as_written.push(name);
                }
            }
        }
        as_written.dedup();
        let all = as_written.join(", ");
        names.summary = all[..all.floor_char_boundary(MAX_SUMMARY_BYTES)].into();
        Some(names)
    }

    /// The start of the names as the certificate has them, for people to read.
    pub(crate) fn summary(&self) -> Arc<str> {
        self.summary.clone()
    }

    /// Whether the certificate has this name.
    pub fn contains(&self, wanted: &CertificateName) -> bool {
        match wanted {
            CertificateName::Any(_) => self.keys.contains(&wanted.key()),
            CertificateName::Common(name) => self.common.as_ref() == Some(name),
        }
    }

    pub(super) fn add_common(&mut self, name: &str) {
        self.common = Some(name.to_owned());
        self.keys.push(key_of(name));
    }

    pub(super) fn add_alternative(&mut self, name: &str) {
        self.keys.push(key_of(name));
    }
}

/// The spelling in which names are compared.
fn key_of(name: &str) -> String {
    if name.contains([':', '@']) {
        name.to_owned()
    } else {
        name.to_ascii_lowercase()
    }
}
