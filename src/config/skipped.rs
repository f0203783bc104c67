//! Says so when a named file takes the place of a user's policy that restricts something.

use std::collections::HashSet;

use anyhow::Result;
use outgate_matcher::{Action, Pattern, Requests, Rule};

use super::reading::Reading;
use crate::context::Context;
use crate::files::{FileCache, Moment, is_absent};
use crate::settings::{Packages, PathRule, Settings, is_limited};

/// The notice about the user's own policy, if `settings` lack some restriction of it.
pub(super) fn notice(settings: &Settings, context: &Context) -> Option<String> {
    let path = context.user_policy()?;
    if is_absent(&path) || settings.files.contains(&path) {
        return None;
    }
    let name = path.display();
    let loss = match read(context) {
        Ok(own) if is_kept(&own, settings) => return None,
        Ok(_) => "its denials and limits do not apply",
        // The error may quote the file, which this run was not asked to read.
        Err(_) => "any denials in it do not apply",
    };
    Some(format!(
        "a named file replaces your own policy, so {loss}; to keep them, add --config {name}"
    ))
}

fn read(context: &Context) -> Result<Settings> {
    // As at a reload, a pipe in the file's place is refused and not waited for.
    let moment = Moment::Reload { unsettled: &[] };
    let mut texts = FileCache::default();
    let mut reading = Reading::new(context, moment, &mut texts);
    reading.read_users_policy()?;
    Ok(reading.settings)
}

/// Whether `settings` have every restriction that `own` has.
fn is_kept(own: &Settings, settings: &Settings) -> bool {
    let rules: HashSet<_> = settings.rules.iter().map(restriction).collect();
    let has_rules = own
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Deny || is_limited(rule))
        .all(|rule| rules.contains(&restriction(rule)));

    let paths: HashSet<_> = settings.paths.iter().map(PathRule::meaning).collect();
    let has_paths = own
        .paths
        .iter()
        .filter(|rule| rule.action.denies())
        .all(|rule| paths.contains(&rule.meaning()));

    has_rules
        && has_paths
        && has_all(&settings.deny_lists, &own.deny_lists)
        && has_all(&settings.environment.exclude, &own.environment.exclude)
        && (settings.download_only || !own.download_only)
        && has_package_rules(&settings.packages, &own.packages)
}

fn has_package_rules(packages: &Packages, wanted: &Packages) -> bool {
    let longest_age = |packages: &Packages| packages.ages().map(|limit| limit.min_age).max();
    longest_age(packages) >= longest_age(wanted)
        && has_all(&packages.deny, &wanted.deny)
        && has_all(&packages.advisories, &wanted.advisories)
        && has_all(&packages.locks, &wanted.locks)
}

fn restriction(rule: &Rule) -> (&Pattern, Action, &Requests) {
    (&rule.pattern, rule.action, &rule.requests)
}

fn has_all<T: PartialEq>(items: &[T], wanted: &[T]) -> bool {
    wanted.iter().all(|item| items.contains(item))
}
