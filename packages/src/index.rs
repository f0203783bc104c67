//! Where a registry keeps its listings.

use url::Url;

use crate::Ecosystem;

/// The URL that a package manager is set up with. Its listings lie right under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    /// `None` is the registry of another kind of manager, which may share a host with the others.
    pub ecosystem: Option<Ecosystem>,
    url: Url,
}

/// The text is no URL of an index.
#[derive(Debug, thiserror::Error)]
#[error("an index is an http or https URL, such as https://packages.example.com/npm/")]
pub struct IndexError;

impl Index {
    /// Reads a URL as managers write it. Any login, query and `sparse+` are dropped.
    pub fn parse(ecosystem: Option<Ecosystem>, text: &str) -> Result<Self, IndexError> {
        let text = text.trim();
        let text = text.strip_prefix("sparse+").unwrap_or(text);
        let mut url = Url::parse(text).map_err(|_| IndexError)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(IndexError);
        }
        url.set_username("").map_err(|()| IndexError)?;
        url.set_password(None).map_err(|()| IndexError)?;
        url.set_query(None);
        url.set_fragment(None);
        let folder = format!("{}/", url.path().trim_end_matches('/'));
        url.set_path(&folder);
        Ok(Self { ecosystem, url })
    }

    /// Whether `url` lies under the index.
    pub fn contains(&self, url: &Url) -> bool {
        url.host() == self.url.host()
            && url.port_or_known_default() == self.url.port_or_known_default()
            && url.path().starts_with(self.url.path())
    }

    /// The URL, which ends in a slash.
    pub fn url(&self) -> &Url {
        &self.url
    }
}
