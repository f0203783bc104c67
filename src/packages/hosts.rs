//! The hosts that the rules mark as registries.

use std::sync::Arc;

use outgate_matcher::{
    Action, Ecosystem, Pattern, Policy, PolicyError, Ports, Requests, Rule, Target,
};
use url::Url;

/// Which kinds of package each host serves.
pub(super) struct MarkedHosts {
    /// These policies serve only as sets of patterns: each has a deny rule for each host.
    by_kind: Vec<(Ecosystem, Policy)>,
    /// A policy with a rule for each host, which has the proxy read every request to it.
    inspected: Arc<Policy>,
}

impl MarkedHosts {
    /// Returns `None` if no rule is marked.
    pub(super) fn among(rules: &[Rule]) -> Result<Option<Self>, PolicyError> {
        let is_marked = |rule: &&Rule| rule.action == Action::Allow && !rule.packages.is_empty();
        let marked: Vec<_> = rules.iter().filter(is_marked).collect();
        if marked.is_empty() {
            return Ok(None);
        }
        let mut by_kind = Vec::new();
        for kind in Ecosystem::ALL {
            let serving = marked.iter().filter(|rule| rule.packages.contains(&kind));
            let patterns = serving.map(|rule| bare_copy(rule, Action::Deny));
            by_kind.push((kind, Policy::from_rules(patterns)?));
        }
        let inspected = Policy::from_rules(marked.into_iter().map(inspecting))?;
        Ok(Some(Self {
            by_kind,
            inspected: Arc::new(inspected),
        }))
    }

    /// The further limits that make the proxy inspect these hosts.
    pub(super) fn limits(&self) -> Arc<Policy> {
        self.inspected.clone()
    }

    /// The kinds of package that `target` serves.
    pub(super) fn kinds_of(&self, target: &Target) -> Vec<Ecosystem> {
        let mut kinds = Vec::new();
        for (kind, hosts) in &self.by_kind {
            if hosts.check_denied(target).is_err() {
                kinds.push(*kind);
            }
        }
        kinds
    }

    /// Whether `--registry` has found hosts that serve `kind`.
    pub(super) fn were_discovered(&self, kind: Ecosystem) -> bool {
        let mut rules = self.inspected.rules().iter();
        rules.any(|rule| rule.is_registry && rule.packages.contains(&kind))
    }

    /// The root of each host that a rule for `kind` names exactly. The scheme is that of `like`, and
    /// so is the port, unless the rule names one.
    pub(super) fn roots(&self, kind: Ecosystem, like: &Url) -> Vec<Url> {
        let mut roots = Vec::new();
        for rule in self.inspected.rules() {
            if rule.packages.contains(&kind) {
                roots.extend(root_of(&rule.pattern, like));
            }
        }
        roots
    }
}

fn root_of(pattern: &Pattern, like: &Url) -> Option<Url> {
    let Ports { first, last } = pattern.ports;
    let port = like.port_or_known_default()?.clamp(first, last);
    let host = pattern.hosts.single()?;
    let scheme = match port {
        80 => "http",
        443 => "https",
        _ => like.scheme(),
    };
    Url::parse(&format!("{scheme}://{}/", Target { host, port })).ok()
}

fn bare_copy(rule: &Rule, action: Action) -> Rule {
    let mut copy = Rule::new(action, rule.pattern.clone(), rule.origin.clone());
    copy.packages.clone_from(&rule.packages);
    copy.is_registry = rule.is_registry;
    copy
}

fn inspecting(rule: &Rule) -> Rule {
    let mut copy = bare_copy(rule, Action::Allow);
    copy.requests = Requests::Limited {
        methods: None,
        paths: None,
    };
    copy
}
