//! No advisory warns of nothing, and each message is safe to print.
#![no_main]

use libfuzzer_sys::fuzz_target;
use outgate_packages::{Advisory, osv};

fuzz_target!(|text: &str| {
    let mut messages = Vec::new();
    match osv::read(text) {
        Ok(record) => {
            for (_, advisory) in &record.advisories {
                check_advisory(advisory);
                messages.push(advisory.id.to_string());
            }
            messages.extend(record.invalid_names);
        }
        Err(error) => messages.push(error.to_string()),
    }
    assert!(!messages.concat().contains(char::is_control));
});

fn check_advisory(advisory: &Advisory) {
    assert!(!advisory.versions.is_empty() || !advisory.spans.is_empty());
    let starts = advisory.spans.iter().flat_map(|span| &span.introduced);
    for version in advisory.versions.iter().chain(starts) {
        assert!(advisory.affects(version), "{version} is not affected");
    }
}
