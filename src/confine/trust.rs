//! Makes the sandbox, and only the sandbox, trust this run's CA beside the user's own roots.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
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
const JAVA_STORES: &str =
    "/etc/ssl/certs/java/cacerts|/etc/pki/java/cacerts|$JAVA_HOME/lib/security/cacerts";
/// The settings by which npm, pip and cargo name the user's own roots.
const SETTINGS: &[&str] = &["cafile", "cert", "cainfo"];
/// In the one folder that is always the sandbox's own.
const BUNDLE: &str = "/dev/outgate/ca-bundle.pem";
const MAX_BUNDLE_BYTES: u64 = 16 << 20;

pub(super) fn add(
    authority: &Authority,
    layout: &mut Layout,
    variables: &mut Variables,
) -> Result<()> {
    let read = |path: &Path| read_text(path, MAX_BUNDLE_BYTES).ok();
    let with_authority =
        |roots: &str| format!("{roots}\n{}", authority.certificate_pem()).into_bytes();
    let is_ours = |name: &OsStr| VARIABLES.iter().any(|ours| name.eq_ignore_ascii_case(ours));
    let mut sources: Vec<PathBuf> = SYSTEM_BUNDLES.iter().map(PathBuf::from).collect();
    for bundle in &sources {
        read(bundle).inspect(|roots| layout.file(bundle, with_authority(roots)));
    }
    for store in places::all(JAVA_STORES) {
        let extended = std::fs::read(&store)
            .ok()
            .and_then(|content| extend_java_store(&content, authority.certificate_der()));
        extended
            .into_iter()
            .for_each(|content| layout.file(&store, content));
    }
    sources.extend(
        variables
            .iter()
            .filter(|(name, _)| is_ours(name))
            .map(|(_, path)| path.into()),
    );
    for settings in registry::settings_files()
        .iter()
        .filter_map(|path| read(path))
    {
        let named = settings
            .lines()
            .filter_map(|line| line.split_once('='))
            .filter(|(key, _)| SETTINGS.contains(&key.trim()));
        sources.extend(named.filter_map(|(_, path)| {
            places::user_path(path.trim().trim_matches('"'), Path::new("/")).ok()
        }));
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
        let blocks = text
            .split_inclusive("-----END CERTIFICATE-----")
            .filter(|block| block.ends_with("CERTIFICATE-----"));
        certificates.extend(blocks.filter_map(|block| {
            Some(block[block.rfind("-----BEGIN CERTIFICATE-----")?..].to_owned())
        }));
    }
    let bundle = with_authority(&certificates.join("\n"));
    let path = if places::is_nested() {
        // A nested sandbox cannot mount, and shares the enclosing one's /tmp, which ends with that.
        let (mut file, path) = tempfile::Builder::new()
            .prefix("outgate-ca-")
            .tempfile_in("/tmp")?
            .keep()?;
        file.write_all(&bundle).map(|()| path)?
    } else {
        layout.file(BUNDLE.as_ref(), bundle);
        BUNDLE.into()
    };
    variables.retain(|name, _| !is_ours(name));
    variables.extend(
        VARIABLES
            .iter()
            .map(|name| (name.into(), path.clone().into())),
    );
    Ok(())
}

/// Adds a trusted certificate to a JKS key store: a header with a count, the entries, then a digest
/// keyed by the password that every such store has. Other formats are left alone.
fn extend_java_store(store: &[u8], certificate: &[u8]) -> Option<Vec<u8>> {
    const HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
    /// The kind of entry, its alias, a zero date, and the kind of certificate.
    const ENTRY: &[u8] = b"\0\0\0\x02\0\x07outgate\0\0\0\0\0\0\0\0\0\x05X.509";
    let (count, rest) = store.strip_prefix(HEADER)?.split_first_chunk()?;
    let (entries, _digest) = rest.split_last_chunk::<20>()?;
    let (count, length) = (
        u32::from_be_bytes(*count).checked_add(1)?,
        certificate.len() as u32,
    );
    let body = [
        HEADER,
        &count.to_be_bytes(),
        entries,
        ENTRY,
        &length.to_be_bytes(),
        certificate,
    ]
    .concat();
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let digest = digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        &[&password[..], b"Mighty Aphrodite", &body].concat(),
    );
    Some([&body, digest.as_ref()].concat())
}

#[cfg(test)]
mod tests {
    use super::extend_java_store;

    #[test]
    fn a_java_store_keeps_its_entries_and_gains_one() {
        let empty = [&b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\0"[..], &[0; 20]].concat();
        let one = extend_java_store(&empty, b"first").unwrap();
        let two = extend_java_store(&one, b"second").unwrap();
        assert_eq!((one[11], two[11]), (1, 2));
        assert!(
            two[12..].starts_with(&one[12..one.len() - 20])
                && two[..two.len() - 20].ends_with(b"\0\x06second")
        );
        assert_eq!(extend_java_store(b"0\x82 a PKCS#12 store", b"first"), None);
    }
}
