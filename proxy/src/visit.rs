//! Builds the record of one tunnel, request or refusal while it happens.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::http::uri::PathAndQuery;
use outgate_matcher::{Host, Rule, Target};

use crate::{Audit, Client, Fault, Grant, Package, Protocol, Record, Refusal};

/// A record in the making. Dropping it writes exactly one record, even from a cancelled task.
///
/// It is boxed because it moves between futures, each of which would otherwise grow by its size.
pub(crate) struct Visit(Box<Draft>);

struct Draft {
    record: Record,
    /// `None` once the visit is discarded.
    audit: Option<Arc<dyn Audit>>,
    started: Instant,
    /// Whether a refusal that a login could lift should ask for one.
    may_challenge: bool,
    /// The bytes of a request's body, which another task sends and counts.
    uploaded: Option<Arc<AtomicU64>>,
}

impl Visit {
    pub(crate) fn new(audit: Arc<dyn Audit>, client: Client, protocol: Protocol) -> Self {
        let record = Record {
            client,
            identity: None,
            unknown_certificate: None,
            protocol,
            host: None,
            port: None,
            // This stands if the visit is dropped before any decision.
            outcome: Err(Fault::Abandoned.into()),
            rule: None,
            address: None,
            sent: 0,
            received: 0,
            duration: Duration::ZERO,
            package: None,
            request: None,
        };
        Self(Box::new(Draft {
            record,
            audit: Some(audit),
            started: Instant::now(),
            may_challenge: false,
            uploaded: None,
        }))
    }

    pub(crate) fn record(&self) -> &Record {
        &self.0.record
    }

    pub(crate) fn set_identity(&mut self, name: Option<Arc<str>>) {
        self.0.record.identity = name;
    }

    pub(crate) fn set_unknown_certificate(&mut self, names: Arc<str>) {
        self.0.record.unknown_certificate = Some(names);
    }

    pub(crate) fn allow_challenge(&mut self) {
        self.0.may_challenge = true;
    }

    pub(crate) fn may_challenge(&self) -> bool {
        self.0.may_challenge
    }

    pub(crate) fn aim_at(&mut self, target: &Target) {
        self.aim_at_host(&target.host);
        self.0.record.port = Some(target.port);
    }

    pub(crate) fn aim_at_host(&mut self, host: &Host) {
        self.0.record.host = Some(host.clone());
    }

    pub(crate) fn set_request(&mut self, protocol: Protocol, method: Method, path: PathAndQuery) {
        self.0.record.protocol = protocol;
        self.0.record.request = Some((method, path));
    }

    pub(crate) fn set_package(&mut self, package: Package) {
        self.0.record.package = Some(Box::new(package));
    }

    pub(crate) fn set_address(&mut self, address: Option<IpAddr>) {
        self.0.record.address = address;
    }

    pub(crate) fn grant(&mut self, grant: Grant, rule: Option<Arc<Rule>>) {
        self.0.record.outcome = Ok(grant);
        self.0.record.rule = rule;
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal) {
        if let Refusal::Policy { rule, .. } = &refusal {
            self.0.record.rule.clone_from(rule);
        }
        self.0.record.outcome = Err(refusal);
    }

    pub(crate) fn add_sent(&mut self, bytes: u64) {
        self.0.record.sent += bytes;
    }

    pub(crate) fn add_received(&mut self, bytes: u64) {
        self.0.record.received += bytes;
    }

    /// Returns a counter through which another task can add to the bytes sent.
    pub(crate) fn upload_counter(&mut self) -> Arc<AtomicU64> {
        self.0.uploaded.get_or_insert_default().clone()
    }

    /// Ends the visit without writing a record.
    pub(crate) fn discard(mut self) {
        self.0.audit = None;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let Some(audit) = &self.audit else {
            return;
        };
        if let Some(uploaded) = &self.uploaded {
            self.record.sent += uploaded.load(Ordering::Relaxed);
        }
        self.record.duration = self.started.elapsed();
        audit.record(&self.record);
    }
}
