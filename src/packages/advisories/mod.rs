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

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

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
    checked: Arc<Checked>,
}

/// The indexes, once each is known to agree with its files.
#[derive(Debug, Default)]
struct Checked {
    outcome: OnceLock<Result<Vec<Index>, String>>,
    /// Wakes the tasks that wait for `outcome`.
    is_done: SetOnce<()>,
}

impl Advisories {
    /// Looking at every file of a large folder would delay the start, so that part goes on in the
    /// background. [`Self::find`] waits for it, and reports any error that it meets.
    pub(crate) fn open(paths: &[PathBuf], context: &Context) -> Result<Self> {
        let store = context.advisories_folder();
        let mut opened = Vec::new();
        for path in paths {
            opened.push(Source::new(path, store.as_deref())?.open()?);
        }
        let checked = Arc::new(Checked::default());
        if opened.iter().all(Opened::is_checked) {
            checked.finish(opened);
        } else {
            let checked = checked.clone();
            threads::spawn("advisories", move || checked.finish(opened))
                .context("cannot start a thread to check the advisories")?;
        }
        Ok(Self { checked })
    }

    /// Every advisory about some release of `name`.
    pub(crate) async fn find(&self, name: &Name) -> Result<Vec<Advisory>> {
        self.checked.is_done.wait().await;
        let outcome = self.checked.outcome.wait().as_ref();
        let mut advisories = Vec::new();
        for index in outcome.map_err(|error| anyhow!("{error}"))? {
            advisories.append(&mut index.find(name)?);
        }
        Ok(advisories)
    }

    /// A hash of what the records say, in hex.
    ///
    /// This blocks until the files are checked, which they are once [`Self::find`] has returned.
    pub(crate) fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        match self.checked.outcome.wait() {
            Ok(indexes) => {
                for index in indexes {
                    hasher.update(&index.fingerprint());
                }
            }
            Err(error) => {
                hasher.update(error.as_bytes());
            }
        }
        hasher.finalize().to_string()
    }
}

impl Checked {
    fn finish(&self, opened: Vec<Opened>) {
        // A panic must not leave every request waiting.
        let outcome = catch_unwind(AssertUnwindSafe(|| check_all(opened)))
            .unwrap_or_else(|_| Err(anyhow!("the check of the advisories broke off")));
        self.outcome
            .get_or_init(|| outcome.map_err(|error| format!("{error:#}")));
        let _ = self.is_done.set(());
    }
}

fn check_all(opened: Vec<Opened>) -> Result<Vec<Index>> {
    let mut indexes = Vec::new();
    for one in opened {
        indexes.append(&mut one.check()?);
    }
    Ok(indexes)
}
