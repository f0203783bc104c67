//! Finds the entries that a connection fits, in a time that does not grow with their number.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;

use super::badge::Badge;
use super::marks::Marks;

/// The positions of entries. Of several entries with the same marks, it keeps one.
#[derive(Default)]
pub(super) struct Index {
    by_certificate: HashMap<String, ByListener>,
    without_certificate: ByListener,
}

#[derive(Default)]
struct ByListener {
    named: HashMap<String, ByAddress>,
    any: ByAddress,
}

#[derive(Default)]
struct ByAddress {
    ranges: HashMap<IpNet, usize>,
    /// The prefix lengths that occur. A lookup probes once for each.
    prefixes: BTreeSet<u8>,
    any: Option<usize>,
}

impl Index {
    pub(super) fn insert(&mut self, marks: &Marks, position: usize) {
        let by_listener = match &marks.certificate {
            Some(name) => self.by_certificate.entry(name.key()).or_default(),
            None => &mut self.without_certificate,
        };
        let by_address = match &marks.listener {
            Some(name) => by_listener.named.entry(name.clone()).or_default(),
            None => &mut by_listener.any,
        };
        if marks.from.is_empty() {
            by_address.any = Some(position);
        }
        for range in &marks.from {
            by_address.ranges.insert(range.trunc(), position);
            by_address.prefixes.insert(range.prefix_len());
        }
    }

    /// For each name in the badge's certificate, an entry that has this name and fits otherwise.
    pub(super) fn by_certificate(&self, badge: &Badge) -> impl Iterator<Item = usize> {
        let keys = badge.certificate.iter().flat_map(|names| &names.keys);
        keys.filter_map(|key| self.by_certificate.get(key)?.find(badge))
    }

    /// An entry that fits and asks for no certificate. One that names the listener comes first.
    pub(super) fn without_certificate(&self, badge: &Badge) -> Option<usize> {
        self.without_certificate.find(badge)
    }
}

impl ByListener {
    fn find(&self, badge: &Badge) -> Option<usize> {
        if let Some(listener) = badge.listener.as_deref()
            && let Some(by_address) = self.named.get(listener)
            && let Some(position) = by_address.find(badge.address)
        {
            return Some(position);
        }
        self.any.find(badge.address)
    }
}

impl ByAddress {
    fn find(&self, address: Option<IpAddr>) -> Option<usize> {
        let Some(address) = address else {
            return self.any;
        };
        for &prefix in &self.prefixes {
            // A prefix of the other family may be too long for this address.
            if let Ok(range) = IpNet::new(address, prefix)
                && let Some(&position) = self.ranges.get(&range.trunc())
            {
                return Some(position);
            }
        }
        self.any
    }
}
