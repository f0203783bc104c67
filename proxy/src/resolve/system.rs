//! Looks a name up in the hosts file, and then with the machine's DNS servers.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use hickory_resolver::config::{
    NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts, ServerOrderingStrategy,
};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use outgate_matcher::{Domain, Host};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::{Fault, Refusal};

const FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// What was read from [`FILES`] is trusted for this long before they are checked for changes.
pub(super) const FILES_TTL: Duration = Duration::from_secs(1);
pub(super) const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);
/// How long to wait for IPv6 addresses once there are IPv4 ones (RFC 8305's resolution delay).
const IPV6_GRACE: Duration = Duration::from_millis(50);
/// The wait for IPv4 addresses is longer, because many networks have no working IPv6.
const IPV4_GRACE: Duration = Duration::from_secs(3);
/// If the query for one family failed, the other family's addresses are kept only this long.
const PARTIAL_TTL: Duration = Duration::from_secs(1);
/// A lookup holds sockets and some 40 KiB while a server is silent. Further ones wait their turn.
const MAX_LOOKUPS: usize = 256;
/// The most addresses of one family that are used.
const MAX_ADDRESSES: usize = 16;

/// The machine's way of resolving names, as [`FILES`] described it at one time.
pub(super) struct SystemResolver {
    modified: [Option<SystemTime>; FILES.len()],
    hosts: Hosts,
    search_domains: Vec<Name>,
    dns: Result<TokioResolver, NetError>,
    turns: Semaphore,
}

pub(super) struct FoundAddresses {
    pub(super) addresses: Vec<IpAddr>,
    /// How long they may be cached.
    pub(super) ttl: Duration,
}

/// The outcome of the query for one address family.
type QueryOutcome = Result<Lookup, NetError>;

impl SystemResolver {
    pub(super) fn read() -> Self {
        // The times are taken first, so that a change during the reading is noticed later.
        let modified = modification_times();
        let (config, mut options) = read_resolv_conf();
        // The proxy has a cache of its own, and reads the hosts file itself.
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        options.server_ordering_strategy = ServerOrderingStrategy::UserProvidedOrder;
        let search_domains = if config.search.is_empty() {
            config.domain.as_slice().to_vec()
        } else {
            config.search.clone()
        };
        let dns = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build();
        Self {
            modified,
            hosts: Hosts::from_system().unwrap_or_default(),
            search_domains,
            dns,
            turns: Semaphore::new(MAX_LOOKUPS),
        }
    }

    pub(super) fn is_up_to_date(&self) -> bool {
        self.modified == modification_times()
    }

    pub(super) async fn find(&self, name: &Domain) -> Result<FoundAddresses, Refusal> {
        let name = to_dns_name(name).ok_or(Fault::NoSuchName)?;
        let addresses = self.in_hosts_file(&name);
        if !addresses.is_empty() {
            return Ok(FoundAddresses {
                addresses,
                ttl: FILES_TTL,
            });
        }
        let _turn = self.turns.acquire().await;
        // With the box, a lookup that is waiting its turn does not yet hold the queries' memory.
        Box::pin(self.ask_servers(name)).await
    }

    /// `name` under each search domain. A name in the hosts file stands only for itself.
    pub(super) fn search_names(&self, name: &Domain) -> Vec<Domain> {
        let mut full_names = Vec::new();
        if to_dns_name(name).is_some_and(|name| !self.in_hosts_file(&name).is_empty()) {
            return full_names;
        }
        for suffix in &self.search_domains {
            if let Ok(Host::Name(full_name)) = format!("{name}.{}", suffix.to_ascii()).parse() {
                full_names.push(full_name);
            }
        }
        full_names
    }

    fn in_hosts_file(&self, name: &Name) -> Vec<IpAddr> {
        let mut found = Vec::new();
        for kind in [RecordType::A, RecordType::AAAA] {
            let query = Query::query(name.clone(), kind);
            if let Some(lookup) = self.hosts.lookup_static_host(&query) {
                found.extend(addresses(&lookup));
            }
        }
        found
    }

    /// Asks for both address families at once.
    async fn ask_servers(&self, name: Name) -> Result<FoundAddresses, Refusal> {
        let dns = match &self.dns {
            Ok(dns) => dns,
            Err(error) => return Err(Fault::Lookup.because(error)),
        };
        let mut v4_query = pin!(dns.lookup(name.clone(), RecordType::A));
        let mut v6_query = pin!(dns.lookup(name, RecordType::AAAA));
        let outcomes = tokio::select! {
            v4 = &mut v4_query => {
                let v6 = wait_for_second(&v4, v6_query, IPV6_GRACE).await;
                [v4, v6]
            }
            v6 = &mut v6_query => {
                let v4 = wait_for_second(&v6, v4_query, IPV4_GRACE).await;
                [v4, v6]
            }
        };
        combine(&outcomes)
    }
}

/// If the `first` query found addresses, the `second` gets only `grace` to add its own.
async fn wait_for_second(
    first: &QueryOutcome,
    second: impl Future<Output = QueryOutcome>,
    grace: Duration,
) -> QueryOutcome {
    let wait = match first {
        Ok(lookup) if addresses(lookup).next().is_some() => grace,
        _ => LOOKUP_DEADLINE,
    };
    timeout(wait, second)
        .await
        .unwrap_or(Err(NetError::Timeout))
}

fn combine(outcomes: &[QueryOutcome]) -> Result<FoundAddresses, Refusal> {
    let mut found = Vec::new();
    let mut ttl = Duration::MAX;
    let mut first_failure = None;
    for outcome in outcomes {
        match outcome {
            Ok(lookup) => {
                found.extend(addresses(lookup));
                let valid_for = lookup
                    .valid_until()
                    .saturating_duration_since(Instant::now());
                ttl = ttl.min(valid_for);
            }
            Err(error) if error.is_no_records_found() => {}
            Err(error) => {
                first_failure = first_failure.or(Some(error));
                ttl = ttl.min(PARTIAL_TTL);
            }
        }
    }
    if found.is_empty() {
        return match first_failure {
            None => Err(Fault::NoSuchName.into()),
            Some(NetError::Timeout) => Err(Fault::LookupTimeout.into()),
            Some(error) => Err(Fault::Lookup.because(error)),
        };
    }
    Ok(FoundAddresses {
        addresses: found,
        ttl,
    })
}

/// As in the C library, a machine with no usable `resolv.conf` asks a server on loopback.
fn read_resolv_conf() -> (ResolverConfig, ResolverOpts) {
    system_conf::read_system_conf().unwrap_or_else(|_| {
        let loopback = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![loopback]);
        (config, ResolverOpts::default())
    })
}

fn modification_times() -> [Option<SystemTime>; FILES.len()] {
    FILES.map(|path| std::fs::metadata(path).ok()?.modified().ok())
}

/// The name is built from labels, because hickory's text parser refuses inner underscores. The
/// result is fully qualified, so hickory adds no search domain.
fn to_dns_name(name: &Domain) -> Option<Name> {
    Name::from_labels(name.as_str().split('.').map(str::as_bytes)).ok()
}

fn addresses(lookup: &Lookup) -> impl Iterator<Item = IpAddr> {
    lookup
        .answers()
        .iter()
        .filter_map(|record| record.data.ip_addr())
        .take(MAX_ADDRESSES)
}
