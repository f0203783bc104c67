//! Finds the rules that match a host, with one hash probe per label and no allocation.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hasher};
use std::net::IpAddr;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use globset::{Glob, GlobSet, GlobSetBuilder};
use hashbrown::HashTable;
use ipnet::IpNet;

use crate::{Action, Domain, Hosts, Ports, Requests, Rule};

/// What a verdict needs from a rule, kept in the table so that a hit does not load the rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit {
    pub(crate) rule: u32,
    pub(crate) ports: Ports,
    /// Among the rules that match one host, a higher rank names it more closely.
    pub(crate) rank: u16,
    flags: u8,
}

impl Hit {
    pub(crate) const DENY: u8 = 1;
    pub(crate) const PRIVATE: u8 = 2;
    /// The rule says something about requests.
    pub(crate) const REQUESTS: u8 = 4;
    /// The rule names one host.
    pub(crate) const SINGLE: u8 = 8;
    /// The rule is an address or a range.
    pub(crate) const RANGE: u8 = 16;
    /// The rule is a range that opens the internal addresses in it.
    pub(crate) const OPENS: u8 = 32;
    const APEX: u8 = 64;
    const BELOW: u8 = 128;

    pub(crate) fn is(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn flags(self) -> u8 {
        self.flags
    }

    fn with(self, rank: usize, flags: u8) -> Self {
        Self {
            rank: rank as u16,
            flags: self.flags | flags,
            ..self
        }
    }
}

/// Names stored end to end, each with a value. One name may be stored many times.
#[derive(Debug)]
pub(crate) struct NameTable<T> {
    text: Vec<u8>,
    slots: HashTable<Slot<T>>,
    state: RandomState,
}

#[derive(Debug)]
struct Slot<T> {
    start: u32,
    len: u8,
    value: T,
}

impl<T> Slot<T> {
    fn name<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[self.start as usize..][..self.len.into()]
    }
}

fn hash(state: &RandomState, name: &[u8]) -> u64 {
    let mut hasher = state.build_hasher();
    hasher.write(name);
    hasher.finish()
}

impl<T: Copy> NameTable<T> {
    pub(crate) fn with_capacity(names: usize) -> Self {
        Self {
            text: Vec::new(),
            slots: HashTable::with_capacity(names),
            state: RandomState::default(),
        }
    }

    pub(crate) fn insert(&mut self, name: &[u8], value: T) {
        let slot = Slot {
            start: self.text.len() as u32,
            len: name.len() as u8,
            value,
        };
        self.text.extend_from_slice(name);
        let (text, state) = (&self.text, &self.state);
        self.slots
            .insert_unique(hash(state, name), slot, |slot| hash(state, slot.name(text)));
    }

    #[inline]
    pub(crate) fn get(&self, name: &[u8]) -> impl Iterator<Item = T> {
        self.slots
            .iter_hash(hash(&self.state, name))
            .filter(move |slot| slot.name(&self.text) == name)
            .map(|s| s.value)
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }
}

/// The globs that end in one literal suffix, matched against what comes before it.
#[derive(Debug)]
struct GlobGroup {
    set: GlobSet,
    hits: Vec<Hit>,
}

#[derive(Debug)]
pub(crate) struct Index {
    any: Vec<Hit>,
    names: NameTable<Hit>,
    /// Bit N is set if an exact or `**.` rule has N labels. Depths without rules are not probed.
    apex_depths: u128,
    /// The same for the suffixes of `*.` and `**.` rules.
    below_depths: u128,
    /// The same for the literal suffixes of globs.
    glob_depths: u128,
    globs: HashMap<Box<[u8]>, GlobGroup>,
    ranges: HashMap<IpNet, Vec<Hit>>,
    prefixes: Vec<u8>,
}

/// Each label of a suffix is worth this much rank; a glob or an exact name adds less.
const RANK_PER_LABEL: usize = 4;

impl Index {
    pub(crate) fn new<'r>(
        rules: impl ExactSizeIterator<Item = &'r Rule>,
    ) -> Result<Self, globset::Error> {
        let mut index = Self {
            any: Vec::new(),
            names: NameTable::with_capacity(rules.len()),
            apex_depths: 0,
            below_depths: 0,
            glob_depths: 0,
            globs: HashMap::default(),
            ranges: HashMap::default(),
            prefixes: Vec::new(),
        };
        let mut globs: HashMap<&str, (GlobSetBuilder, Vec<Hit>)> = HashMap::default();
        for (number, rule) in (0..).zip(rules) {
            let flags = flag(rule.action == Action::Deny, Hit::DENY)
                | flag(rule.private, Hit::PRIVATE)
                | flag(rule.requests != Requests::Unstated, Hit::REQUESTS);
            let hit = Hit {
                rule: number,
                ports: rule.pattern.ports,
                rank: 0,
                flags,
            };
            match &rule.pattern.hosts {
                Hosts::Any => index.any.push(hit),
                Hosts::Exact(name) => index.add_name(name, hit.with(3, Hit::APEX | Hit::SINGLE)),
                Hosts::Below(name) => index.add_name(name, hit.with(1, Hit::BELOW)),
                Hosts::Tree(name) => index.add_name(name, hit.with(1, Hit::APEX | Hit::BELOW)),
                Hosts::Range(range) => index.add_range(*range, hit),
                Hosts::Glob { text, tree } => {
                    let (head, suffix) = split_glob(text);
                    let depth = suffix.split_terminator('.').count();
                    index.glob_depths |= 1 << depth;
                    let (set, hits) = globs
                        .entry(suffix)
                        .or_insert_with(|| (GlobSetBuilder::new(), Vec::new()));
                    for prefix in if *tree { &["", "*."][..] } else { &[""] } {
                        set.add(Glob::new(&format!("{prefix}{head}"))?);
                        hits.push(hit.with(depth * RANK_PER_LABEL + 2, 0));
                    }
                }
            }
        }
        for (suffix, (set, hits)) in globs {
            index.globs.insert(
                suffix.as_bytes().into(),
                GlobGroup {
                    set: set.build()?,
                    hits,
                },
            );
        }
        Ok(index)
    }

    fn add_name(&mut self, name: &Domain, hit: Hit) {
        let depth = name.depth();
        self.apex_depths |= u128::from(hit.is(Hit::APEX)) << depth;
        self.below_depths |= u128::from(hit.is(Hit::BELOW)) << depth;
        self.names.insert(
            name.as_str().as_bytes(),
            hit.with(depth * RANK_PER_LABEL + usize::from(hit.rank), 0),
        );
    }

    fn add_range(&mut self, range: IpNet, hit: Hit) {
        let prefix = range.prefix_len();
        let single = prefix == range.max_prefix_len();
        let opens = single || crate::address::is_internal_range(range);
        let flags = Hit::RANGE | flag(single, Hit::SINGLE) | flag(opens, Hit::OPENS);
        self.ranges
            .entry(range)
            .or_default()
            .push(hit.with(usize::from(prefix) + 1, flags));
        if !self.prefixes.contains(&prefix) {
            self.prefixes.push(prefix);
        }
    }

    /// Visits every `*` rule.
    #[inline]
    pub(crate) fn any(&self, visit: &mut impl FnMut(Hit)) {
        self.any.iter().copied().for_each(visit);
    }

    /// Visits every name rule that matches `name`, on whatever ports.
    #[inline]
    pub(crate) fn name(&self, name: &Domain, visit: &mut impl FnMut(Hit)) {
        let text = name.as_str();
        let bytes = text.as_bytes();
        if self.glob_depths & 1 != 0 {
            self.glob(text, b"", visit);
        }
        let (mut apex, mut below, mut globs) = (
            self.apex_depths >> 1,
            self.below_depths >> 1,
            self.glob_depths >> 1,
        );
        let mut end = bytes.len();
        while apex | below | globs != 0 {
            let Some(dot) = bytes[..end].iter().rposition(|&byte| byte == b'.') else {
                if apex & 1 != 0 {
                    self.names
                        .get(bytes)
                        .filter(|hit| hit.is(Hit::APEX))
                        .for_each(visit);
                }
                return;
            };
            if below & 1 != 0 {
                self.names
                    .get(&bytes[dot + 1..])
                    .filter(|hit| hit.is(Hit::BELOW))
                    .for_each(&mut *visit);
            }
            if globs & 1 != 0 {
                self.glob(&text[..dot], &bytes[dot + 1..], visit);
            }
            (apex, below, globs, end) = (apex >> 1, below >> 1, globs >> 1, dot);
        }
    }

    #[inline(never)]
    fn glob(&self, head: &str, suffix: &[u8], visit: &mut impl FnMut(Hit)) {
        thread_local!(static MATCHED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
        if let Some(group) = self.globs.get(suffix) {
            let mut matched = MATCHED.take();
            group.set.matches_into(head, &mut matched);
            matched.iter().for_each(|&number| visit(group.hits[number]));
            MATCHED.set(matched);
        }
    }

    /// Visits every range that holds `address`, with one probe per prefix length in use.
    pub(crate) fn address(&self, address: IpAddr, visit: &mut impl FnMut(Hit)) {
        let ranges = self
            .prefixes
            .iter()
            .filter_map(|&prefix| IpNet::new(address, prefix).ok());
        ranges
            .filter_map(|range| self.ranges.get(&range.trunc()))
            .flatten()
            .copied()
            .for_each(visit);
    }
}

fn flag(set: bool, flag: u8) -> u8 {
    if set { flag } else { 0 }
}

/// Splits `api-*.eu.example.com` into `api-*` and `eu.example.com`.
fn split_glob(glob: &str) -> (&str, &str) {
    let last_wildcard = glob.rfind(['*', '?']).unwrap_or(0);
    match glob[last_wildcard..].find('.') {
        Some(dot) => (
            &glob[..last_wildcard + dot],
            &glob[last_wildcard + dot + 1..],
        ),
        None => (glob, ""),
    }
}
