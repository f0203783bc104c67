//! Finds the rules that match a host, with one hash probe per label and no allocation.
//!
//! A name rule is stored under its literal suffix: `*.example.com` under `example.com`. A lookup
//! of `www.example.com` then probes for `com`, `example.com` and the whole name in turn. The number
//! of labels in a suffix is its depth, and depths at which no rule is stored are skipped.

use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use crate::glob::{HostGlobs, TooManyGlobs};
use crate::hit::{Flags, Hit};
use crate::name_table::NameTable;
use crate::{Domain, Hosts, Rule, address};

/// A longer literal suffix always names a host more closely. The three ranks after this one order
/// the rules whose suffixes have the same depth.
const RANK_PER_LABEL: u16 = 4;
const EXACT_RANK: u16 = 3;
const GLOB_RANK: u16 = 2;
const SUBDOMAINS_RANK: u16 = 1;

/// Each rule for the same name makes the next slower to insert, so further ones go among the globs.
const MAX_STORED_UNDER_ONE_NAME: usize = 8;

#[derive(Debug)]
pub(crate) struct Index {
    /// The `*` rules.
    any: Vec<Hit>,
    /// The exact, `*.` and `**.` rules.
    names: NameTable<Hit>,
    /// Bit N is set if an exact or `**.` rule has N labels. A name has at most 127.
    apex_depths: u128,
    /// The same for the suffixes of `*.` and `**.` rules.
    below_depths: u128,
    /// The same for the literal suffixes of globs.
    glob_depths: u128,
    /// The globs, by their literal suffix.
    globs: HostGlobs,
    /// The address and range rules.
    ranges: HashMap<IpNet, Vec<Hit>>,
    /// Each prefix length that some range has.
    prefixes: Vec<u8>,
}

impl Index {
    pub(crate) fn new<'r>(
        first_position: u32,
        rules: impl ExactSizeIterator<Item = &'r Rule>,
    ) -> Result<Self, TooManyGlobs> {
        let mut index = Self {
            any: Vec::new(),
            names: NameTable::with_capacity(rules.len()),
            apex_depths: 0,
            below_depths: 0,
            glob_depths: 0,
            globs: HostGlobs::new(),
            ranges: HashMap::default(),
            prefixes: Vec::new(),
        };
        for (position, rule) in (first_position..).zip(rules) {
            let mut hit = Hit::new(position, rule);
            match &rule.pattern.hosts {
                Hosts::Any => index.any.push(hit),
                Hosts::Exact(name) => {
                    hit.flags |= Flags::APEX | Flags::SINGLE;
                    index.add_name(name, hit, EXACT_RANK)?;
                }
                Hosts::Below(name) => {
                    hit.flags |= Flags::BELOW;
                    index.add_name(name, hit, SUBDOMAINS_RANK)?;
                }
                Hosts::Tree(name) => {
                    hit.flags |= Flags::APEX | Flags::BELOW;
                    index.add_name(name, hit, SUBDOMAINS_RANK)?;
                }
                Hosts::Range(range) => index.add_range(*range, hit),
                Hosts::Glob { text, tree } => {
                    let (head, suffix) = split_glob(text);
                    hit.rank = rank_of_depth(depth_of(suffix)) + GLOB_RANK;
                    index.add_glob(head, suffix, hit)?;
                    if *tree {
                        index.add_glob(&format!("*.{head}"), suffix, hit)?;
                    }
                }
            }
        }
        Ok(index)
    }

    fn add_name(
        &mut self,
        name: &Domain,
        mut hit: Hit,
        rank_within_depth: u16,
    ) -> Result<(), TooManyGlobs> {
        let depth = name.depth();
        let text = name.as_str();
        hit.rank = rank_of_depth(depth) + rank_within_depth;
        if self.names.get(text.as_bytes()).count() == MAX_STORED_UNDER_ONE_NAME {
            return self.add_name_as_glob(text, hit);
        }
        if hit.has(Flags::APEX) {
            self.apex_depths |= 1 << depth;
        }
        if hit.has(Flags::BELOW) {
            self.below_depths |= 1 << depth;
        }
        self.names.insert(text.as_bytes(), hit);
        Ok(())
    }

    fn add_name_as_glob(&mut self, name: &str, hit: Hit) -> Result<(), TooManyGlobs> {
        if hit.has(Flags::APEX) {
            let (first_label, rest) = name.split_once('.').unwrap_or((name, ""));
            self.add_glob(first_label, rest, hit)?;
        }
        if hit.has(Flags::BELOW) {
            self.add_glob("*", name, hit)?;
        }
        Ok(())
    }

    fn add_glob(&mut self, head: &str, suffix: &str, hit: Hit) -> Result<(), TooManyGlobs> {
        self.glob_depths |= 1 << depth_of(suffix);
        self.globs.add(head, suffix, hit)
    }

    fn add_range(&mut self, range: IpNet, mut hit: Hit) {
        let prefix = range.prefix_len();
        hit.flags |= Flags::RANGE;
        if prefix == range.max_prefix_len() {
            hit.flags |= Flags::SINGLE | Flags::OPENS;
        } else if address::is_internal_range(range) {
            hit.flags |= Flags::OPENS;
        }
        // Even a range with prefix length 0 is closer than `*`.
        hit.rank = Hit::WILDCARD_RANK + 1 + u16::from(prefix);
        self.ranges.entry(range).or_default().push(hit);
        if !self.prefixes.contains(&prefix) {
            self.prefixes.push(prefix);
        }
    }

    /// Visits every `*` rule.
    #[inline]
    pub(crate) fn any(&self, visit: &mut impl FnMut(Hit)) {
        for &hit in &self.any {
            visit(hit);
        }
    }

    /// Visits every name rule that matches `name`, on whatever ports.
    #[inline]
    pub(crate) fn name(&self, name: &Domain, visit: &mut impl FnMut(Hit)) {
        let text = name.as_str();
        let bytes = text.as_bytes();
        // A glob with a wildcard in its last label has no literal suffix, and so has depth 0.
        if self.glob_depths & 1 != 0 {
            self.globs.visit(text, b"", visit);
        }
        // Each turn takes one more label from the right. The masks shift along, so that their
        // lowest bit stands for the current depth, and the loop ends when no deeper rule is left.
        let mut apex = self.apex_depths >> 1;
        let mut below = self.below_depths >> 1;
        let mut globs = self.glob_depths >> 1;
        let mut end = bytes.len();
        while apex | below | globs != 0 {
            let Some(dot) = bytes[..end].iter().rposition(|&byte| byte == b'.') else {
                // No label is left over, so the suffix is the whole name.
                if apex & 1 != 0 {
                    for hit in self.names.get(bytes) {
                        if hit.has(Flags::APEX) {
                            visit(hit);
                        }
                    }
                }
                return;
            };
            if below & 1 != 0 {
                for hit in self.names.get(&bytes[dot + 1..]) {
                    if hit.has(Flags::BELOW) {
                        visit(hit);
                    }
                }
            }
            if globs & 1 != 0 {
                self.globs.visit(&text[..dot], &bytes[dot + 1..], visit);
            }
            apex >>= 1;
            below >>= 1;
            globs >>= 1;
            end = dot;
        }
    }

    /// Visits every range that holds `address`, with one probe per prefix length in use.
    pub(crate) fn address(&self, address: IpAddr, visit: &mut impl FnMut(Hit)) {
        for &prefix in &self.prefixes {
            // The prefix of an IPv6 range can be too long for an IPv4 address.
            let Ok(range) = IpNet::new(address, prefix) else {
                continue;
            };
            if let Some(hits) = self.ranges.get(&range.trunc()) {
                for &hit in hits {
                    visit(hit);
                }
            }
        }
    }
}

fn depth_of(suffix: &str) -> usize {
    suffix.split_terminator('.').count()
}

fn rank_of_depth(depth: usize) -> u16 {
    depth as u16 * RANK_PER_LABEL
}

/// Splits `api-*.eu.example.com` into `api-*` and `eu.example.com`.
fn split_glob(glob: &str) -> (&str, &str) {
    let last_wildcard = glob.rfind(['*', '?']).unwrap_or(0);
    let Some(distance) = glob[last_wildcard..].find('.') else {
        return (glob, "");
    };
    let dot = last_wildcard + distance;
    (&glob[..dot], &glob[dot + 1..])
}
