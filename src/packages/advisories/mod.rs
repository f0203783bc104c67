//! The advisories that a policy names, ready for lookup by package.
//!
//! Each path has an index, which is kept in the state folder and made again when its files change.

mod entry;
mod index;
mod records;
mod source;
mod store;
mod survey;
mod tally;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use outgate_packages::{Advisory, Name};
use tokio::sync::SetOnce;

use self::index::Index;
use self::source::{Opened, Source};
use crate::context::Context;
use crate::threads;

/// The OSV records in some files, folders and zip files.
#[derive(Clone, Debug)]
pub(crate) struct Advisories {
    /// The indexes, once each is known to agree with its files.
    checked: Arc<SetOnce<Result<Vec<Index>, String>>>,
    fingerprint: blake3::Hash,
}

impl Advisories {
    /// Looking at every file of a large folder would delay the start, so that part goes on in the
    /// background. [`Self::find`] waits for it, and reports any error that it meets.
    pub(crate) fn open(paths: &[PathBuf], context: &Context) -> Result<Self> {
        let store = context.advisories_folder();
        let mut opened = Vec::new();
        let mut hasher = blake3::Hasher::new();
        for path in paths {
            let one = Source::new(path, store.as_deref())?.open()?;
            for warning in one.index().tally().warnings(path) {
                tracing::warn!("{warning}");
            }
            hasher.update(&one.index().fingerprint());
            opened.push(one);
        }
        let is_checked = opened.iter().all(Opened::is_checked);
        let checked = Arc::new(SetOnce::new());
        let advisories = Self {
            checked: checked.clone(),
            fingerprint: hasher.finalize(),
        };
        let finish = move || {
            let _ = checked.set(check(opened));
        };
        if is_checked {
            finish();
        } else {
            threads::spawn("advisories", finish)
                .context("cannot start a thread to check the advisories")?;
        }
        Ok(advisories)
    }

    /// Every advisory about some release of `name`.
    pub(crate) async fn find(&self, name: &Name) -> Result<Vec<Advisory>> {
        let indexes = self.checked.wait().await.as_ref();
        let mut advisories = Vec::new();
        for index in indexes.map_err(|error| anyhow!("{error}"))? {
            advisories.append(&mut index.find(name)?);
        }
        Ok(advisories)
    }

    /// A hash of what the records say, in hex. It does not wait for the check in the background, so
    /// a change that only this check finds shows from the next start on.
    pub(crate) fn fingerprint(&self) -> String {
        self.fingerprint.to_string()
    }
}

fn check(opened: Vec<Opened>) -> Result<Vec<Index>, String> {
    let check_all = || -> Result<Vec<Index>> {
        let mut indexes = Vec::new();
        for one in opened {
            indexes.append(&mut one.check()?);
        }
        Ok(indexes)
    };
    // A panic must not leave every request waiting.
    match catch_unwind(AssertUnwindSafe(check_all)) {
        Ok(outcome) => outcome.map_err(|error| format!("{error:#}")),
        Err(_) => Err("the check of the advisories broke off".into()),
    }
}
