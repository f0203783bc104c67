//! Chooses the parent proxy for a connection, if any.

use std::sync::Arc;

use outgate_matcher::{Host, Target};

use super::no_proxy::NoProxy;
use super::url::Parent;
use crate::{Fault, Refusal};

/// Which parent carries which traffic. The default is none.
#[derive(Debug, Default)]
pub struct Parents {
    http: Option<Arc<Parent>>,
    tunnels: Option<Arc<Parent>>,
    no_proxy: NoProxy,
    /// Why the parent for all other traffic cannot be used.
    unusable: Option<String>,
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
        Self {
            http: http.map(Arc::new),
            tunnels: tunnels.map(Arc::new),
            no_proxy: NoProxy::parse(no_proxy),
            unusable: None,
        }
    }

    /// Says that the traffic which has no parent here should have one, and `why` that one cannot be
    /// used. Such traffic fails with that reason. Loopback and `no_proxy` still go direct.
    #[must_use]
    pub fn with_unusable_fallback(mut self, why: String) -> Self {
        self.unusable = Some(why);
        self
    }

    /// Returns `None` if the connection goes direct.
    pub(crate) fn route(&self, target: &Target, payload: Payload) -> Option<&Arc<Parent>> {
        let parent = match payload {
            Payload::PlainHttp => self.http.as_ref()?,
            // A tunnel to port 80 carries plain HTTP too.
            Payload::Tunnel if target.port == 80 => self.tunnels.as_ref().or(self.http.as_ref())?,
            Payload::Tunnel => self.tunnels.as_ref()?,
        };
        if self.is_exempt(target) {
            return None;
        }
        Some(parent)
    }

    /// Fails if a target that has no route should have had one.
    pub(crate) fn check_direct(&self, target: &Target) -> Result<(), Refusal> {
        match &self.unusable {
            Some(why) if !self.is_exempt(target) => Err(Fault::Parent.because(why)),
            _ => Ok(()),
        }
    }

    fn is_exempt(&self, target: &Target) -> bool {
        is_loopback(&target.host) || self.no_proxy.covers(target)
    }
}

pub(crate) fn is_loopback(host: &Host) -> bool {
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
    fn no_proxy_is_read_as_people_write_it() {
        for (no_proxy, target) in [
            ("*", "a.example:1"),
            ("b.example, *", "192.0.2.1:1"),
            ("b.example ,\tA.Example.\r\n", "a.example:1"),
            ("b.example;a.example", "a.example:1"),
            ("\"b.example,a.example\"", "a.example:1"),
            ("*.a.example:443", "x.a.example:443"),
            ("https://a.example/", "a.example:1"),
            ("192.0.2.1:80", "192.0.2.1:80"),
            ("192.0.2.77/24", "192.0.2.1:1"),
            ("192.0.*", "192.0.2.1:1"),
            ("192.0.2.*", "192.0.2.1:1"),
            ("192.*.*.*", "192.0.2.1:1"),
            ("2001:DB8:0::1", "[2001:db8::1]:1"),
            ("[2001:db8::1]", "[2001:db8::1]:1"),
            ("[2001:db8::1]:80", "[2001:db8::1]:80"),
            ("2001:db8::/32", "[2001:db8::1]:1"),
            ("[2001:db8::5]/32", "[2001:db8::1]:1"),
        ] {
            assert!(goes_direct(no_proxy, target), "{no_proxy:?}");
            let covers_all = no_proxy.ends_with(" *") || no_proxy == "*";
            assert_eq!(
                goes_direct(no_proxy, "198.51.100.1:1"),
                covers_all,
                "{no_proxy:?}"
            );
        }
    }

    #[test]
    fn an_unusable_fallback_fails_only_what_it_would_carry() {
        let parents = Parents::new(None, None, "a.example").with_unusable_fallback("why".into());
        let check = |target: &str| parents.check_direct(&target.parse().unwrap());
        assert!(check("a.example:1").is_ok());
        assert!(check("localhost:1").is_ok());
        assert_eq!(check("b.example:1").unwrap_err().code(), "parent-failed");
    }

    #[test]
    fn loopback_always_goes_direct() {
        assert!(goes_direct("", "localhost:1"));
        assert!(!goes_direct("", "a.example:1"));
    }
}
