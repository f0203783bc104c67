//! Compiles the settings' network rules and lists into a policy.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use outgate_matcher::{AllowList, DenyList, HostList, Options, Policy};

use crate::context::Context;
use crate::files::{Content, FileCache, Moment, Stamps, decode};
use crate::settings::Settings;

/// Room for the most names that a list may have, in hosts-file form.
const MAX_LIST_BYTES: u64 = 512 << 20;

/// Keeps the lists that it has parsed, so that a long one is parsed again only when it changes.
#[derive(Default)]
pub(crate) struct Compiler {
    deny_lists: FileCache<Arc<DenyList>>,
    allow_lists: FileCache<Arc<AllowList>>,
    last_compiled: Lists,
}

/// The parsed lists of one policy.
#[derive(Clone, Default)]
pub(crate) struct Lists {
    pub(crate) deny: Vec<Arc<DenyList>>,
    pub(crate) allow: Vec<Arc<AllowList>>,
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
        let mut options = options_without_lists(settings, context);
        for path in &settings.deny_lists {
            options.deny_lists.push(self.deny_lists.read(path, moment)?);
        }
        for path in &settings.allow_lists {
            let list = self.allow_lists.read(path, moment)?;
            options.allow_lists.push(list);
        }
        self.last_compiled = Lists {
            deny: options.deny_lists.clone(),
            allow: options.allow_lists.clone(),
        };
        Ok(Policy::new(settings.rules.iter().cloned(), options)?)
    }

    /// A copy for another load. If that load is not applied, this compiler stays as it was.
    pub(crate) fn for_next_load(&self) -> Self {
        Self {
            deny_lists: self.deny_lists.for_next_load(),
            allow_lists: self.allow_lists.for_next_load(),
            last_compiled: Lists::default(),
        }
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
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    for list in &policy.options().deny_lists {
        warn_of_gaps(list);
    }
    for list in &policy.options().allow_lists {
        warn_of_gaps(list.hosts());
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

impl Content for Arc<DenyList> {
    const MAX_BYTES: u64 = MAX_LIST_BYTES;
    const IS_SLOW_TO_PARSE: bool = true;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let list = DenyList::read(&path.to_string_lossy(), &decode(&bytes))?;
        Ok(Arc::new(list))
    }
}

impl Content for Arc<AllowList> {
    const MAX_BYTES: u64 = MAX_LIST_BYTES;
    const IS_SLOW_TO_PARSE: bool = true;

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let list = AllowList::read(&path.to_string_lossy(), &decode(&bytes))?;
        Ok(Arc::new(list))
    }
}
