//! Looks names up as the machine's C library would, and caches their addresses.
//!
//! The C library itself cannot be used. It would send a denied name to a server while it goes
//! through the search domains, and its lookups block a thread and cannot be cancelled.

mod exchange;
mod hosts;
mod nameservers;
mod question;
mod resolv_conf;
mod search;
mod system;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hickory_proto::rr::RecordType;
use outgate_matcher::Domain;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

pub(crate) use self::question::RecordSet;
use self::search::Search;
use self::system::{FILES_TTL, SystemResolver};
use crate::{Fault, Refusal};

/// The deadline for [`Patience::Brief`].
const BRIEF_DEADLINE: Duration = Duration::from_secs(2);
/// After a brief lookup of a name has timed out, further ones fail at once for this long.
const BRIEF_TIMEOUT_TTL: Duration = Duration::from_secs(60);
/// No answer is kept for longer, whatever its records say.
const MAX_TTL: Duration = Duration::from_secs(60);
/// A cache that holds this many names is emptied.
const MAX_CACHED: usize = 4096;

/// How long a lookup may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Full,
    /// For a target behind a parent proxy. Such a network may have no working resolver at all, and
    /// every connection would wait for it.
    Brief,
}

/// Applies the deny rules to an expansion, which is a name with a search domain added.
pub(crate) trait CheckExpansion: Fn(&Domain) -> Result<(), Refusal> {}

impl<F: Fn(&Domain) -> Result<(), Refusal>> CheckExpansion for F {}

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) addresses: Arc<[IpAddr]>,
    /// The name that has these addresses, if it is not the one that was looked up.
    pub(crate) expansion: Option<Arc<Domain>>,
}

/// Each [`Patience`] has its own cache, so that a brief lookup's timeout cannot fail a full one.
#[derive(Default)]
pub(crate) struct Resolver {
    full_cache: Mutex<NameCache>,
    brief_cache: Mutex<NameCache>,
    system: Mutex<Option<CheckedSystem>>,
}

type NameCache = HashMap<Domain, Arc<SharedLookup>>;

struct SharedLookup {
    /// Deny rules can give two clients different searches for one name. They then share nothing.
    searched: Vec<Domain>,
    /// This is empty while the lookup is under way. The lookup runs in the future of one of the
    /// clients that wait for it, so it ends when the last of them leaves.
    finished: OnceCell<FinishedLookup>,
}

struct FinishedLookup {
    outcome: Result<Found, Refusal>,
    expires: Instant,
    /// Whether a deny rule left out an expansion that comes before the one found. A client without
    /// that rule might find another host.
    is_shaped_by_rules: bool,
}

struct CheckedSystem {
    resolver: Arc<SystemResolver>,
    /// When its files were last seen to be unchanged.
    checked_at: Instant,
}

impl Resolver {
    /// Finds the addresses of `name`. An expansion that `check` refuses is never sent to a server.
    pub(crate) async fn lookup(
        &self,
        name: &Domain,
        patience: Patience,
        check: impl CheckExpansion,
    ) -> Result<Found, Refusal> {
        if let Some(found) = self.cached(name, patience) {
            match &found.expansion {
                // The expansion was found for another port, or under an earlier policy.
                Some(expansion) if check(expansion).is_err() => {}
                _ => return Ok(found),
            }
        }
        // The box keeps the state of a real lookup out of the future of a cached one.
        Box::pin(self.lookup_uncached(name, patience, check)).await
    }

    /// Finds records other than addresses. They are rarely wanted, so they are not cached.
    pub(crate) async fn lookup_records(
        &self,
        name: &Domain,
        kind: RecordType,
        check: impl CheckExpansion,
    ) -> Result<RecordSet, Refusal> {
        let system = self.system();
        let search = system.plan_search(name, check)?;
        let outcome = system.find_records(&search, kind).await;
        outcome.map_err(|failure| search.explain(failure))
    }

    fn cached(&self, name: &Domain, patience: Patience) -> Option<Found> {
        let cache = self.cache(patience).lock();
        let finished = cache.get(name)?.finished.get()?;
        match &finished.outcome {
            Ok(found) if finished.is_fresh() && !finished.is_shaped_by_rules => Some(found.clone()),
            _ => None,
        }
    }

    async fn lookup_uncached(
        &self,
        name: &Domain,
        patience: Patience,
        check: impl CheckExpansion,
    ) -> Result<Found, Refusal> {
        let system = self.system();
        if let Some(found) = system.find_in_hosts_file(name)? {
            let finished = FinishedLookup::new(Ok(found.clone()), FILES_TTL);
            let lookup = Arc::new(SharedLookup {
                searched: Vec::new(),
                finished: OnceCell::from(finished),
            });
            insert(&mut self.cache(patience).lock(), name, lookup);
            return Ok(found);
        }
        let search = system.plan_search(name, check)?;
        let lookup = self.join_or_start(name, &search, patience);
        let finished = lookup
            .finished
            .get_or_init(|| find(&system, &search, patience))
            .await;
        match finished.outcome.clone() {
            Ok(found) => Ok(found),
            // The parent may know a name with a dot, whatever the rules say about its expansions.
            Err(failure) if patience == Patience::Brief && name.depth() > 1 => Err(failure),
            // The parent would be given the short name, and could take it for the denied one.
            Err(failure) if patience == Patience::Brief => Err(search.denial().unwrap_or(failure)),
            Err(failure) => Err(search.explain(failure)),
        }
    }

    fn join_or_start(
        &self,
        name: &Domain,
        search: &Search<'_>,
        patience: Patience,
    ) -> Arc<SharedLookup> {
        let mut cache = self.cache(patience).lock();
        if let Some(lookup) = cache.get(name)
            && lookup.searched == search.candidates()
            && lookup.finished.get().is_none_or(FinishedLookup::is_fresh)
        {
            return lookup.clone();
        }
        let lookup = Arc::new(SharedLookup {
            searched: search.candidates().to_vec(),
            finished: OnceCell::new(),
        });
        insert(&mut cache, name, lookup.clone());
        lookup
    }

    fn cache(&self, patience: Patience) -> &Mutex<NameCache> {
        match patience {
            Patience::Full => &self.full_cache,
            Patience::Brief => &self.brief_cache,
        }
    }

    /// The machine's resolver, which is set up again when its files have changed.
    fn system(&self) -> Arc<SystemResolver> {
        let mut system = self.system.lock();
        let resolver = match &*system {
            Some(known) if known.checked_at.elapsed() < FILES_TTL => return known.resolver.clone(),
            Some(known) if known.resolver.is_up_to_date() => known.resolver.clone(),
            _ => Arc::new(SystemResolver::read()),
        };
        *system = Some(CheckedSystem {
            resolver: resolver.clone(),
            checked_at: Instant::now(),
        });
        resolver
    }
}

/// A failure expires at once, so that one bad moment does not block a host. The exception is the
/// timeout of a brief lookup.
async fn find(system: &SystemResolver, search: &Search<'_>, patience: Patience) -> FinishedLookup {
    // The box keeps the queries' state out of the futures of the clients that only wait for them.
    let finding = Box::pin(system.find_addresses(search));
    let outcome = match patience {
        Patience::Full => Ok(finding.await),
        Patience::Brief => timeout(BRIEF_DEADLINE, finding).await,
    };
    match outcome {
        Ok(Ok((found, ttl))) => {
            let owner = found.expansion.as_deref().unwrap_or(search.name());
            FinishedLookup {
                is_shaped_by_rules: search.skips_ahead_to(owner),
                ..FinishedLookup::new(Ok(found), ttl.min(MAX_TTL))
            }
        }
        Ok(Err(failure)) => FinishedLookup::new(Err(failure), Duration::ZERO),
        Err(_) => FinishedLookup::new(Err(Fault::LookupTimeout.into()), BRIEF_TIMEOUT_TTL),
    }
}

fn insert(cache: &mut NameCache, name: &Domain, lookup: Arc<SharedLookup>) {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(name.clone(), lookup);
}

impl Found {
    /// For a host that has these addresses under its own name.
    pub(crate) fn as_written(addresses: Arc<[IpAddr]>) -> Self {
        Self {
            addresses,
            expansion: None,
        }
    }
}

impl FinishedLookup {
    fn new(outcome: Result<Found, Refusal>, ttl: Duration) -> Self {
        Self {
            outcome,
            expires: Instant::now() + ttl,
            is_shaped_by_rules: false,
        }
    }

    fn is_fresh(&self) -> bool {
        self.expires > Instant::now()
    }
}
