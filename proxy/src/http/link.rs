//! Runs the tasks of one origin connection for as long as that connection may live.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::rt::Executor;
use tokio_util::sync::CancellationToken;

use super::slots::Slot;
use super::standby::on_standby;
use crate::gate::Gate;
use crate::lease::Lease;
use crate::{Fault, Refusal};

/// Once its client has left, an origin connection has this long to close in good order. One that is
/// stuck in an upload that the origin does not read would never notice by itself.
const CLOSING_GRACE: Duration = Duration::from_secs(1);

/// A handle that an origin connection, its tasks and its responses share.
#[derive(Clone)]
pub(super) struct Link(Arc<Terms>);

struct Terms {
    gate: Arc<Gate>,
    lease: Lease,
    client_left: CancellationToken,
    /// Why a new policy closed the connection, if one did.
    revocation: OnceLock<Refusal>,
    _slot: Slot,
}

impl Link {
    pub(super) fn new(
        gate: Arc<Gate>,
        lease: Lease,
        slot: Slot,
        client_left: CancellationToken,
    ) -> Self {
        Self(Arc::new(Terms {
            gate,
            lease,
            client_left,
            revocation: OnceLock::new(),
            _slot: slot,
        }))
    }

    pub(super) fn lease(&self) -> &Lease {
        &self.0.lease
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.0.revocation.get().is_some()
    }

    /// The refusal for an error on this connection. After a revocation, the origin is not at fault.
    pub(super) fn explain(&self, error: &hyper::Error) -> Refusal {
        if let Some(denial) = self.0.revocation.get() {
            return denial.clone();
        }
        // hyper's own words are general, such as "http2 error".
        match std::error::Error::source(error) {
            Some(cause) => Fault::Origin.because(format_args!("{error}: {cause}")),
            None => Fault::Origin.because(error),
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: Future + Send + 'static> Executor<F> for Link {
    fn execute(&self, task: F) {
        let terms = self.0.clone();
        tokio::spawn(async move {
            // Requests fail when the task is dropped, so it must outlive the noting of the reason.
            let task = pin!(task);
            tokio::select! {
                biased;
                _ = task => {}
                () = on_standby(terms.expiry()) => {}
            }
        });
    }
}

impl Terms {
    /// Waits until the connection may live no longer.
    async fn expiry(&self) {
        tokio::select! {
            biased;
            denial = self.gate.revoked(&self.lease) => {
                // Another task of this connection may have noted it already.
                let _ = self.revocation.set(denial);
            }
            () = self.closing_grace_over() => {}
        }
    }

    async fn closing_grace_over(&self) {
        self.client_left.cancelled().await;
        tokio::time::sleep(CLOSING_GRACE).await;
    }
}
