//! Finds the rule that closed a path on purpose, so that no flag is suggested against it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outgate_sandbox::{Access, Effect, PathRules, Purpose, Rank, Survey};

use crate::confine::UsersDenial;
use crate::settings::{Author, PathAction};

const OUTGATES_OWN: &str = "outgate relies on it, so no flag opens it";

/// The rules that matter here, by the paths that they lead to.
pub(super) struct Denials(BTreeMap<PathBuf, Ruled>);

#[derive(Default)]
struct Ruled {
    denials: Vec<Denial>,
    opens_reading: bool,
    opens_writing: bool,
}

struct Denial {
    hides: bool,
    always: bool,
    reason: Arc<str>,
}

impl Denials {
    pub(super) fn new(rules: &PathRules, users: &[UsersDenial]) -> Self {
        let mut survey = Survey::default();
        let mut all: BTreeMap<PathBuf, Ruled> = BTreeMap::new();
        // These come first, because they are among the `rules` too, where they have no origin.
        for denial in users {
            let rule = &denial.rule;
            let is_administrators = rule.author == Author::Administrator;
            let whose = if is_administrators {
                "the administrator's"
            } else {
                "your own"
            };
            let reason: Arc<str> = format!("closed by {whose} rule ({})", rule.describe()).into();
            for path in &denial.paths {
                let ruled = all.entry(survey.resolve(path).path).or_default();
                ruled.denials.push(Denial {
                    hides: rule.action == PathAction::DenyRead,
                    always: is_administrators || rule.reach.always,
                    reason: reason.clone(),
                });
            }
        }
        for (path, effect) in rules.as_slice() {
            let Effect::Access(access, rank) = *effect else {
                continue;
            };
            let ruled = all.entry(survey.resolve(path).path).or_default();
            match access {
                Access::Read | Access::Write => {
                    ruled.opens_reading = true;
                    ruled.opens_writing |= access == Access::Write;
                }
                _ if rank == Rank::Always => ruled.denials.push(Denial {
                    hides: access == Access::DenyRead,
                    always: true,
                    reason: OUTGATES_OWN.into(),
                }),
                _ => {}
            }
        }
        Self(all)
    }

    /// The path that the deciding rule names, and the words for that rule.
    pub(super) fn closing<'a>(
        &self,
        path: &'a Path,
        purpose: Purpose,
    ) -> Option<(&'a Path, Arc<str>)> {
        let mut closest = None;
        let mut can_read = false;
        let mut can_write = false;
        for step in path.ancestors() {
            let Some(ruled) = self.0.get(step) else {
                continue;
            };
            for denial in &ruled.denials {
                if !denial.hides && !purpose.writes() {
                    continue;
                }
                if denial.always {
                    return Some((step, denial.reason.clone()));
                }
                let is_lifted = if denial.hides { can_read } else { can_write };
                if !is_lifted && closest.is_none() {
                    closest = Some((step, denial.reason.clone()));
                }
            }
            can_read |= ruled.opens_reading;
            can_write |= ruled.opens_writing;
        }
        closest
    }
}

#[cfg(test)]
mod tests {
    use outgate_matcher::Origin;

    use super::*;
    use crate::settings::{PathRule, Reach};

    fn denials(action: PathAction, author: Author) -> Denials {
        let rule = PathRule {
            path: "/nowhere".into(),
            start: None,
            action,
            origin: Origin::named("a file"),
            author,
            reach: Reach::default(),
        };
        let paths = ["/nowhere".into()].into();
        let mut rules = PathRules::default();
        rules.access("/nowhere/shown", Access::Read, Rank::User);
        Denials::new(&rules, &[UsersDenial { rule, paths }])
    }

    fn closes(denials: &Denials, path: &str, purpose: Purpose) -> bool {
        denials.closing(Path::new(path), purpose).is_some()
    }

    #[test]
    fn a_closer_opening_lifts_the_users_denial_but_not_the_administrators() {
        let users = denials(PathAction::DenyRead, Author::File);
        assert!(closes(&users, "/nowhere/a", Purpose::Read));
        assert!(!closes(&users, "/nowhere/shown/a", Purpose::Read));
        let administrators = denials(PathAction::DenyRead, Author::Administrator);
        assert!(closes(&administrators, "/nowhere/shown/a", Purpose::Read));
    }

    #[test]
    fn a_denial_of_writing_explains_only_writes() {
        let denials = denials(PathAction::DenyWrite, Author::File);
        assert!(!closes(&denials, "/nowhere/a", Purpose::Read));
        assert!(closes(&denials, "/nowhere/shown/a", Purpose::Create));
    }
}
