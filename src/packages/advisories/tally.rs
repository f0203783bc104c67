//! What a user should know about the records under a path.

use std::path::Path;

use outgate_packages::osv::Record;
use serde::{Deserialize, Serialize};

/// It is stored with the index, so that each start can repeat its warnings.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    advisories: u64,
    invalid_names: u64,
    /// The first of those names, with its file.
    example: Option<String>,
}

impl Tally {
    pub(super) fn count(&mut self, file: &Path, record: &Record) {
        self.advisories += record.advisories.len() as u64;
        for name in &record.invalid_names {
            self.invalid_names += 1;
            self.example
                .get_or_insert_with(|| format!("`{name}` in {file:?}"));
        }
    }

    pub(super) fn warnings(&self, path: &Path) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(example) = &self.example {
            let others = match self.invalid_names - 1 {
                0 => String::new(),
                count => format!("; the same goes for {count} more"),
            };
            warnings.push(format!(
                "{example} is not the name of a package, so it matches nothing{others}"
            ));
        }
        if self.advisories == 0 {
            warnings.push(format!(
                "{path:?} has no OSV record in JSON that warns of a package of npm, PyPI or crates.io"
            ));
        }
        warnings
    }
}
