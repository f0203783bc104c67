//! Finds entries that are valid, but that no connection is likely to fit.

use outgate_proxy::CertificateName;

use crate::settings::{ClientEntry, Listen};

const FILE_ENDINGS: [&str; 6] = [".pem", ".crt", ".cer", ".der", ".key", ".p12"];

/// A warning for each doubt.
pub(super) fn about(entry: &ClientEntry) -> Vec<String> {
    let mut warnings = Vec::new();
    let origin = &entry.origin;
    if let Some(CertificateName::Any(name)) = &entry.marks.certificate
        && let Some(doubt) = about_certificate(name)
    {
        warnings.push(format!("{origin}: `certificate` is {name:?}, {doubt}"));
    }
    if let Some(listener) = &entry.marks.listener
        && let Ok(Listen::Unix(_)) = listener.parse()
        && !entry.marks.from.is_empty()
    {
        warnings.push(format!(
            "{origin}: nothing can fit the client {:?}, because a client of a Unix socket \
             has no address; remove `from`",
            entry.name
        ));
    }
    warnings
}

fn about_certificate(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let has_file_ending = FILE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    if name.contains("cn=") {
        Some("which looks like a whole subject; write only what follows CN=")
    } else if name.contains('*') {
        Some("but `*` is no wildcard here; give each name an entry of its own")
    } else if has_file_ending || name.starts_with('/') {
        Some("which looks like a file; write a name that the certificate holds")
    } else {
        None
    }
}
