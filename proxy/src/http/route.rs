//! What is known about a request once its target has been allowed.

use std::sync::Arc;

use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Uri, Version};
use outgate_matcher::Target;
use tokio_util::task::TaskTracker;

use super::fields::{Upgrade, Wishes};
use super::sizes::DownloadWindow;
use crate::Protocol;
use crate::gate::Gate;
use crate::stream::Transport;
use crate::tenant::Clearance;
use crate::tls::Offer;

/// Where a request is going, and how.
pub(super) struct Route<'a> {
    pub(super) gate: &'a Arc<Gate>,
    pub(super) clearance: Clearance<'a>,
    /// How the origin is reached.
    pub(super) transport: Transport,
    pub(super) path: PathAndQuery,
    pub(super) wishes: Wishes,
    pub(super) has_body: bool,
    pub(super) client_version: Version,
    /// The client's requests whose responses are not finished, among them this one.
    pub(super) in_flight: &'a TaskTracker,
}

impl Route<'_> {
    pub(super) fn target(&self) -> &Target {
        self.clearance.permit.target()
    }

    /// Whether the request asks the origin to switch protocols. Only HTTP/1.1 can.
    pub(super) fn upgrades(&self) -> bool {
        self.wishes.upgrade == Upgrade::Passed
    }

    pub(super) fn is_from_http2(&self) -> bool {
        self.client_version == Version::HTTP_2
    }

    /// What to offer the origin in a TLS handshake, if it is reached with TLS.
    pub(super) fn offer(&self) -> Option<Offer> {
        match self.transport {
            Transport::Cleartext => None,
            Transport::Tls if self.is_from_http2() => Some(Offer::Both),
            Transport::Tls => Some(Offer::Http1),
        }
    }

    pub(super) fn widest_window(&self) -> DownloadWindow {
        DownloadWindow::widest_for(self.in_flight.len())
    }
}

impl Transport {
    pub(super) fn of_url(url: &Uri) -> Self {
        if url.scheme() == Some(&Scheme::HTTPS) {
            Self::Tls
        } else {
            Self::Cleartext
        }
    }

    /// How a record names a request that travels this way.
    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Cleartext => Protocol::Http,
            Self::Tls => Protocol::Https,
        }
    }
}
