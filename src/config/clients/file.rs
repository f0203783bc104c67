//! Reads a client's own policy file, with the files that it includes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::config::document::Document;
use crate::config::native;
use crate::config::options::Whereabouts;
use crate::context::Context;
use crate::settings::Settings;

/// The rest concerns a sandbox, or the proxy as a whole.
const PERMITTED_KEYS: &[&str] = &[
    "credentials",
    "include.config",
    "network.allow_lists",
    "network.allow_local_binding",
    "network.deny_lists",
    "network.domains",
    "network.download_only",
    "network.registries",
    "network.unlisted",
    "network.vpn_ranges",
    "packages",
];
const MAX_FILES: usize = 64;

struct Reading<'a> {
    context: &'a Context,
    read: &'a mut dyn FnMut(&Path) -> Result<Document>,
    /// Each file is read once, which also ends any circle.
    seen: HashSet<PathBuf>,
    own: Settings,
}

pub(super) fn read(
    path: &Path,
    main: &Settings,
    context: &Context,
    read: &mut dyn FnMut(&Path) -> Result<Document>,
) -> Result<Settings> {
    let mut reading = Reading {
        context,
        read,
        seen: HashSet::new(),
        own: Settings::blank(),
    };
    reading.own.allow_local_binding = main.allow_local_binding;
    reading.add(path)?;
    // An index can take paths out of the rules' reach.
    if main.packages.has_rules() {
        ensure!(
            reading.own.packages.indexes.is_empty(),
            "the main policy has package rules, so [packages.indexes] belongs there"
        );
        reading.own.packages.is_managed = true;
    }
    Ok(reading.own)
}

impl Reading<'_> {
    /// What a file includes comes first, so that its own values override theirs.
    fn add(&mut self, path: &Path) -> Result<()> {
        if !self.seen.insert(path.to_owned()) {
            return Ok(());
        }
        ensure!(
            self.seen.len() <= MAX_FILES,
            "more than {MAX_FILES} files are included"
        );
        let file = (self.read)(path)?;
        let at = Whereabouts {
            file: path,
            context: self.context,
        };
        for item in file.root.items_at("include.config")? {
            self.add(&at.path(item)?)?;
        }
        native::read(&file, self.context, &mut self.own)?;
        match file.first_key_outside(PERMITTED_KEYS)? {
            Some((key, entry)) => Err(entry.error(format_args!(
                "a client's policy cannot set `{key}`; it may set: {}",
                PERMITTED_KEYS.join(", ")
            ))),
            None => Ok(()),
        }
    }
}
