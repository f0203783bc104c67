//! Reads the release from the name of a file.

use super::npm_name_ending;
use crate::{Ecosystem, Name, Release, Version};

/// PEP 658 puts a distribution's metadata beside it, under this ending.
pub(crate) const METADATA: &str = ".metadata";
/// npm's ending is not among these, so that one of its files never passes for a Python package.
const SOURCE_ENDINGS: &[&str] = &[".tar.gz", ".zip", ".tar.bz2", ".tar.xz"];
const OTHER_ENDINGS: &[&str] = &[".tgz", ".whl", ".crate", ".tar", ".egg"];
/// Each guess can cost a request.
const MAX_GUESSES: usize = 4;

/// The release, if the path has a form that the registry gives to that release's files alone.
pub(super) fn release_of(kind: Ecosystem, segments: &[&str]) -> Option<Release> {
    if goes_past_a_file(segments) {
        return None;
    }
    match (kind, segments) {
        // Some mirrors repeat the scope after the `-`.
        (Ecosystem::Npm, [start @ .., scope, base, "-", again, file]) if scope == again => {
            npm_tarball(&[start, &[scope, base]].concat(), file)
        }
        (Ecosystem::Npm, [start @ .., "-", file]) => npm_tarball(start, file),
        // GitHub's registry ends in a checksum.
        (Ecosystem::Npm, ["download", scope, base, version, _]) if scope.starts_with('@') => {
            release(kind, &format!("{scope}/{base}"), version)
        }
        (Ecosystem::PyPi, [.., file]) => {
            let file = file.strip_suffix(METADATA).unwrap_or(file);
            let mut readings = python_readings(file);
            // `one-1.0-2.tar.gz` could be version 2 of `one-1.0`.
            (readings.len() == 1).then(|| readings.remove(0))
        }
        (Ecosystem::Cargo, [.., name, version, "download"]) => release(kind, name, version),
        (Ecosystem::Cargo, [.., file]) => splits(kind, file.strip_suffix(".crate")?).next(),
        _ => None,
    }
}

/// If the path ends like an archive, returns the packages that it might belong to.
pub(super) fn guess_names(kinds: &[Ecosystem], segments: &[&str]) -> Option<Vec<Name>> {
    let file = segments.last()?;
    let file = file.strip_suffix(METADATA).unwrap_or(file);
    let stem = stem_of_archive(file)?;

    let mut names = Vec::new();
    if kinds.contains(&Ecosystem::Npm) && file.ends_with(".tgz") {
        names = guess_npm_names(&segments[..segments.len() - 1], stem);
    }
    if kinds.contains(&Ecosystem::PyPi) {
        let releases = python_readings(file).into_iter();
        names.extend(releases.map(|release| release.name));
    }
    names.truncate(MAX_GUESSES);
    Some(names)
}

/// Registries put the package's name before a `-`, in the file's name, or in the last folders.
fn guess_npm_names(folders: &[&str], stem: &str) -> Vec<Name> {
    let name_ending = |folders| npm_name_ending(folders).map(|(name, _)| name);
    let mut names = Vec::new();
    if let Some(mark) = folders.iter().rposition(|&folder| folder == "-") {
        names.extend(name_ending(&folders[..mark]));
    } else if Version::parse(Ecosystem::Npm, stem).is_ok() {
        names.extend(name_ending(folders));
    } else {
        names.extend(splits(Ecosystem::Npm, stem).map(|release| release.name));
    }
    if names.is_empty() {
        names.extend(Name::parse(Ecosystem::Npm, stem));
    }
    names
}

/// Whether the path goes on after what looks like a file. Some servers would send that file, and
/// ignore the rest.
pub(super) fn goes_past_a_file(segments: &[&str]) -> bool {
    (1..segments.len()).any(|length| match &segments[..length] {
        [.., version, "download"] => Version::parse(Ecosystem::Cargo, version).is_ok(),
        [.., "-", folder] => stem_of_archive(folder).is_some(),
        // A package of npm's can be called `read.zip`.
        [.., folder] => stem_of_archive(folder).is_some() && segments[length] != "-",
        [] => false,
    })
}

pub(super) fn is_source_archive(segments: &[&str]) -> bool {
    let file = segments.last().copied().unwrap_or_default();
    SOURCE_ENDINGS.iter().any(|ending| file.ends_with(ending))
}

fn stem_of_archive(file: &str) -> Option<&str> {
    let mut endings = SOURCE_ENDINGS.iter().chain(OTHER_ENDINGS);
    endings.find_map(|ending| file.strip_suffix(ending))
}

/// Each release that a wheel or a source distribution of this name could be.
pub(crate) fn python_readings(file: &str) -> Vec<Release> {
    if let Some(stem) = file.strip_suffix(".whl") {
        let parts: Vec<_> = stem.split('-').collect();
        // After the version come a build number, if there is one, and three tags.
        let ([name, version, _, _, _] | [name, version, _, _, _, _]) = parts.as_slice() else {
            return Vec::new();
        };
        let wheel = release(Ecosystem::PyPi, name, version);
        return wheel.into_iter().collect();
    }
    let mut endings = SOURCE_ENDINGS.iter();
    match endings.find_map(|ending| file.strip_suffix(ending)) {
        Some(stem) => splits(Ecosystem::PyPi, stem).collect(),
        None => Vec::new(),
    }
}

/// `folders` end in the package's name, and the file repeats that name without its scope.
fn npm_tarball(folders: &[&str], file: &str) -> Option<Release> {
    let (name, _) = npm_name_ending(folders)?;
    let after_name = file.strip_prefix(folders.last()?)?;
    let version = after_name.strip_prefix('-')?.strip_suffix(".tgz")?;
    let version = Version::parse(Ecosystem::Npm, version).ok()?;
    Some(Release { name, version })
}

/// Each way to read `NAME-VERSION`.
fn splits(kind: Ecosystem, stem: &str) -> impl Iterator<Item = Release> {
    // No name is longer, and this keeps the work on a very long path small.
    let hyphens = stem.match_indices('-');
    let hyphens = hyphens.take_while(|(at, _)| *at <= crate::name::MAX_NAME);
    hyphens.filter_map(move |(at, _)| release(kind, &stem[..at], &stem[at + 1..]))
}

fn release(kind: Ecosystem, name: &str, version: &str) -> Option<Release> {
    Some(Release {
        version: Version::parse(kind, version).ok()?,
        name: Name::parse(kind, name).ok()?,
    })
}
