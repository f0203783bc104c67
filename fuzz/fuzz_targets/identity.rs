//! A login reads the same in HTTP and in SOCKS5. A certificate has no name that is not in its bytes.
#![no_main]

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use libfuzzer_sys::fuzz_target;
use outgate_proxy::CertificateName;
use outgate_proxy::parsers::{CertificateNames, Login, Parsed, parse_login};

/// The seed has this name.
const NAME: &str = "ci.example.com";

fuzz_target!(|bytes: &[u8]| {
    Login::from_field(bytes);
    if let Parsed::Whole(login, length) = parse_login(bytes) {
        // The version comes first, and each of the two fields follows its length.
        let (user, rest) = bytes[2..length].split_at(usize::from(bytes[1]));
        let password = &rest[1..];
        assert_eq!(password.len(), usize::from(rest[0]));
        assert_eq!(parse_login(&bytes[..length - 1]), Parsed::NeedMore);
        if !user.contains(&b':') {
            let encoded = BASE64_STANDARD.encode([user, b":", password].concat());
            let field = format!("Basic {encoded}");
            assert_eq!(Login::from_field(field.as_bytes()), login);
        }
        assert_ne!(Login::new(user, &[password, b"\0"].concat()), login);
    }
    if let Some(names) = CertificateNames::read(bytes)
        && names.contains(&CertificateName::Any(NAME.to_owned()))
    {
        let mut pieces = bytes.windows(NAME.len());
        assert!(pieces.any(|piece| piece.eq_ignore_ascii_case(NAME.as_bytes())));
    }
});
