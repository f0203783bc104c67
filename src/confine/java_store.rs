//! Java's trust stores.
//!
//! A store is in JKS or PKCS#12 form. Java reads either one whichever type it expects, so the
//! sandbox's copy is always JKS, which is the simpler.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use p12_keystore::Pkcs12Archive;

use crate::context::Context;

/// Every system's trust store has this password, or none.
pub(super) const DEFAULT_PASSWORD: &str = "changeit";
const SYSTEM_STORES: &str = "/etc/ssl/certs/java/cacerts|/etc/pki/java/cacerts\
    |/etc/pki/ca-trust/extracted/java/cacerts";
const STORES_IN_A_JDK: &[&str] = &[
    "lib/security/cacerts",
    "lib/security/jssecacerts",
    "jre/lib/security/cacerts",
];

/// The magic number, and version 2.
const JKS_HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const PRIVATE_KEY_TAG: usize = 1;
const CERTIFICATE_TAG: u32 = 2;
const DATE: [u8; 8] = [0; 8];
const SALT: &[u8] = b"Mighty Aphrodite";

/// Where the system, `JAVA_HOME` and the `java` on `PATH` may keep their stores.
pub(super) fn usual_paths(context: &Context) -> Vec<PathBuf> {
    let mut homes = context.all_paths("$JAVA_HOME");
    let programs = context.all_paths("$PATH/java");
    if let Some(java) = programs.iter().find_map(|java| java.canonicalize().ok())
        && let Some(home) = java.ancestors().nth(2)
    {
        homes.push(home.to_owned());
    }
    let mut paths = context.all_paths(SYSTEM_STORES);
    for home in homes {
        paths.extend(STORES_IN_A_JDK.iter().map(|store| home.join(store)));
    }
    paths
}

/// The trusted certificates in a store, in DER form.
pub(super) fn certificates(store: &[u8], password: &str) -> Result<Vec<Vec<u8>>> {
    if let Some(entries) = store.strip_prefix(JKS_HEADER) {
        return Fields(entries).certificates().context("it is cut short");
    }
    let archive = Pkcs12Archive::from_pkcs12(store, password)?;
    let trusted = archive.certs.iter().filter(|bag| bag.trusted);
    Ok(trusted.map(|bag| bag.cert.as_der().to_owned()).collect())
}

/// The format is a header with a count, the entries, and then a digest that is keyed by the password.
pub(super) fn to_jks(certificates: &[Vec<u8>], password: &str) -> Result<Vec<u8>> {
    let mut store = JKS_HEADER.to_owned();
    store.extend(u32::try_from(certificates.len())?.to_be_bytes());
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(CERTIFICATE_TAG.to_be_bytes());
        put_text(&mut store, &format!("root-{number}"))?;
        store.extend(DATE);
        put_text(&mut store, "X.509")?;
        store.extend(u32::try_from(certificate.len())?.to_be_bytes());
        store.extend(certificate);
    }
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let keyed = [&password, SALT, &store].concat();
    store.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &keyed).as_ref());
    Ok(store)
}

fn put_text(store: &mut Vec<u8>, text: &str) -> Result<()> {
    store.extend(u16::try_from(text.len())?.to_be_bytes());
    store.extend(text.bytes());
    Ok(())
}

/// The part of a JKS store that has yet to be read.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn certificates(mut self) -> Option<Vec<Vec<u8>>> {
        let mut certificates = Vec::new();
        for _ in 0..self.number()? {
            let tag = self.number()?;
            let _alias = self.text()?;
            self.0.split_off(..DATE.len())?;
            if tag == PRIVATE_KEY_TAG {
                let _key = self.bytes()?;
                for _ in 0..self.number()? {
                    self.certificate()?;
                }
            } else {
                certificates.push(self.certificate()?.to_owned());
            }
        }
        Some(certificates)
    }

    fn certificate(&mut self) -> Option<&'a [u8]> {
        let _kind = self.text()?;
        self.bytes()
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.0.split_off(..2)?.try_into().ok()?);
        self.0.split_off(..usize::from(length))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length)
    }

    fn number(&mut self) -> Option<usize> {
        let number = u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?);
        number.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use outgate_proxy::Authority;
    use p12_keystore::{Certificate, KeyStore, KeyStoreEntry};

    use super::*;

    #[test]
    fn a_jks_store_gives_back_its_certificates() {
        let written = [b"first".to_vec(), b"second".to_vec()];
        let store = to_jks(&written, DEFAULT_PASSWORD).unwrap();
        assert_eq!(certificates(&store, DEFAULT_PASSWORD).unwrap(), written);
    }

    #[test]
    fn a_jks_store_that_is_cut_short_is_an_error() {
        let store = to_jks(&[b"first".to_vec()], DEFAULT_PASSWORD).unwrap();
        assert!(certificates(&store[..30], DEFAULT_PASSWORD).is_err());
    }

    #[test]
    fn a_pkcs12_store_gives_its_certificates() {
        let root = Authority::generate().unwrap().certificate_der().to_vec();
        let mut store = KeyStore::new();
        let entry = KeyStoreEntry::Certificate(Certificate::from_der(&root).unwrap());
        store.add_entry("root", entry);
        let store = store.writer("own").write().unwrap();
        assert_eq!(certificates(&store, "own").unwrap(), [root]);
    }
}
