//! Address classes, after IANA's IPv4 and IPv6 special-purpose address registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use Class::{Internal, Never, Public, Restricted};

/// What it takes to reach an address. Later classes are harder to open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Globally reachable: any allow rule opens it.
    Public,
    /// Loopback, private and other non-global unicast.
    Internal,
    /// Link-local and cloud metadata: only a rule for the exact address opens it.
    Restricted,
    /// Unspecified, multicast and broadcast: nothing opens it.
    Never,
}

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

/// A block whose address has three segments, then zeros, then `last` as its final 32 bits.
const fn v6([a, b, c]: [u16; 3], last: u32, prefix: u8) -> Ipv6Net {
    let address = Ipv6Addr::new(a, b, c, 0, 0, 0, (last >> 16) as u16, last as u16);
    Ipv6Net::new_assert(address, prefix)
}

pub(crate) const BENCHMARKING: Ipv4Net = v4(198, 18, 0, 0, 15);

/// The first block that holds an address decides. An address in none is public.
const V4: &[(Ipv4Net, Class)] = &[
    (v4(0, 0, 0, 0, 8), Never),
    (v4(224, 0, 0, 0, 4), Never),
    (v4(255, 255, 255, 255, 32), Never),
    (v4(169, 254, 0, 0, 16), Restricted),
    (v4(168, 63, 129, 16, 32), Restricted),   // Azure
    (v4(100, 100, 100, 200, 32), Restricted), // Alibaba
    (v4(192, 0, 0, 192, 32), Restricted),     // Oracle
    (v4(192, 0, 0, 9, 32), Public),           // PCP anycast
    (v4(192, 0, 0, 10, 32), Public),          // TURN anycast
    (v4(10, 0, 0, 0, 8), Internal),
    (v4(100, 64, 0, 0, 10), Internal),
    (v4(127, 0, 0, 0, 8), Internal),
    (v4(172, 16, 0, 0, 12), Internal),
    (v4(192, 0, 0, 0, 24), Internal),
    (v4(192, 0, 2, 0, 24), Internal),
    (v4(192, 88, 99, 0, 24), Internal),
    (v4(192, 168, 0, 0, 16), Internal),
    (BENCHMARKING, Internal),
    (v4(198, 51, 100, 0, 24), Internal),
    (v4(203, 0, 113, 0, 24), Internal),
    (v4(240, 0, 0, 0, 4), Internal),
];

const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 0, 3);
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 0, 96);

/// The first block that holds an address decides. An address in none is internal.
const V6: &[(Ipv6Net, Class)] = &[
    (v6([0, 0, 0], 0, 128), Never),
    (v6([0xff00, 0, 0], 0, 8), Never),
    (v6([0xfe80, 0, 0], 0, 10), Restricted),
    (v6([0xfd00, 0xec2, 0], 0, 64), Restricted), // AWS
    (v6([0xfd20, 0xce, 0], 0x254, 128), Restricted), // Google
    (v6([0xfd00, 0xc1, 0], 0xa9fe_a9fe, 128), Restricted), // Oracle
    (v6([0xfd00, 0xa9fe, 0xa9fe], 1, 128), Restricted), // Linode
    (v6([0xfd00, 0x42, 0], 0x42, 128), Restricted), // Scaleway
    (v6([0x2001, 1, 0], 1, 128), Public),        // PCP anycast
    (v6([0x2001, 1, 0], 2, 127), Public),        // TURN and DNS-SD anycast
    (v6([0x2001, 3, 0], 0, 32), Public),         // AMT
    (v6([0x2001, 4, 0x112], 0, 48), Public),     // AS112
    (v6([0x2001, 0x20, 0], 0, 27), Public),      // ORCHIDv2 and DRIP
    (v6([0x2001, 0, 0], 0, 23), Internal),
    (v6([0x2001, 0xdb8, 0], 0, 32), Internal),
    (v6([0x3fff, 0, 0], 0, 20), Internal),
    (NAT64, Public),
    (GLOBAL_UNICAST, Public),
];

impl Class {
    /// The hardest class among `address` and any IPv4 address that it carries.
    pub fn of(address: IpAddr) -> Self {
        forms(address).map(Self::of_form).max().unwrap_or(Never)
    }

    fn of_form(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => {
                let found = V4.iter().find(|(block, _)| block.contains(&address));
                found.map_or(Public, |&(_, class)| class)
            }
            IpAddr::V6(address) => {
                let found = V6.iter().find(|(block, _)| block.contains(&address));
                found.map_or(Internal, |&(_, class)| class)
            }
        }
    }
}

/// Whether `range` lies wholly in internal space, so that naming it shows the intent to open it.
pub(crate) fn is_internal_range(range: IpNet) -> bool {
    match range {
        IpNet::V4(range) => V4
            .iter()
            .any(|(block, class)| *class == Internal && block.contains(&range)),
        IpNet::V6(range) => {
            let is_in_internal_block = V6
                .iter()
                .any(|(block, class)| *class == Internal && block.contains(&range));
            let overlaps = |block: Ipv6Net| block.contains(&range) || range.contains(&block);
            let touches_public_space = overlaps(GLOBAL_UNICAST) || overlaps(NAT64);
            is_in_internal_block || !touches_public_space
        }
    }
}

/// The address itself, then each IPv4 address that a gateway could deliver it to.
pub(crate) fn forms(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let address = address.to_canonical();
    let carried = match address {
        IpAddr::V4(_) => [None, None],
        IpAddr::V6(address) => carried_by(address),
    };
    let carried = carried.into_iter().flatten().map(IpAddr::V4);
    std::iter::once(address).chain(carried)
}

/// The IPv4 addresses, at most two, that transition mechanisms embed in `address`.
#[inline]
fn carried_by(address: Ipv6Addr) -> [Option<Ipv4Addr>; 2] {
    let ending_at_bit = |bit: u32| Ipv4Addr::from_bits((address.to_bits() >> bit) as u32);
    let last = ending_at_bit(0);
    match address.segments() {
        // `::` and `::1` only look like IPv4-compatible addresses.
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => [None, None],
        // IPv4-compatible and IPv4-translated addresses end in the IPv4 address.
        [0, 0, 0, 0, 0 | 0xffff, 0, _, _] => [Some(last), None],
        // So do those under NAT64's well-known prefix.
        [0x64, 0xff9b, 0, 0, 0, 0, _, _] => [Some(last), None],
        // So do those under its local prefix, in the usual /96 layout. Other layouts leave zeros here.
        [0x64, 0xff9b, 1, ..] if last.octets()[0] != 0 => [Some(last), None],
        // 6to4 puts the address right after its prefix.
        [0x2002, ..] => [Some(ending_at_bit(80)), None],
        // Teredo ends in its client, with the bits inverted, and has its server after its prefix.
        [0x2001, 0, ..] => [Some(!last), Some(ending_at_bit(64))],
        _ => [None, None],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_class(class: Class, addresses: &str) {
        for address in addresses.split(' ') {
            assert_eq!(Class::of(address.parse().unwrap()), class, "{address}");
        }
    }

    #[test]
    fn globally_reachable_addresses_are_public() {
        assert_class(Public, "192.175.48.10 172.32.0.1 100.128.0.1 192.0.0.9");
        assert_class(Public, "2620:4f:8000::10 2001:3::1");
    }

    #[test]
    fn other_unicast_addresses_are_internal() {
        assert_class(Internal, "127.9.9.9 10.0.0.1 100.64.0.1");
        assert_class(Internal, "198.19.0.1 203.0.113.1 240.0.0.1");
        assert_class(Internal, "::1 fd00::1 fec0::1 3fff::1 100::1");
    }

    #[test]
    fn link_local_and_metadata_addresses_are_restricted() {
        assert_class(Restricted, "169.254.7.7 168.63.129.16 100.100.100.200");
        assert_class(Restricted, "fe80::1 fd00:ec2::254");
    }

    #[test]
    fn unspecified_multicast_and_broadcast_addresses_are_never_open() {
        assert_class(Never, "0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255");
        assert_class(Never, ":: ff02::1");
    }

    #[test]
    fn an_ipv6_address_takes_the_class_of_the_ipv4_address_that_it_carries() {
        assert_class(Public, "64:ff9b::c0af:300a");
        assert_class(Internal, "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1");
        assert_class(Internal, "2002:a00:1::1 2001:0:c0af:300a::f5ff:fffe");
        assert_class(Restricted, "64:ff9b::a9fe:707 64:ff9b:1::a9fe:707");
        assert_class(Restricted, "2002:a9fe:707:: 2001:0:c0af:300a::5601:f8f8");
        assert_class(Never, "::ffff:0.0.0.0");
    }

    #[test]
    fn a_range_with_public_addresses_is_not_internal() {
        for range in ["10.0.0.0/8", "10.20.0.0/16", "fc00::/7", "2001:db8::/48"] {
            assert!(is_internal_range(range.parse().unwrap()), "{range}");
        }
        for range in ["0.0.0.0/0", "10.0.0.0/7", "::/0", "::/3", "2001::/16"] {
            assert!(!is_internal_range(range.parse().unwrap()), "{range}");
        }
    }
}
