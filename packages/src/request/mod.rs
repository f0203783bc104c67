//! Works out from a URL what a client is asking a registry for.
//!
//! Mirrors put their registries under any path, so a URL is read from its end.

mod address;
mod file;
mod layout;
#[cfg(test)]
mod tests;

use outgate_matcher::RequestPath;
use percent_encoding::percent_decode_str;
use url::Url;

pub use self::address::{Address, has_needless_escapes, is_as_sent, is_metadata};
pub(crate) use self::file::python_readings;
pub use self::layout::{
    ConfigError, DownloadTemplate, config_url, index_above, is_in_registry, listing_url, notes_url,
    tarball_url, usual_indexes,
};
use crate::{Ecosystem, Index, Name, Release, Version};

/// The routes under npm's `/-/` that give no package's contents or versions.
const NPM_SERVICES: &[&[&str]] = &[
    &["ping"],
    &["whoami"],
    &["v1", "search"],
    &["npm", "v1", "keys"],
    &["npm", "v1", "attestations"],
];

/// What a URL stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A file of this release.
    File(Release),
    /// A file whose URL does not say which release it belongs to. It may be one of these packages.
    UnnamedFile(Vec<Name>),
    /// The list of a package's releases.
    Listing {
        /// The package.
        name: Name,
        /// The index that it lies under.
        index: Url,
    },
    /// A description of a package or of one version. It is JSON, and no resolver picks from it.
    Notes(Name, Option<Version>),
    /// The `config.json` of the cargo registry at this index.
    CargoConfig(Url),
    /// npm's audit, which is a POST.
    Audit,
    /// One of npm's other routes, such as its search.
    Service,
    /// Something in the registry of another kind of manager.
    Foreign,
    /// Origins could read the path in different ways.
    Ambiguous,
    /// None of these.
    Unknown,
}

impl Subject {
    /// Reads a URL on a host that serves `kinds` of packages. `indexes` may be on any host.
    pub fn of(url: &Url, kinds: &[Ecosystem], indexes: &[Index]) -> Self {
        let closest = closest_indexes(url, indexes);
        let Some(path) = Path::read(url, closest.first().copied()) else {
            return Self::Ambiguous;
        };
        let segments: Vec<&str> = path.segments.iter().map(String::as_str).collect();
        let indexed: Vec<_> = closest.iter().filter_map(|index| index.ecosystem).collect();
        let is_foreign = !closest.is_empty() && indexed.is_empty();
        // Other registries have archives that are named like Python's sources. But one at the root
        // of a host would cover the real ones there.
        if is_foreign && path.root.path() != "/" && file::is_source_archive(&segments) {
            return Self::Foreign;
        }

        // An index does not cut a file's name short, as `/@scope/` would.
        let whole = path.whole();
        let whole: Vec<&str> = whole.iter().map(String::as_str).collect();
        if let Some(release) = kinds
            .iter()
            .find_map(|&kind| file::release_of(kind, &whole))
        {
            return Self::File(release);
        }
        if is_foreign {
            return Self::Foreign;
        }
        for kind in most_particular_first(&indexed) {
            if let Some((name, 0)) = listing_in(kind, &segments, Place::UnderIndex) {
                let index = path.root;
                return Self::Listing { name, index };
            }
        }
        if file::goes_past_a_file(&whole) {
            return Self::Ambiguous;
        }
        if let Some(guesses) = file::guess_names(kinds, &whole) {
            return Self::UnnamedFile(guesses);
        }
        let mut likeliest = most_particular_first(&indexed).chain(most_particular_first(kinds));
        let document = likeliest.find_map(|kind| Self::of_document(kind, &segments, &path));
        document.unwrap_or(Self::Unknown)
    }

    /// The kind of registry that has such a thing, if that is one of the three.
    pub fn ecosystem(&self) -> Option<Ecosystem> {
        match self {
            Self::File(Release { name, .. })
            | Self::Listing { name, .. }
            | Self::Notes(name, _) => Some(name.ecosystem()),
            Self::CargoConfig(_) => Some(Ecosystem::Cargo),
            Self::Service | Self::Audit => Some(Ecosystem::Npm),
            Self::UnnamedFile(_) | Self::Foreign | Self::Ambiguous | Self::Unknown => None,
        }
    }

    /// The index that it lies right under, if it is something that does.
    pub fn index(&self) -> Option<&Url> {
        match self {
            Self::Listing { index, .. } | Self::CargoConfig(index) => Some(index),
            _ => None,
        }
    }

    fn of_document(kind: Ecosystem, segments: &[&str], path: &Path) -> Option<Self> {
        let special = match (kind, segments) {
            (Ecosystem::Cargo, [start @ .., "config.json"]) => {
                Some(Self::CargoConfig(path.folder(start.len())))
            }
            (Ecosystem::PyPi, [.., "pypi", name, "json"]) => {
                Some(Self::Notes(Name::parse(kind, name).ok()?, None))
            }
            (Ecosystem::PyPi, [.., "pypi", name, version, "json"]) => {
                let version = Version::parse(kind, version).ok()?;
                Some(Self::Notes(Name::parse(kind, name).ok()?, Some(version)))
            }
            (Ecosystem::Npm, _) if is_npm_audit(segments) => Some(Self::Audit),
            (Ecosystem::Npm, _) if is_npm_service(segments) => Some(Self::Service),
            (Ecosystem::Npm, [start @ .., last]) => npm_manifest(start, last),
            _ => None,
        };
        if special.is_some() {
            return special;
        }
        let (name, depth) = listing_in(kind, segments, Place::Anywhere)?;
        let index = path.folder(depth);
        Some(Self::Listing { name, index })
    }
}

/// A URL's path, as a folder and the decoded segments under it.
struct Path {
    root: Url,
    segments: Vec<String>,
}

impl Path {
    /// The part that spells an index is taken as it is. GitLab's have an escaped slash there.
    fn read(url: &Url, index: Option<&Index>) -> Option<Self> {
        let start = index.map_or("/", |index| index.url().path());
        let rest = url.path().get(start.len() - 1..)?;
        let rest = RequestPath::parse(rest).ok()?;
        let mut root = url.clone();
        root.set_path(start);
        root.set_query(None);
        Some(Self {
            root,
            segments: rest.as_str().split('/').skip(1).map(Into::into).collect(),
        })
    }

    /// All the decoded segments, with those of the folder.
    fn whole(&self) -> Vec<String> {
        let root = percent_decode_str(self.root.path()).decode_utf8_lossy();
        let above = root.split('/').filter(|segment| !segment.is_empty());
        above.map(Into::into).chain(self.segments.clone()).collect()
    }

    /// The URL of the folder that the first `depth` segments make.
    fn folder(&self, depth: usize) -> Url {
        let mut folder = self.root.clone();
        if let Ok(mut path) = folder.path_segments_mut() {
            path.pop_if_empty().extend(&self.segments[..depth]).push("");
        }
        folder
    }
}

/// Of the indexes that `url` lies under, those with the longest path.
fn closest_indexes<'a>(url: &Url, indexes: &'a [Index]) -> Vec<&'a Index> {
    let length = |index: &Index| index.url().path().len();
    let mut above: Vec<_> = indexes.iter().filter(|one| one.contains(url)).collect();
    let longest = above.iter().map(|index| length(index)).max();
    above.retain(|index| Some(length(index)) == longest);
    above
}

/// Nearly any path could be one of npm's listings, and few could be one of cargo's.
fn most_particular_first(kinds: &[Ecosystem]) -> impl Iterator<Item = Ecosystem> {
    let order = [Ecosystem::Cargo, Ecosystem::PyPi, Ecosystem::Npm];
    order.into_iter().filter(|kind| kinds.contains(kind))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    UnderIndex,
    Anywhere,
}

/// The package whose listing the path ends in, and the number of segments before that ending.
fn listing_in(kind: Ecosystem, segments: &[&str], place: Place) -> Option<(Name, usize)> {
    let (name, depth) = match (kind, segments) {
        (Ecosystem::Npm, _) => return npm_name_ending(segments),
        (Ecosystem::PyPi, [start @ .., name, ""]) => (name, start.len()),
        (Ecosystem::PyPi, [.., "simple", name]) => (name, segments.len() - 1),
        (Ecosystem::PyPi, [name]) if place == Place::UnderIndex => (name, 0),
        (Ecosystem::Cargo, [start @ .., name]) => {
            let folders = layout::cargo_folders(&Name::parse(kind, name).ok()?);
            let folders = folders.to_ascii_lowercase();
            let folders: Vec<_> = folders.split('/').collect();
            (name, start.strip_suffix(folders.as_slice())?.len())
        }
        _ => return None,
    };
    Some((Name::parse(kind, name).ok()?, depth))
}

/// The name that `segments` end in, and the number of segments before it.
fn npm_name_ending(segments: &[&str]) -> Option<(Name, usize)> {
    let (text, depth) = match segments {
        [start @ .., scope, name] if scope.starts_with('@') => {
            (format!("{scope}/{name}"), start.len())
        }
        [start @ .., name] => ((*name).to_owned(), start.len()),
        [] => return None,
    };
    Some((Name::parse(Ecosystem::Npm, &text).ok()?, depth))
}

/// Corepack asks for `NAME/VERSION` and `NAME/latest`.
fn npm_manifest(start: &[&str], last: &str) -> Option<Subject> {
    let version = match last {
        "latest" => None,
        _ => Some(Version::parse(Ecosystem::Npm, last).ok()?),
    };
    let (name, _) = npm_name_ending(start)?;
    Some(Subject::Notes(name, version))
}

fn is_npm_audit(segments: &[&str]) -> bool {
    let path = segments.join("/");
    let route = path.rsplit_once("-/npm/v1/security/");
    matches!(
        route,
        Some((_, "advisories/bulk" | "audits" | "audits/quick"))
    )
}

fn is_npm_service(segments: &[&str]) -> bool {
    let Some(mark) = segments.iter().rposition(|&segment| segment == "-") else {
        return false;
    };
    let route = &segments[mark + 1..];
    NPM_SERVICES.iter().any(|start| route.starts_with(start))
}
