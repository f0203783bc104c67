//! Judges an open connection again whenever the policy is replaced.

use outgate_matcher::Policy;

use super::Gate;
use crate::Refusal;
use crate::lease::{Lease, Revocation};

impl Gate {
    /// Waits until a new policy refuses the leased connection, and returns why.
    pub(crate) async fn revoked(&self, lease: &Lease) -> Refusal {
        self.revocation(lease).await.refusal
    }

    /// The same for a tunnel, which may also end over its server name.
    pub(crate) async fn revocation(&self, lease: &Lease) -> Revocation {
        let renew = |policy: &Policy| self.renew(lease, policy);
        self.tenant.first_refusal(lease.generation(), renew).await
    }

    /// Fails if a policy that is newer than the lease refuses its connection.
    pub(crate) fn confirm(&self, lease: &Lease) -> Result<(), Refusal> {
        let Some(policy) = self.tenant.policy_after(lease.generation()) else {
            return Ok(());
        };
        let outcome = self.renew(lease, &policy);
        outcome.map_err(|revocation| revocation.refusal)
    }

    fn renew(&self, lease: &Lease, policy: &Policy) -> Result<(), Revocation> {
        self.confirm_identity()?;
        lease.renew(policy, &self.tenant, &self.shared.outbound)
    }
}
