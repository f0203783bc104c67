//! Takes from a newer policy whatever it forbids, and nothing that it allows.
//!
//! This is for a file that the confined command could have written. Narrowings add up, so that the
//! command cannot undo one. They are bounded, because it can also make any number of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use outgate_matcher::{
    Action, AllowList, MAX_LISTED_NAMES, PathGlob, Pattern, Policy, Requests, Rule,
};

use crate::config::{self, Lists};
use crate::context::Context;
use crate::settings::{Breadth, Settings, is_limited};

/// How many versions of deny lists, and how many of the limits on requests, may apply at once.
const MAX_VERSIONS: usize = 64;
const MAX_DENIED_NAMES: usize = 4 * MAX_LISTED_NAMES;
const MAX_RULES: usize = 1_000_000;

/// What the proxy's policy is compiled from.
pub(super) struct InForce {
    pub(super) settings: Settings,
    lists: Lists,
    /// The limits on requests that narrowings have brought. A request must pass each version.
    further_limits: Vec<Arc<Policy>>,
}

impl InForce {
    pub(super) fn new(settings: Settings, lists: Lists) -> Self {
        Self {
            settings,
            lists,
            further_limits: Vec::new(),
        }
    }

    pub(super) fn narrowed_by(&self, newer: &Self) -> Result<Self> {
        let mut narrowed = Self {
            settings: narrow_settings(&self.settings, &newer.settings),
            lists: narrow_lists(&self.lists, &newer.lists),
            further_limits: self.further_limits.clone(),
        };
        narrowed.add_limits_of(&newer.settings)?;
        ensure!(
            narrowed.is_within_bounds(),
            "this run's policy has been narrowed too often; start the command again"
        );
        Ok(narrowed)
    }

    pub(super) fn compile(&self, context: &Context) -> Result<Policy> {
        let mut options = config::options_without_lists(&self.settings, context);
        options.deny_lists = self.lists.deny.clone();
        options.allow_lists = self.lists.allow.clone();
        options.further_limits = self.further_limits.clone();
        self.lists.packages.attach_to(&mut options)?;
        Ok(Policy::new(self.settings.rules.iter().cloned(), options)?)
    }

    /// As rules of the policy, new limits would allow their hosts, and replace wider rules' limits.
    fn add_limits_of(&mut self, newer: &Settings) -> Result<()> {
        let wanted = limits(&newer.rules);
        let is_applied =
            |policy: &Arc<Policy>| limits(policy.rules().iter().map(Arc::as_ref)) == wanted;
        if wanted == limits(&self.settings.rules) || self.further_limits.iter().any(is_applied) {
            return Ok(());
        }
        let rules = newer.rules.iter().filter(|rule| is_about_requests(rule));
        let policy = Policy::from_rules(rules.cloned())?;
        self.further_limits.push(Arc::new(policy));
        Ok(())
    }

    fn is_within_bounds(&self) -> bool {
        let mut names = 0;
        let mut rules = self.settings.rules.len();
        for list in &self.lists.deny {
            names += list.entries();
        }
        for policy in &self.further_limits {
            rules += policy.rules().len();
        }
        self.lists.deny.len() <= self.settings.deny_lists.len() + MAX_VERSIONS
            && self.further_limits.len() <= MAX_VERSIONS
            && names <= MAX_DENIED_NAMES
            && rules <= MAX_RULES
    }
}

fn limits<'r>(rules: impl IntoIterator<Item = &'r Rule>) -> HashSet<(&'r Pattern, &'r Requests)> {
    rules
        .into_iter()
        .filter(|rule| is_about_requests(rule))
        .map(|rule| (&rule.pattern, &rule.requests))
        .collect()
}

fn is_about_requests(rule: &Rule) -> bool {
    rule.requests != Requests::Unstated
}

fn narrow_settings(older: &Settings, newer: &Settings) -> Settings {
    let mut narrowed = older.clone();
    narrowed.rules = narrow_rules(&older.rules, &newer.rules);
    narrowed.download_only |= newer.download_only;
    narrowed.allow_local_binding &= newer.allow_local_binding;
    narrowed
        .vpn_ranges
        .retain(|range| newer.vpn_ranges.contains(range));
    let older_unlisted = older.unlisted.unwrap_or_default();
    if older_unlisted.is_wider_than(newer.unlisted.unwrap_or_default()) {
        narrowed.unlisted = newer.unlisted;
    }
    narrowed
}

/// What the allow rules for one pattern grant, apart from their limits on requests.
#[derive(Default)]
struct Grants<'r> {
    is_private: bool,
    is_uninspected: bool,
    download_posts: HashSet<&'r PathGlob>,
}

fn narrow_rules(older: &[Rule], newer: &[Rule]) -> Vec<Rule> {
    let mut still_granted: HashMap<&Pattern, Grants<'_>> = HashMap::new();
    for rule in newer.iter().filter(|rule| rule.action == Action::Allow) {
        let grants = still_granted.entry(&rule.pattern).or_default();
        grants.is_private |= rule.private;
        grants.is_uninspected |= rule.requests == Requests::Uninspected;
        grants.download_posts.extend(&rule.download_posts);
    }

    let mut rules = Vec::new();
    let mut denied = HashSet::new();
    for rule in older.iter().chain(newer) {
        if rule.action == Action::Deny && denied.insert(&rule.pattern) {
            rules.push(rule.clone());
        }
    }
    for rule in older.iter().filter(|rule| rule.action == Action::Allow) {
        if let Some(grants) = still_granted.get(&rule.pattern) {
            rules.push(with_only(grants, rule.clone()));
        } else if is_limited(rule) {
            // Dropping a limit would leave its hosts to any wider rule, so they are closed instead.
            let denial = Rule::new(Action::Deny, rule.pattern.clone(), rule.origin.clone());
            rules.push(denial);
        }
    }
    rules
}

fn with_only(grants: &Grants<'_>, mut rule: Rule) -> Rule {
    rule.private &= grants.is_private;
    if rule.requests == Requests::Uninspected && !grants.is_uninspected {
        rule.requests = Requests::Unstated;
    }
    let mut posts = rule.download_posts.into_vec();
    posts.retain(|glob| grants.download_posts.contains(glob));
    rule.download_posts = posts.into();
    rule
}

fn narrow_lists(older: &Lists, newer: &Lists) -> Lists {
    let mut deny = older.deny.clone();
    for list in &newer.deny {
        if !deny.iter().any(|known| Arc::ptr_eq(known, list)) {
            deny.push(list.clone());
        }
    }
    let mut allow = Vec::new();
    for list in &older.allow {
        let is_same_file =
            |other: &&Arc<AllowList>| other.hosts().source() == list.hosts().source();
        match newer.allow.iter().find(is_same_file) {
            Some(other) if Arc::ptr_eq(list, other) => allow.push(list.clone()),
            Some(other) => allow.push(Arc::new(list.narrowed_by(other))),
            None => {}
        }
    }
    // Under `run`, the compiler has already added the older package rules to the newer ones.
    let packages = newer.packages.clone();
    Lists {
        deny,
        allow,
        packages,
    }
}

#[cfg(test)]
mod tests {
    use outgate_matcher::{DenyList, Request, Verdict};

    use super::*;

    fn allow(pattern: &str) -> Rule {
        Rule::allow(pattern).unwrap()
    }

    fn only(methods: &str, pattern: &str) -> Rule {
        let mut rule = allow(pattern);
        rule.requests = Requests::Limited {
            methods: Some(methods.split(' ').map(str::to_owned).collect()),
            paths: None,
        };
        rule
    }

    fn rules(rules: impl Into<Vec<Rule>>) -> InForce {
        let settings = Settings {
            rules: rules.into(),
            ..Settings::blank()
        };
        InForce::new(settings, Lists::default())
    }

    fn denying(list: &str) -> InForce {
        let mut in_force = rules([allow("*")]);
        let list = DenyList::read("list", list).unwrap();
        in_force.lists.deny.push(Arc::new(list));
        in_force
    }

    fn allowing(list: &str) -> InForce {
        let mut in_force = rules([]);
        let list = AllowList::read("list", list).unwrap();
        in_force.lists.allow.push(Arc::new(list));
        in_force
    }

    /// Those of three methods that reach `host`.
    fn admitted(in_force: &InForce, host: &str) -> String {
        let policy = in_force
            .compile(&Context::new("/", [("HOME", "/")]))
            .unwrap();
        let target = format!("{host}:80").parse().unwrap();
        let Verdict::Allow(permit) = policy.judge(&target) else {
            return String::new();
        };
        let mut methods = vec!["GET", "PUT", "POST"];
        if permit.limits_requests() {
            methods.retain(|method| permit.admit(&Request::new(method, "/")).is_ok());
        }
        methods.join(" ")
    }

    #[test]
    fn a_new_limit_applies_to_a_host_that_was_allowed() {
        for older in [allow("a.example"), allow("*.example")] {
            let newer = rules([allow("*.example"), only("GET", "a.example")]);
            let narrowed = rules([older]).narrowed_by(&newer).unwrap();
            assert_eq!(admitted(&narrowed, "a.example"), "GET");
        }
    }

    #[test]
    fn a_new_limit_allows_no_host() {
        let newer = rules([only("GET", "a.example")]);
        assert_eq!(admitted(&newer, "a.example"), "GET");
        assert_eq!(
            admitted(&rules([]).narrowed_by(&newer).unwrap(), "a.example"),
            ""
        );
    }

    #[test]
    fn a_new_limit_replaces_no_older_one() {
        let older = rules([only("GET PUT", "*.example")]);
        let newer = rules([allow("*.example"), only("PUT POST", "a.example")]);
        let narrowed = older.narrowed_by(&newer).unwrap();
        assert_eq!(admitted(&narrowed, "a.example"), "PUT");
        assert_eq!(admitted(&narrowed, "b.example"), "GET PUT");
    }

    #[test]
    fn a_later_narrowing_undoes_no_earlier_one() {
        let free = rules([allow("a.example")]);
        let narrowed = free
            .narrowed_by(&rules([only("GET", "a.example")]))
            .unwrap();
        let again = narrowed.narrowed_by(&free).unwrap();
        assert_eq!(admitted(&again, "a.example"), "GET");
    }

    #[test]
    fn both_versions_of_a_deny_list_apply() {
        let narrowed = denying("a.example")
            .narrowed_by(&denying("b.example"))
            .unwrap();
        assert_eq!(admitted(&narrowed, "a.example"), "");
        assert_eq!(admitted(&narrowed, "b.example"), "");
        assert_eq!(admitted(&narrowed, "c.example"), "GET PUT POST");
    }

    #[test]
    fn an_allow_list_can_lose_entries_but_not_gain_any() {
        let older = allowing("a.example\nb.example");
        let narrowed = older
            .narrowed_by(&allowing("b.example\nc.example"))
            .unwrap();
        assert_eq!(admitted(&narrowed, "a.example"), "");
        assert_eq!(admitted(&narrowed, "b.example"), "GET PUT POST");
        assert_eq!(admitted(&narrowed, "c.example"), "");
    }

    #[test]
    fn the_same_file_can_be_loaded_any_number_of_times() {
        let newer = rules([Rule::deny("a.example").unwrap(), only("GET", "*")]);
        let mut narrowed = rules([allow("*")]);
        for _ in 0..2 * MAX_VERSIONS {
            narrowed = narrowed.narrowed_by(&newer).unwrap();
        }
        assert_eq!(narrowed.settings.rules.len(), 2);
    }

    #[test]
    fn the_versions_that_are_kept_have_a_bound() {
        let mut narrowed = rules([allow("*")]);
        for _ in 0..MAX_VERSIONS {
            narrowed = narrowed.narrowed_by(&denying("a.example")).unwrap();
        }
        assert!(narrowed.narrowed_by(&denying("a.example")).is_err());
    }
}
