//! What lets one tenant's TLS connections resume earlier ones, on both sides of the proxy.
//!
//! Tenants share none of it. An origin can tell that two connections had the same session, and may
//! keep state with it.

use std::sync::{Arc, OnceLock};

use rustls::ServerConfig;
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::ProducesTickets;

/// How many sessions with origins are kept. rustls keeps up to eight for each name.
const MAX_ORIGIN_SESSIONS: usize = 512;

/// Both parts are made on first use, because most tenants have nothing inspected.
#[derive(Default)]
pub(crate) struct Sessions {
    with_origins: OnceLock<Resumption>,
    /// Clients keep their own sessions, sealed with this key, so they take no memory here.
    ticket_key: OnceLock<Result<Arc<dyn ProducesTickets>, rustls::Error>>,
}

impl Sessions {
    pub(crate) fn with_origins(&self) -> Resumption {
        let empty = || Resumption::in_memory_sessions(MAX_ORIGIN_SESSIONS);
        self.with_origins.get_or_init(empty).clone()
    }

    /// A copy of `config` that gives out this tenant's tickets, and takes back no others.
    pub(crate) fn offer_to_client(
        &self,
        config: &ServerConfig,
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut config = config.clone();
        config.ticketer = self.ticket_key.get_or_init(Ticketer::new).clone()?;
        // A ticket can be used many times, and each costs the client time to read.
        config.send_tls13_tickets = 1;
        Ok(Arc::new(config))
    }
}
