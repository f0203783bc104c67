//! What all clients share, whichever policy applies to them.

use std::sync::Arc;

use crate::capacity::Capacity;
use crate::outbound::Outbound;
use crate::relay::Transfer;
use crate::{Audit, Authority};

/// The parts of a proxy that hold no client's rules, approvals or credentials.
pub(crate) struct Shared {
    pub(crate) outbound: Outbound,
    pub(crate) capacity: Capacity,
    pub(crate) audit: Arc<dyn Audit>,
    pub(crate) authority: Option<Authority>,
    pub(crate) transfer: Transfer,
}
