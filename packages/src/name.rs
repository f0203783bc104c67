//! The name of a package, compared as its registry compares it.

use std::fmt;
use std::hash::{Hash, Hasher};

use packageurl::PackageUrl;

use crate::{Ecosystem, Version};

/// npm's limit. The other registries' names are shorter.
pub(crate) const MAX_NAME: usize = 214;

/// A valid name of a package. Two spellings that the registry takes for one package are equal.
#[derive(Clone, Debug)]
pub struct Name {
    ecosystem: Ecosystem,
    written: Box<str>,
    normal: Box<str>,
}

/// The text is no name in that registry.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not the name of a package in {ecosystem}")]
pub struct NameError {
    ecosystem: Ecosystem,
    text: String,
}

impl Name {
    /// Checks `text` against the registry's rules for names.
    pub fn parse(ecosystem: Ecosystem, text: &str) -> Result<Self, NameError> {
        let is_valid = match ecosystem {
            Ecosystem::Npm => is_npm_name(text),
            Ecosystem::PyPi => is_made_of(text, "-_."),
            Ecosystem::Cargo => is_made_of(text, "-_"),
        };
        if !is_valid || text.len() > MAX_NAME {
            let text = text.chars().take(MAX_NAME).collect();
            return Err(NameError { ecosystem, text });
        }
        Ok(Self {
            ecosystem,
            written: text.into(),
            normal: normalise(ecosystem, text).into(),
        })
    }

    /// The kind of registry that the package is in.
    pub fn ecosystem(&self) -> Ecosystem {
        self.ecosystem
    }

    /// The name as it was spelt.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// The spelling that all equal names share.
    pub fn normal(&self) -> &str {
        &self.normal
    }

    /// The package URL of the package as a whole, such as `pkg:npm/name`.
    pub fn package_url(&self) -> String {
        self.package_url_at(None)
    }

    pub(crate) fn package_url_at(&self, version: Option<&Version>) -> String {
        let (scope, name) = match self.shown().split_once('/') {
            Some((scope, name)) => (Some(scope), name),
            None => (None, self.shown()),
        };
        let build = || {
            // Under npm's type the library would lower the case, and so name another package.
            let mut url = PackageUrl::new("generic", name)?;
            if let Some(scope) = scope {
                url.with_namespace(scope)?;
            }
            if let Some(version) = version {
                url.with_version(version.as_str())?;
            }
            Ok::<_, packageurl::Error>(url.to_string())
        };
        let url = build().expect("a valid name is fit for a package URL");
        url.replacen("generic", self.ecosystem.as_str(), 1)
    }

    /// A wheel spells its package otherwise than the listing does, so PyPI's names are shown in
    /// their normal form.
    fn shown(&self) -> &str {
        match self.ecosystem {
            Ecosystem::PyPi => &self.normal,
            Ecosystem::Npm | Ecosystem::Cargo => &self.written,
        }
    }
}

/// npm tells `JSONStream` from `jsonstream`. PyPI follows PEP 503. cargo's registry ignores case,
/// and takes `_` for `-`.
pub(crate) fn normalise(ecosystem: Ecosystem, text: &str) -> String {
    match ecosystem {
        Ecosystem::Npm => text.to_owned(),
        Ecosystem::Cargo => text.to_ascii_lowercase().replace('_', "-"),
        Ecosystem::PyPi => {
            let mut normal = String::with_capacity(text.len());
            for character in text.chars() {
                if !"-_.".contains(character) {
                    normal.push(character.to_ascii_lowercase());
                } else if !normal.ends_with('-') {
                    normal.push('-');
                }
            }
            normal
        }
    }
}

fn is_npm_name(text: &str) -> bool {
    // Old packages have these marks in their names.
    let is_part = |part: &str| is_made_of(part, "-_.~!*'()");
    match text.strip_prefix('@') {
        Some(scoped) => scoped
            .split_once('/')
            .is_some_and(|(scope, name)| is_part(scope) && is_part(name)),
        None => is_part(text) && !text.starts_with('.'),
    }
}

/// A name needs a letter or a digit, so it is never `..` or `-`.
fn is_made_of(text: &str, marks: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    text.chars().all(is_allowed) && text.chars().any(|c| c.is_ascii_alphanumeric())
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.ecosystem == other.ecosystem && self.normal == other.normal
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ecosystem.hash(state);
        self.normal.hash(state);
    }
}

/// The form that a policy uses, such as `npm:@corp/name`.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.ecosystem, self.shown())
    }
}
