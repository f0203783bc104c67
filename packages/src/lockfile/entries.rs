//! What the readers of all formats collect.

use std::fmt;

use foldhash::HashSet;
use percent_encoding::percent_decode_str;
use url::Url;

use super::error::Format;
use crate::printable::printable;
use crate::{LockedRelease, Name, Release, Version};

/// What a lockfile names.
///
/// Workspaces, local files and packages that come inside another package need no network, and are
/// in neither list.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lockfile {
    /// The format that it is in.
    pub format: Format,
    /// The entries that come from a registry, each once.
    pub releases: Vec<LockedRelease>,
    /// The other entries that have to be fetched.
    pub left_out: Vec<LeftOut>,
}

/// An entry that admits nothing from a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeftOut {
    /// The package's name. It is safe to print.
    pub name: String,
    /// Why it admits nothing.
    pub reason: LeftOutReason,
}

/// Why an entry admits nothing from a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeftOutReason {
    /// It comes from git, or from a URL that is no registry's file.
    NotFromRegistry,
    /// Its name, its version or one of its URLs is missing or not valid.
    Invalid,
}

/// A lockfile while it is being read.
pub(super) struct Entries {
    format: Format,
    releases: Vec<LockedRelease>,
    left_out: Vec<LeftOut>,
}

impl Entries {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            releases: Vec::new(),
            left_out: Vec::new(),
        }
    }

    /// Adds a release from a registry.
    pub(super) fn add(&mut self, name: &str, version: &str, files: &[&str], index: Option<&str>) {
        match self.parse(name, version, files, index) {
            Some(release) => self.releases.push(release),
            None => self.leave_out(name, LeftOutReason::Invalid),
        }
    }

    /// Adds a package that the project asks for by its URL. A registry's file is named for its
    /// version. Any other archive must not admit the registry's package of the same name.
    pub(super) fn add_by_url(&mut self, name: &str, version: &str, url: &str) {
        if !version.is_empty() && file_name(url).is_some_and(|file| file.contains(version)) {
            self.add(name, version, &[url], None);
        } else {
            self.leave_out(name, LeftOutReason::NotFromRegistry);
        }
    }

    pub(super) fn leave_out(&mut self, name: &str, reason: LeftOutReason) {
        let name = printable(name);
        self.left_out.push(LeftOut { name, reason });
    }

    pub(super) fn finish(self) -> Lockfile {
        Lockfile {
            format: self.format,
            releases: without_repeats(self.releases),
            left_out: without_repeats(self.left_out),
        }
    }

    fn parse(
        &self,
        name: &str,
        version: &str,
        files: &[&str],
        index: Option<&str>,
    ) -> Option<LockedRelease> {
        let ecosystem = self.format.ecosystem();
        // npm copies a version such as `v1.0.0` from the package, and the registry lists it bare.
        let version = version.trim_start_matches(['=', 'v']);
        let release = Release {
            name: Name::parse(ecosystem, name).ok()?,
            version: Version::parse(ecosystem, version).ok()?,
        };
        let files: Option<Vec<Url>> = files.iter().map(|file| web_url(file)).collect();
        let index = match index {
            Some(index) => Some(web_url(index)?),
            None => None,
        };
        Some(LockedRelease {
            release,
            files: files?,
            index,
        })
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            LeftOutReason::NotFromRegistry => "does not come from a registry",
            LeftOutReason::Invalid => "lacks a valid name, version or URL",
        };
        write!(f, "{} {reason}", self.name)
    }
}

/// Whether `text` is meant as an HTTP or HTTPS URL.
pub(super) fn is_web(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http")
    })
}

/// The last part of a URL's path, decoded.
pub(super) fn file_name(url: &str) -> Option<String> {
    let url = web_url(url)?;
    let last = url.path_segments()?.next_back()?;
    Some(percent_decode_str(last).decode_utf8().ok()?.into_owned())
}

fn web_url(text: &str) -> Option<Url> {
    if !is_web(text) {
        return None;
    }
    let mut url = Url::parse(text).ok()?;
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    url.set_fragment(None);
    Some(url)
}

fn without_repeats<T: Eq + std::hash::Hash>(items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::default();
    let are_first: Vec<bool> = items.iter().map(|item| seen.insert(item)).collect();
    let marked = items.into_iter().zip(are_first);
    marked
        .filter_map(|(item, is_first)| is_first.then_some(item))
        .collect()
}
