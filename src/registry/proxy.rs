//! The proxy in a manager's own settings. It is a way out, and never a registry.

use anyhow::{Context as _, Result};
use outgate_matcher::Target;
use outgate_proxy::Parent;

use super::role::Traffic;
use super::{Manager, Role, UserSettings};

/// What outgate uses as its parent when it has none of its own.
#[derive(Clone)]
pub(crate) struct ManagersProxy {
    pub(crate) for_http: Option<ProxyUrl>,
    pub(crate) for_tunnels: Option<ProxyUrl>,
    /// The hosts that go direct, as the variable `no_proxy` lists them.
    pub(crate) no_proxy: String,
}

/// It is parsed only when it is used, so that a fault in it cannot stop a run with another parent.
#[derive(Clone)]
pub(crate) struct ProxyUrl {
    /// It may hold a password.
    text: String,
    /// The file or variable that it is written in.
    written_in: String,
}

impl UserSettings {
    pub(crate) fn proxy_of(&self, manager: &'static Manager) -> Option<ManagersProxy> {
        let for_any = self.first_proxy(manager, Traffic::Any);
        let for_http = self.first_proxy(manager, Traffic::Http).or(for_any.clone());
        let for_tunnels = self.first_proxy(manager, Traffic::Https).or(for_any);
        if for_http.is_none() && for_tunnels.is_none() {
            return None;
        }
        let mut direct = Vec::new();
        for (_, _, role) in self.trusted_entries(manager) {
            if let Role::NoProxy(hosts) = role {
                direct.push(hosts.as_str());
            }
        }
        Some(ManagersProxy {
            for_http,
            for_tunnels,
            no_proxy: direct.join(","),
        })
    }

    /// Where each proxy in these settings listens, whether or not it is the one in use.
    pub(crate) fn proxy_targets(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        for (_, role) in self.sources.iter().flat_map(|source| source.entries()) {
            if let Role::Proxy(_, url) = role {
                // A proxy of a kind that outgate cannot use is still no registry.
                let parent = url.parse().map(|parent: Parent| parent.target().clone());
                if let Ok(target) = parent.or_else(|_| Target::from_url(url)) {
                    targets.push(target);
                }
            }
        }
        targets
    }

    fn first_proxy(&self, manager: &'static Manager, wanted: Traffic) -> Option<ProxyUrl> {
        self.trusted_entries(manager)
            .find_map(|(source, _, role)| match role {
                Role::Proxy(traffic, url) if *traffic == wanted => Some(ProxyUrl {
                    text: url.clone(),
                    written_in: source.location.to_string(),
                }),
                _ => None,
            })
    }
}

impl ManagersProxy {
    /// Whether `other` sends tunnels to the same proxy.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let target = |proxy: &Self| {
            let parent = proxy.for_tunnels.as_ref()?.parse().ok()?;
            Some(parent.target().clone())
        };
        target(self) == target(other)
    }
}

impl ProxyUrl {
    pub(crate) fn parse(&self) -> Result<Parent> {
        let parent = self.text.parse();
        parent.with_context(|| format!("the proxy in {}", self.written_in))
    }
}
