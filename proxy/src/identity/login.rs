//! The user and password that a client sends to the proxy.

use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

/// A password, of which only a hash is kept. Comparing two takes the same time whatever they hold,
/// and however long they are.
#[derive(Clone)]
pub struct Password(Digest);

/// What a client claims. Its user is never shown either, because people mix up the two fields.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub(super) user: Box<str>,
    pub(super) password: Password,
}

impl Password {
    /// Hashes `password`.
    pub fn new(password: impl AsRef<[u8]>) -> Self {
        Self(digest(&SHA256, password.as_ref()))
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        verify_slices_are_equal(self.0.as_ref(), other.0.as_ref()).is_ok()
    }
}

impl Login {
    /// A user that is not UTF-8 becomes the empty name, which no client has.
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        Self {
            user: str::from_utf8(user).unwrap_or_default().into(),
            password: Password::new(password),
        }
    }

    /// Reads the value of `Proxy-Authorization` (RFC 7617). Anything but a Basic login is a wrong one.
    pub fn from_field(value: &[u8]) -> Self {
        let pair = decode_basic(value).unwrap_or_default();
        match pair.iter().position(|&byte| byte == b':') {
            Some(colon) => Self::new(&pair[..colon], &pair[colon + 1..]),
            None => Self::new(b"", b""),
        }
    }
}

fn decode_basic(value: &[u8]) -> Option<Vec<u8>> {
    const SCHEME: &[u8] = b"basic ";
    let (scheme, encoded) = value.trim_ascii().split_at_checked(SCHEME.len())?;
    if !scheme.eq_ignore_ascii_case(SCHEME) {
        return None;
    }
    STANDARD_PAD_INDIFFERENT.decode(encoded.trim_ascii()).ok()
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Password").finish_non_exhaustive()
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_a_colon() {
        for value in ["Basic Y2k6YTpiYw==", " bASIC  Y2k6YTpiYw "] {
            let login = Login::from_field(value.as_bytes());
            assert_eq!(login, Login::new(b"ci", b"a:bc"), "{value}");
            assert_ne!(login, Login::new(b"ci", b"a:b"), "{value}");
        }
    }

    #[test]
    fn anything_but_a_basic_login_names_no_user() {
        for value in ["", "Basic", "Basic Y2k=", "Basic !", "Bearer Y2k6YQ=="] {
            assert_eq!(&*Login::from_field(value.as_bytes()).user, "", "{value}");
        }
    }
}
