//! Keeps the secrets that the proxy sent to an origin out of that origin's response fields.

use hyper::HeaderMap;
use percent_encoding::percent_decode;

/// The texts that a client must not see.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    texts: Vec<String>,
    swaps: Vec<Swap>,
}

/// A text that the client offered, and the one that the origin was sent in its place.
#[derive(Clone)]
pub(crate) struct Swap {
    pub(crate) real: String,
    pub(crate) offered: String,
}

impl Secrets {
    pub(crate) fn add(&mut self, secret: String) {
        // An empty text would be found in every field.
        if !secret.is_empty() {
            self.texts.push(secret);
        }
    }

    pub(crate) fn note_swap(&mut self, real: &str, offered: &str) {
        self.swaps.push(Swap {
            real: real.to_owned(),
            offered: offered.to_owned(),
        });
    }

    pub(crate) fn swaps(&self) -> &[Swap] {
        &self.swaps
    }

    pub(crate) fn has_swaps(&self) -> bool {
        !self.swaps.is_empty()
    }

    /// Removes every field whose name or value holds a secret, plain or percent-encoded.
    pub(crate) fn scrub(&self, headers: &mut HeaderMap) {
        let mut tainted = Vec::new();
        for (name, value) in headers.iter() {
            if self.appear_in(name.as_ref()) || self.appear_in(value.as_bytes()) {
                tainted.push(name.clone());
            }
        }
        for name in tainted {
            headers.remove(name);
        }
    }

    pub(crate) fn appear_in(&self, text: &[u8]) -> bool {
        let decoded: Vec<u8> = percent_decode(text).collect();
        self.texts
            .iter()
            .any(|secret| contains(text, secret) || contains(&decoded, secret))
    }
}

/// Case is ignored, because field names lose theirs.
fn contains(text: &[u8], secret: &str) -> bool {
    text.windows(secret.len())
        .any(|window| window.eq_ignore_ascii_case(secret.as_bytes()))
}
