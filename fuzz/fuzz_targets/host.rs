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
    for target in [Target::parse(text, Some(443)), Target::from_url(text)]
        .into_iter()
        .flatten()
    {
        check_spelling(&target.host);
        assert_ne!(target.port, 0);
        assert_eq!(target.to_string().parse().as_ref(), Ok(&target));
        assert_eq!(
            Target::from_url(&format!("https://user@{target}/path")),
            Ok(target)
        );
    }
});

fn check_spelling(host: &Host) {
    let text = host.to_string();
    assert_eq!(text.parse().as_ref(), Ok(host));
    match host {
        Host::Address(address) => assert_eq!(*address, address.to_canonical()),
        Host::Name(_) => {
            assert!(
                text.bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
            );
            assert!(
                text.len() <= 253 && text.split('.').all(|label| (1..=63).contains(&label.len()))
            );
            assert!(!text.starts_with('-') && text.parse::<IpAddr>().is_err());
            assert_eq!(format!("{text}.").parse().as_ref(), Ok(host));
        }
    }
}
