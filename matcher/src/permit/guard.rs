//! The address guard: which addresses a permitted target may lead to.

use std::net::{IpAddr, SocketAddr};

use super::Permit;
use crate::hit::{Flags, Hit, Matches};
use crate::{Class, Denial, Host, Reason, Target, address};

/// Proof that an address passed the guard for a permitted target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screened(SocketAddr);

impl Screened {
    /// The address and port to dial.
    pub fn address(self) -> SocketAddr {
        self.0
    }
}

impl<'a> Permit<'a> {
    /// Decides whether `address`, which the target stands for, may be dialled. `own` says that it
    /// belongs to this machine.
    pub fn screen(&self, address: IpAddr, own: bool) -> Result<Screened, Denial<'a>> {
        let address = address.to_canonical();
        let address_rules = self.apply_address_rules(address)?;
        let screened = Screened(SocketAddr::new(address, self.target.port));

        let class = Class::of(address);
        let reason = match class {
            Class::Public if !own => return Ok(screened),
            // This machine's own public addresses are guarded like internal ones.
            Class::Public | Class::Internal => {
                if address_rules.contains(Flags::OPENS) || self.opens(address, own) {
                    return Ok(screened);
                }
                if class == Class::Internal && self.looks_like_vpn(address) {
                    Reason::VpnRange
                } else {
                    Reason::Internal
                }
            }
            Class::Restricted if address_rules.contains(Flags::SINGLE) => return Ok(screened),
            Class::Restricted => Reason::Restricted,
            Class::Never => Reason::Never,
        };
        Err(Denial {
            reason,
            by: self.by(),
        })
    }

    /// Fails if a rule denies `address`. Otherwise gives the flags of the rules that may open it.
    #[inline]
    fn apply_address_rules(&self, address: IpAddr) -> Result<Flags, Denial<'a>> {
        let mut matches = Matches::default();
        // A rule's limits on requests apply only when the target is that address itself. Reaching
        // the address under another name would get around them.
        let mut loses_limits = false;
        for form in address::forms(address) {
            for layer in self.policy.layers() {
                layer.index.address(form, &mut |hit| {
                    matches.add(hit, self.target.port);
                    if self.is_limiting(hit) && self.target.host != Host::Address(form) {
                        loses_limits = true;
                    }
                });
            }
        }
        if let Some(hit) = matches.deny {
            return Err(Denial::denied_by(self.policy.decider(hit)));
        }
        let is_unlisted = self.rule.is_none();
        if is_unlisted || loses_limits || self.loses_further_limits(address) {
            return Ok(Flags::empty());
        }
        Ok(matches.flags)
    }

    /// Whether a further policy limits the requests to `address`, which the target is a name for.
    #[inline]
    fn loses_further_limits(&self, address: IpAddr) -> bool {
        for policy in &self.policy.options.further_limits {
            for form in address::forms(address) {
                let literal = Target {
                    host: Host::Address(form),
                    port: self.target.port,
                };
                if literal != *self.target && Permit::for_limits(policy, &literal).limits_requests()
                {
                    return true;
                }
            }
        }
        false
    }

    /// Whether the rule behind `hit` limits requests on the target's port.
    fn is_limiting(&self, hit: Hit) -> bool {
        hit.has(Flags::REQUESTS)
            && hit.ports.contains(self.target.port)
            && self.policy.rule_of(hit).requests.is_limited()
    }

    /// Whether the target's own rules or the options open an internal `address`.
    fn opens(&self, address: IpAddr, own: bool) -> bool {
        let options = &self.policy.options;
        if self.flags.contains(Flags::PRIVATE) {
            return true;
        }
        if options.allow_local_binding && self.rule.is_some() {
            return true;
        }
        match &self.target.host {
            // An exact rule for a localhost name can only mean loopback.
            Host::Name(name) if name.is_localhost() => {
                self.flags.contains(Flags::SINGLE) && address.is_loopback()
            }
            Host::Name(_) => {
                let mut ranges = options.vpn_ranges.iter();
                !own && ranges.any(|range| range.contains(&address))
            }
            Host::Address(_) => false,
        }
    }

    /// Whether a name resolved into 198.18.0.0/15, from which some VPNs answer every name.
    fn looks_like_vpn(&self, address: IpAddr) -> bool {
        match (&self.target.host, address) {
            (Host::Name(_), IpAddr::V4(address)) => address::BENCHMARKING.contains(&address),
            _ => false,
        }
    }
}
