//! Decides which listings are believed about a file, and so which indexes are asked about it.
//!
//! A client chooses the URL of a listing, and on some hosts anyone can publish a page. So a listing
//! is filtered wherever it lies, but it gives a file a release or a date only if it is believed.

use outgate_packages::request::{self, usual_indexes};
use outgate_packages::{Ecosystem, Name, Release};
use url::Url;

use super::state::State;

/// Once this many indexes are to be asked about a file, no more are guessed.
const MAX_CANDIDATES: usize = 12;

/// The file that a client wants.
pub(super) struct Wanted<'a> {
    pub(super) url: &'a Url,
    /// The package whose listing should have it.
    pub(super) name: &'a Name,
    /// The release, if the URL can be taken at its word.
    pub(super) release: Option<&'a Release>,
}

/// An index to ask.
pub(super) struct Candidate {
    pub(super) index: Url,
    /// Whether nothing but its path suggests that there is an index here.
    pub(super) is_guess: bool,
    /// Whether the file is in this registry, so that it need not list the very same URL.
    pub(super) is_home: bool,
}

/// How far the listings under one index are believed.
pub(super) enum Belief {
    AnyFile,
    /// Only about the files in the same registry.
    OwnFiles(Url),
}

impl Belief {
    /// The user's indexes and those in the usual places are believed. So is any index, if outgate
    /// has been told nothing about where this kind of registry is.
    pub(super) fn in_index(state: &State, kind: Ecosystem, index: &Url) -> Self {
        let is_told = state.indexes_of(kind).next().is_some() || state.hosts.were_discovered(kind);
        if state.is_known_index(kind, index) || !is_told {
            return Self::AnyFile;
        }
        Self::OwnFiles(index.clone())
    }

    pub(super) fn covers(&self, file: &Url) -> bool {
        match self {
            Self::AnyFile => true,
            Self::OwnFiles(index) => request::is_in_registry(file, index),
        }
    }
}

/// The indexes that would be believed about the file, with the likeliest first.
pub(super) fn candidates(state: &State, wanted: &Wanted<'_>) -> Vec<Candidate> {
    let kind = wanted.name.ecosystem();
    let mut known: Vec<_> = state.indexes_of(kind).cloned().collect();
    known.extend(state.memory.indexes_of(kind));
    known.sort_by_key(|index| {
        let is_elsewhere = index.host() != wanted.url.host();
        (!is_home(wanted, index), is_elsewhere)
    });

    let mut candidates: Vec<Candidate> = Vec::new();
    for (indexes, is_guess) in [(known, false), (guesses(state, wanted), true)] {
        for index in indexes {
            let is_new = candidates.iter().all(|other| other.index != index);
            let has_room = !is_guess || candidates.len() < MAX_CANDIDATES;
            if is_new && has_room && Belief::in_index(state, kind, &index).covers(wanted.url) {
                candidates.push(Candidate {
                    is_home: is_home(wanted, &index),
                    is_guess,
                    index,
                });
            }
        }
    }
    candidates
}

fn guesses(state: &State, wanted: &Wanted<'_>) -> Vec<Url> {
    let kind = wanted.name.ecosystem();
    let mut guesses = Vec::new();
    if let Some(release) = wanted.release {
        guesses.extend(request::index_above(wanted.url, release));
    }
    if let Some(lock) = &state.lock {
        guesses.extend(lock.indexes_of(kind).cloned());
    }
    for root in state.hosts.roots(kind, wanted.url) {
        guesses.extend(usual_indexes(kind).iter().flat_map(|path| root.join(path)));
    }
    // A lockfile may name the public registry, which a user with a mirror has not allowed.
    guesses.retain(|index| state.serves(index, kind));
    guesses
}

/// Two registries can each have a release of one name and version, with different dates.
fn is_home(wanted: &Wanted<'_>, index: &Url) -> bool {
    match wanted.release {
        Some(release) if release.name.ecosystem() == Ecosystem::Npm => {
            request::index_above(wanted.url, release).as_ref() == Some(index)
        }
        Some(_) => request::is_in_registry(wanted.url, index),
        None => false,
    }
}
