//! Globs for the paths of requests.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::trie::{NodeId, TooManyGlobs, Trie};
use crate::path_step::PathStep;
use crate::{AmbiguousPath, Hosts, PathGlob, Request, RequestPath, Rule};

/// The path globs of a policy's rules. Rules for the same hosts share a trie, so one search serves
/// them all.
#[derive(Debug)]
pub(crate) struct PathIndex {
    /// The root for each rule that has globs, by the rule's position in the policy.
    roots: HashMap<u32, NodeId>,
    trie: Trie<PathStep, u32>,
}

/// One request's path, and the rules that are known to list it.
pub(crate) struct PathSearch<'a, I> {
    /// One for the policy, and one for each of its bases.
    indexes: I,
    request: &'a Request<'a>,
    /// It is parsed only once a rule asks about it.
    path: Option<Result<RequestPath, AmbiguousPath>>,
    /// Each with the number of its index.
    searched_roots: HashSet<(usize, NodeId)>,
    listing_rules: HashSet<u32>,
}

impl PathIndex {
    /// Indexes the globs that `globs_of` picks from each rule.
    pub(crate) fn new(
        first_position: u32,
        rules: &[Arc<Rule>],
        globs_of: impl Fn(&Rule) -> &[PathGlob],
    ) -> Result<Self, TooManyGlobs> {
        let mut trie = Trie::new();
        let mut roots = HashMap::default();
        let mut roots_by_hosts: HashMap<&Hosts, NodeId> = HashMap::default();
        for (position, rule) in (first_position..).zip(rules) {
            let globs = globs_of(rule);
            if globs.is_empty() {
                continue;
            }
            let root = match roots_by_hosts.get(&rule.pattern.hosts) {
                Some(&root) => root,
                None => trie.add_root()?,
            };
            roots_by_hosts.insert(&rule.pattern.hosts, root);
            roots.insert(position, root);
            for glob in globs {
                trie.insert(root, glob.steps().iter().copied(), position)?;
            }
        }
        Ok(Self { roots, trie })
    }

    /// Adds the rules under `root` that list `path` to `found`.
    fn find(&self, root: NodeId, path: &str, found: &mut HashSet<u32>) {
        // A glob can be of any length, so this keeps a stack of its own and does not recurse.
        let mut pending = vec![(root, vec![0])];
        while let Some((node, reached)) = pending.pop() {
            if reached.last() == Some(&path.len()) {
                found.extend(self.trie.values(node));
            }
            for (step, child) in self.trie.children(node) {
                let next = step.take(&reached, path.as_bytes());
                if !next.is_empty() {
                    pending.push((child, next));
                }
            }
        }
    }
}

impl<'a, I: Iterator<Item = &'a PathIndex> + Clone> PathSearch<'a, I> {
    pub(crate) fn new(indexes: I, request: &'a Request<'a>) -> Self {
        Self {
            indexes,
            request,
            path: None,
            searched_roots: HashSet::default(),
            listing_rules: HashSet::default(),
        }
    }

    /// Whether the rule at this position in the policy lists the path.
    pub(crate) fn is_listed_by(&mut self, rule: u32) -> Result<bool, AmbiguousPath> {
        let path = self.path.get_or_insert_with(|| self.request.parsed_path());
        let path = path.as_ref().map_err(|error| *error)?;
        for (number, index) in self.indexes.clone().enumerate() {
            let Some(&root) = index.roots.get(&rule) else {
                continue;
            };
            let is_new = self.searched_roots.insert((number, root));
            if is_new {
                for spelling in path.spellings() {
                    index.find(root, spelling, &mut self.listing_rules);
                }
            }
        }
        Ok(self.listing_rules.contains(&rule))
    }
}
