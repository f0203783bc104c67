//! Reads the certificates and keys that `serve` is given.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use outgate_proxy::{ListenerTls, ListenerTlsError};

use crate::cli::flags::Serve;
use crate::files::read_text;
use crate::settings::Listen;

const MAX_PEM_BYTES: u64 = 1 << 20;

/// What the `tls:` listeners serve with, if there are any.
pub(super) fn for_listeners(arguments: &Serve) -> Result<Option<ListenerTls>> {
    let is_tls = |listen: &Listen| matches!(listen, Listen::Tls(_));
    let has_listener = arguments.listen.iter().any(is_tls);
    let (Some(certificate), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) else {
        ensure!(
            !has_listener,
            "a tls: listener needs --tls-cert and --tls-key"
        );
        return Ok(None);
    };
    if !has_listener {
        bail!("--tls-cert is for a TLS listener; add --listen tls:IP:PORT");
    }
    let authorities = arguments.client_ca.as_deref().map(read_pem).transpose()?;
    let tls = ListenerTls::from_pem(
        &read_pem(certificate)?,
        &read_pem(key)?,
        authorities.as_deref(),
    );
    let error = match tls {
        Ok(tls) => return Ok(Some(tls)),
        Err(error) => error,
    };
    let certificate = certificate.display();
    let key = key.display();
    match (&error, &arguments.client_ca) {
        (ListenerTlsError::Certificate(_), _) => bail!("--tls-cert {certificate}: {error}"),
        (ListenerTlsError::Key(_), _) => bail!("--tls-key {key}: {error}"),
        (ListenerTlsError::Authority(_), Some(path)) => {
            bail!("--client-ca {}: {error}", path.display())
        }
        _ => bail!("--tls-cert {certificate} and --tls-key {key}: {error}"),
    }
}

pub(super) fn read_pem(path: &Path) -> Result<String> {
    read_text(path, MAX_PEM_BYTES)
}
