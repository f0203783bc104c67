//! A host has one spelling, which reads back as the same host.
#![no_main]

use std::net::IpAddr;

use libfuzzer_sys::fuzz_target;
use outgate_matcher::{Host, Target};

fuzz_target!(|text: &str| {
    if let Ok(host) = text.parse::<Host>() {
        check_spelling(&host);
        assert_eq!(text.to_ascii_uppercase().parse(), Ok(host));
    }
    if let Ok(target) = Target::parse(text, Some(443)) {
        check_target(target);
    }
    if let Ok(target) = Target::from_url(text) {
        check_target(target);
    }
});

fn check_target(target: Target) {
    check_spelling(&target.host);
    assert_ne!(target.port, 0);
    assert_eq!(target.to_string().parse().as_ref(), Ok(&target));
    let url = format!("https://user@{target}/path");
    assert_eq!(Target::from_url(&url), Ok(target));
}

fn check_spelling(host: &Host) {
    let text = host.to_string();
    assert_eq!(text.parse().as_ref(), Ok(host));
    match host {
        Host::Address(address) => assert_eq!(*address, address.to_canonical()),
        Host::Name(_) => {
            check_name(&text);
            assert_eq!(format!("{text}.").parse().as_ref(), Ok(host));
        }
    }
}

fn check_name(name: &str) {
    assert!(name.len() <= 253);
    assert!(!name.starts_with('-'));
    assert!(name.parse::<IpAddr>().is_err());
    for label in name.split('.') {
        assert!((1..=63).contains(&label.len()));
        for byte in label.bytes() {
            assert!(matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
        }
    }
}
