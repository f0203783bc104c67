//! Compiles the settings' network rules and lists into a policy.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use outgate_matcher::{DenyList, Options, Policy};

use super::{Moment, reject_special_file};
use crate::context::Context;
use crate::files::{Stamp, read_text};
use crate::settings::Settings;

/// Room for the most names that a list may have, in hosts-file form.
const MAX_LIST_BYTES: u64 = 512 << 20;

/// Keeps the lists that it has parsed, so that a long one is parsed again only when it changes.
#[derive(Default)]
pub(crate) struct Compiler {
    lists: HashMap<PathBuf, (Stamp, Arc<DenyList>)>,
}

impl Compiler {
    /// Compiles the policy, and warns of whatever in the settings is doubtful.
    pub(crate) fn compile_and_warn(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment,
    ) -> Result<Policy> {
        let policy = self.compile(settings, context, moment)?;
        for warning in &settings.warnings {
            tracing::warn!("{warning}");
        }
        for dead_rule in policy.warnings() {
            tracing::warn!("{dead_rule}");
        }
        Ok(policy)
    }

    pub(crate) fn compile(
        &mut self,
        settings: &Settings,
        context: &Context,
        moment: Moment,
    ) -> Result<Policy> {
        let mut options = Options::default();
        options.unlisted = settings.unlisted.unwrap_or_default();
        options.allow_local_binding = settings.allow_local_binding;
        options.download_only = settings.download_only;
        options.vpn_ranges = vpn_ranges(settings, context);
        self.lists
            .retain(|path, _| settings.deny_lists.contains(path));
        for path in &settings.deny_lists {
            if moment == Moment::Reload {
                reject_special_file(path)?;
            }
            options.deny_lists.push(self.list(path)?);
        }
        Ok(Policy::new(settings.rules.iter().cloned(), options)?)
    }

    fn list(&mut self, path: &Path) -> Result<Arc<DenyList>> {
        let stamp = Stamp::of(path);
        if let Some((known, list)) = self.lists.get(path)
            && *known == stamp
        {
            return Ok(list.clone());
        }
        let text = read_text(path, MAX_LIST_BYTES)?;
        let list = Arc::new(DenyList::parse(&path.to_string_lossy(), &text)?);
        self.lists.insert(path.to_owned(), (stamp, list.clone()));
        Ok(list)
    }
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
