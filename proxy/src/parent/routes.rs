//! Chooses the parent proxy for a connection, if any.

use std::sync::Arc;

use outgate_matcher::{Host, Policy, Rule, Target};

use super::url::Parent;

/// Which parent carries which traffic. The default is none.
#[derive(Debug, Default)]
pub struct Parents {
    http: Option<Arc<Parent>>,
    tunnels: Option<Arc<Parent>>,
    /// A policy that serves only as a set of patterns: it denies the targets that go direct.
    bypass: Option<Policy>,
}

/// What a connection carries, which decides which parent takes it and how that parent is addressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payload {
    Tunnel,
    PlainHttp,
}

impl Parents {
    /// `http` carries plain HTTP and `tunnels` everything else. `no_proxy` lists the names, with
    /// their subdomains, and the addresses that go direct; entries that are neither are skipped.
    pub fn new(http: Option<Parent>, tunnels: Option<Parent>, no_proxy: &str) -> Self {
        let entries = no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
        let rules = entries.filter_map(bypass_rule);
        Self {
            http: http.map(Arc::new),
            tunnels: tunnels.map(Arc::new),
            bypass: Policy::from_rules(rules).ok(),
        }
    }

    /// Returns `None` if the connection goes direct.
    pub(crate) fn route(&self, target: &Target, payload: Payload) -> Option<&Arc<Parent>> {
        let parent = match payload {
            Payload::PlainHttp => self.http.as_ref()?,
            // A tunnel to port 80 carries plain HTTP too.
            Payload::Tunnel if target.port == 80 => self.tunnels.as_ref().or(self.http.as_ref())?,
            Payload::Tunnel => self.tunnels.as_ref()?,
        };
        if is_loopback(&target.host) || self.is_bypassed(target) {
            return None;
        }
        Some(parent)
    }

    fn is_bypassed(&self, target: &Target) -> bool {
        self.bypass
            .as_ref()
            .is_some_and(|bypass| bypass.check_denied(target).is_err())
    }
}

fn bypass_rule(entry: &str) -> Option<Rule> {
    let name = entry
        .strip_prefix("*.")
        .or(entry.strip_prefix('.'))
        .unwrap_or(entry);
    if let Ok(with_subdomains) = Rule::deny(&format!("**.{name}")) {
        return Some(with_subdomains);
    }
    // An address or a range has no subdomains.
    Rule::deny(name).ok()
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Name(name) => name.is_localhost(),
        Host::Address(address) => address.is_loopback(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn goes_direct(no_proxy: &str, target: &str) -> bool {
        let parent = "proxy.example:8080".parse().unwrap();
        let parents = Parents::new(None, Some(parent), no_proxy);
        let target = target.parse().unwrap();
        parents.route(&target, Payload::Tunnel).is_none()
    }

    #[test]
    fn a_name_in_no_proxy_covers_its_subdomains() {
        assert!(goes_direct(".a.example", "a.example:1"));
        assert!(goes_direct(".a.example", "x.a.example:1"));
        assert!(!goes_direct(".a.example", "xa.example:1"));
    }

    #[test]
    fn a_port_in_no_proxy_covers_only_that_port() {
        assert!(goes_direct("B.example:22", "b.example:22"));
        assert!(!goes_direct("B.example:22", "b.example:443"));
    }

    #[test]
    fn a_range_in_no_proxy_covers_its_addresses() {
        assert!(goes_direct("10.0.0.0/8", "10.1.1.1:1"));
        assert!(!goes_direct("10.0.0.0/8", "192.0.2.1:1"));
    }

    #[test]
    fn unusable_entries_in_no_proxy_are_skipped() {
        assert!(goes_direct("<local>,, a.example", "a.example:1"));
        assert!(!goes_direct("<local>,, a.example", "b.example:1"));
    }

    #[test]
    fn loopback_always_goes_direct() {
        assert!(goes_direct("", "localhost:1"));
        assert!(!goes_direct("", "a.example:1"));
    }
}
