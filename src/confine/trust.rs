//! Makes the sandbox, and only the sandbox, trust this run's CA beside the user's own roots.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use outgate_proxy::Authority;
use outgate_sandbox::{Effect, Rules};

use crate::context::{Context, Variables};
use crate::files::read_text;
use crate::registry;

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

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub(super) fn add(authority: &Authority, context: &Context, rules: &mut Rules) -> Result<()> {
    let with_authority =
        |roots: &str| format!("{roots}\n{}", authority.certificate_pem()).into_bytes();
    for bundle in SYSTEM_BUNDLES {
        if let Ok(roots) = read_text(Path::new(bundle), MAX_BUNDLE_BYTES) {
            rules
                .paths
                .add(bundle, Effect::Replace(with_authority(&roots)));
        }
    }
    for store in context.all_paths(JAVA_STORES) {
        if let Ok(content) = std::fs::read(&store)
            && let Some(extended) = extend_java_store(&content, authority.certificate_der())
        {
            rules.paths.add(store, Effect::Replace(extended));
        }
    }

    let bundle = with_authority(&users_roots(context, &rules.variables));
    let path = if context.is_nested() {
        // A nested sandbox cannot mount. It shares the enclosing one's /tmp, which ends with that.
        let file = tempfile::Builder::new()
            .prefix("outgate-ca-")
            .tempfile_in("/tmp")?;
        let (mut file, path) = file.keep()?;
        file.write_all(&bundle)?;
        path
    } else {
        rules.paths.add(BUNDLE, Effect::Replace(bundle));
        PathBuf::from(BUNDLE)
    };
    rules.variables.retain(|name, _| !names_roots(name));
    for name in VARIABLES {
        rules.variables.insert(name.into(), path.clone().into());
    }
    Ok(())
}

fn names_roots(variable: &OsStr) -> bool {
    VARIABLES
        .iter()
        .any(|name| variable.eq_ignore_ascii_case(name))
}

/// The certificates of the system, and of every file that a variable or a manager's setting names.
fn users_roots(context: &Context, variables: &Variables) -> String {
    let mut files: Vec<PathBuf> = SYSTEM_BUNDLES.iter().map(PathBuf::from).collect();
    for (name, path) in variables {
        if names_roots(name) {
            files.push(path.into());
        }
    }
    files.extend(named_in_settings(context));
    let distinct: BTreeSet<_> = files
        .iter()
        .filter_map(|file| file.canonicalize().ok())
        .collect();

    let mut certificates = Vec::new();
    for file in distinct {
        let text = read_text(&file, MAX_BUNDLE_BYTES).unwrap_or_default();
        // Only the certificates are taken, in case the file also holds a key.
        for block in text.split_inclusive(END) {
            if block.ends_with(END)
                && let Some(start) = block.rfind(BEGIN)
            {
                certificates.push(block[start..].to_owned());
            }
        }
    }
    certificates.join("\n")
}

fn named_in_settings(context: &Context) -> Vec<PathBuf> {
    let mut named = Vec::new();
    for file in registry::settings_files(context) {
        let text = read_text(&file, MAX_BUNDLE_BYTES).unwrap_or_default();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            if SETTINGS.contains(&key.trim())
                && let Ok(path) = context.user_path(value.trim().trim_matches('"'), Path::new("/"))
            {
                named.push(path);
            }
        }
    }
    named
}

/// Adds a trusted certificate to a JKS key store. A store in another format gives `None`.
///
/// The format is a header with a count, the entries, and then a digest that is keyed by a password.
fn extend_java_store(store: &[u8], certificate: &[u8]) -> Option<Vec<u8>> {
    const HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
    /// The kind of entry, its alias, a zero date, and the kind of certificate.
    const ENTRY: &[u8] = b"\0\0\0\x02\0\x07outgate\0\0\0\0\0\0\0\0\0\x05X.509";
    /// Every system's trust store has this password.
    const PASSWORD: &str = "changeit";
    const SALT: &[u8] = b"Mighty Aphrodite";

    let (count, rest) = store.strip_prefix(HEADER)?.split_first_chunk()?;
    let (entries, _digest) = rest.split_last_chunk::<20>()?;
    let count = u32::from_be_bytes(*count).checked_add(1)?.to_be_bytes();
    let length = u32::try_from(certificate.len()).ok()?.to_be_bytes();
    let body = [HEADER, &count, entries, ENTRY, &length, certificate].concat();
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        &[&password[..], SALT, &body].concat(),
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
        assert_eq!([one[11], two[11]], [1, 2]);
        assert!(two[12..].starts_with(&one[12..one.len() - 20]));
        assert!(two[..two.len() - 20].ends_with(b"\0\x06second"));
    }

    #[test]
    fn a_store_in_another_format_is_left_alone() {
        assert_eq!(extend_java_store(b"0\x82 a PKCS#12 store", b"first"), None);
    }
}
