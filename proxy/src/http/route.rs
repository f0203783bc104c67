//! What is known about a request once its target has been allowed.

use std::sync::Arc;

use hyper::http::uri::PathAndQuery;
use outgate_matcher::Target;

use super::fields::{Upgrade, Wishes};
use crate::gate::Gate;
use crate::stream::Transport;
use crate::tenant::Clearance;

/// Where a request is going, and how.
pub(super) struct Route<'a> {
    pub(super) gate: &'a Arc<Gate>,
    pub(super) clearance: Clearance<'a>,
    /// How the origin is reached.
    pub(super) transport: Transport,
    pub(super) path: PathAndQuery,
    pub(super) wishes: Wishes,
    pub(super) has_body: bool,
}

impl Route<'_> {
    pub(super) fn target(&self) -> &Target {
        self.clearance.permit.target()
    }

    /// Whether the request asks the origin to switch protocols.
    pub(super) fn upgrades(&self) -> bool {
        self.wishes.upgrade == Upgrade::Passed
    }
}
