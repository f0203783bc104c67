//! Every tenant of a proxy: one for each named client, and one or two for all other clients.

use std::sync::Arc;

use outgate_matcher::Policy;
use parking_lot::RwLock;

use crate::Refusal;
use crate::identity::{Badge, Clients, Entries, LoginUse, NamedClient};
use crate::tenant::Tenant;

pub(crate) struct Tenants {
    pub(crate) unnamed: Arc<Tenant>,
    in_force: RwLock<InForce>,
}

#[derive(Default)]
struct InForce {
    entries: Entries,
    /// The tenant of each named client, at the same position.
    tenants: Vec<Arc<Tenant>>,
    /// The tenant of those who fit no entry but have a certificate, if they have a policy of their own.
    certified: Option<Arc<Tenant>>,
}

impl Tenants {
    pub(crate) fn new(unnamed: Tenant) -> Self {
        Self {
            unnamed: Arc::new(unnamed),
            in_force: RwLock::default(),
        }
    }

    /// The tenant of the connection that has shown `badge`.
    pub(crate) fn identify(&self, badge: &Badge) -> Result<(Arc<Tenant>, LoginUse), Refusal> {
        let in_force = self.in_force.read();
        let (position, logins) = in_force.entries.identify(badge)?;
        let tenant = match (position, &in_force.certified) {
            (Some(position), _) => &in_force.tenants[position],
            (None, Some(certified)) if badge.certificate.is_some() => certified,
            (None, _) => &self.unnamed,
        };
        Ok((tenant.clone(), logins))
    }

    /// Every earlier tenant gets a new version of its policy, so that its connections are
    /// identified and judged again. They wait for the lock, and so see the whole change.
    pub(crate) fn replace(&self, clients: Clients, max_connections: usize) {
        let unnamed_limit = left_for_unnamed(&clients.entries.named, max_connections);
        let mut in_force = self.in_force.write();
        let earlier_policies = (
            self.unnamed.current_policy(),
            in_force.certified.as_deref().map(Tenant::current_policy),
        );
        let next = InForce {
            tenants: self.renew_named(&in_force, &clients.entries.named),
            certified: self.renew_certified(&in_force, clients.for_other_certificates),
            entries: clients.entries,
        };
        self.unnamed.set_policy(clients.unnamed);
        self.unnamed.seats().set_limit(unnamed_limit);
        let earlier = std::mem::replace(&mut *in_force, next);
        // Freeing long lists takes a while, for which no client need wait.
        drop(in_force);
        drop(earlier);
        drop(earlier_policies);
    }

    /// Returns a tenant for each of the `clients`, and dismisses the earlier ones that are left over.
    fn renew_named(&self, earlier: &InForce, clients: &[NamedClient]) -> Vec<Arc<Tenant>> {
        let mut tenants = Vec::new();
        let mut leftovers: Vec<_> = earlier.tenants.iter().map(Some).collect();
        for client in clients {
            let policy = client.policy.clone();
            let position = earlier.position_to_keep(client);
            let tenant = match position.and_then(|position| leftovers[position].take()) {
                Some(tenant) => {
                    tenant.set_policy(policy);
                    tenant.clone()
                }
                None => {
                    let name = client.name.clone();
                    Arc::new(self.unnamed.for_client(name, policy, &client.credentials))
                }
            };
            tenant.seats().set_limit(client.max_connections);
            tenant.bridge_seats().set_limit(client.max_connections);
            tenants.push(tenant);
        }
        for tenant in leftovers.into_iter().flatten() {
            tenant.dismiss();
        }
        tenants
    }

    fn renew_certified(
        &self,
        earlier: &InForce,
        policy: Option<Arc<Policy>>,
    ) -> Option<Arc<Tenant>> {
        let Some(tenant) = &earlier.certified else {
            return Some(Arc::new(self.unnamed.under_other_policy(policy?)));
        };
        let Some(policy) = policy else {
            tenant.dismiss();
            return None;
        };
        tenant.set_policy(policy);
        Some(tenant.clone())
    }

    /// Each named client, and how many connections it has open.
    pub(crate) fn open_connections(&self) -> Vec<(Arc<str>, usize)> {
        let in_force = self.in_force.read();
        let clients = in_force.entries.named.iter().zip(&in_force.tenants);
        clients
            .map(|(client, tenant)| (client.name.clone(), tenant.seats().taken()))
            .collect()
    }
}

impl InForce {
    /// A client keeps its tenant while it keeps its name and its credentials.
    fn position_to_keep(&self, client: &NamedClient) -> Option<usize> {
        let position = self.entries.position_of(&client.name)?;
        let earlier = self.entries.named[position].credentials.iter();
        let later = client.credentials.iter();
        let is_same = earlier.map(Arc::as_ptr).eq(later.map(Arc::as_ptr));
        is_same.then_some(position)
    }
}

/// Connections that belong to no named client, or not yet, must leave room for the named clients'
/// limits. Those may add up to more than the proxy has, so they never keep over half of it free.
fn left_for_unnamed(named: &[NamedClient], max_connections: usize) -> Option<usize> {
    let limits = named.iter().filter_map(|client| client.max_connections);
    let promised = limits.reduce(usize::saturating_add)?;
    Some(max_connections - promised.min(max_connections / 2))
}
