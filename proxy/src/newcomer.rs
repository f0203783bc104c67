//! A connection to the proxy, from its arrival until it is known whose it is.
//!
//! Each thing that it shows can make it another client's. It counts against that client's limit at
//! once, so that a client which is known by its address cannot fill the proxy with silent connections.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::capacity::Admission;
use crate::gate::Gate;
use crate::identity::{Badge, CertificateNames, Login};
use crate::limits::HEAD_DEADLINE;
use crate::waiting_room::Place;
use crate::{Client, Fault, Refusal};

/// A client that will most likely be refused gets little time for each step.
const TURNED_AWAY_DEADLINE: Duration = Duration::from_secs(1);

pub(crate) struct Newcomer {
    pub(crate) gate: Gate,
    pub(crate) client: Client,
    /// A refused connection takes none of the connections that other clients could use.
    pub(crate) admission: Result<Admission, Refusal>,
    /// Instead it takes a place in the waiting room, if there is one.
    place: Option<Place>,
}

impl Newcomer {
    /// `listener` is the gate of the listener that accepted the client.
    pub(crate) fn arrive(listener: &Gate, client: Client) -> Self {
        match client {
            Client::Address(address) => {
                let mut newcomer = Self::unadmitted(listener, client);
                newcomer.show_address(address);
                newcomer
            }
            Client::Unix | Client::Bridge(_) => Self::arrive_without_address(listener, client),
        }
    }

    /// The same where the peer's address says nothing about the client.
    pub(crate) fn arrive_without_address(listener: &Gate, client: Client) -> Self {
        let mut newcomer = Self::unadmitted(listener, client);
        newcomer.identify(newcomer.gate.badge().clone());
        newcomer
    }

    fn unadmitted(listener: &Gate, client: Client) -> Self {
        Self {
            gate: listener.on_same_listener(),
            client,
            admission: Err(Fault::Busy.into()),
            place: None,
        }
    }

    pub(crate) fn show_address(&mut self, address: SocketAddr) {
        self.client = Client::Address(address);
        // A place that it has so far counts against its balancer.
        self.place = None;
        let mut badge = self.gate.badge().clone();
        badge.address = Some(address.ip());
        self.identify(badge);
    }

    pub(crate) fn show_certificate(&mut self, names: CertificateNames) {
        let mut badge = self.gate.badge().clone();
        badge.certificate = Some(Arc::new(names));
        self.identify(badge);
    }

    pub(crate) fn show_login(&mut self, login: Option<Arc<Login>>) {
        self.identify(self.gate.badge_with(login));
    }

    fn identify(&mut self, badge: Badge) {
        if self.is_barred() {
            return;
        }
        if let Err(refusal) = self.gate.identify(badge) {
            return self.refuse(refusal);
        }
        if self.admission.is_err() {
            match self.gate.shared.capacity.admit() {
                Some(admission) => {
                    self.admission = Ok(admission);
                    self.place = None;
                }
                None => self.refuse(Fault::Busy.into()),
            }
        }
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal) {
        self.gate.leave_seat();
        self.admission = Err(refusal);
        if self.is_barred() {
            // Strangers may have any number of addresses, so they all count as one holder.
            self.place = self.gate.shared.capacity.waiting_room.enter(None);
        } else if self.place.is_none() {
            self.place = self.gate.shared.capacity.waiting_room.enter(self.address());
        }
    }

    fn address(&self) -> Option<IpAddr> {
        match self.client {
            Client::Address(address) => Some(address.ip()),
            Client::Unix | Client::Bridge(_) => None,
        }
    }

    /// Whether it is refused whatever else it shows. One that is only over a limit may yet turn out
    /// to be another client.
    pub(crate) fn is_barred(&self) -> bool {
        self.admission.as_ref().is_err_and(Refusal::is_denial)
    }

    /// Whether some limit counts the connection, so that it may be kept open.
    pub(crate) fn may_wait(&self) -> bool {
        self.admission.is_ok() || self.place.is_some()
    }

    /// The refusal, if there is no room even to wait for the client.
    pub(crate) fn refusal_without_waiting(&self) -> Option<Refusal> {
        match &self.admission {
            Err(refusal) if !self.may_wait() => Some(refusal.clone()),
            _ => None,
        }
    }

    /// How long the client has for its next step.
    pub(crate) fn deadline(&self) -> Duration {
        match self.admission {
            Ok(_) => HEAD_DEADLINE,
            Err(_) => TURNED_AWAY_DEADLINE,
        }
    }
}
