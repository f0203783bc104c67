//! Looks names up in the hosts file and with the machine's resolvers.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, lookup::Lookup, system_conf};
use outgate_matcher::{Domain, Host};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use crate::stream::lock;
use crate::{Fault, Refusal};

const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);
/// Behind a parent proxy there may be no resolver at all, and every connection would wait for it.
const BRIEF_DEADLINE: Duration = Duration::from_secs(2);
/// How long a silent resolver is then not waited for again, for that name.
const BRIEF_SILENCE_TTL: Duration = Duration::from_secs(60);
/// How long to wait for IPv6 once IPv4 has answered (RFC 8305's resolution delay).
const IPV6_GRACE: Duration = Duration::from_millis(50);
/// The other way round the wait is longer, because many networks have no working IPv6.
const IPV4_GRACE: Duration = Duration::from_secs(3);
const MAX_TTL: Duration = Duration::from_secs(60);
/// The hosts file and `resolv.conf` are looked at again after this long.
const SETTINGS_TTL: Duration = Duration::from_secs(1);
/// Each holds sockets and some 40 KiB for as long as a resolver is silent. The rest wait their turn.
const MAX_LOOKUPS: usize = 256;
const MAX_CACHED: usize = 4096;
const MAX_ADDRESSES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Full,
    Brief,
}

struct Found {
    addresses: Result<Arc<[IpAddr]>, Refusal>,
    expires: Instant,
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// A cell that is still empty is a lookup under way, which other callers share.
    /// Each patience has its own table, so that a brief lookup's timeout cannot fail a full one.
    caches: [Mutex<HashMap<Domain, Arc<OnceCell<Found>>>>; 2],
    system: Mutex<Option<(Instant, Arc<System>)>>,
}

/// The machine's settings at one time.
struct System {
    stamps: [Option<SystemTime>; 2],
    hosts: Hosts,
    search: Vec<Name>,
    dns: Result<TokioResolver, NetError>,
    turns: Semaphore,
}

impl Resolver {
    /// Failures are not kept, so one bad moment does not block a host.
    pub(crate) async fn lookup(
        &self,
        name: &Domain,
        patience: Patience,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        let cell = {
            let mut cache = lock(&self.caches[patience as usize]);
            match cache.get(name).map(|cell| (cell, cell.get())) {
                Some((_, Some(found))) if found.expires > Instant::now() => {
                    return found.addresses.clone();
                }
                Some((cell, None)) => cell.clone(),
                _ => {
                    if cache.len() >= MAX_CACHED {
                        cache.clear();
                    }
                    cache
                        .entry(name.clone())
                        .insert_entry(Arc::default())
                        .get()
                        .clone()
                }
            }
        };
        Box::pin(async {
            cell.get_or_init(|| self.find(name, patience))
                .await
                .addresses
                .clone()
        })
        .await
    }

    /// What a one-label name stands for under the machine's search domains, in order. Other names
    /// are never expanded, so a rule means the same on every network.
    pub(crate) fn search_names(&self, name: &Domain) -> Vec<Domain> {
        if name.as_str().contains('.') {
            return Vec::new();
        }
        let system = self.system();
        if to_dns(name).is_some_and(|name| !system.in_hosts_file(&name).is_empty()) {
            return Vec::new();
        }
        let expand = |suffix: &Name| match format!("{name}.{}", suffix.to_ascii()).parse() {
            Ok(Host::Name(full)) => Some(full),
            _ => None,
        };
        system.search.iter().filter_map(expand).collect()
    }

    async fn find(&self, name: &Domain, patience: Patience) -> Found {
        let system = self.system();
        let (deadline, silence_ttl) = match patience {
            Patience::Full => (LOOKUP_DEADLINE, Duration::ZERO),
            Patience::Brief => (BRIEF_DEADLINE, BRIEF_SILENCE_TTL),
        };
        let (addresses, ttl) = match timeout(deadline, system.find(name)).await {
            Ok(Ok((addresses, ttl))) => (Ok(addresses.into_iter().collect()), ttl.min(MAX_TTL)),
            Ok(Err(refusal)) => (Err(refusal), Duration::ZERO),
            Err(_) => (Err(Fault::LookupTimeout.into()), silence_ttl),
        };
        Found {
            addresses,
            expires: Instant::now() + ttl,
        }
    }

    fn system(&self) -> Arc<System> {
        let mut slot = lock(&self.system);
        let system = match slot.as_ref() {
            Some((checked, system)) if checked.elapsed() < SETTINGS_TTL => return system.clone(),
            Some((_, system)) if system.stamps == stamps() => system.clone(),
            _ => Arc::new(System::read()),
        };
        slot.insert((Instant::now(), system)).1.clone()
    }
}

fn stamps() -> [Option<SystemTime>; 2] {
    ["/etc/resolv.conf", "/etc/hosts"].map(|path| {
        std::fs::metadata(path)
            .and_then(|meta| meta.modified())
            .ok()
    })
}

/// From labels, because hickory's text parser refuses inner underscores. The result is fully
/// qualified, so hickory adds no search suffix.
fn to_dns(name: &Domain) -> Option<Name> {
    Name::from_labels(name.as_str().split('.').map(str::as_bytes)).ok()
}

fn addresses(lookup: &Lookup) -> impl Iterator<Item = IpAddr> {
    lookup
        .answers()
        .iter()
        .filter_map(|record| record.data.ip_addr())
        .take(MAX_ADDRESSES)
}

impl System {
    fn read() -> Self {
        let stamps = stamps();
        // As in the C library, no settings mean a resolver on loopback.
        let (config, mut options) = system_conf::read_system_conf().unwrap_or_else(|_| {
            let loopback = NameServerConfig::udp_and_tcp([127, 0, 0, 1].into());
            (
                ResolverConfig::from_parts(None, Vec::new(), vec![loopback]),
                ResolverOpts::default(),
            )
        });
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        options.server_ordering_strategy =
            hickory_resolver::config::ServerOrderingStrategy::UserProvidedOrder;
        let search = if config.search.is_empty() {
            config.domain.iter().cloned().collect()
        } else {
            config.search.clone()
        };
        let dns = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build();
        Self {
            stamps,
            hosts: Hosts::from_system().unwrap_or_default(),
            search,
            dns,
            turns: Semaphore::new(MAX_LOOKUPS),
        }
    }

    fn in_hosts_file(&self, name: &Name) -> Vec<IpAddr> {
        let entry = |kind| {
            self.hosts
                .lookup_static_host(&Query::query(name.clone(), kind))
        };
        [RecordType::A, RecordType::AAAA]
            .map(entry)
            .iter()
            .flatten()
            .flat_map(addresses)
            .collect()
    }

    async fn find(&self, name: &Domain) -> Result<(Vec<IpAddr>, Duration), Refusal> {
        let name = to_dns(name).ok_or(Fault::NoSuchName)?;
        let listed = self.in_hosts_file(&name);
        if !listed.is_empty() {
            return Ok((listed, SETTINGS_TTL));
        }
        let _turn = self.turns.acquire().await;
        Box::pin(self.ask(name)).await
    }

    async fn ask(&self, name: Name) -> Result<(Vec<IpAddr>, Duration), Refusal> {
        let dns = self
            .dns
            .as_ref()
            .map_err(|error| Fault::Lookup.because(error))?;
        let (mut v4, mut v6) = (
            pin!(dns.lookup(name.clone(), RecordType::A)),
            pin!(dns.lookup(name, RecordType::AAAA)),
        );
        let grace = |first: &Result<Lookup, NetError>, wait| match first {
            Ok(lookup) if addresses(lookup).next().is_some() => wait,
            _ => LOOKUP_DEADLINE,
        };
        let answers = tokio::select! {
            first = &mut v4 => {
                let second = timeout(grace(&first, IPV6_GRACE), v6).await;
                [first, second.unwrap_or(Err(NetError::Timeout))]
            }
            first = &mut v6 => [timeout(grace(&first, IPV4_GRACE), v4).await.unwrap_or(Err(NetError::Timeout)), first],
        };
        let found: Vec<_> = answers.iter().flatten().flat_map(addresses).collect();
        let failure = answers
            .iter()
            .filter_map(|answer| answer.as_ref().err())
            .find(|error| !error.is_no_records_found());
        match (found.is_empty(), failure) {
            (true, None) => Err(Fault::NoSuchName.into()),
            (true, Some(NetError::Timeout)) => Err(Fault::LookupTimeout.into()),
            (true, Some(error)) => Err(Fault::Lookup.because(error)),
            (false, _) => {
                let expires = answers.iter().flatten().map(Lookup::valid_until).min();
                let ttl = expires.map_or(Duration::ZERO, |expires| {
                    expires.saturating_duration_since(Instant::now())
                });
                // Half an answer is kept only briefly.
                Ok((
                    found,
                    if failure.is_some() {
                        ttl.min(SETTINGS_TTL)
                    } else {
                        ttl
                    },
                ))
            }
        }
    }
}
