//! Address classes, after IANA's IPv4 and IPv6 special-purpose address registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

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

use Class::{Internal, Never, Public, Restricted};

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c]: [u16; 3], last: u32, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(
        Ipv6Addr::new(a, b, c, 0, 0, 0, (last >> 16) as u16, last as u16),
        prefix,
    )
}

/// The first block that holds an address decides.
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
    (v4(198, 18, 0, 0, 15), Internal),
    (v4(198, 51, 100, 0, 24), Internal),
    (v4(203, 0, 113, 0, 24), Internal),
    (v4(240, 0, 0, 0, 4), Internal),
];

const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 0, 3);
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 0, 96);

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

    pub(crate) fn of_form(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(ip) => V4
                .iter()
                .find(|(block, _)| block.contains(&ip))
                .map_or(Public, |found| found.1),
            IpAddr::V6(ip) => V6
                .iter()
                .find(|(block, _)| block.contains(&ip))
                .map_or(Internal, |found| found.1),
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
            let overlaps = |block: &Ipv6Net| block.contains(&range) || range.contains(block);
            V6.iter()
                .any(|(block, class)| *class == Internal && block.contains(&range))
                || ![GLOBAL_UNICAST, NAT64].iter().any(overlaps)
        }
    }
}

/// The address itself, then each IPv4 address that a gateway could deliver it to.
pub(crate) fn forms(address: IpAddr) -> impl Iterator<Item = IpAddr> + Clone {
    let address = address.to_canonical();
    let carried = match address {
        IpAddr::V4(_) => [None, None],
        IpAddr::V6(ip) => {
            let bits = ip.to_bits();
            let low = bits as u32;
            match ip.segments() {
                [0, 0, 0, 0, 0, 0, 0, 0 | 1] => [None, None],
                // Compatible, translated, and NAT64.
                [0, 0, 0, 0, 0 | 0xffff, 0, _, _] | [0x64, 0xff9b, 0, 0, 0, 0, _, _] => {
                    [Some(low), None]
                }
                // Local NAT64, in the usual /96 layout.
                [0x64, 0xff9b, 1, ..] if low >> 24 != 0 => [Some(low), None],
                // 6to4.
                [0x2002, ..] => [Some((bits >> 80) as u32), None],
                // Teredo: the client, then its server.
                [0x2001, 0, ..] => [Some(!low), Some((bits >> 64) as u32)],
                _ => [None, None],
            }
        }
    };
    std::iter::once(address).chain(
        carried
            .into_iter()
            .flatten()
            .map(|bits| Ipv4Addr::from_bits(bits).into()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_fall_in_their_class() {
        let table = [
            (
                Public,
                "192.175.48.10 172.32.0.1 100.128.0.1 192.0.0.9 2620:4f:8000::10 64:ff9b::c0af:300a 2001:3::1",
            ),
            (
                Internal,
                "127.9.9.9 10.0.0.1 100.64.0.1 198.19.0.1 203.0.113.1 240.0.0.1 ::1 fd00::1 fec0::1 3fff::1",
            ),
            (
                Internal,
                "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::1 2001:0:c0af:300a::f5ff:fffe 100::1",
            ),
            (
                Restricted,
                "169.254.7.7 168.63.129.16 100.100.100.200 fe80::1 fd00:ec2::254 64:ff9b::a9fe:707",
            ),
            (
                Restricted,
                "2002:a9fe:707:: 64:ff9b:1::a9fe:707 2001:0:c0af:300a::5601:f8f8",
            ),
            (
                Never,
                "0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 :: ff02::1 ::ffff:0.0.0.0",
            ),
        ];
        for (class, addresses) in table {
            for address in addresses.split(' ') {
                assert_eq!(Class::of(address.parse().unwrap()), class, "{address}");
            }
        }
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
