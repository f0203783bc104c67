//! Builds the URLs at which each kind of registry keeps things.

use std::io::Read;

use serde::Deserialize;
use url::Url;

use crate::{Ecosystem, Name, Release};

/// A cargo registry's `config.json` has a few short settings.
const MAX_CONFIG: u64 = 64 << 10;
/// Each marker in the template is replaced, so both of these multiply.
const MAX_TEMPLATE: usize = 2048;
const MAX_CHECKSUM: usize = 128;
const MARKERS: [&str; 5] = [
    "{crate}",
    "{version}",
    "{prefix}",
    "{lowerprefix}",
    "{sha256-checksum}",
];

/// The paths at which the public registries and simple mirrors have their index.
pub fn usual_indexes(ecosystem: Ecosystem) -> &'static [&'static str] {
    match ecosystem {
        Ecosystem::Npm => &["/", "/npm/"],
        Ecosystem::PyPi => &["/simple/", "/pypi/simple/"],
        Ecosystem::Cargo => &["/", "/cargo/"],
    }
}

/// Where the listing of `name` is.
pub fn listing_url(index: &Url, name: &Name) -> Url {
    let path = match name.ecosystem() {
        Ecosystem::Npm => name.as_str().replace('/', "%2f"),
        Ecosystem::PyPi => format!("{}/", name.normal()),
        Ecosystem::Cargo => {
            let path = format!("{}/{}", cargo_folders(name), name.as_str());
            path.to_ascii_lowercase()
        }
    };
    under(index, &path)
}

/// Where the description of `release` is, in a registry that has such.
pub fn notes_url(index: &Url, release: &Release) -> Option<Url> {
    let Release { name, version } = release;
    let path = match name.ecosystem() {
        Ecosystem::Npm => format!("{}/{version}", name.as_str()),
        Ecosystem::PyPi => format!("../pypi/{}/{version}/json", name.normal()),
        Ecosystem::Cargo => return None,
    };
    Some(under(index, &path))
}

/// Where npm's clients look for a release that their lockfile gives no URL for.
pub fn tarball_url(index: &Url, release: &Release) -> Url {
    let name = release.name.as_str();
    let base = name.rsplit_once('/').map_or(name, |(_scope, base)| base);
    under(index, &format!("{name}/-/{base}-{}.tgz", release.version))
}

/// The index that `file` lies under, if it is one of npm's in the usual place.
pub fn index_above(file: &Url, release: &Release) -> Option<Url> {
    if release.name.ecosystem() != Ecosystem::Npm {
        return None;
    }
    let path = file.path().replace("%40", "@");
    let name = release.name.as_str();
    let spellings = ["/", "%2f", "%2F"].map(|slash| format!("/{}/-/", name.replace('/', slash)));
    let (start, _) = spellings.iter().find_map(|one| path.rsplit_once(one))?;
    let mut index = file.clone();
    index.set_path(&format!("{start}/"));
    index.set_query(None);
    Some(index)
}

/// Whether `file` lies in the registry that `index` belongs to: under it, or beside it if the index
/// has a folder of its own.
pub fn is_in_registry(file: &Url, index: &Url) -> bool {
    let index = index.as_str();
    let mut folders = ["/simple/", "/+simple/", "/index/"].into_iter();
    match folders.find_map(|folder| index.strip_suffix(folder)) {
        Some(registry) => file.as_str().starts_with(&format!("{registry}/")),
        None => file.as_str().starts_with(index),
    }
}

/// Where a cargo registry has its settings.
pub fn config_url(index: &Url) -> Url {
    under(index, "config.json")
}

fn under(index: &Url, path: &str) -> Url {
    let mut url = index.clone();
    url.set_path(&format!("{}{path}", index.path()));
    url
}

/// The folders by which cargo spreads its listings, such as `se/rd` for `serde`.
pub(super) fn cargo_folders(name: &Name) -> String {
    // A valid name is ASCII, so it can be cut anywhere.
    let name = name.as_str();
    match name.len() {
        1 => "1".to_owned(),
        2 => "2".to_owned(),
        3 => format!("3/{}", &name[..1]),
        _ => format!("{}/{}", &name[..2], &name[2..4]),
    }
}

/// Where a cargo registry keeps its files. Its listings do not say.
#[derive(Clone, Debug)]
pub struct DownloadTemplate(String);

/// The document is no `config.json` of a cargo registry.
#[derive(Debug, thiserror::Error)]
#[error("it is not the settings of a cargo registry")]
pub struct ConfigError;

impl DownloadTemplate {
    /// Reads the registry's `config.json`.
    pub fn from_config(config: impl Read) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Config {
            dl: String,
        }
        let Config { dl } =
            serde_json::from_reader(config.take(MAX_CONFIG)).map_err(|_| ConfigError)?;
        if dl.len() > MAX_TEMPLATE {
            return Err(ConfigError);
        }
        if MARKERS.iter().any(|marker| dl.contains(marker)) {
            return Ok(Self(dl));
        }
        Ok(Self(format!("{dl}/{{crate}}/{{version}}/download")))
    }

    pub(crate) fn expand(&self, release: &Release, checksum: &str) -> Option<Url> {
        if checksum.len() > MAX_CHECKSUM {
            return None;
        }
        let folders = cargo_folders(&release.name);
        let values = [
            release.name.as_str(),
            release.version.as_str(),
            &folders,
            &folders.to_ascii_lowercase(),
            checksum,
        ];
        let mut url = self.0.clone();
        for (marker, value) in MARKERS.into_iter().zip(values) {
            url = url.replace(marker, value);
        }
        Url::parse(&url).ok()
    }
}
