//! Reads the files that the package rules name, and joins the rules to a policy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use outgate_matcher::{Action, Hosts, Options, Rule, Unlisted};
use outgate_packages::lockfile::{self, LeftOut, LeftOutReason};
use outgate_packages::{Index, Locked, LockedRelease, Name, PackageRules, Rules, Selector};

use crate::context::Context;
use crate::files::{self, Moment};
use crate::packages::{Advisories, PackagePolicy, attach};
use crate::settings::{AgeLimit, Lock, Packages, Settings};

const MAX_LOCKFILES: usize = 256;
/// How many minimum ages the reloads of one run may add up to.
const MAX_AGES: usize = 64;
/// The same for denied packages, and for marked rules.
const MAX_ENTRIES: usize = 1_000_000;

/// Keeps the lockfiles as they were at the start, because an install rewrites them.
#[derive(Clone, Default)]
pub(in crate::config) struct PackageCompiler {
    lockfiles: HashMap<PathBuf, Arc<[LockedRelease]>>,
    last: Arc<CompiledPackages>,
    /// The settings at the start of a run, from which a reload can only narrow.
    start: Option<Arc<Packages>>,
}

/// The package rules of one policy, with their files read.
#[derive(Clone, Default)]
pub(crate) struct CompiledPackages {
    ages: Vec<AgeLimit>,
    /// By their text.
    deny: BTreeMap<String, Selector>,
    locks: Vec<Arc<Locked>>,
    advisories: Option<Advisories>,
    indexes: Vec<Index>,
    /// The rules whose hosts serve packages, by their hosts and kinds.
    marked: BTreeMap<String, Rule>,
}

impl PackageCompiler {
    pub(in crate::config) fn compile(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Arc<CompiledPackages>> {
        let mut compiled = match &self.start {
            Some(start) => {
                warn_of_changed_files(start, &settings.packages);
                CompiledPackages::clone(&self.last)
            }
            None => self.read_files(settings, context, moment)?,
        };
        compiled.add_rules(settings);
        ensure!(
            compiled.ages.len() <= MAX_AGES
                && compiled.deny.len() + compiled.marked.len() <= MAX_ENTRIES,
            "the package rules have been changed too often; start the command again"
        );
        self.last = Arc::new(compiled);
        Ok(self.last.clone())
    }

    /// The rules of `main`, which was compiled last, and those that a named client adds. Both hold.
    /// Returns `None` if the client says nothing about packages.
    pub(in crate::config) fn join(
        &mut self,
        main: &Settings,
        own: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Option<CompiledPackages>> {
        let own_indexes = indexes(own);
        if !own.packages.has_rules() && !own.marks_a_registry() && own_indexes.is_empty() {
            return Ok(None);
        }
        let mut joined = CompiledPackages::clone(&self.last);
        joined.add_rules(own);
        joined.indexes.extend(own_indexes);
        for lock in &own.packages.locks {
            joined.locks.push(Arc::new(self.read_lock(lock, moment)?));
        }
        if !own.packages.advisories.is_empty() {
            let paths = [&main.packages.advisories[..], &own.packages.advisories].concat();
            joined.advisories = Some(Advisories::open(&paths, context)?);
        }
        Ok(Some(joined))
    }

    /// From now on, rules add up. `start` is what was compiled last.
    pub(in crate::config) fn only_narrow(&mut self, start: &Packages) {
        self.start = Some(Arc::new(start.clone()));
    }

    fn read_files(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<CompiledPackages> {
        let packages = &settings.packages;
        let mut compiled = CompiledPackages {
            indexes: indexes(settings),
            ..CompiledPackages::default()
        };
        let named = packages.locks.iter().map(|lock| lock.files.len());
        ensure!(
            named.sum::<usize>() <= MAX_LOCKFILES,
            "more than {MAX_LOCKFILES} lockfiles are named"
        );
        for lock in &packages.locks {
            compiled.locks.push(Arc::new(self.read_lock(lock, moment)?));
        }
        if !packages.advisories.is_empty() {
            compiled.advisories = Some(Advisories::open(&packages.advisories, context)?);
        }
        Ok(compiled)
    }

    fn read_lock(&mut self, lock: &Lock, moment: Moment<'_>) -> Result<Locked> {
        let mut releases = Vec::new();
        for path in &lock.files {
            if !self.lockfiles.contains_key(path) {
                ensure!(
                    moment == Moment::Start,
                    "lockfiles are read only at the start, and {} was not named then",
                    path.display()
                );
                let read = read_lockfile(path, lock.within.as_deref())?;
                self.lockfiles.insert(path.clone(), read.into());
            }
            releases.extend_from_slice(&self.lockfiles[path]);
        }
        Ok(releases.into_iter().collect())
    }
}

fn read_lockfile(path: &Path, project: Option<&Path>) -> Result<Vec<LockedRelease>> {
    let unusable = || format!("cannot use the lockfile {}", path.display());
    // An error could quote the file, so a project must not choose any other than its own.
    if let Some(project) = project {
        let real_path = path.canonicalize();
        ensure!(
            real_path.is_ok_and(|real| real.starts_with(project)),
            "{}: a project's policy can only name a file that is in the project",
            unusable()
        );
    }
    let bytes =
        files::read_regular(path, lockfile::MAX_BYTES as u64).context("cannot use a lockfile")?;
    let read = lockfile::read(&files::decode(&bytes)).with_context(unusable)?;
    // What comes from git is ordinary, and a matter for the rules about hosts.
    let is_invalid = |entry: &&LeftOut| entry.reason == LeftOutReason::Invalid;
    let invalid: Vec<_> = read.left_out.iter().filter(is_invalid).collect();
    if let Some(first) = invalid.first() {
        tracing::warn!(
            "{}: {first}, so it will be refused ({} such entries)",
            path.display(),
            invalid.len()
        );
    }
    Ok(read.releases)
}

/// The policy's own indexes, and those of its registries.
fn indexes(settings: &Settings) -> Vec<Index> {
    let packages = &settings.packages;
    let registries = settings.registries.iter();
    let found = registries.flat_map(|registry| &registry.indexes);
    let (judged, others): (Vec<_>, Vec<_>) = found.partition(|index| index.ecosystem.is_some());
    let mut indexes = packages.indexes.clone();
    indexes.extend(judged.into_iter().cloned());
    if packages.is_managed {
        return indexes;
    }
    // Another manager's registry passes unjudged, so it must not take in one that is judged.
    for other in others {
        let lies_in_it = |index: &Index| index.url().as_str().starts_with(other.url().as_str());
        let is_the_whole_host = other.url().path() == "/";
        let mut judged = indexes.iter().filter(|index| index.ecosystem.is_some());
        if !is_the_whole_host && !judged.any(lies_in_it) {
            indexes.push(other.clone());
        }
    }
    indexes
}

fn warn_of_changed_files(start: &Packages, now: &Packages) {
    if start.locks != now.locks
        || start.advisories != now.advisories
        || start.indexes != now.indexes
    {
        tracing::warn!("changes to `locked`, `advisories` and `indexes` apply at the next start");
    }
}

/// A run that can reach nothing has no use for the warning.
pub(in crate::config) fn warn_if_unused(settings: &Settings) {
    let allows_a_host = settings.rules.iter().any(|r| r.action == Action::Allow)
        || !settings.allow_lists.is_empty()
        || settings.unlisted.unwrap_or_default() != Unlisted::Deny;
    let provenance = settings.provenance.as_ref();
    let is_asked_for = provenance.is_some_and(|from| from.sources.has_package_rules());
    if settings
        .with_additions()
        .any(|own| own.packages.has_rules())
        && !settings.judges_packages()
        && (allows_a_host || is_asked_for)
    {
        tracing::warn!(
            "the package rules apply to no host; name an npm, PyPI or cargo manager with \
             --registry, or give the registry's rule `packages = \"npm\"` or the like"
        );
    }
    warn_if_any_host_is_allowed(settings);
}

/// A project can name any mirror in its own settings.
fn warn_if_any_host_is_allowed(settings: &Settings) {
    let opens_all = |rule: &Rule| {
        rule.action == Action::Allow && rule.pattern.hosts == Hosts::Any && rule.packages.is_empty()
    };
    let is_open =
        settings.rules.iter().any(opens_all) || settings.unlisted == Some(Unlisted::Report);
    if is_open && settings.packages.has_rules() && settings.judges_packages() {
        tracing::warn!(
            "every host is allowed, so the package rules can be avoided by asking another registry"
        );
    }
}

impl CompiledPackages {
    fn add_rules(&mut self, settings: &Settings) {
        for limit in settings.packages.ages() {
            if !self.ages.contains(&limit) {
                self.ages.push(limit);
            }
        }
        for selector in &settings.packages.deny {
            self.deny.insert(selector.to_string(), selector.clone());
        }
        for rule in &settings.rules {
            if !rule.packages.is_empty() {
                let kinds: Vec<_> = rule.packages.iter().map(|kind| kind.as_str()).collect();
                let key = format!("{} {}", rule.pattern, kinds.join(" "));
                self.marked.insert(key, rule.clone());
            }
        }
    }

    fn rules(&self) -> Rules {
        let mut rules = Rules::default();
        for limit in &self.ages {
            rules.require_age(limit.min_age, limit.exempt.clone());
        }
        for selector in self.deny.values() {
            rules.deny(selector.clone());
        }
        for lock in &self.locks {
            rules.lock(lock.clone());
        }
        rules
    }

    /// The rules and the advisories that bear on one package.
    pub(crate) async fn for_package(&self, name: &Name) -> Result<PackageRules> {
        let advisories = match &self.advisories {
            Some(advisories) => advisories.find(name).await?,
            None => Vec::new(),
        };
        Ok(self.rules().for_package(name, advisories))
    }

    /// Makes the policy that gets these `options` judge packages.
    pub(crate) fn attach_to(&self, options: &mut Options) -> Result<()> {
        let packages = PackagePolicy {
            rules: self.rules(),
            advisories: self.advisories.clone(),
            indexes: self.indexes.clone(),
        };
        let marked: Vec<_> = self.marked.values().cloned().collect();
        Ok(attach(options, &marked, packages)?)
    }

    /// Differs whenever the rules could judge a release otherwise. The order of the rules, and all in
    /// a lockfile but its releases, make no difference.
    pub(crate) fn fingerprint(&self) -> String {
        let mut lines = BTreeSet::new();
        for limit in &self.ages {
            let exempt = in_order(limit.exempt.iter());
            lines.insert(format!("age {:?} {exempt}", limit.min_age));
        }
        lines.insert(format!("deny {}", in_order(self.deny.keys())));
        lines.insert(format!("hosts {}", in_order(self.marked.keys())));
        for lock in &self.locks {
            let releases = lock.entries().iter().map(|entry| &entry.release);
            lines.insert(format!("lock {}", in_order(releases)));
        }
        if let Some(advisories) = &self.advisories {
            lines.insert(format!("advisories {}", advisories.fingerprint()));
        }
        for index in &self.indexes {
            let kind = index.ecosystem.map_or("other", |kind| kind.as_str());
            lines.insert(format!("index {kind} {}", index.url()));
        }
        files::digest(Vec::from_iter(lines).join("\n").as_bytes())
    }
}

fn in_order(items: impl Iterator<Item = impl ToString>) -> String {
    let sorted: BTreeSet<_> = items.map(|item| item.to_string()).collect();
    Vec::from_iter(sorted).join(",")
}
