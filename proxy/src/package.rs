//! What a record says about the package that a request was for.

/// The package behind one request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Package {
    /// Its package URL. That of a listing has no version.
    pub url: Box<str>,
    /// The same as a policy would name it, such as `npm:name@1.0.0`.
    pub label: Box<str>,
    /// Whether the origin agreed to send one of the release's files.
    pub is_downloaded: bool,
    /// Releases that were taken out of a listing, with the most telling first. There are at most
    /// a few. Those that a lockfile merely lacks are not among them.
    pub held_back: Vec<HeldBack>,
    /// How many such releases there were in all.
    pub held_back_count: usize,
}

/// A release that a client was not shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldBack {
    /// Its version.
    pub version: Box<str>,
    /// The objection to it.
    pub cause: Cause,
}

/// Why a hook refuses something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// A stable word for logs and metrics.
    pub code: &'static str,
    /// A phrase for people.
    pub phrase: Box<str>,
}

impl Package {
    /// A package of which nothing has been downloaded or held back.
    pub fn new(url: String, label: String) -> Self {
        Self {
            url: url.into(),
            label: label.into(),
            is_downloaded: false,
            held_back: Vec::new(),
            held_back_count: 0,
        }
    }
}
