//! Compiles the settings' network rules and lists into a policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use outgate_matcher::{AllowList, DenyList, HostList, Options, Policy};

use super::packages::{self, CompiledPackages, PackageCompiler};
use crate::context::Context;
use crate::files::{Content, FileCache, Moment, Stamp, Stamps, decode};
use crate::settings::Settings;

/// Room for the most names that a list may have, in hosts-file form.
pub(super) const MAX_LIST_BYTES: u64 = 512 << 20;
/// How many more lists than the last trusted policy a suspect one may name.
const MAX_SUSPECT_LISTS: usize = 64;
/// How many more bytes its lists may have in all.
const MAX_SUSPECT_BYTES: u64 = 64 << 20;

/// Keeps the lists that it has parsed, so that a long one is parsed again only when it changes.
#[derive(Default)]
pub(crate) struct Compiler {
    deny_lists: FileCache<Parsed<DenyList>>,
    allow_lists: FileCache<Parsed<AllowList>>,
    packages: PackageCompiler,
    last_compiled: Lists,
    /// One for each addition for named clients, in the settings that were compiled last.
    additions: Vec<ReadAddition>,
    /// The lists of the last settings that were not suspect.
    trusted: Volume,
}

/// The files of what a named client adds to the main policy, read.
struct ReadAddition {
    options: Options,
    /// Its package rules together with the main policy's.
    packages: Arc<CompiledPackages>,
}

/// A list, and the length of the file that it was parsed from.
struct Parsed<L> {
    list: Arc<L>,
    bytes: u64,
}

/// How much a policy's lists add up to. A list that is named twice counts twice.
#[derive(Clone, Copy, Default)]
struct Volume {
    lists: usize,
    bytes: u64,
}

/// Counts the bytes of the lists that one load reads.
struct Meter {
    bytes: u64,
    max_bytes: u64,
}

/// The parsed lists of one policy, and its package rules.
#[derive(Clone, Default)]
pub(crate) struct Lists {
    pub(crate) deny: Vec<Arc<DenyList>>,
    pub(crate) allow: Vec<Arc<AllowList>>,
    pub(crate) packages: Arc<CompiledPackages>,
}

impl Compiler {
    /// Compiles the policy, and warns of whatever in the settings is doubtful.
    pub(crate) fn compile_and_warn(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Policy> {
        let policy = self.compile(settings, context, moment)?;
        warn_of_doubts(settings, &policy);
        Ok(policy)
    }

    pub(crate) fn compile(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Policy> {
        let mut meter = Meter::up_to(u64::MAX);
        let policy = self.compile_within(&mut meter, settings, context, moment)?;
        self.trusted = Volume {
            lists: count_lists(settings),
            bytes: meter.bytes,
        };
        Ok(policy)
    }

    /// Compiles settings that the confined command could have written. Their lists are read outside
    /// the sandbox and its limits, so they may be only a little more than the last trusted ones.
    pub(crate) fn compile_suspect(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Policy> {
        ensure!(
            count_lists(settings) <= self.trusted.lists + MAX_SUSPECT_LISTS,
            "a policy that the command could have written may add only {MAX_SUSPECT_LISTS} lists; \
             start the command again"
        );
        let mut meter = Meter::up_to(self.trusted.bytes + MAX_SUSPECT_BYTES);
        self.compile_within(&mut meter, settings, context, moment)
    }

    fn compile_within(
        &mut self,
        meter: &mut Meter,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Policy> {
        let mut options = self.read_options(meter, settings, context, moment)?;
        for (list, stamp) in &settings.trusted_lists {
            ensure!(Stamp::of(list) == *stamp, super::project::changed(list));
        }
        let packages = self.packages.compile(settings, context, moment)?;
        packages.attach_to(&mut options)?;
        self.additions.clear();
        for addition in &settings.clients.additions {
            let own = &addition.settings;
            let mut read = ReadAddition {
                options: self.read_options(meter, own, context, moment)?,
                packages: packages.clone(),
            };
            read.options.attachment.clone_from(&options.attachment);
            if let Some(joined) = self.packages.join(settings, own, context, moment)? {
                joined.attach_to(&mut read.options)?;
                read.packages = Arc::new(joined);
            }
            self.additions.push(read);
        }
        self.last_compiled = Lists {
            deny: options.deny_lists.clone(),
            allow: options.allow_lists.clone(),
            packages,
        };
        Ok(Policy::new(settings.rules.iter().cloned(), options)?)
    }

    fn read_options(
        &mut self,
        meter: &mut Meter,
        settings: &Settings,
        context: &Context,
        moment: Moment<'_>,
    ) -> Result<Options> {
        let mut options = options_without_lists(settings, context);
        options.deny_lists = meter.read_all(&settings.deny_lists, &mut self.deny_lists, moment)?;
        options.allow_lists =
            meter.read_all(&settings.allow_lists, &mut self.allow_lists, moment)?;
        Ok(options)
    }

    pub(super) fn options_of_additions(&self) -> impl Iterator<Item = &Options> {
        self.additions.iter().map(|addition| &addition.options)
    }

    /// The main policy's package rules, with those of the addition at this position.
    pub(crate) fn packages_with(&self, addition: Option<usize>) -> Arc<CompiledPackages> {
        match addition {
            Some(position) => self.additions[position].packages.clone(),
            None => self.last_compiled.packages.clone(),
        }
    }

    /// A copy for another load. If that load is not applied, this compiler stays as it was.
    pub(crate) fn for_next_load(&self) -> Self {
        Self {
            deny_lists: self.deny_lists.for_next_load(),
            allow_lists: self.allow_lists.for_next_load(),
            packages: self.packages.clone(),
            last_compiled: Lists::default(),
            additions: Vec::new(),
            trusted: self.trusted,
        }
    }

    /// Lets later loads add package rules, and take none away. `settings` were compiled last.
    ///
    /// A run's cache layers are kept under the rules that it started with.
    pub(crate) fn only_narrow_packages(&mut self, settings: &Settings) {
        self.packages.only_narrow(&settings.packages);
    }

    /// The lists of the policy that was compiled last.
    pub(crate) fn lists(&self) -> Lists {
        self.last_compiled.clone()
    }

    /// The version of each list that was read.
    pub(crate) fn stamps(&self) -> Stamps {
        let mut stamps = self.deny_lists.stamps().clone();
        stamps.extend(self.allow_lists.stamps().clone());
        stamps
    }
}

impl Meter {
    fn up_to(max_bytes: u64) -> Self {
        Self {
            bytes: 0,
            max_bytes,
        }
    }

    fn read_all<L>(
        &mut self,
        paths: &[PathBuf],
        cache: &mut FileCache<Parsed<L>>,
        moment: Moment<'_>,
    ) -> Result<Vec<Arc<L>>>
    where
        Parsed<L>: Content,
    {
        let mut lists = Vec::new();
        for path in paths {
            self.check_room(path, Stamp::of(path).size)?;
            let parsed = cache.read(path, moment)?;
            // The file may have been swapped for a longer one in between.
            self.check_room(path, parsed.bytes)?;
            self.bytes += parsed.bytes;
            lists.push(parsed.list);
        }
        Ok(lists)
    }

    fn check_room(&self, path: &Path, bytes: u64) -> Result<()> {
        ensure!(
            bytes <= self.max_bytes - self.bytes,
            "{}: a policy that the command could have written may add only {} MiB of lists; \
             start the command again",
            path.display(),
            MAX_SUSPECT_BYTES >> 20
        );
        Ok(())
    }
}

fn count_lists(settings: &Settings) -> usize {
    settings.deny_lists.len() + settings.allow_lists.len()
}

pub(crate) fn options_without_lists(settings: &Settings, context: &Context) -> Options {
    let mut options = Options::default();
    options.unlisted = settings.unlisted.unwrap_or_default();
    options.allow_local_binding = settings.allow_local_binding;
    options.download_only = settings.download_only;
    options.vpn_ranges = vpn_ranges(settings, context);
    options
}

/// The ranges that names may resolve into.
pub(crate) fn vpn_ranges(settings: &Settings, context: &Context) -> Vec<IpNet> {
    let mut ranges = settings.vpn_ranges.clone();
    // Inside another outgate, names resolve to its stand-ins, and it screens the real addresses.
    if context.is_nested() {
        ranges.push(outgate_proxy::STAND_IN_RANGE.into());
    }
    ranges
}

/// `policy` is what `settings` compiled to.
pub(crate) fn warn_of_doubts(settings: &Settings, policy: &Policy) {
    warn_of_rules(settings, policy);
    packages::warn_if_unused(settings);
}

/// The part of that which holds for what a named client adds too.
pub(super) fn warn_of_rules(settings: &Settings, policy: &Policy) {
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    for list in &policy.options().deny_lists {
        warn_of_gaps(list);
    }
    for list in &policy.options().allow_lists {
        warn_of_gaps(list.hosts());
        let lines = list.top_level_wildcards();
        if lines.count() > 0 {
            tracing::warn!(
                "{}: a wildcard right under a top-level domain allows names that anyone may register ({lines})",
                list.hosts().source()
            );
        }
    }
    for dead_rule in policy.warnings() {
        tracing::warn!("{dead_rule}");
    }
}

fn warn_of_gaps(list: &HostList) {
    if list.unused().count() > 0 {
        tracing::warn!("{}: {}", list.source(), list.unused());
    }
    if list.entries() == 0 {
        tracing::warn!("{}: the list is empty", list.source());
    }
}

impl<L> Parsed<L> {
    fn new(list: L, text: &[u8]) -> Self {
        Self {
            list: Arc::new(list),
            bytes: text.len() as u64,
        }
    }
}

/// A derived `Clone` would ask the same of the list.
impl<L> Clone for Parsed<L> {
    fn clone(&self) -> Self {
        Self {
            list: self.list.clone(),
            bytes: self.bytes,
        }
    }
}

impl Content for Parsed<DenyList> {
    const MAX_BYTES: u64 = MAX_LIST_BYTES;
    const IS_SLOW_TO_PARSE: bool = true;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let list = DenyList::read(&path.to_string_lossy(), &decode(&bytes))?;
        Ok(Self::new(list, &bytes))
    }
}

impl Content for Parsed<AllowList> {
    const MAX_BYTES: u64 = MAX_LIST_BYTES;
    const IS_SLOW_TO_PARSE: bool = true;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let list = AllowList::read(&path.to_string_lossy(), &decode(&bytes))?;
        Ok(Self::new(list, &bytes))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    const MIB: usize = 1 << 20;
    const RELOAD: Moment<'_> = Moment::Reload { unsettled: &[] };

    fn list_of(bytes: usize) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "#".repeat(bytes)).unwrap();
        file
    }

    fn naming(list: &NamedTempFile, times: usize) -> Settings {
        Settings {
            deny_lists: vec![list.path().to_owned(); times],
            ..Settings::blank()
        }
    }

    fn context() -> Context {
        Context::new("/", [("HOME", "/")])
    }

    fn trusting(settings: &Settings) -> Compiler {
        let mut compiler = Compiler::default();
        compiler.compile(settings, &context(), RELOAD).unwrap();
        compiler
    }

    fn takes_suspect(compiler: &mut Compiler, settings: &Settings) -> bool {
        *compiler = compiler.for_next_load();
        compiler
            .compile_suspect(settings, &context(), RELOAD)
            .is_ok()
    }

    #[test]
    fn suspect_settings_add_at_most_64_lists_however_often_they_are_loaded() {
        let list = list_of(1);
        let mut compiler = trusting(&naming(&list, 100));
        assert!(takes_suspect(&mut compiler, &naming(&list, 164)));
        assert!(!takes_suspect(&mut compiler, &naming(&list, 165)));
        assert!(compiler.stamps().is_empty(), "no list may be read");
    }

    #[test]
    fn suspect_settings_add_at_most_64_mib_however_often_they_are_loaded() {
        let list = list_of(2 * MIB);
        let mut compiler = trusting(&naming(&list, 40));
        let mut settings = naming(&list, 72);
        assert!(takes_suspect(&mut compiler, &settings));

        let one_more = list_of(1);
        settings.allow_lists.push(one_more.path().to_owned());
        assert!(!takes_suspect(&mut compiler, &settings));
        let is_read = compiler.stamps().contains_key(one_more.path());
        assert!(!is_read);
    }
}
