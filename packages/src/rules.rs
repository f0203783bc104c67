//! The rules about packages, and their verdict on a release.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{Advisory, Locked, Name, Selector, Version};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// What a policy says about packages, apart from its advisories. Each rule can only refuse.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    ages: Vec<AgeRule>,
    denied_names: HashMap<Name, Vec<Selector>>,
    denied_globs: Vec<Selector>,
    locks: Vec<Arc<Locked>>,
}

#[derive(Clone, Debug)]
struct AgeRule {
    min_age: Duration,
    exempt: Vec<Selector>,
}

/// The rules that bear on one package.
#[derive(Debug)]
pub struct PackageRules {
    ages: Vec<AgeRule>,
    denied: Vec<Selector>,
    advisories: Vec<Advisory>,
    /// The only versions that may pass, if there are lockfiles.
    locked: Option<Vec<Version>>,
}

/// Why a release is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Objection {
    Denied(Box<str>),
    Advisory(Box<str>),
    NotLocked,
    TooYoung { age: Duration, min_age: Duration },
    Undated,
}

impl Rules {
    /// Refuses releases that are younger than `min_age`, unless they are `exempt`. If this is called
    /// again, a release must satisfy both.
    pub fn require_age(&mut self, min_age: Duration, exempt: Vec<Selector>) {
        if !min_age.is_zero() {
            self.ages.push(AgeRule { min_age, exempt });
        }
    }

    /// Refuses the packages that `selector` names.
    pub fn deny(&mut self, selector: Selector) {
        match selector.single_name() {
            Some(name) => {
                let selectors = self.denied_names.entry(name.clone()).or_default();
                selectors.push(selector);
            }
            None => self.denied_globs.push(selector),
        }
    }

    /// Refuses every release that `locked` lacks. If this is called again, a release must be in both.
    pub fn lock(&mut self, locked: Arc<Locked>) {
        self.locks.push(locked);
    }

    /// Each set of lockfiles.
    pub fn locks(&self) -> &[Arc<Locked>] {
        &self.locks
    }

    /// Whether the rules refuse nothing.
    pub fn is_empty(&self) -> bool {
        self.only_locks() && self.locks.is_empty()
    }

    /// Whether they refuse nothing but what a lockfile lacks.
    pub fn only_locks(&self) -> bool {
        self.denied_names.is_empty() && self.denied_globs.is_empty() && self.ages.is_empty()
    }

    /// Picks the rules for `name`, and joins them to its `advisories`.
    pub fn for_package(&self, name: &Name, advisories: Vec<Advisory>) -> PackageRules {
        let matching = |selectors: &[Selector]| -> Vec<Selector> {
            let matching = selectors.iter().filter(|selector| selector.matches(name));
            matching.cloned().collect()
        };
        let mut ages = Vec::new();
        for rule in &self.ages {
            let exempt = matching(&rule.exempt);
            if exempt.iter().all(|selector| selector.version().is_some()) {
                let min_age = rule.min_age;
                ages.push(AgeRule { min_age, exempt });
            }
        }
        let mut denied = self.denied_names.get(name).cloned().unwrap_or_default();
        denied.append(&mut matching(&self.denied_globs));
        PackageRules {
            ages,
            denied,
            advisories,
            locked: self.locked_versions(name),
        }
    }

    fn locked_versions(&self, name: &Name) -> Option<Vec<Version>> {
        let (first, others) = self.locks.split_first()?;
        let mut versions = Vec::new();
        for entry in first.of(name) {
            let has_it = |lock: &Arc<Locked>| lock.of(name).any(|e| e.release == entry.release);
            if others.iter().all(has_it) {
                versions.push(entry.release.version.clone());
            }
        }
        Some(versions)
    }
}

impl PackageRules {
    /// Fails if every release of the package is refused, whichever there are.
    pub fn check_package(&self) -> Result<(), Objection> {
        if let Some(rule) = self.denied.iter().find(|rule| rule.version().is_none()) {
            return Err(Objection::Denied(rule.to_string().into()));
        }
        if let Some(advisory) = self.advisories.iter().find(|one| one.affects_all()) {
            return Err(Objection::Advisory(advisory.id.clone()));
        }
        if self.locked.as_ref().is_some_and(Vec::is_empty) {
            return Err(Objection::NotLocked);
        }
        Ok(())
    }

    /// Applies every rule that needs no date.
    pub fn check_version(&self, version: &Version) -> Result<(), Objection> {
        if let Some(rule) = self.denied.iter().find(|rule| rule.covers(version)) {
            return Err(Objection::Denied(rule.to_string().into()));
        }
        if let Some(advisory) = self.advisories.iter().find(|one| one.affects(version)) {
            return Err(Objection::Advisory(advisory.id.clone()));
        }
        match &self.locked {
            Some(locked) if !locked.iter().any(|own| own.admits(version)) => {
                Err(Objection::NotLocked)
            }
            _ => Ok(()),
        }
    }

    /// Applies every rule.
    pub fn check(
        &self,
        version: &Version,
        published: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(), Objection> {
        self.check_version(version)?;
        let Some(min_age) = self.min_age_of(version) else {
            return Ok(());
        };
        let published = published.ok_or(Objection::Undated)?;
        // A date in the future makes a release brand new.
        let age = Duration::try_from(now.duration_since(published)).unwrap_or_default();
        if age < min_age {
            return Err(Objection::TooYoung { age, min_age });
        }
        Ok(())
    }

    /// How old `version` must be, if its age matters.
    pub fn min_age_of(&self, version: &Version) -> Option<Duration> {
        let applies = |rule: &&AgeRule| !rule.exempt.iter().any(|exempt| exempt.covers(version));
        let applying = self.ages.iter().filter(applies);
        applying.map(|rule| rule.min_age).max()
    }

    /// Whether the age of any release matters.
    pub fn needs_dates(&self) -> bool {
        !self.ages.is_empty()
    }
}

impl Objection {
    /// A stable word for logs and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Denied(_) => "package-denied",
            Self::Advisory(_) => "package-advisory",
            Self::NotLocked => "package-not-locked",
            Self::TooYoung { .. } => "package-too-young",
            Self::Undated => "package-undated",
        }
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(rule) => write!(f, "denied by the rule `{rule}`"),
            Self::Advisory(id) => write!(f, "named in the advisory {id}"),
            Self::NotLocked => f.write_str("not in the lockfile"),
            Self::TooYoung { age, min_age } => {
                let age = age.as_secs();
                let rounded = age - age % largest_unit(|size| age >= size).0;
                let age = in_words(Duration::from_secs(rounded));
                let min_age = in_words(*min_age);
                write!(f, "{age} old, and the minimum age is {min_age}")
            }
            Self::Undated => {
                f.write_str("the registry gives no date for it, and there is a minimum age")
            }
        }
    }
}

/// An age in the largest unit that gives it exactly, such as `7 days` or `36 hours`.
pub fn in_words(age: Duration) -> String {
    let seconds = age.as_secs();
    let (size, unit) = largest_unit(|size| seconds >= size && seconds.is_multiple_of(size));
    match seconds / size {
        1 => format!("1 {unit}"),
        count => format!("{count} {unit}s"),
    }
}

fn largest_unit(fits: impl Fn(u64) -> bool) -> (u64, &'static str) {
    let units = [(DAY, "day"), (HOUR, "hour"), (60, "minute")];
    let fitting = units.into_iter().find(|(size, _)| fits(*size));
    fitting.unwrap_or((1, "second"))
}
