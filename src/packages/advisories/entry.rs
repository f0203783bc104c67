//! One advisory about one package, as an index stores it.

use anyhow::Result;
use outgate_packages::{Advisory, Ecosystem, End, Name, Span, Version};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    ecosystem: &'a str,
    /// The spelling that all equal names share.
    name: &'a str,
    id: &'a str,
    versions: Vec<&'a str>,
    spans: Vec<(Option<&'a str>, StoredEnd<'a>)>,
}

#[derive(Serialize, Deserialize)]
enum StoredEnd<'a> {
    Open,
    Fixed(&'a str),
    LastAffected(&'a str),
}

impl<'a> Entry<'a> {
    pub(super) fn new(name: &'a Name, advisory: &'a Advisory) -> Self {
        let stored = |span: &'a Span| {
            let end = match &span.end {
                End::Open => StoredEnd::Open,
                End::Fixed(version) => StoredEnd::Fixed(version.as_str()),
                End::LastAffected(version) => StoredEnd::LastAffected(version.as_str()),
            };
            (span.introduced.as_ref().map(Version::as_str), end)
        };
        Self {
            ecosystem: name.ecosystem().as_str(),
            name: name.normal(),
            id: &advisory.id,
            versions: advisory.versions.iter().map(Version::as_str).collect(),
            spans: advisory.spans.iter().map(stored).collect(),
        }
    }

    pub(super) fn is_about(&self, name: &Name) -> bool {
        self.name == name.normal() && self.ecosystem == name.ecosystem().as_str()
    }

    pub(super) fn advisory(&self, ecosystem: Ecosystem) -> Result<Advisory> {
        let parse = |text: &str| Version::parse(ecosystem, text);
        let mut spans = Vec::new();
        for (introduced, end) in &self.spans {
            let introduced = introduced.map(parse).transpose()?;
            let end = match end {
                StoredEnd::Open => End::Open,
                StoredEnd::Fixed(text) => End::Fixed(parse(text)?),
                StoredEnd::LastAffected(text) => End::LastAffected(parse(text)?),
            };
            spans.push(Span { introduced, end });
        }
        let versions = self.versions.iter().map(|text| parse(text));
        Ok(Advisory {
            id: self.id.into(),
            versions: versions.collect::<Result<_, _>>()?,
            spans,
        })
    }
}
