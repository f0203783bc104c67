//! Long lists of hosts, at about 35 bytes a name.

mod entry;
mod line;
mod read;
mod strict;
mod unused;

use std::sync::Arc;

use foldhash::HashSet;

use self::entry::{Effect, Entry, Scope};
pub use self::read::ListError;
pub use self::strict::DenyListError;
pub use self::unused::{LineNumbers, UnusedLines};
use crate::name_table::NameTable;
use crate::{Action, Domain, Hosts, Origin, Pattern, Ports, Rule};

/// The most entries that one list may have.
pub const MAX_LISTED_NAMES: usize = 5_000_000;

/// A parsed list of hosts. It denies them, unless it is inside an [`AllowList`].
#[derive(Debug)]
pub struct HostList {
    source: Arc<str>,
    action: Action,
    /// The entries that are a name, its subdomains or both, on every port.
    names: NameTable<Entry>,
    /// If no entry covers subdomains, a lookup needs only one probe.
    has_subdomains: bool,
    has_exceptions: bool,
    /// The other entries, which a policy compiles with its own rules.
    rules: Vec<Arc<Rule>>,
    unused: UnusedLines,
    /// Only an allow list notes these.
    top_level_wildcards: LineNumbers,
}

/// A parsed deny list.
pub type DenyList = HostList;

/// A parsed allow list.
#[derive(Debug)]
pub struct AllowList(HostList);

impl HostList {
    fn with_capacity(source: Arc<str>, action: Action, names: usize) -> Self {
        Self {
            source,
            action,
            names: NameTable::with_capacity(names),
            has_subdomains: false,
            has_exceptions: false,
            rules: Vec::new(),
            unused: UnusedLines::default(),
            top_level_wildcards: LineNumbers::default(),
        }
    }

    /// The name that the list was read under.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// How many distinct entries the list has.
    pub fn entries(&self) -> usize {
        self.names.len() + self.rules.len()
    }

    /// The entries that are more than a name: addresses, globs, and those with ports.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The lines that could not be used.
    pub fn unused(&self) -> &UnusedLines {
        &self.unused
    }

    pub(crate) fn has_exceptions(&self) -> bool {
        self.has_exceptions
    }

    /// The line of the entry that puts `name` on the list.
    #[inline]
    pub(crate) fn line_of(&self, name: &Domain) -> Option<u32> {
        let mut strongest = self.strongest(name.as_str(), Scope::Name, None);
        if self.has_subdomains {
            for parent in name.parents() {
                strongest = self.strongest(parent, Scope::Subdomains, strongest);
            }
        }
        let entry = strongest?;
        (!entry.effect.is_exception()).then_some(entry.line)
    }

    /// The strongest of `best` and the entries under `name` that cover `scope`.
    #[inline]
    fn strongest(&self, name: &str, scope: Scope, mut best: Option<Entry>) -> Option<Entry> {
        for entry in self.names.get(name.as_bytes()) {
            if entry.scope.covers(scope) && best.is_none_or(|best| entry.effect > best.effect) {
                best = Some(entry);
            }
        }
        best
    }

    /// The rule that the entry on `line`, which covers `name`, stands for.
    pub(crate) fn rule_for(&self, name: &Domain, line: u32) -> Rule {
        let hosts = self.hosts_on_line(name, line);
        let pattern = Pattern {
            hosts: hosts.unwrap_or_else(|| Hosts::Exact(name.clone())),
            ports: Ports::ALL,
        };
        Rule::new(self.action, pattern, self.origin(line))
    }

    /// A line of a hosts file may have several entries, of which not all need cover `name`.
    fn hosts_on_line(&self, name: &Domain, line: u32) -> Option<Hosts> {
        let itself = std::iter::once((name.as_str(), Scope::Name));
        let parents = name.parents().map(|parent| (parent, Scope::Subdomains));
        for (listed, scope) in itself.chain(parents) {
            let mut entries = self.names.get(listed.as_bytes());
            let is_wanted = |entry: &Entry| entry.line == line && entry.scope.covers(scope);
            if let Some(entry) = entries.find(is_wanted) {
                return entry.scope.hosts(listed);
            }
        }
        None
    }

    fn origin(&self, line: u32) -> Origin {
        Origin {
            source: self.source.clone(),
            line: Some(line),
        }
    }

    fn add(&mut self, pattern: Pattern, effect: Effect, line: u32) {
        match self.as_name(&pattern) {
            Some((name, scope)) => {
                let entry = Entry {
                    line,
                    scope,
                    effect,
                };
                self.add_name(name.as_str().as_bytes(), entry);
            }
            None => self.add_rule(pattern, line),
        }
    }

    /// The name and scope to store for `pattern`, or `None` if it needs a rule.
    fn as_name<'p>(&self, pattern: &'p Pattern) -> Option<(&'p Domain, Scope)> {
        let (name, scope) = Scope::of(pattern)?;
        // Whether a name under `localhost` opens loopback depends on the form of its rule.
        if self.action == Action::Allow && name.is_localhost() {
            return None;
        }
        Some((name, scope))
    }

    /// An entry that is listed twice keeps its first line.
    fn add_name(&mut self, name: &[u8], entry: Entry) {
        if self.has_entry(name, entry) {
            return;
        }
        self.has_subdomains |= entry.scope.covers(Scope::Subdomains);
        self.has_exceptions |= entry.effect.is_exception();
        self.names.insert(name, entry);
    }

    fn has_entry(&self, name: &[u8], entry: Entry) -> bool {
        let mut known = self.names.get(name);
        known.any(|known| known.scope.covers(entry.scope) && known.effect == entry.effect)
    }

    fn add_rule(&mut self, pattern: Pattern, line: u32) {
        let rule = Rule::new(self.action, pattern, self.origin(line));
        self.rules.push(Arc::new(rule));
    }
}

impl AllowList {
    /// The hosts that it allows.
    pub fn hosts(&self) -> &HostList {
        &self.0
    }

    /// The lines with a wildcard right under a top-level domain, such as `.com`. They apply, but they
    /// allow names that anyone may be able to register, so show them to the user.
    pub fn top_level_wildcards(&self) -> &LineNumbers {
        &self.0.top_level_wildcards
    }

    /// The entries of this list that `newer` has too.
    #[must_use]
    pub fn narrowed_by(&self, newer: &Self) -> Self {
        let older = &self.0;
        let newer = &newer.0;
        let capacity = older.names.len().min(newer.names.len());
        let mut both = HostList::with_capacity(older.source.clone(), Action::Allow, capacity);
        for (name, entry) in older.names.iter() {
            for other in newer.names.get(name) {
                if let Some(scope) = entry.scope.shared_with(other.scope) {
                    both.add_name(name, Entry { scope, ..other });
                }
            }
        }
        let patterns: HashSet<_> = older.rules.iter().map(|rule| &rule.pattern).collect();
        for rule in &newer.rules {
            if patterns.contains(&rule.pattern) {
                both.rules.push(rule.clone());
            }
        }
        Self(both)
    }
}
