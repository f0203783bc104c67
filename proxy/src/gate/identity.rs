//! Gives each connection a gate that leads to its own tenant, and keeps it that way.

use std::sync::Arc;

use outgate_matcher::Policy;
use parking_lot::Mutex;

use super::Gate;
use crate::identity::{Badge, Login, LoginUse};
use crate::shared::Shared;
use crate::tenants::Tenants;
use crate::visit::Visit;
use crate::{Client, Fault, Protocol, Refusal};

const REASSIGNED: Refusal =
    Refusal::Identity("under the new policy, this connection is not the same client's");

impl Gate {
    /// The gate for connections that cannot be told apart, such as captured ones.
    pub(crate) fn unnamed(shared: Arc<Shared>, tenants: Arc<Tenants>) -> Self {
        Self {
            shared,
            tenant: tenants.unnamed.clone(),
            tenants,
            badge: Badge::default(),
            logins: LoginUse::Ignored,
            seat: Mutex::default(),
        }
    }

    /// The gate of a connection that has shown nothing but the listener that it came to.
    pub(crate) fn on_listener(&self, listener: Option<Arc<str>>) -> Self {
        let mut gate = Self::unnamed(self.shared.clone(), self.tenants.clone());
        gate.badge.listener = listener;
        gate
    }

    pub(crate) fn on_same_listener(&self) -> Self {
        self.on_listener(self.badge.listener.clone())
    }

    /// Makes this the gate of whoever shows `badge`, and counts it against that client's limit.
    pub(crate) fn identify(&mut self, badge: Badge) -> Result<(), Refusal> {
        let (tenant, logins) = self.tenants.identify(&badge)?;
        let seat = self.seat.get_mut();
        if !Arc::ptr_eq(&tenant, &self.tenant) {
            *seat = None;
            self.tenant = tenant;
        }
        self.badge = badge;
        self.logins = logins;
        if seat.is_none() {
            let fault = match self.tenant.name() {
                Some(_) => Fault::ClientBusy,
                None => Fault::Busy,
            };
            *seat = Some(self.tenant.seats().take().ok_or(fault)?);
        }
        Ok(())
    }

    /// Stops counting the connection against its client's limit.
    pub(crate) fn leave_seat(&mut self) {
        *self.seat.get_mut() = None;
    }

    /// Whether this gate can also serve a later request on its connection, which has `login`.
    pub(crate) fn serves(&self, login: Option<Arc<Login>>) -> bool {
        let badge = self.badge_with(login);
        let Ok((tenant, logins)) = self.tenants.identify(&badge) else {
            return false;
        };
        let is_same = Arc::ptr_eq(&tenant, &self.tenant) && logins == self.logins;
        // With the same login, it is the gate's own badge that has just been identified.
        is_same && (badge.login == self.badge.login || self.confirm_identity().is_ok())
    }

    /// A copy that takes over this gate's seat, for a request that this gate cannot serve.
    pub(crate) fn successor(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            tenant: self.tenant.clone(),
            tenants: self.tenants.clone(),
            badge: self.badge.clone(),
            logins: self.logins,
            seat: Mutex::new(self.seat.lock().take()),
        }
    }

    /// Fails if the entries have changed so that the connection is no longer this tenant's.
    pub(crate) fn confirm_identity(&self) -> Result<(), Refusal> {
        match self.tenants.identify(&self.badge) {
            Ok((tenant, _)) if Arc::ptr_eq(&tenant, &self.tenant) => Ok(()),
            _ => Err(REASSIGNED),
        }
    }

    /// Waits until [`Self::confirm_identity`] fails.
    pub(crate) async fn reassigned(&self) {
        // The generation is read first, so that no change can fall between it and the check.
        let generation = self.tenant.current_policy().generation;
        if self.confirm_identity().is_ok() {
            let confirm = |_: &Policy| self.confirm_identity();
            self.tenant.first_refusal(generation, confirm).await;
        }
    }

    pub(crate) fn takes_logins(&self) -> bool {
        self.logins != LoginUse::Ignored
    }

    pub(crate) fn check_login(&self, login: &Arc<Login>) -> Result<(), Refusal> {
        let badge = self.badge_with(Some(login.clone()));
        self.tenants.identify(&badge)?;
        Ok(())
    }

    pub(crate) fn badge(&self) -> &Badge {
        &self.badge
    }

    pub(crate) fn badge_with(&self, login: Option<Arc<Login>>) -> Badge {
        Badge {
            login,
            ..self.badge.clone()
        }
    }

    /// Starts the record of a request to the proxy itself, whose refusal may ask for a login. A
    /// request inside a tunnel is never asked, because its client takes the reply for the origin's.
    pub(crate) fn visit_to_proxy(&self, client: Client, protocol: Protocol) -> Visit {
        let mut visit = self.visit(client, protocol);
        let may_ask = match self.logins {
            LoginUse::Ignored | LoginUse::Accepted => false,
            LoginUse::AskedOfTunnels => protocol == Protocol::Connect,
            LoginUse::Asked => true,
        };
        if may_ask {
            visit.allow_challenge();
        }
        visit
    }
}
