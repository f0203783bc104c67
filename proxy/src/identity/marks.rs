//! What a client is known by, apart from a password.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::badge::Badge;
use super::certificate::CertificateName;

/// A connection must fit every mark that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marks {
    /// The ranges that it may come from. If there are none, any address fits.
    pub from: Vec<IpNet>,
    /// The listener that it uses, as [`Listener::named`](crate::Listener::named) calls it.
    pub listener: Option<String>,
    /// A name in its certificate.
    pub certificate: Option<CertificateName>,
}

/// The mark that ranks an entry. A certificate outranks a listener, which outranks an address.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Strongest<'a> {
    Certificate(String),
    Listener(&'a str),
    Address,
}

/// One range of one entry. Sorting puts each range after those that enclose it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'a> {
    strongest: Strongest<'a>,
    range: IpNet,
    position: usize,
}

impl Marks {
    /// Whether no mark is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The positions of two entries of the same rank that one connection could fit.
    pub fn find_overlap(entries: &[&Self]) -> Option<(usize, usize)> {
        let mut claims = Vec::new();
        for (position, marks) in entries.iter().enumerate() {
            for range in marks.ranges() {
                claims.push(Claim {
                    strongest: marks.strongest(),
                    range,
                    position,
                });
            }
        }
        claims.sort_unstable();
        claims.dedup();

        let mut enclosing: Vec<Claim<'_>> = Vec::new();
        for claim in claims {
            enclosing.retain(|outer| {
                outer.strongest == claim.strongest && outer.range.contains(&claim.range)
            });
            for outer in &enclosing {
                let first = outer.position.min(claim.position);
                let second = outer.position.max(claim.position);
                if first != second && entries[first].may_share_a_listener(entries[second]) {
                    return Some((first, second));
                }
            }
            enclosing.push(claim);
        }
        None
    }

    pub(super) fn fit(&self, badge: &Badge) -> bool {
        self.address_fits(badge) && self.listener_fits(badge) && self.certificate_fits(badge)
    }

    fn address_fits(&self, badge: &Badge) -> bool {
        if self.from.is_empty() {
            return true;
        }
        let Some(address) = badge.address else {
            return false;
        };
        self.from.iter().any(|range| range.contains(&address))
    }

    fn listener_fits(&self, badge: &Badge) -> bool {
        self.listener.is_none() || self.listener.as_deref() == badge.listener.as_deref()
    }

    pub(super) fn certificate_fits(&self, badge: &Badge) -> bool {
        match (&self.certificate, &badge.certificate) {
            (None, _) => true,
            (Some(wanted), Some(names)) => names.contains(wanted),
            (Some(_), None) => false,
        }
    }

    fn strongest(&self) -> Strongest<'_> {
        match (&self.certificate, &self.listener) {
            (Some(name), _) => Strongest::Certificate(name.key()),
            (None, Some(listener)) => Strongest::Listener(listener),
            (None, None) => Strongest::Address,
        }
    }

    fn ranges(&self) -> Vec<IpNet> {
        if self.from.is_empty() {
            // The default range of each family holds all of its addresses.
            return vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        }
        self.from.iter().map(IpNet::trunc).collect()
    }

    fn may_share_a_listener(&self, other: &Self) -> bool {
        match (&self.listener, &other.listener) {
            (Some(own), Some(others)) => own == others,
            _ => true,
        }
    }
}
