//! Gives each allowed name a made-up address, so that a connection to it leads back to the name.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use foldhash::HashMap;
use ipnet::Ipv4Net;
use outgate_matcher::Domain;

/// Where stand-in addresses come from: a range set aside for benchmarks, which no real host has.
pub const STAND_IN_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// The address that a sandbox's `resolv.conf` should name. It never stands for a name.
pub const NAMESERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 53);
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();
/// Past this many names, the oldest gives up its address.
const MAX_NAMES: usize = 1 << 16;

/// A name's address is [`FIRST_STAND_IN`] plus its index in `names`.
#[derive(Default)]
pub(super) struct StandIns {
    names: Vec<Arc<Domain>>,
    indexes: HashMap<Arc<Domain>, usize>,
    /// The index that the next new name gets.
    next_index: usize,
}

impl StandIns {
    pub(super) fn address_for(&mut self, name: &Domain) -> Ipv4Addr {
        let index = match self.indexes.get(name) {
            Some(&index) => index,
            None => self.insert(name),
        };
        Ipv4Addr::from_bits(FIRST_STAND_IN + index as u32)
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<&Domain> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = address.to_bits().checked_sub(FIRST_STAND_IN)?;
        self.names.get(index as usize).map(Arc::as_ref)
    }

    fn insert(&mut self, name: &Domain) -> usize {
        let index = self.next_index;
        self.next_index = (index + 1) % MAX_NAMES;
        let name = Arc::new(name.clone());
        self.indexes.insert(name.clone(), index);
        if let Some(oldest) = self.names.get_mut(index) {
            self.indexes.remove(oldest);
            *oldest = name;
        } else {
            self.names.push(name);
        }
        index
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

    #[test]
    fn an_address_leads_back_to_its_name() {
        let mut stand_ins = StandIns::default();
        let first = stand_ins.address_for(&name(1));
        let second = stand_ins.address_for(&name(2));
        assert_eq!(stand_ins.name_of(first.into()), Some(&name(1)));
        assert_eq!(stand_ins.name_of(second.into()), Some(&name(2)));
    }

    #[test]
    fn a_name_keeps_its_address() {
        let mut stand_ins = StandIns::default();
        let address = stand_ins.address_for(&name(1));
        stand_ins.address_for(&name(2));
        assert_eq!(stand_ins.address_for(&name(1)), address);
    }

    #[test]
    fn every_address_is_in_the_range_and_none_is_the_nameserver() {
        let mut stand_ins = StandIns::default();
        for number in 0..=MAX_NAMES {
            let address = stand_ins.address_for(&name(number));
            assert!(STAND_IN_RANGE.contains(&address));
            assert_ne!(address, NAMESERVER);
        }
    }

    #[test]
    fn in_a_full_table_the_oldest_name_gives_up_its_address() {
        let mut stand_ins = StandIns::default();
        let oldest = stand_ins.address_for(&name(0));
        for number in 1..=MAX_NAMES {
            stand_ins.address_for(&name(number));
        }
        assert_eq!(stand_ins.name_of(oldest.into()), Some(&name(MAX_NAMES)));
        assert_eq!(stand_ins.indexes.len(), MAX_NAMES);
    }
}
