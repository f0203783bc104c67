//! Notes which packages a session downloaded, and which releases were kept from it.

use std::collections::{BTreeMap, BTreeSet};

use outgate_proxy::{Package, Record, Refusal};

use super::report::{HeldBack, Packages};
use crate::output::printable;
use crate::settings::Settings;

/// The command chooses what it asks for, so both lists need a bound.
const MAX_DOWNLOADED: usize = 50_000;
const MAX_HELD_BACK: usize = 1000;

const TOO_YOUNG: &str = "package-too-young";
const UNDATED: &str = "package-undated";
const NOT_LOCKED: &str = "package-not-locked";

#[derive(Default)]
pub(super) struct PackageTally {
    downloaded: BTreeSet<Box<str>>,
    /// By the package's URL. A listing that is fetched again counts once.
    held_back: BTreeMap<Box<str>, HeldBack>,
    is_incomplete: bool,
    /// The first package that was refused for each reason.
    refused: BTreeMap<&'static str, Box<str>>,
    /// The user's own exemptions would not help.
    is_age_managed: bool,
}

impl PackageTally {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            is_age_managed: settings.packages.managed_age.is_some(),
            ..Self::default()
        }
    }

    pub(super) fn record(&mut self, record: &Record, package: &Package) {
        if let Err(Refusal::Package(cause)) = &record.outcome {
            let first = self.refused.entry(cause.code);
            first.or_insert_with(|| package.label.clone());
        }
        if package.is_downloaded && !self.downloaded.contains(&package.url) {
            if self.downloaded.len() < MAX_DOWNLOADED {
                self.downloaded.insert(package.url.clone());
            } else {
                self.is_incomplete = true;
            }
        }
        if let Some(held_back) = HeldBack::of(package) {
            if self.held_back.len() < MAX_HELD_BACK || self.held_back.contains_key(&package.url) {
                self.held_back.insert(package.url.clone(), held_back);
            } else {
                self.is_incomplete = true;
            }
        }
    }

    /// `status` is the command's.
    pub(super) fn report(&self, status: u8) -> Packages {
        let mut held_back: Vec<_> = self.held_back.values().cloned().collect();
        // Young releases are the everyday case, and must not bury an advisory.
        held_back.sort_by_key(|package| package.code == TOO_YOUNG);
        Packages {
            downloaded: self.downloaded.iter().map(ToString::to_string).collect(),
            held_back,
            is_incomplete: self.is_incomplete,
            remedies: self.remedies(status),
        }
    }

    fn remedies(&self, status: u8) -> Vec<String> {
        let held_back_for = |code| self.held_back.values().find(|one| one.code == code);
        let exempt = if self.is_age_managed {
            "the managed policy's `exempt`"
        } else {
            "`exempt`"
        };
        let mut young = self.refused.get(TOO_YOUNG).map(|label| printable(label));
        // cargo and pip look for a pinned release in its listing, and fail without asking for its file.
        if young.is_none() && status != 0 {
            young = held_back_for(TOO_YOUNG).map(|one| format!("{}@{}", one.name, one.version));
        }
        let mut remedies = Vec::new();
        if let Some(release) = young {
            remedies.push(format!(
                "to take a young release now, list it in {exempt} under [packages], \
                 as in exempt = [\"{release}\"]"
            ));
        }
        if self.refused.contains_key(UNDATED) || held_back_for(UNDATED).is_some() {
            remedies.push(format!(
                "a minimum age needs a registry that gives dates; use one that does, or list \
                 its packages in {exempt} under [packages]"
            ));
        }
        if self.refused.contains_key(NOT_LOCKED) {
            remedies.push(
                "if the project needs what the lockfile lacks, update the lockfile in a run \
                 without --locked, or name a further one with --locked"
                    .to_owned(),
            );
        }
        remedies
    }
}

impl HeldBack {
    fn of(package: &Package) -> Option<Self> {
        let first = package.held_back.first()?;
        Some(Self {
            url: package.url.to_string(),
            name: printable(&package.label),
            version: printable(&first.version),
            count: package.held_back_count.max(1),
            code: first.cause.code,
            reason: printable(&first.cause.phrase),
        })
    }
}
