//! Gives each allowed name a made-up address, so that a connection to it leads back to the name.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ipnet::Ipv4Net;
use outgate_matcher::Domain;

use super::message::TTL_SECONDS;

/// Where stand-in addresses come from: a range set aside for benchmarks, which no real host has.
pub const STAND_IN_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// The address that a sandbox's `resolv.conf` should name. It never stands for a name.
pub const NAMESERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 53);
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();
/// Past this many names, a new one takes the address that was given out longest ago.
const MAX_NAMES: usize = 1 << 16;
/// An address stays with its name for this long after each answer. That is twice the answer's TTL,
/// because a client may still be about to connect when the TTL ends.
const RESERVED_FOR: Duration = Duration::from_secs(2 * TTL_SECONDS as u64);

/// A name's address is [`FIRST_STAND_IN`] plus its index in `holders`.
#[derive(Default)]
pub(super) struct StandIns {
    holders: Vec<Holder>,
    indexes: HashMap<Arc<Domain>, usize>,
    /// When each address was last given out, and its index. The oldest comes first.
    by_age: BTreeSet<(Instant, usize)>,
}

struct Holder {
    name: Arc<Domain>,
    answered_at: Instant,
}

impl StandIns {
    /// Returns `None` if every address is still reserved for another name.
    pub(super) fn address_for(&mut self, name: &Domain, now: Instant) -> Option<Ipv4Addr> {
        let index = match self.indexes.get(name) {
            Some(&index) => index,
            None => self.insert(name, now)?,
        };
        let holder = &mut self.holders[index];
        self.by_age.remove(&(holder.answered_at, index));
        holder.answered_at = now;
        self.by_age.insert((now, index));
        Some(Ipv4Addr::from_bits(FIRST_STAND_IN + index as u32))
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<&Domain> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = address.to_bits().checked_sub(FIRST_STAND_IN)?;
        let holder = self.holders.get(index as usize)?;
        Some(&holder.name)
    }

    fn insert(&mut self, name: &Domain, now: Instant) -> Option<usize> {
        let name = Arc::new(name.clone());
        if self.holders.len() < MAX_NAMES {
            let index = self.holders.len();
            self.indexes.insert(name.clone(), index);
            self.holders.push(Holder {
                name,
                answered_at: now,
            });
            return Some(index);
        }
        let &(answered_at, index) = self.by_age.first()?;
        if now.duration_since(answered_at) < RESERVED_FOR {
            return None;
        }
        let holder = &mut self.holders[index];
        self.indexes.remove(&holder.name);
        self.indexes.insert(name.clone(), index);
        holder.name = name;
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use outgate_matcher::Host;

    use super::*;

    fn name(number: usize) -> Domain {
        let Ok(Host::Name(name)) = format!("n{number}.example").parse() else {
            panic!("the name is valid");
        };
        name
    }

    fn full_table(now: Instant) -> StandIns {
        let mut stand_ins = StandIns::default();
        for number in 0..MAX_NAMES {
            stand_ins.address_for(&name(number), now).unwrap();
        }
        stand_ins
    }

    #[test]
    fn an_address_leads_back_to_its_name() {
        let now = Instant::now();
        let mut stand_ins = StandIns::default();
        let first = stand_ins.address_for(&name(1), now).unwrap();
        let second = stand_ins.address_for(&name(2), now).unwrap();
        assert_eq!(stand_ins.name_of(first.into()), Some(&name(1)));
        assert_eq!(stand_ins.name_of(second.into()), Some(&name(2)));
    }

    #[test]
    fn a_name_keeps_its_address() {
        let now = Instant::now();
        let mut stand_ins = StandIns::default();
        let address = stand_ins.address_for(&name(1), now).unwrap();
        stand_ins.address_for(&name(2), now).unwrap();
        assert_eq!(stand_ins.address_for(&name(1), now), Some(address));
    }

    #[test]
    fn every_address_is_in_the_range_and_none_is_the_nameserver() {
        let mut stand_ins = StandIns::default();
        for number in 0..MAX_NAMES {
            let address = stand_ins
                .address_for(&name(number), Instant::now())
                .unwrap();
            assert!(STAND_IN_RANGE.contains(&address));
            assert_ne!(address, NAMESERVER);
        }
    }

    #[test]
    fn in_a_full_table_no_address_passes_on_within_its_ttl() {
        let start = Instant::now();
        let mut stand_ins = full_table(start);
        let end_of_ttl = start + Duration::from_secs(TTL_SECONDS.into());
        assert_eq!(stand_ins.address_for(&name(MAX_NAMES), end_of_ttl), None);
        assert!(stand_ins.address_for(&name(0), end_of_ttl).is_some());
    }

    #[test]
    fn in_a_full_table_the_address_that_was_answered_longest_ago_passes_on() {
        let start = Instant::now();
        let mut stand_ins = full_table(start);
        let second = stand_ins.address_for(&name(1), start).unwrap();
        let later = start + RESERVED_FOR;
        stand_ins.address_for(&name(0), later).unwrap();

        assert_eq!(stand_ins.address_for(&name(MAX_NAMES), later), Some(second));
        assert_eq!(stand_ins.name_of(second.into()), Some(&name(MAX_NAMES)));
        assert_eq!(stand_ins.indexes.len(), MAX_NAMES);
        assert_eq!(stand_ins.by_age.len(), MAX_NAMES);
    }
}
