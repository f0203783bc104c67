//! Makes the sandbox, and only the sandbox, trust this run's CA beside the user's own roots.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outgate_proxy::Authority;
use outgate_sandbox::Layout;

use super::environment::Variables;
use crate::config::read_text;
use crate::{places, registry};

/// Each of these overrides its program's own setting, as `npm_config_cafile` does npm's `cafile`.
pub(super) const VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "npm_config_cafile",
];
/// Debian's, Fedora's, SUSE's and Alpine's.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The settings by which npm, pip and cargo name the user's own roots.
const SETTINGS: &[&str] = &["cafile", "cert", "cainfo"];
/// In the one folder that is always the sandbox's own.
const BUNDLE: &str = "/dev/outgate/ca-bundle.pem";
const MAX_BUNDLE_BYTES: u64 = 16 << 20;

pub(super) fn add(authority: &Authority, layout: &mut Layout, variables: &mut Variables) -> Result<()> {
    let read = |path: &Path| read_text(path, MAX_BUNDLE_BYTES).ok();
    let with_authority = |roots: &str| format!("{roots}\n{}", authority.certificate_pem()).into_bytes();
    let is_ours = |name: &OsStr| VARIABLES.iter().any(|ours| name.eq_ignore_ascii_case(ours));
    let mut sources: Vec<PathBuf> = SYSTEM_BUNDLES.iter().map(PathBuf::from).collect();
    for bundle in &sources {
        read(bundle).inspect(|roots| layout.file(bundle, with_authority(roots)));
    }
    sources.extend(variables.iter().filter(|(name, _)| is_ours(name)).map(|(_, path)| path.into()));
    for settings in registry::settings_files().iter().filter_map(|path| read(path)) {
        let named =
            settings.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| SETTINGS.contains(&key.trim()));
        sources.extend(
            named.filter_map(|(_, path)| places::user_path(path.trim().trim_matches('"'), Path::new("/")).ok()),
        );
    }
    // Only the certificates, in case one of the files also holds a key.
    let mut certificates = Vec::new();
    for text in sources
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect::<std::collections::BTreeSet<_>>()
        .iter()
        .filter_map(|path| read(path))
    {
        let blocks =
            text.split_inclusive("-----END CERTIFICATE-----").filter(|block| block.ends_with("CERTIFICATE-----"));
        certificates
            .extend(blocks.filter_map(|block| Some(block[block.rfind("-----BEGIN CERTIFICATE-----")?..].to_owned())));
    }
    let bundle = with_authority(&certificates.join("\n"));
    let path = if places::is_nested() {
        // A nested sandbox cannot mount, and shares the enclosing one's /tmp, which ends with that.
        let (mut file, path) = tempfile::Builder::new().prefix("outgate-ca-").tempfile_in("/tmp")?.keep()?;
        file.write_all(&bundle).map(|()| path)?
    } else {
        layout.file(BUNDLE.as_ref(), bundle);
        BUNDLE.into()
    };
    variables.retain(|name, _| !is_ours(name));
    variables.extend(VARIABLES.iter().map(|name| (name.into(), path.clone().into())));
    Ok(())
}
