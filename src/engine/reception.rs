//! Compares the clients' entries with the flags of `serve`, which can keep an entry from ever fitting.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::settings::ClientEntry;

const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)),
];

/// How `serve` takes its clients in.
pub(crate) struct Reception {
    /// The names of the proxy's listeners.
    pub(crate) listeners: Vec<String>,
    pub(crate) asks_for_certificates: bool,
    /// Where clients may come from, besides loopback. `None` allows all.
    pub(crate) client_ranges: Option<Vec<IpNet>>,
    pub(crate) max_connections: usize,
}

impl Reception {
    /// After a slip here, the client would go without its denials and its limit.
    pub(super) fn check_listener(&self, entry: &ClientEntry) -> Result<()> {
        if let Some(listener) = &entry.marks.listener {
            ensure!(
                self.listeners.contains(listener),
                "its listener {listener} is none of this proxy's: {}",
                self.listeners.join(", ")
            );
        }
        Ok(())
    }

    pub(super) fn warn_of_doubts(&self, entries: &[ClientEntry]) {
        self.warn_of_unasked_certificates(entries);
        for entry in entries {
            self.warn_of_barred_ranges(entry);
            self.warn_of_high_limit(entry);
        }
    }

    fn warn_of_unasked_certificates(&self, entries: &[ClientEntry]) {
        let needs_one = |entry: &&ClientEntry| entry.marks.certificate.is_some();
        if !self.asks_for_certificates
            && let Some(entry) = entries.iter().find(needs_one)
        {
            tracing::warn!(
                "{}: without --listen tls:IP:PORT and --client-ca, no client is known by its certificate",
                entry.origin
            );
        }
    }

    fn warn_of_barred_ranges(&self, entry: &ClientEntry) {
        let Some(allowed) = &self.client_ranges else {
            return;
        };
        for range in &entry.marks.from {
            let overlaps = |other: &IpNet| other.contains(range) || range.contains(other);
            if !allowed.iter().chain(&LOOPBACK).any(overlaps) {
                tracing::warn!(
                    "{}: the client {:?} cannot connect from {range}, which is outside --allow-client",
                    entry.origin,
                    entry.name
                );
            }
        }
    }

    fn warn_of_high_limit(&self, entry: &ClientEntry) {
        if let Some(limit) = entry.max_connections
            && limit > self.max_connections
        {
            tracing::warn!(
                "{}: the client {:?} can fill the proxy, because its max_connections of {limit} \
                 is above --max-connections, which is {}",
                entry.origin,
                entry.name,
                self.max_connections
            );
        }
    }
}
