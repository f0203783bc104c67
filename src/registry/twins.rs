//! Settles which reading of a file counts, where several paths lead to it.
//!
//! A project can link one manager's settings to another's. Read in the wrong format or for the
//! wrong manager, that file would seem to hold no secret, and would be shown as it is.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::anyhow;

use super::{Source, Unusable, UserSettings};

enum Fate {
    Kept,
    /// The user's own path leads to the same file, and that reading counts.
    Dropped,
    Hidden(anyhow::Error),
}

pub(super) fn settle(settings: &mut UserSettings) {
    if settings.sources.iter().all(|source| source.is_trusted) || !may_have_twins(settings) {
        return;
    }
    let fates = fates_of(&settings.sources);
    let sources = std::mem::take(&mut settings.sources);
    for (source, fate) in sources.into_iter().zip(fates) {
        match fate {
            Fate::Kept => settings.sources.push(source),
            Fate::Dropped => {}
            Fate::Hidden(cause) => settings.unusable.push(Unusable {
                location: source.location,
                readers: source.readers,
                cause,
            }),
        }
    }
}

/// This takes one call for each file, where finding its real path takes one for each folder.
fn may_have_twins(settings: &UserSettings) -> bool {
    let mut seen = HashSet::new();
    for path in settings.sources.iter().filter_map(|s| s.location.path()) {
        let Ok(metadata) = path.metadata() else {
            return true;
        };
        let is_new = seen.insert(metadata.ino());
        if !is_new {
            return true;
        }
    }
    false
}

fn fates_of(sources: &[Source]) -> Vec<Fate> {
    let mut real_paths = Vec::new();
    let mut by_real_path: HashMap<PathBuf, Vec<&Source>> = HashMap::new();
    for source in sources {
        let real_path = source.location.path().map(|path| path.canonicalize());
        if let Some(Ok(path)) = &real_path {
            by_real_path.entry(path.clone()).or_default().push(source);
        }
        real_paths.push(real_path);
    }
    let mut fates = Vec::new();
    for (source, real_path) in sources.iter().zip(real_paths) {
        fates.push(match real_path {
            _ if source.is_trusted => Fate::Kept,
            None => Fate::Kept,
            Some(Ok(path)) => fate_among(source, &by_real_path[&path]),
            Some(Err(error)) => Fate::Hidden(error.into()),
        });
    }
    fates
}

/// `source` is not trusted, and `twins` are all the readings of its file.
fn fate_among(source: &Source, twins: &[&Source]) -> Fate {
    if twins.iter().any(|twin| twin.is_trusted) {
        return Fate::Dropped;
    }
    let is_read_alike = |twin: &&Source| {
        twin.readers == source.readers && twin.document.format == source.document.format
    };
    if twins.iter().all(is_read_alike) {
        return Fate::Kept;
    }
    Fate::Hidden(anyhow!("a link makes it two kinds of settings at once"))
}
