//! Compiles each client's policy on top of the main one, which none of them copies.

use std::sync::Arc;

use anyhow::Result;
use outgate_matcher::{Policy, Requests};

use crate::config::compile::{Compiler, warn_of_rules};
use crate::settings::{Settings, is_limited};

/// The policies of all the clients of one proxy.
pub(crate) struct Policies {
    main: Arc<Policy>,
    /// One for each addition, at the same position.
    additions: Vec<Arc<Policy>>,
}

impl Policies {
    /// `main` is what `compiler` has just made of `settings`. This warns of doubtful additions.
    pub(crate) fn compile(settings: &Settings, main: Policy, compiler: &Compiler) -> Result<Self> {
        let mut policies = Self {
            main: Arc::new(main),
            additions: Vec::new(),
        };
        // Among one policy's rules, the closest one lifts the limits of the others. As further
        // limits, those of the main policy and those of the client both hold.
        let mut mains_limits = policies.main.options().further_limits.clone();
        mains_limits.extend(limits_of(settings)?);

        let additions = settings.clients.additions.iter();
        for (addition, options) in additions.zip(compiler.options_of_additions()) {
            let own = &addition.settings;
            let mut options = options.clone();
            options.base = Some(policies.with(addition.base));
            options.further_limits.extend_from_slice(&mains_limits);
            options.further_limits.extend(limits_of(own)?);
            let policy = Policy::new(own.rules.iter().cloned(), options)?;
            warn_of_rules(own, &policy);
            policies.additions.push(Arc::new(policy));
        }
        Ok(policies)
    }

    /// The main policy, with the addition at this position if there is one.
    pub(crate) fn with(&self, addition: Option<usize>) -> Arc<Policy> {
        match addition {
            Some(position) => self.additions[position].clone(),
            None => self.main.clone(),
        }
    }
}

/// A policy of the rules that are about requests, if any of them sets a limit.
fn limits_of(settings: &Settings) -> Result<Option<Arc<Policy>>> {
    if !settings.rules.iter().any(is_limited) {
        return Ok(None);
    }
    let mut rules = settings.rules.clone();
    rules.retain(|rule| rule.requests != Requests::Unstated);
    Ok(Some(Arc::new(Policy::from_rules(rules)?)))
}
