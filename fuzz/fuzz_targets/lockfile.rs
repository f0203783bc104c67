//! Each release of a lockfile reads back as itself, no URL keeps a login, and each message is safe
//! to print.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_packages::{LockedRelease, Name, Version, lockfile};

fuzz_target!(|text: &str| {
    match lockfile::read(text) {
        Ok(read) => {
            for entry in &read.releases {
                assert_eq!(entry.release.name.ecosystem(), read.format.ecosystem());
                check_entry(entry);
            }
            for entry in &read.left_out {
                check_message(&entry.to_string());
            }
        }
        Err(error) => check_message(&error.to_string()),
    }
});

fn check_entry(entry: &LockedRelease) {
    let release = &entry.release;
    let ecosystem = release.name.ecosystem();
    let name = Name::parse(ecosystem, release.name.normal());
    assert_eq!(name.expect("a normal name is valid"), release.name);
    let version = Version::parse(ecosystem, release.version.as_str());
    assert_eq!(version.expect("it was valid before"), release.version);
    check_message(&release.package_url());
    for url in entry.files.iter().chain(&entry.index) {
        assert!(matches!(url.scheme(), "http" | "https"));
        assert!(url.username().is_empty() && url.password().is_none());
        assert!(url.fragment().is_none());
    }
}

fn check_message(message: &str) {
    assert!(message.len() < 4096 && !message.contains(char::is_control));
}
