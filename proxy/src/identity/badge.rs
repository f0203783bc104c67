//! What one connection has shown about itself.

use std::net::IpAddr;
use std::sync::Arc;

use super::certificate::CertificateNames;
use super::login::Login;

/// It is kept while the connection is open, so that new entries can be compared with it.
#[derive(Clone, Default)]
pub(crate) struct Badge {
    /// A client of a Unix socket or of a bridge has none.
    pub(crate) address: Option<IpAddr>,
    pub(crate) listener: Option<Arc<str>>,
    /// The names in a certificate that has been verified.
    pub(crate) certificate: Option<Arc<CertificateNames>>,
    pub(crate) login: Option<Arc<Login>>,
}
