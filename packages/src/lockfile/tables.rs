//! What the lockfiles in TOML have in common.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::entries::is_web;
use super::error::LockfileError;
use super::limits;

pub(super) struct Document<'a> {
    text: &'a str,
    root: Spanned<DeTable<'a>>,
}

/// One file of a Python package. A local one has no URL.
#[derive(Deserialize)]
pub(super) struct Distribution {
    pub(super) url: Option<String>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, LockfileError> {
        limits::check_toml(text)?;
        match DeTable::parse(text) {
            Ok(root) => Ok(Self { text, root }),
            Err(error) if text.contains("[[package") => Err(malformed(text, &error)),
            Err(_) => Err(LockfileError::Unrecognised),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.root.get_ref().keys().map(|key| key.get_ref().as_ref())
    }

    pub(super) fn get(&self, key: &str) -> Option<&DeValue<'a>> {
        Some(self.root.get_ref().get(key)?.get_ref())
    }

    /// The value at `key`, if it is a string or a whole number.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            DeValue::String(text) => Some(text),
            DeValue::Integer(number) => Some(number.as_str()),
            _ => None,
        }
    }

    pub(super) fn read<T: DeserializeOwned>(self) -> Result<T, LockfileError> {
        T::deserialize(Deserializer::from(self.root)).map_err(|error| malformed(self.text, &error))
    }
}

/// The URLs of those files that are not local.
pub(super) fn web_files<'a>(
    sdist: Option<&'a Distribution>,
    wheels: &'a [Distribution],
) -> Vec<&'a str> {
    let files = sdist.into_iter().chain(wheels);
    let urls = files.filter_map(|file| file.url.as_deref());
    urls.filter(|url| is_web(url)).collect()
}

/// The error's own text would quote the line, which can hold a login.
fn malformed(text: &str, error: &toml::de::Error) -> LockfileError {
    let Some(span) = error.span() else {
        return LockfileError::malformed(error.message());
    };
    let before = text.bytes().take(span.start);
    let line = before.filter(|byte| *byte == b'\n').count() + 1;
    LockfileError::at_line(line, error.message())
}
